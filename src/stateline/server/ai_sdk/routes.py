"""The routes of `useChat`: one sends, one rejoins a running turn, and one loads a chat."""

import contextlib
from collections.abc import AsyncGenerator, Collection, Iterator
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Body, Response
from pydantic_core import to_json

from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.runtime.turn import TextDelta, Turn
from stateline.server import replies
from stateline.server.ai_sdk import incoming
from stateline.server.ai_sdk.incoming import ChatRequest
from stateline.server.ai_sdk.outgoing import SLOT_KEY, Answer, Chunk, as_parts
from stateline.server.chat.threads import find_or_create
from stateline.server.chat.transcript import THREAD_KEY, WAIT, slot_after
from stateline.server.chat.work import ChatWork
from stateline.server.deps import AgentDep, CallerDep, Name, Service, ServiceDep
from stateline.server.problems import problem
from stateline.server.sse import escape_line_breaks
from stateline.server.target import Target
from stateline.state.errors import SessionNotFoundError
from stateline.state.limits import check_id
from stateline.state.messages import Message
from stateline.state.values import Json
from stateline.turns.work import Work

router = APIRouter()

_EXAMPLE = {
    "id": "s1",
    "messages": [{"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}],
}
_FINISH_REASONS = {
    "blocked": "content-filter",
    "step_limit": "length",
    "token_limit": "length",
    "cancelled": "other",
}


class _Plan(NamedTuple):
    """What a stream is to show."""

    answer: Answer
    message_id: str | None
    asked: Collection[str] = ()
    """The parts in which the client has been asked for a decision already."""
    end: int | None = None
    """The slot at which the answer ends, if the conversation has moved on since."""


@router.post("/ai-sdk", response_class=Response, responses=replies.STREAMS)
async def run_ai_sdk(
    service: ServiceDep,
    agent: AgentDep,
    caller: CallerDep,
    body: Annotated[ChatRequest, Body(examples=[_EXAMPLE])],
) -> Response:
    """A request of the Vercel AI SDK's `useChat`. The chat's `id` is the session's."""
    work = ChatWork(
        agent, caller, await find_or_create(agent, caller, check_id(body.id, "id"), body.transcript())
    )
    return _response(service, work, await work.target.session.ref.read(partial(_plan, body, work)))


@router.get("/ai-sdk/{id}/stream", response_class=Response, responses=replies.STREAMS)
async def rejoin_ai_sdk(service: ServiceDep, agent: AgentDep, caller: CallerDep, id: Name) -> Response:
    """The running turn's answer, from its start. It is a 204 if no turn runs."""

    def plan(head: Head) -> _Plan | None:
        if Work(head.doc).status != "running":
            return None
        said, start, _ = list(_exchanges(head))[-1]
        return _Plan(Answer(caller, start), _answer_id(said.id if said else None))

    with contextlib.suppress(SessionNotFoundError):  # A page asks before the chat's first message too.
        work = ChatWork(agent, caller, await Target.find(agent.session(id), caller))
        if found := await work.target.session.ref.read(plan):
            return _response(service, work, found)
    return Response(status_code=204)


@router.get("/ai-sdk/{id}")
async def load_ai_sdk(agent: AgentDep, caller: CallerDep, id: Name) -> Response:
    """The chat as a list of the AI SDK's `UIMessage`s."""

    def messages(head: Head) -> Iterator[Json]:
        for said, start, end in _exchanges(head):
            if said:
                content = said.content if isinstance(said.content, list) else []
                shown = [each for part in content for each in _user_part(part)]
                # The AI SDK refuses a whole chat if a user's message has no parts.
                shown = shown or [{"type": "text", "text": said.text}]
                yield {"id": said.id, "role": "user", "parts": shown, "metadata": {THREAD_KEY: id}}
            answer = Answer(caller, start)
            chunks = [*answer.stored(head, end), *(answer.waits(head, ()) if end is None else ())]
            parts, own = as_parts(chunks), _answer_id(said.id if said else None)
            if any(part["type"] != "step-start" for part in parts):
                yield {"id": own, "role": "assistant", "parts": parts, "metadata": answer.metadata(head)}

    target = await Target.find(agent.session(id), caller)
    return replies.reply(await target.session.ref.read(lambda head: list(messages(head))))


def _plan(request: ChatRequest, work: ChatWork, head: Head) -> _Plan:
    said, caller, now = incoming.read(head, request, work), work.caller, head.transcript.end
    asked = {
        id
        for message in request.messages
        for id, part in message.calls.items()
        if "approval" in part or id.startswith(WAIT)
    }
    if continued := request.continued:
        own = [each.metadata for each in request.transcript() if each.thread == request.id]
        slots = [about.get(SLOT_KEY) for about in own if isinstance(about, dict)]
        slot = max((slot for slot in slots if type(slot) is int and 0 <= slot <= now), default=now)
        return _Plan(Answer(caller, slot, continued.calls), None, asked)
    if not (said and head.log.last_edits([said], head.version)):
        return _Plan(Answer(caller, now), _answer_id(said), asked)
    start = slot_after(head, said)
    end = next((slot for slot, message in head.slotted_since(start) if message.role == "user"), None)
    work.retries = work.retries and end is None
    return _Plan(Answer(caller, start), _answer_id(said), asked, end)


def _response(service: Service, work: ChatWork, plan: _Plan) -> Response:
    def failure(error: Exception) -> bytes:
        return _encode({"type": "error", "errorText": problem(error, work.caller)["detail"]})

    async def encoded() -> AsyncGenerator[bytes, None]:
        try:
            async with contextlib.aclosing(_chunks(work, plan)) as chunks:
                async for chunk in chunks:
                    yield _encode(chunk)
        except Exception as error:
            yield failure(error)
        yield b"data: [DONE]\n\n"

    response = work.response(service.tasks, encoded(), failure)
    response.headers["X-Vercel-AI-UI-Message-Stream"] = "v1"
    return response


async def _chunks(work: ChatWork, plan: _Plan) -> AsyncGenerator[Chunk, None]:
    session, answer, reason = work.target.session, plan.answer, "stop"
    removed = [message.id for message in work.messages if not isinstance(message, Message)]

    def stored(head: Head) -> list[Chunk]:
        """Read the newest head, which is in the cache. A reply that is about to be replaced is not shown."""
        return [] if head.locate(removed) else list(answer.stored(head, plan.end))

    yield {"type": "start"} | ({"messageId": plan.message_id} if plan.message_id else {})
    async with contextlib.aclosing(work.progress()) as progress:
        async for step in progress:
            if isinstance(step, TextDelta):
                for chunk in answer.text(step):
                    yield chunk
            elif isinstance(step, Commit | Head | Turn):
                reason = _FINISH_REASONS.get(step.status, "stop") if isinstance(step, Turn) else reason
                for chunk in await session.ref.read(stored):
                    yield chunk
    head, rest = await session.ref.read(lambda head: (head, [*stored(head), *answer.waits(head, plan.asked)]))
    for chunk in rest:
        yield chunk
    state = await session.get(last=0)
    yield {"type": "data-memory", "data": work.caller.policy.view.memory(state), "transient": True}
    reason = "tool-calls" if reason == "stop" and state.pending else reason
    yield {"type": "finish", "finishReason": reason, "messageMetadata": answer.metadata(head)}


def _exchanges(head: Head) -> Iterator[tuple[Message | None, int, int | None]]:
    """Each user message, with the slots at which its answer starts and ends. The agent may speak first."""
    said, start = None, 0
    for slot, message in head.slotted_since(0):
        if message.role == "user":
            yield said, start, slot
            said, start = message, slot + 1
    yield said, start, None


def _answer_id(said: str | None) -> str:
    """An answer that is sent again has the same id, so the client replaces the one that it has."""
    return f"answer-to-{said}" if said else "opening"


def _user_part(part: Json) -> Iterator[Json]:
    about = part[part["type"]]
    if part["type"] == "text":
        yield {"type": "text", "text": about}
    elif part["type"] == "input_audio":
        kind = "audio/mpeg" if about.get("format") == "mp3" else f"audio/{about.get('format')}"
        yield {"type": "file", "mediaType": kind, "url": f"data:{kind};base64,{about.get('data')}"}
    elif isinstance(about, dict) and isinstance(url := about.get("url") or about.get("file_data"), str):
        kind = url[5:].partition(";")[0][:100] if url.startswith("data:") else "image/*"
        name = {"filename": about["filename"]} if "filename" in about else {}
        yield {"type": "file", "mediaType": kind, "url": url} | name


def _encode(chunk: Chunk) -> bytes:
    return b"data: %s\n\n" % escape_line_breaks(to_json(chunk, inf_nan_mode="null"))
