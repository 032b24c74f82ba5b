"""A misspelt branch is named, with the nearest one."""

import pytest

from stateline import SessionNotFoundError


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
