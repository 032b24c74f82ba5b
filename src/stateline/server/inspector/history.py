"""What the page asks of a branch's past, beyond what a commit says by itself."""

from itertools import groupby, islice

from fastapi import APIRouter, Response

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.server.deps import CallerDep, Limit, TargetDep, Version
from stateline.server.replies import page, reply
from stateline.sessions.history import asking_turn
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
    """The user's last message in the turn of the commit `at`, or null.

    A turn that a decision began has no message, so the turn that made the call is searched instead.
    """

    def read(head: Head) -> Response:
        wanted = head.log.entry(head.version).turn
        in_turns = (entry for entry in head.log.scan_back(head.version) if entry.turn) if wanted else ()
        for turn, entries in groupby(in_turns, lambda entry: entry.turn):
            if turn != wanted:
                continue
            for entry in entries:
                said = [edit for _, edit in entry.edits if isinstance(edit, Message) and edit.role == "user"]
                if said and (shown := caller.view.message(said[-1])):
                    return reply(shown.to_json())
            if not (wanted := asking_turn(head, entry)):  # The loop has ended at the turn's first commit.
                break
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
