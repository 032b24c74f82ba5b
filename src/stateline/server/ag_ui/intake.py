"""What is new in a client's request: its messages, and its edits of the state."""

from collections.abc import Sequence
from typing import Any

from ag_ui import core as ag

from stateline.log.head import Head
from stateline.runtime.model_step import may_be_reply_of
from stateline.server.access import Policy
from stateline.server.ag_ui.edits import Edits, Seen, plausible
from stateline.server.ag_ui.messages import incoming
from stateline.sessions.session import Session
from stateline.state.changes import apply
from stateline.state.javascript import restored
from stateline.state.messages import Message
from stateline.state.values import Json, same
from stateline.turns.work import Work

STAMP = "statelineVersion"
"""In a message's metadata or in `forwardedProps`: a version whose state the client has had."""


def new_messages(head: Head, request: ag.RunAgentInput) -> list[Message]:
    """The user's messages that the session never had. One that was removed stays removed."""
    said = {m.id: (index, m) for index, m in enumerate(request.messages) if isinstance(m, ag.UserMessage)}
    known, work = head.log.last_edits(said, head.version), Work(head.doc)
    return [
        incoming(message, ("messages", index))
        for id, (index, message) in said.items()
        # Under the id of a reply or a result that is still to come, it would replace that.
        if id not in known and id not in work.calls and not may_be_reply_of(id, work.turn_id)
    ]


async def save_edits(session: Session[Any], request: ag.RunAgentInput, policy: Policy) -> None:
    if not (policy.writable and request.state):
        return
    versions, visible = session.ref.ledger.versions, policy.view.visible

    def read(head: Head) -> tuple[Edits, Sequence[Seen]]:
        since = _synced_at(head, request)
        start = head.at(since or 1)
        doc = start.doc
        # A tab that was open before a migration holds the memory as it was stored.
        seen = [Seen(visible.pick(doc["memory"] if versions.behind(doc) else versions.memory(start)))]
        for entry in head.log.scan(start.version, head.version):
            doc = apply(doc, entry.changes)
            shown = visible.pick(doc["memory"])
            if (doc["schema"] == versions.stamp or versions.behind(doc)) and not same(shown, seen[-1].value):
                seen.append(Seen(shown, entry.author == "user"))
        return Edits(policy.writable, synced=bool(since)), plausible(request.state, seen)

    edits, seen = await session.ref.read(read)

    def edited(previous: object) -> Json:
        now = versions.schema.dump(previous)
        states = [*seen, Seen(visible.pick(now))]
        return edits.onto(now, restored(request.state, (state.value for state in states)), states)

    await session.set(edited, author="user")


def _synced_at(head: Head, request: ag.RunAgentInput) -> int:
    """The newest version whose state the client must have had, or 0."""
    holders = [request.forwarded_props, *(message.metadata for message in request.messages)]
    stamps = [holder.get(STAMP) for holder in holders if isinstance(holder, dict)]
    versions = [stamp for stamp in stamps if type(stamp) is int and 0 < stamp <= head.version]
    # A commit's state is sent before its messages. Text that was cut short came before its commit.
    heard = {m.id: m.content or "" for m in request.messages if m.role in ("assistant", "tool")}
    newest = dict(list(heard.items())[-8:])
    whole = [id for id, (_, message) in head.locate(newest).items() if message.text == newest[id]]
    return max([0, *versions, *head.log.last_edits(whole, head.version).values()])
