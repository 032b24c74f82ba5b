"""A server made with the official SDK whose tools ask questions. It is run as `shop.py` is."""

from typing import Annotated, Literal

from mcp import UrlElicitationRequiredError, types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from pydantic import BaseModel, Field
from shop import FOLDER, hold, main, note

desk = MCPServer("desk", log_level="CRITICAL")
desk.tool()(hold)


class Seat(BaseModel):
    seat: Literal["window", "aisle"]


class Bags(BaseModel):
    bags: int


class Nothing(BaseModel):
    pass


def which_seat(name: str) -> Elicit[Seat]:
    return Elicit(f"Which seat for {name}?", Seat)


def how_many() -> Elicit[Bags]:
    return Elicit("How many bags?", Bags)


def is_sure() -> Elicit[Nothing]:
    return Elicit("Sure?", Nothing)


@desk.tool()
def book(
    name: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Name"})],
    chosen: Annotated[ElicitationResult[Seat], Resolve(which_seat)],
) -> str:
    note(outcome := f"{name}: {chosen.data.seat if chosen.action == 'accept' else chosen.action}")
    return outcome


@desk.tool()
def check_in(bags: Annotated[Bags, Resolve(how_many)], sure: Annotated[Nothing, Resolve(is_sure)]) -> str:
    return f"{bags.bags} bags"


@desk.tool()
async def sign_in(ctx: Context, url: str) -> str | types.InputRequiredResult:
    if ctx.protocol_version < "2026":
        return (await ctx.elicit_url("Sign in.", url, "e1")).action
    if ctx.request_state == "asked":
        return ctx.input_responses["page"].action
    if ctx.request_state is None:
        return types.InputRequiredResult(request_state="busy")
    page = types.ElicitRequest(params=types.ElicitRequestURLParams(message="Sign in.", url=url))
    return types.InputRequiredResult(input_requests={"page": page}, request_state="asked")


@desk.tool()
def files() -> str:
    if not (FOLDER / "signed in").exists():
        page = types.ElicitRequestURLParams(
            message="Sign in.", url="https://desk.example/in", elicitation_id="e"
        )
        raise UrlElicitationRequiredError([page])
    return "a.txt"


main(desk)
