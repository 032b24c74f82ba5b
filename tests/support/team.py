"""An agent with a role, two nested sub-agents and guardrails, for the tests of each way in and out."""

from stateline import Agent, Blocked, Role, Wait, tool
from stateline.testing import FunctionModel, ToolCall


def model(request):
    """ "a b/c" calls the tool `a`, and the sub-agent `b` with "c". Any other text gets "Hello."."""
    last, tools = request.messages[-1], {spec.name for spec in request.tools}
    calls = [word.partition("/") for word in last.text.split()]
    if last.role == "user" and all(name in tools for name, _, _ in calls):
        return [ToolCall(name, {"input": rest} if rest else {}) for name, _, rest in calls]
    return "Done." if last.role == "tool" else "Hello."


@tool(approval=True, allow_execution_requests=True)
def pay(amount: int = 5):
    return f"Paid {amount}."


@tool(answer=int)
def count():
    return Wait("How many?", from_user=True)


@tool(answer=int)
def audit():
    return Wait("Is the risk high?")


@tool(allow_execution_requests=True)
def voucher():
    return "A voucher."


def wire():
    return "A fraud."


def no_fraud(ctx, *subject):
    if "fraud" in subject[-1]:
        raise Blocked("It smells.", reply="No.")
    return subject[-1].replace("4111", "[card]")


def make(store="stateline.db", kinds=("input",), **settings):
    bank = Agent(model=FunctionModel(model), tools=[pay, count, audit])
    clerk = Agent(model=FunctionModel(model), tools=[bank.as_tool("bank", "")])
    refunds = Role("refunds", tools=[clerk.as_tool("clerk", ""), voucher, count])
    agent = Agent(model=FunctionModel(model), tools=[pay, wire], roles=[refunds], store=store, **settings)
    for kind in kinds:
        agent.guardrail(kind)(no_fraud)
    return agent


agent = make()
