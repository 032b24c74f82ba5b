"""The state designer's preview: a real session, in a store that ends with the request."""

from fastapi import APIRouter, Response

from stateline.flowise import state_from_code, state_from_table
from stateline.server.bodies import Body, Object
from stateline.server.replies import reply
from stateline.sessions.sessions import Sessions
from stateline.state.errors import StatelineError
from stateline.state.schema import Schema
from stateline.state.values import Json
from stateline.threads import call

router = APIRouter()


class Design(Body):
    source: list[Object] | str
    """A table's rows, or JavaScript."""
    variables: Object | None = None
    update: Object | None = None

    def declare(self) -> Schema:
        if isinstance(self.source, str):
            return state_from_code(self.source, variables=self.variables)
        return state_from_table(self.source)


@router.post("/preview")
async def preview(design: Design) -> Response:
    """The memory `before` and `after` the update, as far as it gets. A design's `error` is an answer too."""
    outcome: dict[str, Json] = {}
    try:
        async with Sessions(await call(design.declare), store=":memory:") as sessions:
            session = await sessions.create()
            outcome["before"] = (await session.get()).memory
            outcome["after"] = (await session.update(memory=design.update)).memory
    except StatelineError as error:
        outcome["error"] = str(error)
    return reply(outcome)
