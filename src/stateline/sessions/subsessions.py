"""Where sub-agents' sessions are stored, and closing those whose call has ended.

A sub-session is a branch of its parent's session, named after the call that it serves. The store creates it
only while its parent exists and erases the parent only together with it, so none is ever left behind.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from stateline.log import writer
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.reader import Log, not_found
from stateline.log.scopes import HIDDEN, is_sub_session, new_branch_id
from stateline.log.transaction import Transaction
from stateline.state.changes import apply
from stateline.state.errors import SessionNotFoundError, suggest
from stateline.state.values import Json
from stateline.stores import Branch, Lease, Query, Row
from stateline.turns.admission import close_all
from stateline.turns.work import Transition, Work


def name_for(tool: str, key: str) -> str:
    return f"{HIDDEN}{tool}:{key}"


def call_of(branch: Branch) -> tuple[str, str]:
    """The tool and the key of the call that a sub-session serves."""
    tool, _, key = branch.name[1:].partition(":")
    return tool, key


def unstored(parent: Head, name: str) -> Head:
    branch = parent.log.branch._replace(id=new_branch_id(), name=name, parent=parent.log.branch.id, base=0)
    return Head(Log(parent.log.store, [branch, *parent.log.lineage]))


async def descendants(ledger: Ledger, branch: Branch) -> list[Row]:
    """The rows of a branch's sub-sessions at every depth, parents first."""
    by_parent: dict[int | None, list[Row]] = defaultdict(list)
    for row in reversed(await ledger.rows(Query(ledger.namespace, branch.session))):
        if is_sub_session(row.branch):
            by_parent[row.branch.parent].append(row)
    found = by_parent.pop(branch.id, [])
    for row in found:
        found += by_parent.pop(row.branch.id, ())
    return found


async def named(ledger: Ledger, session: str, name: str) -> Ref:
    """The sub-session that has this name, or that serves the call with this id. It is read as stored."""
    family = await ledger.rows(Query(ledger.namespace, session))
    known = {row.branch.name[1:]: row.branch for row in family if is_sub_session(row.branch)}
    for own, branch in known.items():
        if name in (own, call_of(branch)[1]):
            return Ref.to(ledger.without_schema, branch)
    raise not_found(session, HIDDEN + name, suggest(name, known)) if family else not_found(session)


def summaries(rows: Sequence[Row]) -> list[dict[str, Json]]:
    """Describe the rows that `descendants` gave. `parent` is None for those that the branch called itself."""
    names: dict[int | None, str] = {row.branch.id: row.branch.name[1:] for row in rows}
    return [
        {
            "name": names[row.branch.id],
            **dict(zip(("tool", "call_id"), call_of(row.branch), strict=True)),
            "parent": names.get(row.branch.parent),
            "version": row.version,
            "status": row.status,
            "updated": datetime.fromtimestamp(row.updated, UTC).isoformat(),
        }
        for row in rows
    ]


def guests_values(head: Head, since: int, names: Collection[str]) -> tuple[Json, Json]:
    """These `PerOwner` fields at that version, and as they last were while the session had no owner.

    Only then are they in the sub-session's own memory. This reads the log.
    """
    doc = (start := head.at(max(since, 1))).doc
    before = {name: doc["memory"][name] for name in names if name in doc["memory"]}
    for entry in head.log.scan(start.version, head.version) if before else ():
        if before.keys() - (later := apply(doc, entry.changes))["memory"].keys():
            break
        doc = later
    return before, {name: doc["memory"][name] for name in before}


async def close_abandoned(ledger: Ledger, session: str) -> None:
    """Close the open work of each sub-session whose call has ended, as after a cancel or a rewind.

    No promise depends on this, since a sub-agent runs only through its call. It keeps the logs truthful.
    """
    family = {row.branch.id: row for row in await ledger.rows(Query(ledger.namespace, session))}
    busy = [row for row in family.values() if is_sub_session(row.branch) and row.status != "idle"]

    def is_wanted(branch: Branch) -> bool:
        if not is_sub_session(branch):
            return True
        parent = family[branch.parent or 0].branch
        calls = Work(ledger.cache.current(Ref.to(ledger, parent).load_row()).doc).calls
        return call_of(branch)[1] in calls and is_wanted(parent)

    for row in busy:
        with contextlib.suppress(SessionNotFoundError):
            if not await ledger.readers.run(is_wanted, row.branch):
                await writer.write(Ref.to(ledger.without_schema, row.branch), _close)


def _close(tx: Transaction) -> None:
    tx.author, tx.lease = "recovery", Lease(tx.row.holder, None)
    close_all(Transition(tx), "the call of its agent has ended")
