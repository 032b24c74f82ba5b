"""Finds or creates the session of a thread."""

import contextlib
from collections.abc import Sequence
from typing import Any

from stateline.agent.agent import Agent
from stateline.server.access import Caller
from stateline.server.chat.transcript import Sent
from stateline.server.target import Target
from stateline.state.errors import SessionExistsError, SessionNotFoundError, StateValidationError
from stateline.state.messages import Message


async def find_or_create(
    agent: Agent[Any], caller: Caller, id: str, sent: Sequence[Sent], **settings: Any
) -> Target:
    """A new thread that continues another starts with the server's own record of that one's messages."""
    with contextlib.suppress(SessionNotFoundError):
        return await Target.find(agent.session(id), caller)
    caller.check_memory(settings.get("memory"))
    owner, messages = caller.owner, list[Message]()
    if source := next((each.thread for each in reversed(sent) if each.thread), None):
        with contextlib.suppress(SessionNotFoundError, StateValidationError):
            found = await Target.find(agent.session(source), caller)
            # The copy has the same owner, so that it is erased with the rest of their data.
            owner = found.row.branch.owner
            messages = await found.session.ref.read(lambda head: head.messages())
    with contextlib.suppress(SessionExistsError):  # Another request or another owner may have created it.
        await agent.sessions.create(id, messages=messages, owner=owner, **settings)
    return await Target.find(agent.session(id), caller)
