"""LangGraph's calls read and write shared fields."""

from tests.langgraph_view.helpers import S, at
from tests.sessions.test_shared import memory, shop


async def test_the_write_that_creates_a_thread_adds_to_a_shared_value():
    agent = shop(":memory:")
    await agent.sessions.app().update(memory={"visits": 5})
    await agent.compiled_graph.aupdate_state(S, {"memory": {"visits": 1, "cart": "pen"}})
    values = (await agent.compiled_graph.aget_state(S)).values
    assert (values["memory"].visits, values["memory"].cart) == (6, ["pen"])


async def test_an_old_checkpoint_that_is_written_back_undoes_no_shared_value():
    agent = shop(":memory:")
    session = await agent.sessions.create("s", owner="ann")
    await session.update(memory={"points": 5})
    old = await agent.compiled_graph.aget_state(at(1))
    old.values["memory"].banner = "Sale"
    await agent.compiled_graph.aupdate_state(old.config, old.values)
    assert ((await memory(session)).points, (await memory(session)).banner) == (5, "Sale")
