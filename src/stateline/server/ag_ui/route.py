"""The AG-UI route."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Body, Response
from pydantic import ValidationError

from stateline.server import replies
from stateline.server.access import Caller
from stateline.server.activity import stopping
from stateline.server.ag_ui.run import Run, run_error
from stateline.server.bodies import Object
from stateline.server.problems import invalid_fields
from stateline.server.routes.given import TheAgent, TheCaller, TheService
from stateline.server.sse import EventStream, unbroken

router = APIRouter()

_EXAMPLE = {"threadId": "s1", "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}


@router.post("/ag-ui", response_class=Response, responses=replies.STREAMS)
async def run_ag_ui(
    service: TheService,
    agent: TheAgent,
    caller: TheCaller,
    body: Annotated[Object, Body(examples=[_EXAMPLE])],
) -> Response:
    """A run of the AG-UI protocol. The body is its `RunAgentInput`, and the thread is the session."""
    try:
        request = ag.RunAgentInput.model_validate(body)
    except ValidationError as error:
        raise invalid_fields(error) from None
    run = await Run.admit(agent, caller, request)
    if run.has_work:
        return EventStream(_encoded(service.activity.relay(run.events()), caller))
    # Following another's turn must not outlive the client, or each reload would leave a follower.
    stopped = _encode(run_error(stopping(), caller))
    return EventStream(
        _encoded(run.events(), caller), on_start=service.activity.subscribe, if_cancelled=stopped
    )


async def _encoded(events: AsyncGenerator[ag.BaseEvent, None], caller: Caller) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(events):
        try:
            async for event in events:
                yield _encode(event)
        except Exception as error:  # The relay's: a run tells of its own failures.
            yield _encode(run_error(error, caller))


def _encode(event: ag.BaseEvent) -> bytes:
    return unbroken(EventEncoder().encode(event).encode())
