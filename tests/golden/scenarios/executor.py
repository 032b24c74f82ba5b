"""Tools that run on request, with no model."""

from stateline import ToolExecutor
from stateline.testing import ToolCall


def requester(w, agent, session="s"):
    """Return a function that sends a request to an executor of this agent."""
    executor = ToolExecutor(agent)
    executor.register_tools(w.tools("charge fetch refund crash"))
    return lambda tool, id, **arguments: executor.execute_tool(
        tool, arguments, session_id=session, request_id=id
    )


async def executor_requests(w):
    agent = w.agent(ToolCall("look"), "Done.", tools="look")
    request = requester(w, agent)
    turn = await w.start(agent, agent.run("Browse", session_id="s"), until="look")
    for id, amount in (("r1", 5), ("r1", 5), ("r1", 6), ("r2", 5000)):
        await w.see(request("charge", id, amount=amount))
    await w.see(request("crash", "r3"))
    await agent.update_state("s", config={"disabled_tools": ["charge"]})
    await w.see(request("charge", "r4"))
    w.release("look")
    await w.see(turn)


async def executor_approvals(w):
    agent = w.agent("Still waiting.")
    request = requester(w, agent)
    await agent.sessions.create("s")
    first, second = await w.see(request("refund", "r1")), await w.see(request("refund", "r2", amount=9))
    await w.see(request("refund", "r1"))
    await w.see(agent.run("Any news?", session_id="s"))
    await w.see(agent.approve("s", first.pending, cdp_url="ws://127.0.0.1/never-opened"))
    await w.see(agent.deny("s", second.pending, reason="Too much."))
    await w.see(request("refund", "r1"))
    await w.see(request("refund", "r2", amount=9))


async def executor_dies(w):
    await w.agent().sessions.create("s")
    for tool in ("charge", "fetch"):
        agent = w.agent()
        await w.start(agent, requester(w, agent)(tool, tool), until=tool)
        await w.kill(agent)
        await w.see(requester(w, w.survivor())(tool, tool))
