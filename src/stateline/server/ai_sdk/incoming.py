"""Reads a `useChat` request: a new, edited or regenerated message, and decisions on waiting calls."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field

from stateline.agent.entry import spec_of
from stateline.log.head import Head
from stateline.log.update import digest
from stateline.server.chat.transcript import WAIT, Sent, refusable, slot_after
from stateline.server.chat.work import ChatWork, checked, open_waits
from stateline.state.errors import StateValidationError
from stateline.state.messages import Message, RemoveMessage, as_message
from stateline.state.values import Json, Path, dotted
from stateline.turns.calls import effective_calls
from stateline.turns.records import Asking, Purpose
from stateline.turns.waits import Decision
from stateline.turns.work import Work


class UIMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]
    metadata: Any = None

    @property
    def calls(self) -> dict[str, dict[str, Json]]:
        return {part["toolCallId"]: part for part in self.parts if isinstance(part.get("toolCallId"), str)}


class ChatRequest(BaseModel):
    """Other keys are ignored, since an app may add its own."""

    id: str
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = Field(None, alias="messageId")

    @property
    def continued(self) -> UIMessage | None:
        """The message that the client will add the stream to, if it does not begin a new one."""
        named = [m for m in self.messages if m.id == self.message_id] or self.messages
        is_continued = self.trigger == "submit-message" and named and named[-1].role == "assistant"
        return named[-1] if is_continued else None

    def transcript(self) -> list[Sent]:
        return [
            Sent(m.id, m.role, m.metadata, partial(_message, m, m.id, index), list(m.calls))
            for index, m in enumerate(self.messages)
        ]


def read(head: Head, request: ChatRequest, work: ChatWork) -> str | None:
    """Fill in the work. Return the id of the user message that the stream is to answer, if there is one."""
    sent, edited = _with_edits(head, request, work)
    asked = sent[-1].id if sent and sent[-1].role == "user" else None
    work.take_new(head, sent, edited)
    is_new = bool(work.input)
    work.retries = not is_new and bool(Work(head.doc).failed)
    if asked and request.trigger == "regenerate-message" and not (is_new or work.retries):
        _regenerate(head, asked, work)
    work.decisions = list(_decisions(head, request, work, is_newest=not is_new))
    return asked


def _with_edits(head: Head, request: ChatRequest, work: ChatWork) -> tuple[list[Sent], str | None]:
    """An edit keeps its id in the client. Here it is a new message, with an id made from its content.

    Return the transcript with those ids, and the id of the message that is being edited now.
    """
    sent, editing = request.transcript(), None
    ids = {at: digest(m.id, m.parts) for at, m in enumerate(request.messages) if m.role == "user"}
    last = len(sent) - 1
    known = head.log.last_edits([*ids.values(), *(each.id for each in sent[last:])], head.version)
    redone = {at: _latest(head, id) for at, id in ids.items() if id in known}
    ids |= redone
    if last in ids and sent[last].id in known:
        is_submitted = (request.trigger, request.message_id) == ("submit-message", sent[last].id)
        if last not in redone:
            is_screened = "input" in work.agent.wiring.guardrails
            editing = (
                sent[last].id if is_submitted or (not is_screened and _differs(head, sent[last])) else None
            )
        elif is_submitted and any(m.role == "user" for m in head.messages_since(slot_after(head, ids[last]))):
            editing, ids[last] = sent[last].id, digest(ids[last])  # The user went back to an earlier edit.
    for at, id in ids.items():
        if at in redone or (editing and at == last):
            sent[at] = sent[at]._replace(id=id, read=partial(_message, request.messages[at], id, at))
    return sent, editing


def _latest(head: Head, id: str) -> str:
    """Each time that the user makes the same edit again, its id is the digest of the one before."""
    while head.log.last_edits([digest(id)], head.version):
        id = digest(id)
    return id


def _differs(head: Head, sent: Sent) -> bool:
    """Whether this is the retry of an edit that never arrived. Its text is none that the message has had."""
    first = head.log.entry(head.log.first_edit(sent.id, head.version) or head.version)
    had = [message for _, message in (*first.edits, *head.locate([sent.id]).values())]
    return sent.read().text not in [m.text for m in had if isinstance(m, Message) and m.id == sent.id]


def _regenerate(head: Head, asked: str, work: ChatWork) -> None:
    """Have the model write its last reply again. Any other answer is only sent again, as it is stored."""
    if work.agent.graph.nodes or Work(head.doc).status != "idle" or not head.locate([asked]):
        return
    answer = head.messages_since(slot_after(head, asked))
    if not answer or answer[-1].tool_calls or any(message.role == "user" for message in answer):
        return
    [version] = head.log.last_edits([answer[-1].id], head.version).values()
    if answer[-1].role == "assistant" and head.log.entry(version).author == "model":
        called = sorted({call.name for call in effective_calls(answer)})
        work.take([RemoveMessage(answer[-1].id)], Purpose(already_called=called or None))


def _decisions(head: Head, request: ChatRequest, work: ChatWork, *, is_newest: bool) -> Iterator[Decision]:
    spec, by = spec_of(work.agent), work.caller.author()
    parts = {id: part for message in request.messages for id, part in message.calls.items()}
    for id, wait in open_waits(head, spec).items():
        is_question = isinstance(wait.call, Asking)
        part = parts.get(WAIT + id if is_question or wait.via else id, {})
        decided_states = ("output-available", "output-error") if is_question else ("approval-responded",)
        if part.get("state") in decided_states:
            work.caller.require(work.caller.may_decide(wait), "decide that call")
            with refusable(is_newest):
                yield checked((_answer if is_question else _approval)(id, part, by), wait, spec)


def _answer(id: str, part: dict[str, Json], by: str) -> Decision:
    if part["state"] == "output-error":
        return Decision(id, False, by, reason=_text(part.get("errorText")))
    return Decision(id, True, by, answer=[part.get("output")])


def _approval(id: str, part: dict[str, Json], by: str) -> Decision:
    said = part["approval"] if isinstance(part.get("approval"), dict) else {}
    if not isinstance(approved := said.get("approved"), bool):
        raise StateValidationError.at("approval.approved", "must be true or false")
    return Decision(id, approved, by, reason=None if approved else _text(said.get("reason")))


def _text(value: Json) -> str | None:
    return value if isinstance(value, str) else None


def _message(message: UIMessage, id: str, index: int) -> Message:
    path = ("messages", index)
    content: Json = [
        _part(part, (*path, "parts", at))
        for at, part in enumerate(message.parts)
        if not str(part.get("type")).startswith("data-")  # These are the page's own, as in the AI SDK.
    ]
    if not content:
        raise StateValidationError.at(dotted((*path, "parts")), "must have text or a file")
    if len(content) == 1 and content[0]["type"] == "text":
        content = content[0]["text"]
    return as_message({"id": id, "role": "user", "content": content}, path)


def _part(part: dict[str, Json], path: Path) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "file", "mediaType": str(kind), "url": str(url)}:
            if kind.startswith("image/") and url.startswith(("data:", "https:", "http:")):
                return {"type": "image_url", "image_url": {"url": url}}
            if url.startswith("data:") and not kind.startswith(("audio/", "video/")):
                name = _text(part.get("filename")) or "document"
                return {"type": "file", "file": {"filename": name, "file_data": url}}
    raise StateValidationError.at(dotted(path), "must be text, an image, or a document with its data")
