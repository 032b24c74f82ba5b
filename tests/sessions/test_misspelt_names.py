"""A misspelt branch is named, with the nearest one."""

import pytest

from stateline import Agent, SessionNotFoundError
from stateline.testing import ScriptedModel


async def test_a_misspelt_branch_gets_a_suggestion(sessions, session):
    await session.fork("retry")
    wrong = sessions.open("s", "rerty")
    for call in (
        wrong.get,
        lambda: wrong.update(metadata={"a": 1}),
        lambda: anext(wrong.history()),
        lambda: session.merge("rerty"),
        lambda: session.rebase("rerty", name="new"),
        lambda: session.delete_branch("rerty"),
    ):
        with pytest.raises(SessionNotFoundError, match=r"branch 'rerty' \(did you mean 'retry'\?\)$"):
            await call()
    with pytest.raises(SessionNotFoundError, match=r"'other', branch 'rerty'$"):
        await sessions.open("other", "rerty").get()


async def test_a_turn_gets_the_suggestion_unless_the_session_is_another_owners():
    async with Agent(model=ScriptedModel([]), store=":memory:") as agent:
        await (await agent.sessions.create("s", owner="ann")).fork("retry")
        for call in (
            lambda: agent.run("Hi", session_id="s", branch="rerty"),
            lambda: agent.run("Hi", session_id="s", branch="rerty", owner="ann"),
            lambda: agent.resume("s", branch="rerty"),
            lambda: agent.cancel("s", branch="rerty"),
        ):
            with pytest.raises(SessionNotFoundError, match="did you mean 'retry'"):
                await call()
        with pytest.raises(SessionNotFoundError, match=r"'s', branch 'rerty'$"):
            await agent.run("Hi", session_id="s", branch="rerty", owner="bob")
