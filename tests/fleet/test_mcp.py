"""An MCP server's question on a fleet."""

import pytest

from stateline import Agent
from stateline.testing import FunctionModel
from tests.agent.helpers import results
from tests.mcp_tools.conftest import running
from tests.mcp_tools.test_questions import call, obey


@pytest.fixture(params=["http", "http-legacy"])
def desk(request, tmp_path):
    with running(request.param, tmp_path, "desk.py") as desk:
        yield desk


async def test_a_servers_question_is_asked_and_answered_through_a_worker(site, desk):
    async def clerk(reply):
        tools = await desk.server.tools()
        agent = Agent(name=site.name, model=FunctionModel(reply), tools=tools, store=site.store)
        return await site.enter_async_context(agent)

    site.worker(await clerk(obey))
    caller = await site.caller(await clerk(lambda _: "The caller ran a turn."))
    turn = await call(caller, "book", name="Ann")
    assert (turn.response, turn.status) == ("Which seat for Ann?", "waiting")
    turn = await caller.run("Aisle", session_id="s")
    assert (turn.response, results(turn)) == ("Done.", ["Ann: aisle"])
    assert desk.events.count("Ann: aisle") == 1
