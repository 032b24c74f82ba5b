"""Finds or creates the session of a thread."""

import contextlib
from collections.abc import Sequence
from typing import Any

from stateline.agent.agent import Agent
from stateline.log.commit import Entry
from stateline.log.reader import Log
from stateline.server.access import Caller
from stateline.server.chat.transcript import Sent
from stateline.server.target import Target
from stateline.state.errors import DamageError, SessionExistsError, SessionNotFoundError, StateValidationError
from stateline.state.messages import Message
from stateline.stores import Query
from stateline.turns.records import reply_of

_RECENT_SESSIONS = 20
_NEWEST_MESSAGES = 8
_RANDOM_ID_LENGTH = 16
"""The AI SDK's ids are this long, and a UUID is longer. An id such as "m1" may recur in any thread."""


async def find_or_create(
    agent: Agent[Any], caller: Caller, id: str, sent: Sequence[Sent], **settings: Any
) -> Target:
    """A new thread that continues another starts with the server's own record of that one's messages."""
    with contextlib.suppress(SessionNotFoundError):
        return await Target.find(agent.session(id), caller)
    caller.check_memory(settings.get("memory"))
    owner, messages = caller.owner, list[Message]()
    named = next((each.thread for each in reversed(sent) if each.thread), None)
    if source := named or await _thread_that_ran(agent, caller, sent):
        with contextlib.suppress(SessionNotFoundError, StateValidationError):
            found = await Target.find(agent.session(source), caller)
            # The copy has the same owner, so that it is erased with the rest of their data.
            owner = found.row.branch.owner
            messages = await found.session.ref.read(lambda head: head.messages())
    with contextlib.suppress(SessionExistsError):  # Another request or another owner may have created it.
        await agent.sessions.create(id, messages=messages, owner=owner, **settings)
    return await Target.find(agent.session(id), caller)


async def _thread_that_ran(agent: Agent[Any], caller: Caller, sent: Sequence[Sent]) -> str | None:
    """Find the first thread by its messages' ids, for a client that has dropped or never got the metadata.

    The operator may speak for many people, so there only a reply counts, since the server made its id.
    """
    roles = ("assistant",) if caller.is_operator else ("assistant", "user")
    named = (each._replace(id=id) for each in sent for id in (*map(reply_of, each.calls), each.id))
    clues = [each for each in named if each.role in roles and len(each.id) >= _RANDOM_ID_LENGTH]
    if not (clues := clues[-_NEWEST_MESSAGES:]):
        return None
    ledger = agent.sessions.ledger
    rows = await ledger.rows(Query(ledger.namespace, name="main", owner=caller.owner, limit=_RECENT_SESSIONS))

    def find() -> str | None:
        ran = {
            row.branch.session: _last_run(Log.of(ledger.store, row.branch), row.version, clues)
            for row in rows
        }
        return max((id for id in ran if ran[id]), key=ran.__getitem__, default=None)

    return await ledger.readers.run(find)


def _last_run(log: Log, version: int, clues: Sequence[Sent]) -> int:
    """The position, from 1, of the last of these messages that was in a turn of this log. Otherwise 0."""
    with contextlib.suppress(DamageError, SessionNotFoundError, StateValidationError):
        known = log.last_edits([each.id for each in clues], version)
        for position, each in reversed(list(enumerate(clues, 1))):
            if each.id in known and _has_run(log.entry(log.first_edit(each.id, version) or version), each):
                return position
    return 0


def _has_run(entry: Entry, sent: Sent) -> bool:
    """A message that was copied or given as `initial` is in other sessions too, and so does not count."""
    if sent.role == "assistant":
        return entry.author == "model"
    # Some pages number their messages afresh in each thread, so the content must match too.
    return bool(entry.turn) and (sent.id, sent.read().content) in [(m.id, m.content) for m in entry.added]
