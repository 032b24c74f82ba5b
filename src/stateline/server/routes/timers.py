"""The routes that set and remove timers. `reading.py` lists them."""

from fastapi import APIRouter, HTTPException, Response

from stateline.log.update import digest
from stateline.server import bodies, replies
from stateline.server.deps import CallerDep, IfMatch, Key, Name, TargetDep
from stateline.server.routes.writing import WriterDep
from stateline.server.target import stale_as_412

router = APIRouter()


@router.post("/sessions/{id}/timers", status_code=201, response_model=replies.Scheduled)
async def schedule(writer: WriterDep, caller: CallerDep, body: bodies.Schedule, key: Key = None) -> Response:
    """Have the trigger `name` sent later. `after` and `every` are seconds. The same `id` replaces a timer."""
    caller.require_operator("set a timer")
    unnamed = None if key is None else digest("timer", key)  # A repeat must be told the first one's id.
    with stale_as_412(writer.expect):
        id = await writer.schedule(
            body.name,
            body.body,
            after=body.after,
            at=body.at,
            every=body.every,
            id=unnamed if body.id is None else body.id,
            unless_input=body.unless_input,
            author=caller.author(body.author),
        )
    return replies.reply({"id": id}, 201)


@router.delete("/sessions/{id}/timers/{timer_id}", status_code=204)
async def unschedule(
    target: TargetDep, caller: CallerDep, timer_id: Name, author: str = "api", if_match: IfMatch = None
) -> None:
    caller.require_operator("remove a timer")
    with stale_as_412(if_match):
        if not await target.guarded(if_match).unschedule(timer_id, author=author):
            raise HTTPException(404, f"The session has no timer {timer_id!r}.")
