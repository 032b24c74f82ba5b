import asyncio
import json
from itertools import pairwise

import pytest
from pydantic import BaseModel

from stateline import (
    Agent,
    Context,
    Edge,
    Event,
    Flow,
    ModelError,
    Node,
    SchemaError,
    StateValidationError,
    TextDelta,
    tool,
)
from stateline.testing import ToolCall
from tests.agent.helpers import Gate, Memory, Strict, results, said


def chain(*nodes, edges=()):
    """A flow from a trigger through these nodes, where a plain name is a tool node."""
    nodes = [Node(n, "tool", tool_name=n) if isinstance(n, str) else n for n in nodes]
    names = ["start", *(node.name for node in nodes)]
    sources = {edge.source for edge in edges}
    plain = [Edge(a, b) for a, b in pairwise(names) if a not in sources]
    return Flow("main", [Node("start", "trigger"), *nodes], [*plain, *edges])


def prompt(name, **options):
    return Node(name, "prompt", prompt=f"Do {name}.", **options)


class Steps:
    """Tools A, B and C, which note that they ran. `hooks` adds to what one does."""

    def __init__(self, store):
        self.store, self.ran, self.hooks, self.options = store, [], {}, {}

    def agent(self, flow, *replies, more=(), **options):
        def make(name):
            async def step(ctx: Context[Memory]):
                self.ran.append(name)
                return await self.hooks[name](ctx) if name in self.hooks else name

            return tool(step, name=name, **self.options.get(name, {}))

        tools = [*map(make, "ABC"), *more]
        return Agent(Memory, model=Strict(replies), tools=tools, flows=flow, store=self.store, **options)


@pytest.fixture
def steps(store):
    return Steps(store)


REFUNDS = """
name: refunds
nodes:
  - {name: start, type: trigger}
  - {name: lookup, type: tool, tool_name: find_order}
  - {name: refund, type: tool, tool_name: refund, parameters: {amount: "{memory.count}"}}
  - {name: explain, type: prompt, prompt: "Why {tools.lookup.id} needs a manager.", human_in_the_loop: true}
edges:
  - {source: start, target: lookup}
  - {source: lookup, target: refund, condition: "memory.count <= 100"}
  - {source: lookup, target: explain}
"""


async def test_a_yaml_flow_routes_by_memory(steps, tmp_path):
    def find_order(ctx: Context[Memory], order_id: int):
        ctx.memory.count = order_id
        return {"id": f"order {order_id}"}

    def refund(amount: int):
        return f"refunded {amount!r}"

    (tmp_path / "refunds.yaml").write_text(REFUNDS)
    replies = [
        '{"order_id": "x"}',
        '{"order_id": 70}',
        ToolCall("find_order", {"order_id": 700}),
        "Too much.",
    ]
    agent = steps.agent(tmp_path, *replies, more=[find_order, refund], instructions="Be kind.")
    small = await agent.run("Refund 70", session_id="s")
    assert (results(small)[1], small.state.node, small.usage.requests) == ("refunded 70", None, 2)
    large = await agent.run("Refund 700", session_id="s")
    assert (large.response, large.state.node) == ("Too much.", "explain")
    arguments, *_, explanation = agent.model.requests
    assert (arguments.output["required"], arguments.tools) == (["order_id"], ())
    assert explanation.instructions == "Be kind.\n\nWhy order 700 needs a manager."


async def test_a_prompt_node_cannot_call_a_tool_nodes_tool(steps):
    agent = steps.agent(
        chain(prompt("ask", human_in_the_loop=True), "A"), [ToolCall("A"), ToolCall("B")], "ok"
    )
    turn = await agent.run("Hi")
    assert [t.name for t in agent.model.requests[0].tools] == ["B", "C"]
    assert "not offered" in results(turn)[0] and steps.ran == ["B"]


async def test_edges_are_tried_as_conditions_then_prompts_then_the_plain_one(steps):
    edges = [
        Edge("start", "C"),
        Edge("start", "B", prompt="They want {memory.user.name}"),
        Edge("start", "A", condition=lambda state: state.memory.count == 1),
        *(Edge(name, "end") for name in "ABC"),
    ]
    flow = chain("A", "B", "C", Node("end", "junction"), edges=edges)
    agent = steps.agent(
        flow, '{"next": "Z"}', '{"next": "B"}', '{"next": "C"}', initial={"user": {"name": "b"}}
    )
    events = [e for count in (1, 0, 0) async for e in agent.stream("Go", memory={"count": count})]
    assert steps.ran == ["A", "B", "C"]
    assert agent.model.requests[0].output["properties"]["next"]["enum"] == ["B", "C"]
    assert "B: They want b" in agent.model.requests[0].messages[-1].text
    assert not any(isinstance(event, TextDelta) for event in events)


