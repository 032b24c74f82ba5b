"""The routes that move a durable handler on. `reading.py` lists what each is behind on."""

from typing import Annotated

from fastapi import APIRouter, Depends

from stateline.server import bodies, replies
from stateline.server.deps import CallerDep, Name, ServiceDep
from stateline.sessions.deliveries import Deliveries

router = APIRouter()


async def _deliveries(service: ServiceDep, caller: CallerDep) -> Deliveries:
    caller.require_operator("change deliveries")
    return service.sessions.deliveries


DeliveriesDep = Annotated[Deliveries, Depends(_deliveries)]


@router.post("/deliveries/{name}/retry")
async def retry_delivery(
    deliveries: DeliveriesDep, name: Name, body: bodies.Retry | None = None
) -> replies.Retried:
    """End the pause of one session's failed delivery, or of all that handler's."""
    body = body or bodies.Retry()
    return replies.Retried(retried=await deliveries.retry(name, body.session_id, branch=body.branch))


@router.post("/deliveries/{name}/skip")
async def skip_delivery(deliveries: DeliveriesDep, name: Name, body: bodies.Skip) -> replies.Skipped:
    """Give up on the commit that the handler failed on. With its `version`, a repeat skips no other."""
    version = await deliveries.skip(name, body.session_id, branch=body.branch, version=body.version)
    return replies.Skipped(skipped=version)


@router.delete("/deliveries/{name}", status_code=204)
async def drop_deliveries(deliveries: DeliveriesDep, name: Name) -> None:
    """Forget a handler that no process runs any more, with all that it had yet to hear."""
    await deliveries.drop(name)
