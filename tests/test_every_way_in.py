"""What a guardrail replaces is in no commit, stream, span or log line, whichever way it came in."""

import pytest

from tests.support.marked import Desk, leaks


@pytest.mark.parametrize("seed", range(2))
async def test_a_marked_string_is_found_nowhere(seed, caplog):
    desk = Desk(seed)
    async with desk.agent(store=":memory:") as agent:
        assert await leaks(desk, agent, caplog) == []


async def test_the_search_finds_the_mark_if_a_guardrail_is_missing(caplog):
    desk = Desk(0)
    async with desk.agent(store=":memory:") as agent:
        del agent.wiring.guardrails["result"]
        assert {"commits", "spans", "log", "requests", "by_http"} <= set(await leaks(desk, agent, caplog))
