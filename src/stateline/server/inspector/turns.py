"""A branch's turns, each with its steps in time and what they cost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastapi import APIRouter, Response

from stateline.finding.usage import PricedUsage, priced
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.log.scopes import is_sub_session
from stateline.server.deps import CallerDep, Limit, TargetDep, Version
from stateline.server.replies import page
from stateline.server.view import View
from stateline.sessions.history import started_calls
from stateline.sessions.subsessions import call_of
from stateline.state.usage import noted_usage
from stateline.state.values import Json
from stateline.stores import Query, Row

router = APIRouter()


class Step(NamedTuple):
    entry: Entry
    start: float
    via: tuple[str, ...] = ()
    """The sub-agents that lead to it. Its commit is then in the last one's log."""

    @property
    def usage(self) -> PricedUsage:
        spent = noted_usage(self.entry.note)
        return priced(spent, self.entry) if spent else PricedUsage()


@router.get("/sessions/{id}/turns")
async def list_turns(target: TargetDep, caller: CallerDep, at: Version = None, limit: Limit = 10) -> Response:
    """Newest first. Pass a page's `next` as `at`."""
    ledger = target.session.ref.ledger
    family = await ledger.rows(Query(ledger.namespace, target.session.id))
    children = [row for row in family if is_sub_session(row.branch)]

    def read(head: Head) -> Response:
        turns, next = _newest_turns(head, limit)
        lineage = {branch.id for branch in head.log.lineage}
        described = (
            _described(turn, list(_steps(turn, head.log, lineage, children)), caller.view) for turn in turns
        )
        return page(described, next)

    return await target.session.ref.read(read, at)


def _newest_turns(head: Head, limit: int) -> tuple[list[list[Entry]], int | None]:
    """The commits of each turn, oldest first, and the version at which the turn before these ended."""
    turns, next = list[list[Entry]](), None
    for entry in (entry for entry in head.log.scan_back(head.version) if entry.turn):
        if not turns or turns[-1][0].turn != entry.turn:
            if len(turns) == limit:
                next = entry.version
                break
            turns.append([])
        turns[-1].append(entry)
    return [turn[::-1] for turn in turns], next


def _steps(
    entries: Sequence[Entry], log: Log, parents: set[int], children: Sequence[Row], via: tuple[str, ...] = ()
) -> Iterator[Step]:
    """A step ends with its commit. A tool's begins when it is marked as running, and others at the last."""
    started, last = dict[str, float](), entries[0].time
    for entry in entries:
        if noted_usage(entry.note) or entry.author == "model" or entry.author.startswith("tool:"):
            calls = (str(path[1]) for _, path, _ in entry.changes if path[0] == "calls" and path[1:])
            own = (started[key] for key in calls if key in started and entry.author.startswith("tool:"))
            yield Step(entry, next(own, last), via)
        started |= dict.fromkeys(started_calls([entry]), entry.time)
        last = entry.time
    for row in children:
        tool, key = call_of(row.branch)
        if row.branch.parent in parents and key in started:
            # A sub-agent that waits goes on in a later turn, so take only what it did during this one.
            below = Log(log.store, [row.branch]).scan(0, row.version)
            if during := [entry for entry in below if started[key] <= entry.time <= last]:
                yield from _steps(during, log, {row.branch.id}, children, (*via, tool))


def _described(entries: Sequence[Entry], steps: list[Step], view: View) -> Json:
    first, last = entries[0], entries[-1]
    said = next((m for entry in entries for m in entry.added if m.role == "user" and m.content), None)
    screened = (view.commit(entry.commit())["note"] for entry in entries if "guardrails" in entry.note)
    usages = [step.usage for step in steps]
    return {
        "id": first.turn,
        "version": last.version,
        "status": last.note.get("ended", "running"),
        "input": said and (shown := view.message(said)) and shown.to_json(),
        "author": first.author,
        "seconds": last.time - first.time,
        "usage": vars(sum(usages, PricedUsage())),
        "verdicts": [verdict for note in screened for verdict in note["guardrails"]],
        "steps": [
            {
                "author": step.entry.author,
                "model": step.entry.note.get("model"),
                "via": step.via,
                "version": None if step.via else step.entry.version,
                "start": step.start - first.time,
                "seconds": step.entry.time - step.start,
                "usage": vars(usage),
            }
            for step, usage in sorted(zip(steps, usages, strict=True), key=lambda pair: pair[0].start)
        ],
    }
