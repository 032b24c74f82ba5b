"""Extracts what is new from a client's request: messages, decisions on waiting calls, and state edits."""

from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core as ag

from stateline.log.head import Head
from stateline.runtime.decisions import checked_answer, tool_of
from stateline.runtime.model_calls import may_be_reply_of
from stateline.runtime.spec import Spec
from stateline.runtime.tool_steps import answer_type
from stateline.server.access import Caller, Policy
from stateline.server.ag_ui import tools
from stateline.server.ag_ui.edits import Edits, SeenState, possible_bases
from stateline.server.ag_ui.shown import memories
from stateline.sessions.session import Session
from stateline.state.errors import StateValidationError
from stateline.state.javascript import restored
from stateline.state.messages import Message, as_message
from stateline.state.values import Json, Path, dotted, plain, same
from stateline.turns.records import Asking
from stateline.turns.waits import Decision, has_expired
from stateline.turns.work import OpenWait, Work

VERSION_KEY = "statelineVersion"
"""The key, in a message's metadata or in `forwardedProps`, of a version that the client has received."""
OWNER_KEY = "statelineOwnerVersion"
"""The same for the version of the owner's memory. It is sent only where there is such a memory."""


def new_messages(head: Head, request: ag.RunAgentInput) -> list[Message]:
    """Return the user messages that the session has never had, so that a removed one stays removed."""
    said = {m.id: (index, m) for index, m in enumerate(request.messages) if isinstance(m, ag.UserMessage)}
    known, work = head.log.last_edits(said, head.version), Work(head.doc)
    return [
        _from_ag_ui(message, ("messages", index))
        for id, (index, message) in said.items()
        # Skip a message with the id of a reply or result that is still to come, since the two would collide.
        if id not in known and id not in work.calls and not may_be_reply_of(id, work.turn_id)
    ]


async def save_edits(session: Session[Any], request: ag.RunAgentInput, policy: Policy) -> None:
    if not (policy.writable and request.state):
        return
    versions, visible = session.ref.ledger.versions, policy.view.visible

    def read(head: Head) -> tuple[Edits, Sequence[SeenState]]:
        since = _synced_at(head, request)
        seen: list[SeenState] = []
        for memory, by_user in memories(head, versions, since, max(_reported(request, OWNER_KEY), default=0)):
            shown = visible.pick(memory)
            if not (seen and same(shown, seen[-1].value)):
                seen.append(SeenState(shown, by_user))
        return Edits(policy.writable, synced=bool(since)), possible_bases(request.state, seen)

    edits, seen = await session.ref.read(read)

    def edited(previous: object) -> Json:
        now = versions.schema.dump(previous)
        states = [*seen, SeenState(visible.pick(now))]
        return edits.apply(now, restored(request.state, (state.value for state in states)), states)

    await session.set(edited, author="user")


def _synced_at(head: Head, request: ag.RunAgentInput) -> int:
    """Return the newest version whose state the client must have received, or 0."""
    versions = [number for number in _reported(request, VERSION_KEY) if number <= head.version]
    # A commit's state is sent before its messages, so a whole message proves that the client got that state.
    # Partial text proves nothing, because it is streamed before the commit.
    heard = {m.id: m.content or "" for m in request.messages if m.role in ("assistant", "tool")}
    newest = dict(list(heard.items())[-8:])
    whole = [id for id, (_, message) in head.locate(newest).items() if message.text == newest[id]]
    return max([0, *versions, *head.log.last_edits(whole, head.version).values()])


def _reported(request: ag.RunAgentInput, key: str) -> list[int]:
    holders = [request.forwarded_props, *(message.metadata for message in request.messages)]
    reported = [holder.get(key) for holder in holders if isinstance(holder, dict)]
    return [number for number in reported if type(number) is int and number > 0]


def decisions(head: Head, spec: Spec, caller: Caller, request: ag.RunAgentInput) -> Iterator[Decision]:
    """Yield the client's decisions. Skip any for a call that has expired or was decided elsewhere."""
    waits, now = Work(head.doc).waits.items(), spec.ledger.clock.now()
    pending = {id: wait for id, wait in waits if not has_expired(wait.call, now)}
    for decision in tools.results(head, request.messages, caller.author()):
        if wait := pending.pop(decision.call, None):
            yield _checked(decision, wait, spec)
    for index, entry in enumerate(request.resume or ()):
        if wait := pending.pop(entry.interrupt_id, None):
            caller.require(caller.may_decide(wait), "decide that call")
            read = _answer if isinstance(wait.call, Asking) else _approval
            yield _checked(read(entry, caller, ("resume", index, "payload")), wait, spec)


def _checked(decision: Decision, wait: OpenWait, spec: Spec) -> Decision:
    if decision.answer:
        checked_answer(decision.answer[0], answer_type(wait.call, tool_of(spec, wait)))
    return decision


def _answer(entry: ag.ResumeEntry, caller: Caller, path: Path) -> Decision:
    answer = [plain(entry.payload, path)] if entry.status == "resolved" else None
    return Decision(entry.interrupt_id, bool(answer), caller.author(), answer=answer)


def _approval(entry: ag.ResumeEntry, caller: Caller, path: Path) -> Decision:
    said = plain(entry.payload if isinstance(entry.payload, dict) else {"approved": entry.payload}, path)
    approved = entry.status == "resolved" and said.get("approved")
    if not isinstance(approved, bool):
        raise StateValidationError.at(dotted((*path, "approved")), "must be true or false")
    arguments = said.get("arguments")
    caller.require(arguments is None, "change a call's arguments")
    if approved:
        return Decision(entry.interrupt_id, True, caller.author(), arguments)
    return Decision(entry.interrupt_id, False, caller.author(), reason=said.get("reason"))


def _from_ag_ui(message: ag.UserMessage, path: Path) -> Message:
    content: Json = message.content
    if isinstance(content, list):
        content = [_from_ag_ui_part(part, (*path, "content", index)) for index, part in enumerate(content)]
    return as_message({"id": message.id, "role": "user", "content": content}, path)


def _from_ag_ui_part(part: object, path: Path) -> Json:
    match part:
        case ag.TextPart():
            return {"type": "text", "text": part.text}
        case ag.ImagePart(source=ag.UrlSource() as source):
            return {"type": "image_url", "image_url": {"url": source.value}}
        case ag.ImagePart(source=ag.DataSource() as data):
            return {"type": "image_url", "image_url": {"url": _data_url(data)}}
        case ag.DocumentPart(source=ag.DataSource() as data):
            return {"type": "file", "file": {"filename": "document", "file_data": _data_url(data)}}
    raise StateValidationError.at(dotted(path), "must be text, an image, or a document with its data")


def _data_url(source: ag.DataSource) -> str:
    return f"data:{source.mime_type};base64,{source.value}"