async def test_a_pause_lasts_until_the_next_input_in_any_process(steps):
    flow = chain("A", prompt("ask", human_in_the_loop=True), "B", prompt("bye"))
    first = await steps.agent(flow, "Sure?").run("Hi", session_id="s")
    assert (first.status, first.state.node, steps.ran) == ("done", "ask", ["A"])
    second = await steps.agent(flow, "Bye.").run("Yes", session_id="s")
    assert (second.response, second.state.node, steps.ran) == ("Bye.", None, ["A", "B"])
    await steps.agent(flow, "Sure?").run("Again", session_id="s")
    assert steps.ran == ["A", "B", "A"]


async def test_invoke_enters_at_its_trigger_and_a_jump_crosses_flows(steps):
    echo = tool(lambda text: text, name="echo", parameters={"type": "object", "properties": {"text": {}}})
    say = Node("say", "tool", tool_name="echo", parameters={"text": "{trigger.note} in {system.session_id}"})
    nodes = [Node("paid", "trigger"), say, Node("back", "jump", target="B")]
    payments = Flow("payments", nodes, [Edge("paid", "say"), Edge("say", "back")])
    agent = steps.agent([chain("A", "B"), payments], more=[echo], initial={"user": {"id": "secret"}})
    turn = await agent.invoke("paid", {"sessionId": 7, "note": "{memory.user.id}"})
    assert (results(turn), turn.state.session_id) == (["{memory.user.id} in 7", "B"], "7")


async def test_a_trigger_with_no_node_leaves_the_flow_where_it_is(steps):
    agent = steps.agent(chain(prompt("ask", human_in_the_loop=True), "A"), "Sure?", "Noted.")
    await agent.run("Hi", session_id="s")
    turn = await agent.invoke("crm", {"session_id": "s"})
    assert (turn.response, turn.state.node, steps.ran) == ("Noted.", "ask", [])


async def test_goto_from_a_tool_replaces_the_next_step_once(steps):
    async def skip(ctx):
        if len(steps.ran) == 1:
            ctx.goto("C")

    steps.hooks["A"] = skip
    agent = steps.agent(chain("A", "B", "C"))
    assert (await agent.run("Go", session_id="s")).state.goto is None
    await agent.run("Go", session_id="s")
    assert "".join(steps.ran) == "AC" + "ABC"


@pytest.mark.parametrize("by", ["input", "resume"])
async def test_goto_from_outside_while_paused(steps, by):
    agent = steps.agent(chain(Node("A", "tool", tool_name="A", human_in_the_loop=True), "B", "C"))
    before = (await agent.run("Go", session_id="s")).state
    with pytest.raises(StateValidationError, match="no node 'Cc'"):
        await agent.update_state("s", goto="Cc", memory={"count": 1})
    assert await agent.get_state("s") == before
    await agent.update_state("s", goto="C")
    await (agent.run("On", session_id="s") if by == "input" else agent.resume("s"))
    assert (steps.ran, await agent.resume("s")) == (["A", "C"], None)


async def test_an_outside_goto_beats_the_step_in_flight(steps):
    gate = Gate()

    async def slow(ctx):
        await gate.hold()
        ctx.goto("B")

    steps.hooks["A"] = slow
    agent = steps.agent(chain("A", "B", "C"))
    running = await gate.after_starting(agent.run("Go", session_id="s"))
    await steps.agent(chain("A", "B", "C")).update_state("s", goto="C")
    gate.opened.set()
    await running
    assert steps.ran == ["A", "C"]


async def test_goto_from_a_handler(steps):
    agent = steps.agent(chain("A", "B", "C"))

    @agent.on(Event.TRIGGER)
    async def skip(event):
        await agent.update_state(event.session_id, goto="C")

    await agent.invoke("start", {"sessionId": "s"})
    assert steps.ran == ["C"]


async def test_a_loop_ends_at_max_steps_and_the_next_input_starts_over(steps):
    flow = chain("A", Node("spin", "junction"), edges=[Edge("spin", "spin")])
    agent = steps.agent(flow, max_steps=5)
    assert [(await agent.run("Go", session_id="s")).status for _ in "12"] == ["step_limit"] * 2
    assert steps.ran == ["A", "A"]


async def test_a_flow_goes_on_after_an_approval_and_stays_put_until_then(steps):
    steps.options["B"] = {"approval": True}
    flow = chain("A", "B", "C")
    [call] = (await steps.agent(flow).run("Go", session_id="s")).pending
    aside = await steps.agent(flow, "Soon.").run("Well?", session_id="s")
    assert (aside.response, aside.state.node, aside.pending, steps.ran) == ("Soon.", "B", [call], ["A"])
    assert (await steps.agent(flow).approve("s", call.id)).state.node is None
    assert steps.ran == ["A", "B", "C"]


async def test_a_denied_call_never_runs_and_a_condition_can_tell(steps):
    steps.options["A"] = {"approval": True}
    edges = [Edge("A", "C", condition="has(tools.A.error)"), Edge("A", "B")]
    agent = steps.agent(chain("A", "B", "C", edges=edges))
    [call] = (await agent.run("Go", session_id="s")).pending
    await agent.deny("s", call.id)
    await agent.update_state("s", goto="A")
    assert ((await agent.resume("s")).status, steps.ran) == ("waiting", ["C"])


