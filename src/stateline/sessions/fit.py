"""Trying a schema and its migrations on what is stored, as a deploy would. Nothing is written."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.reader import Log
from stateline.log.scopes import is_sub_session
from stateline.sessions.check import Fault
from stateline.sessions.subsessions import call_of
from stateline.state.errors import DamageError, SchemaError, SessionNotFoundError, StateValidationError
from stateline.state.values import MEMORY, dotted
from stateline.stores import Branch, Row


class Fit(NamedTuple):
    faults: list[Fault]
    unknown: list[tuple[str, Branch]]
    """The path of each stored field that the schema lacks, once for each branch that has it."""


def fit(ledger: Ledger, family: Sequence[Row]) -> Fit:
    """Read the newest memory of a session's branches, or of a shared memory. Parents must come first."""
    found, by_id, ledgers = Fit([], []), {row.branch.id: row for row in family}, dict[int | None, Ledger]()
    for branch, version in ((row.branch, row.version) for row in family):
        own: Ledger | None = ledger
        if is_sub_session(branch):
            parent = ledgers.get(branch.parent)
            own = parent and parent.for_sub_agent(parent, call_of(branch)[0])
        if not own:  # This code no longer has that sub-agent, and will never read its session.
            continue
        ledgers[branch.id] = own
        # Damage is reported by the replay, and a branch may be erased meanwhile.
        with contextlib.suppress(DamageError, SessionNotFoundError):
            head = own.with_scopes(Head.load(Log.of(own.store, branch, by_id), version))
            try:
                found.unknown.extend((path, branch) for path in _unknown(own, head))
            except (SchemaError, StateValidationError) as error:
                problem = str(error).rstrip(".")
                found.faults.append(Fault(branch.namespace, branch.session, branch.name, version, problem))
    return found


def _unknown(ledger: Ledger, head: Head) -> list[str]:
    versions = ledger.versions.of(head.log.branch)
    memory = versions.read(head)
    patterns = memory.patterns(versions.schema.shape)
    if versions.foreign(head.doc):  # Code with no schema at all for it can read it, but not write it.
        if versions is ledger.versions:
            raise SchemaError("the memory was written under a schema or migrations, and the agent has none")
        patterns = {(name,) for name in memory.whole}
    elif "deferred" in head.doc:
        settled = versions.settle(head, memory)
        patterns |= {tuple(path) for entry in settled.waiting for path, _ in entry["fields"]}
        if settled.dropped:
            raise SchemaError(f"a change that older code has left would be dropped. {settled.dropped[0][1]}")
    shared = {name for kind in head.scopes or () for name in versions.schema.shared.get(kind, ())}
    return sorted(dotted((*MEMORY, *path)) for path in patterns if path[0] not in shared)
