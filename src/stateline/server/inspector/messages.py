"""A conversation in pages, with what the page shows beside each message."""

from collections import defaultdict

from fastapi import APIRouter, Response

from stateline.log.head import Head
from stateline.log.scopes import is_sub_session
from stateline.server.deps import CallerDep, Limit, TargetDep, Version
from stateline.server.replies import page
from stateline.server.view import View
from stateline.sessions import subsessions
from stateline.state.messages import Message, keyed_calls
from stateline.state.results import Result
from stateline.state.transcript import Slotted
from stateline.state.values import Json
from stateline.stores import Query

router = APIRouter()

_MOST_COMMITS = 1000
_COMMITS_BEFORE = 8


@router.get("/sessions/{id}/messages")
async def list_messages(
    target: TargetDep,
    caller: CallerDep,
    at: Version = None,
    start: Version = None,
    end: Version = None,
    limit: Limit = 50,
    child: str | None = None,
) -> Response:
    """Page forwards from the slot `start`, or else backwards from `end`. `child` names a sub-agent's call."""
    ref, id = target.session.ref, target.session.id
    family = await ref.ledger.rows(Query(ref.ledger.namespace, id))
    delegated = {subsessions.call_of(row.branch)[1] for row in family if is_sub_session(row.branch)}

    def described(slot: int, message: Message, verdicts: list[Json]) -> Json:
        beside = {
            "failed": message.role == "tool" and Result.of(message).failed,
            "children": [key for key in keyed_calls(message) if key in delegated],
            "verdicts": verdicts,
        }
        shown = caller.view.message(message)
        assert shown  # Only an end user's view drops messages.
        return {"slot": slot, **shown.to_json(), **{name: fact for name, fact in beside.items() if fact}}

    def read(newest: Head) -> Response:
        head = newest.at(at)
        if start is None:
            found = _messages_before(head, head.transcript.end if end is None else end, limit + 1)
            shown = found[-limit:]
            next = shown[0][0] if len(found) > limit else None
        else:
            found = head.slotted_since(start)
            shown, next = found[:limit], found[limit][0] if len(found) > limit else None
        verdicts = _verdicts(head, [message.id for _, message in shown], caller.view)
        return page((described(slot, message, verdicts.get(message.id, [])) for slot, message in shown), next)

    return await (ref if child is None else await subsessions.named(ref.ledger, id, child)).read(read)


def _verdicts(head: Head, ids: list[str], view: View) -> dict[str, list[Json]]:
    """What guardrails did, by message. Blocked input leaves none, so its verdict goes to its turn's reply."""
    if not (versions := head.log.last_edits(ids, head.version).values()):
        return {}
    first = max(min(versions) - _COMMITS_BEFORE, max(versions) - _MOST_COMMITS, 0)
    found, unplaced = dict[str, list[Json]](), defaultdict[str | None, list[Json]](list)
    for entry in head.log.scan(first, max(versions)):
        if "guardrails" in entry.note:
            shown_note = view.commit(entry.commit())["note"]
            unplaced[entry.note.get("queued", entry.turn)] += shown_note["guardrails"]
        last_edits = dict(entry.edits).values()
        if kept := [edit for edit in last_edits if isinstance(edit, Message)]:
            found[kept[0].id] = unplaced.pop(entry.turn, [])
    return found


def _messages_before(head: Head, end: int, count: int) -> list[Slotted]:
    """Read back until there are `count` messages or no more. Removed messages leave empty slots."""
    span = count
    while True:
        found = [pair for pair in head.slotted_since(max(end - span, 0)) if pair[0] < end]
        if len(found) >= count or span >= end:
            return found
        span *= 4
