"""The chaos run's checker judges sub-agents, forks and rewinds rightly."""

from types import SimpleNamespace

import pytest

from stateline import Message
from stateline.testing import ToolCall
from tests.durability.audit import SUB_AGENTS, _team

NOT_RUN = "The call was not run, because its worker stopped."
UNKNOWN = "Error: outcome unknown, because its worker stopped."


@pytest.mark.parametrize(
    ("result", "has_sub_session", "problems"),
    [(NOT_RUN, False, 0), (NOT_RUN, True, 1), (UNKNOWN, False, 1), (UNKNOWN, True, 1)],
)
def test_only_a_sub_agent_that_never_began_may_be_closed_after_a_crash(result, has_sub_session, problems):
    tool = min(SUB_AGENTS)
    messages = [
        Message("assistant", tool_calls=(ToolCall(tool, {"input": "Go"}, id="c"),), id="m"),
        Message("tool", result, tool_call_id="c", id="m.0"),
    ]
    states = [SimpleNamespace(branch="main", messages=messages)]
    states += [SimpleNamespace(branch=f"{tool}:m.0", messages=[])] * has_sub_session
    assert len(list(_team([(state, [], []) for state in states]))) == problems


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_the_checker_sees_a_lost_fork_and_an_untrue_rewind(world):
    await world.agent.run("a: book", session_id="s")
    fork = await world.agent.session("s").fork("f")
    start = (await fork.get()).version
    turn = await world.agent.run("b: mail", session_id="s", branch="f")
    rewound = await fork.rewind(start)
    world.journal.add("forked", session="s", branch="f")
    world.journal.add("rewound", session="s", branch="f", to=start, version=rewound.version)
    assert await world.problems() == []

    world.journal.add("forked", session="s", branch="gone")
    world.journal.add("rewound", session="s", branch="f", to=start, version=turn.state.version)
    assert [problem.partition(":")[0] for problem in await world.problems()] == ["lost fork", "untrue rewind"]