async def test_a_failed_or_cancelled_flow_goes_on_at_its_node(steps):
    flow, gate = chain("A", prompt("say"), "B", "C"), Gate()
    with pytest.raises(ModelError):
        await steps.agent(flow, ModelError("down")).run("Go", session_id="s")
    steps.hooks["B"] = lambda ctx: gate.hold()
    running = await gate.after_starting(steps.agent(flow, "Hello.").resume("s"))
    running.cancel()
    await asyncio.wait([running])
    await steps.agent(flow).run("On", session_id="s")
    assert steps.ran == ["A", "B", "C"]


@pytest.mark.parametrize("nodes", [[prompt("think"), prompt("say")], [prompt("think"), "A"]])
async def test_typed_output_is_asked_of_the_last_reply(steps, nodes):
    class Verdict(BaseModel):
        ok: bool

    agent = steps.agent(chain(*nodes), "Hmm.", json.dumps({"ok": True}))
    turn = await agent.run("Go", output=Verdict)
    assert (turn.output, said(turn)[1]) == (Verdict(ok=True), ("assistant", "Hmm."))
    assert [request.output is None for request in agent.model.requests] == [True, False]


async def test_a_rewind_restores_the_cursor(steps):
    agent = steps.agent(chain(prompt("ask", human_in_the_loop=True), "A"), "Sure?")
    paused = (await agent.run("Hi", session_id="s")).state
    await agent.run("Yes", session_id="s")
    assert (await agent.session("s").rewind(paused.version)).node == "ask"
    await agent.run("Yes", session_id="s")
    assert steps.ran == ["A", "A"]


async def test_typed_output_is_given_when_the_flow_pauses_at_a_tool(steps):
    flow = chain(prompt("think"), Node("A", "tool", tool_name="A", human_in_the_loop=True), "B")
    turn = await steps.agent(flow, "Hmm.", '{"n": 1}').run("Go", output=dict[str, int])
    assert (turn.output, turn.state.node, steps.ran) == ({"n": 1}, "A", ["A"])


@pytest.mark.parametrize("type", ["trigger", "junction", "jump"])
async def test_any_type_of_node_can_pause(steps, type):
    wait = Node("wait", type, target="A" if type == "jump" else None, human_in_the_loop=True)
    first = [] if type == "trigger" else [Node("start", "trigger")]
    edges = [Edge(node.name, "wait") for node in first] + ([] if wait.target else [Edge("wait", "A")])
    agent = steps.agent(Flow("main", [*first, wait, Node("A", "tool", tool_name="A")], edges))
    assert ((await agent.run("Hi", session_id="s")).state.node, steps.ran) == ("wait", [])
    assert ((await agent.run("On", session_id="s")).state.node, steps.ran) == (None, ["A"])


async def test_a_handler_that_always_sets_goto_ends_at_max_steps(steps):
    agent = steps.agent(chain("A", "B"), max_steps=3)

    @agent.on(Event.STATE_CHANGED)
    async def insist(event):
        await agent.update_state(event.session_id, goto="B")

    assert (await agent.run("Go")).status == "step_limit"


async def test_a_number_fills_a_parameter_that_takes_only_text(steps):
    def find(id: str, shop: str | None, either: int | str, count: int):
        return [id, shop, either, count]

    parameters = {"id": "{trigger.order}", "shop": 12, "either": 3, "count": "{trigger.order}"}
    agent = steps.agent(chain(Node("find", "tool", tool_name="find", parameters=parameters)), more=[find])
    turn = await agent.invoke("start", {"sessionId": "s", "order": 7})
    assert json.loads(results(turn)[0]) == ["7", "12", 3, 7]


async def test_a_condition_that_fails_takes_no_edge_and_says_how_to_go_on(steps):
    edges = [Edge("A", "C", condition="trigger.amount > 100"), Edge("A", "B")]
    agent = steps.agent(chain("A", "B", "C", edges=edges))
    with pytest.raises(SchemaError, match=r"from 'A' to 'C'.*trigger.amount > 100.*stays at 'A'.*`goto`"):
        await agent.invoke("start", {"sessionId": "s", "amount": "lots"})
    await agent.update_state("s", goto="C")
    assert ((await agent.resume("s")).status, steps.ran) == ("done", ["A", "C"])


async def test_a_fork_from_before_an_approved_node_asks_again(steps):
    steps.options["B"] = {"approval": True}
    agent = steps.agent(chain(Node("A", "tool", tool_name="A", human_in_the_loop=True), "B"))
    paused = (await agent.run("Go", session_id="s")).state
    [call] = (await agent.run("On", session_id="s")).pending
    await agent.approve("s", call.id)
    fork = await agent.session("s").fork("again", at=paused.version)
    [again] = (await agent.run("On", session_id="s", branch="again")).pending
    await agent.deny("s", again.id, branch="again")
    assert "denied" in results(await fork.get())[-1]
    assert results(await agent.get_state("s")) == steps.ran == ["A", "B"]
