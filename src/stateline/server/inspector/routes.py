"""The routes that only the inspector's page calls."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from stateline.agent.agent import Agent
from stateline.agent.settings import all_tools
from stateline.flowise import state_from_code, state_from_table
from stateline.log.head import Head
from stateline.server.bodies import Body, Object
from stateline.server.deps import CallerDep, ServiceDep, TargetDep
from stateline.server.replies import page, reply
from stateline.sessions.sessions import Sessions, SessionSummary
from stateline.state.errors import StatelineError
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.state.schema import Schema
from stateline.state.values import Json
from stateline.stores.base import Status
from stateline.threads import call
from stateline.tools.tool import Tool

SEARCH_RESULTS, SEARCH_BATCH, SEARCH_BATCHES = 25, 200, 100
Number = Annotated[int | None, Query(ge=0)]
Slotted = list[tuple[int, Message]]


async def _operator_only(caller: CallerDep) -> None:
    caller.require_operator("use the inspector")


router = APIRouter(prefix="/inspector", dependencies=[Depends(_operator_only)])


@router.get("/about")
async def about(service: ServiceDep) -> Response:
    return reply({"name": service.sessions.name, "agent": service.agent and _agent_json(service.agent)})


def _agent_json(agent: Agent[Any]) -> Json:
    return {
        "model": agent.model.name,
        "schema": agent.sessions.ledger.versions.schema.json_schema(),
        "tools": list({tool.name: _tool_json(tool) for tool in all_tools(agent)}.values()),
        "flows": [flow.to_json() for flow in agent.flows],
    }


def _tool_json(tool: Tool[..., Any]) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": dict(tool.parameters),
        "approval": "sometimes" if callable(tool.approval) else "always" if tool.approval else "never",
    }


class Design(Body):
    source: list[Object] | str
    """The state's declaration, as a table's rows or as JavaScript."""
    variables: Object | None = None
    update: Object | None = None

    def declare(self) -> Schema:
        if isinstance(self.source, str):
            return state_from_code(self.source, variables=self.variables)
        return state_from_table(self.source)


@router.post("/preview")
async def preview(design: Design) -> Response:
    """Try a design on a throwaway session. Reply with the memory `before` and `after`, and any `error`."""
    outcome: dict[str, Json] = {}
    try:
        async with Sessions(await call(design.declare), store=":memory:") as sessions:
            session = await sessions.create()
            outcome["before"] = (await session.get()).memory
            outcome["after"] = (await session.update(memory=design.update)).memory
    except StatelineError as error:
        outcome["error"] = str(error)
    return reply(outcome)


@router.get("/sessions/{id}/messages")
async def list_messages(
    target: TargetDep,
    caller: CallerDep,
    at: Number = None,
    start: Number = None,
    end: Number = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Response:
    """Page through a conversation, forwards from the slot `start` or else backwards from `end`."""

    def read(newest: Head) -> Response:
        head = newest.at(at)
        if start is None:
            found = _messages_before(head, head.transcript.end if end is None else end, limit + 1)
            shown = found[-limit:]
            next = shown[0][0] if len(found) > limit else None
        else:
            found = _messages_since(head, start)
            shown, next = found[:limit], found[limit][0] if len(found) > limit else None
        seen = ((slot, caller.view.message(message)) for slot, message in shown)
        return page(({"slot": slot, **_message_json(message)} for slot, message in seen if message), next)

    return await target.session.ref.read(read)


def _message_json(message: Message) -> dict[str, Any]:
    failed = message.role == "tool" and Result.of(message).failed
    return message.to_json() | ({"failed": True} if failed else {})


def _messages_before(head: Head, end: int, count: int) -> Slotted:
    """Read back until there are `count` messages or no more. Removed messages leave empty slots."""
    span = count
    while True:
        found = [pair for pair in _messages_since(head, max(end - span, 0)) if pair[0] < end]
        if len(found) >= count or span >= end:
            return found
        span *= 4


def _messages_since(head: Head, slot: int) -> Slotted:
    while (transcript := head.transcript).start > slot:
        head.messages_since(slot)
    return transcript.numbered(slot)


@router.get("/search")
async def search(
    service: ServiceDep, text: str, status: Status | None = None, after: str | None = None
) -> Response:
    """Scan a bounded number of sessions for an id or owner, so an empty page may still have a `next`."""
    found: list[SessionSummary] = []
    wanted = text.casefold()
    for _ in range(SEARCH_BATCHES):
        batch = await service.sessions.list(status=status, limit=SEARCH_BATCH, after=after)
        found += (
            one for one in batch if wanted in one.id.casefold() or wanted in (one.owner or "").casefold()
        )
        if (after := batch.next) is None or len(found) >= SEARCH_RESULTS:
            break
    return page((summary.to_json() for summary in found), after)
