"""Extracts what is new from a client's request: messages, decisions on waiting calls, and state edits."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ag_ui import core as ag
from fastapi.exceptions import RequestValidationError

from stateline.log.head import Head
from stateline.runtime.spec import Spec
from stateline.server.access import Caller, Policy
from stateline.server.ag_ui import tools
from stateline.server.ag_ui.edits import Edits, SeenState, possible_bases
from stateline.server.ag_ui.shown import memories
from stateline.server.chat.transcript import Sent, refusable
from stateline.server.chat.work import checked, open_waits
from stateline.server.problems import validate_body
from stateline.sessions.session import Session
from stateline.state.errors import StateValidationError
from stateline.state.javascript import restored
from stateline.state.messages import Message, as_message
from stateline.state.unknown import stripped
from stateline.state.values import Json, Path, dotted, plain, same
from stateline.turns.records import Asking
from stateline.turns.waits import Decision

VERSION_KEY = "statelineVersion"
"""The key, in a message's metadata or in `forwardedProps`, of a version that the client has received."""
OWNER_KEY = "statelineOwnerVersion"
"""The same for the version of the owner's memory. It is sent only where there is such a memory."""


def parsed(body: dict[str, Json]) -> ag.RunAgentInput:
    """Validate a request, without any malformed message that the user has since followed with another."""
    try:
        return validate_body(ag.RunAgentInput, body)
    except RequestValidationError as error:
        places = [failure["loc"][1:3] for failure in error.errors()]
        if not all(place[0] == "messages" and len(place) == 2 for place in places):
            raise
    messages, malformed = body["messages"], {index for _, index in places}
    said = [at for at, each in enumerate(messages) if isinstance(each, dict) and each.get("role") == "user"]
    if max(malformed) < max(said, default=0):
        body = body | {"messages": [each for at, each in enumerate(messages) if at not in malformed]}
    return validate_body(ag.RunAgentInput, body)


def transcript(request: ag.RunAgentInput) -> list[Sent]:
    return [
        Sent(message.id, message.role, message.metadata, partial(_from_ag_ui, message, ("messages", index)))
        for index, message in enumerate(request.messages)
    ]


async def save_edits(session: Session[Any], request: ag.RunAgentInput, policy: Policy) -> None:
    if not (policy.writable and request.state):
        return
    versions, visible = session.ref.ledger.versions, policy.view.visible

    def read(head: Head) -> tuple[Edits, Json, Sequence[SeenState]]:
        # The client may have its state from a server with newer code. This one cannot edit its new fields.
        since, unknown = _synced_at(head, request), versions.split(head).patterns(versions.schema.shape)
        sent = stripped(request.state, unknown)
        seen: list[SeenState] = []
        for memory, by_user in memories(head, versions, since, max(_reported(request, OWNER_KEY), default=0)):
            shown = visible.pick(stripped(memory, unknown))
            if not (seen and same(shown, seen[-1].value)):
                seen.append(SeenState(shown, by_user))
        return Edits(policy.writable, synced=bool(since)), sent, possible_bases(sent, seen)

    edits, sent, seen = await session.ref.read(read)

    def edited(previous: object) -> Json:
        now = versions.schema.dump(previous)
        states = [*seen, SeenState(visible.pick(now))]
        return edits.apply(now, restored(sent, (state.value for state in states)), states)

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
    pending = open_waits(head, spec)
    for decision in tools.results(head, request.messages, caller.author()):
        if wait := pending.pop(decision.call, None):
            with refusable(request.messages[-1].role != "user"):
                yield checked(decision, wait, spec)
    for index, entry in enumerate(request.resume or ()):
        if wait := pending.pop(entry.interrupt_id, None):
            caller.require(caller.may_decide(wait), "decide that call")
            read = _answer if isinstance(wait.call, Asking) else _approval
            yield checked(read(entry, caller, ("resume", index, "payload")), wait, spec)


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


def _from_ag_ui(message: ag.Message, path: Path) -> Message:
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
