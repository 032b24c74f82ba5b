"""A window on a conversation, so that the page never loads a long one whole."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from stateline.log.head import Head
from stateline.server.replies import page
from stateline.server.routes.given import TheTarget
from stateline.state.messages import Message
from stateline.state.results import Result

router = APIRouter()

Number = Annotated[int | None, Query(ge=0)]
Slotted = list[tuple[int, Message]]


@router.get("/sessions/{id}/messages")
async def list_messages(
    target: TheTarget,
    at: Number = None,
    start: Number = None,
    end: Number = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Response:
    """The first messages from the slot `start`, or else the last before `end`. `next` goes on that way."""

    def read(newest: Head) -> Response:
        head = newest.at(at)
        if start is None:
            found = _before(head, head.transcript.end if end is None else end, limit + 1)
            shown = found[-limit:]
            next = shown[0][0] if len(found) > limit else None
        else:
            found = _since(head, start)
            shown, next = found[:limit], found[limit][0] if len(found) > limit else None
        return page(({"slot": slot, **_shown(message)} for slot, message in shown), next)

    return await target.session.ref.read(read)


def _shown(message: Message) -> dict[str, Any]:
    return message.to_json() | (
        {"failed": True} if message.role == "tool" and Result.of(message).failed else {}
    )


def _before(head: Head, end: int, count: int) -> Slotted:
    """At least `count` messages, if there are that many. Removals leave slots empty, hence the loop."""
    span = count
    while True:
        found = [pair for pair in _since(head, max(end - span, 0)) if pair[0] < end]
        if len(found) >= count or span >= end:
            return found
        span *= 4


def _since(head: Head, slot: int) -> Slotted:
    while (transcript := head.transcript).start > slot:
        head.messages_since(slot)
    return transcript.numbered(slot)
