"""The chaos run's checker tells a sub-agent that was abandoned from one that never began."""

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
