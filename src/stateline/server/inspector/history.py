"""What the page asks of a branch's past, beyond what a commit says by itself."""

from itertools import islice

from fastapi import APIRouter, Response

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.server.deps import CallerDep, Limit, TargetDep, Version
from stateline.server.replies import page, reply
from stateline.state.messages import Message
from stateline.state.values import Json

router = APIRouter(prefix="/sessions/{id}")

_MOST_REPLACED = 8
_MOST_COMMITS = 1000


@router.get("/commits")
async def list_commits(
    target: TargetDep, caller: CallerDep, after: Version = None, limit: Limit = 32
) -> Response:
    """Each commit has `replaced`: the first few messages that it removed or replaced, as they were before."""

    def described(head: Head, entry: Entry) -> Json:
        ids = [edit.id for slot, edit in entry.edits if slot < entry.first_slot][:_MOST_REPLACED]
        old = head.at(entry.version - 1).locate(ids).values() if ids else ()
        seen = (caller.view.message(message) for _, message in old)
        return caller.view.commit(entry.commit()) | {"replaced": [each.to_json() for each in seen if each]}

    def read(head: Head) -> Response:
        entries = head.log.entries(first := min(after or 0, head.version), min(first + limit, head.version))
        return page(described(head, entry) for entry in entries)

    return await target.session.ref.read(read)


@router.get("/input")
async def turn_input(target: TargetDep, caller: CallerDep, at: Version = None) -> Response:
    """The user's last message in the turn of the commit `at`, or null."""

    def read(head: Head) -> Response:
        turn = head.log.entry(head.version).turn
        for entry in head.log.scan_back(head.version) if turn else ():
            if entry.turn not in (None, turn):
                break
            said = [edit for _, edit in entry.edits if isinstance(edit, Message) and edit.role == "user"]
            if entry.turn and said and (shown := caller.view.message(said[-1])):
                return reply(shown.to_json())
        return reply(None)

    return await target.session.ref.read(read, at)


@router.get("/node")
async def last_node(target: TargetDep, at: Version = None) -> Response:
    """The node at which a flow last stood, or null. The state forgets it when a pass ends."""

    def read(head: Head) -> Response:
        entries = islice(head.log.scan_back(head.version), _MOST_COMMITS)
        nodes = (value for entry in entries for _, path, value in entry.changes if path[0] == "node")
        return reply(next(filter(None, nodes), None))

    return await target.session.ref.read(read, at)
