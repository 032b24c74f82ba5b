"""The routes that read sub-agents' sessions. They need no agent, and are for the operator alone."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from stateline.server import replies
from stateline.server.deps import CallerDep, Last, Name, TargetDep, Version
from stateline.server.replies import Page, page
from stateline.server.routes import reading
from stateline.server.routes.reading import RangeDep
from stateline.server.target import Target
from stateline.sessions import subsessions
from stateline.sessions.session import Session


async def _operator_only(target: TargetDep, caller: CallerDep) -> None:
    """The target is found first, so that another owner's session is a 404 here as everywhere."""
    caller.require_operator("see sub-sessions")


async def _child(target: TargetDep, name: Name) -> Target:
    ref = await subsessions.named(target.session.ref.ledger, target.session.id, name)
    return Target(Session.of(ref), await ref.row())


router = APIRouter(prefix="/sessions/{id}/children", dependencies=[Depends(_operator_only)])
ChildDep = Annotated[Target, Depends(_child)]


@router.get("", response_model=Page[replies.Child])
async def list_children(target: TargetDep) -> Response:
    """The sub-sessions of a branch at every depth, parents first."""
    rows = await subsessions.descendants(target.session.ref.ledger, target.row.branch)
    return page(subsessions.summaries(rows))


@router.get("/{name}", response_model=replies.State)
async def get_child(child: ChildDep, caller: CallerDep, at: Version = None, last: Last = None) -> Response:
    """`name` is the sub-session's name, or the id of its call."""
    return await reading.get_state(child, caller, at, last)


@router.get("/{name}/history", response_model=Page[replies.Commit])
async def child_history(child: ChildDep, caller: CallerDep, wanted: RangeDep) -> Response:
    return await reading.history(child, caller, wanted)
