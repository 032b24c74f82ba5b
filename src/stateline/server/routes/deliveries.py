"""The routes that move a durable handler on. `reading.py` lists what each is behind on."""

from typing import Annotated

from fastapi import APIRouter, Depends

from stateline.server import bodies, replies
from stateline.server.deps import CallerDep, Name, Service, ServiceDep
from stateline.sessions.deliveries import Deliveries, Source
from stateline.state.errors import StateValidationError

router = APIRouter()


async def _deliveries(service: ServiceDep, caller: CallerDep) -> Deliveries:
    caller.require_operator("change deliveries")
    return service.sessions.deliveries


DeliveriesDep = Annotated[Deliveries, Depends(_deliveries)]


def _source(service: Service, body: bodies.Retry) -> Source | None:
    if (body.session_id is not None) + (body.owner is not None) + body.app > 1:
        raise StateValidationError.at("body", "takes only one of `session_id`, `owner` and `app`")
    if body.owner is not None:
        return service.sessions.owner(body.owner)
    return service.sessions.app() if body.app else body.session_id


@router.post("/deliveries/{name}/retry")
async def retry_delivery(
    service: ServiceDep, deliveries: DeliveriesDep, name: Name, body: bodies.Retry | None = None
) -> replies.Retried:
    """End the pause of one session's failed delivery, or of all that handler's."""
    body = body or bodies.Retry()
    return replies.Retried(retried=await deliveries.retry(name, _source(service, body), branch=body.branch))


@router.post("/deliveries/{name}/skip")
async def skip_delivery(
    service: ServiceDep, deliveries: DeliveriesDep, name: Name, body: bodies.Skip
) -> replies.Skipped:
    """Give up on the commit that the handler failed on. With its `version`, a repeat skips no other."""
    if (source := _source(service, body)) is None:
        raise StateValidationError.at("session_id", "is missing. Give it, or else `owner` or `app`")
    version = await deliveries.skip(name, source, branch=body.branch, version=body.version)
    return replies.Skipped(skipped=version)


@router.delete("/deliveries/{name}", status_code=204)
async def drop_deliveries(deliveries: DeliveriesDep, name: Name) -> None:
    """Forget a handler that no process runs any more, with all that it had yet to hear."""
    await deliveries.drop(name)
