"""What a branch's commits add to the index, and what they take from it. All calls block.

A message is indexed on the branch that wrote it. A fork has an entry for an inherited message only once its
parent has removed or replaced that message. A shared value is indexed on the branch of its scope.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator

from stateline.finding import terms
from stateline.log.commit import Doc, Entry
from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.log.scopes import HIDDEN, kind_of
from stateline.state.errors import DamageError, SessionNotFoundError
from stateline.state.mask import Mask
from stateline.state.messages import Message, RemoveMessage
from stateline.state.values import Json
from stateline.stores import Branch, Row, Store
from stateline.stores.index import VALUES, IndexChange, IndexEntry

logger = logging.getLogger("stateline")

_Written = dict[int, tuple[int, float, Message | RemoveMessage]]
"""What each slot last got, with the version and the time of that commit."""

_COMMITS_AT_ONCE = 1000


def change_of(store: Store, row: Row, delivered: int) -> IndexChange:
    """The change for the next commits after `delivered`. If that is negative, it starts afresh."""
    branch = row.branch
    after = max(delivered, branch.base)
    change = IndexChange(branch.id, delivered, min(after + _COMMITS_AT_ONCE, row.version))
    if branch.name.startswith(HIDDEN) and not kind_of(branch):
        return change._replace(upto=row.version)
    with skipping_unreadable():
        log = Log.of(store, branch)
        commits = log.entries(after, change.upto)
        written = (_inherited(log) if delivered < 0 else {}) | _written(commits)
        entries = _of_messages(branch, written)
        cleared = [slot for slot in written if delivered > 0 and slot < commits[0].first_slot]
        if (branch.name == "main" or kind_of(branch)) and any(map(_changes_values, commits)):
            is_whole = len(commits) == row.version
            doc = Head(log).doc_after(commits) if is_whole else Head.load(log, row.version, row.tip).doc
            entries, cleared = [*entries, _of_values(branch, doc)], [*cleared, VALUES]
        edits_old = any(slot < commit.first_slot for commit in commits for slot, _ in commit.edits)
        return change._replace(cleared=cleared, entries=entries, requeues_forks=edits_old)
    return change


def scanned(store: Store, row: Row) -> list[IndexEntry]:
    """The entries that an index would have for a branch's messages."""
    held, delivered = dict[int, IndexEntry](), -1
    while delivered < row.version:
        change = change_of(store, row, delivered)
        for slot in change.cleared:
            held.pop(slot, None)
        held |= {entry.slot: entry for entry in change.entries if entry.slot != VALUES}
        delivered = change.upto
    return list(held.values())


def without_secrets(doc: Doc, memory: Json) -> Json:
    """No session is found by a secret, or a filter would confirm a guess at it."""
    return Mask(set(map(tuple, doc.get("secrets", ())))).value(memory, "memory")


@contextlib.contextmanager
def skipping_unreadable() -> Iterator[None]:
    """Leave the block if its session was erased just now, or is damaged. One must not stop every search."""
    try:
        yield
    except SessionNotFoundError:
        pass
    except DamageError as error:
        logger.warning("One session was passed over: %s", error)


def _written(commits: Iterable[Entry]) -> _Written:
    return {slot: (c.version, c.time, message) for c in commits for slot, message in c.edits}


def _inherited(log: Log) -> _Written:
    """The messages that a fork began with, and that its parent has edited since."""
    if len(log.lineage) == 1:
        return {}
    fork, parent = log.lineage[:2]
    row = log.store.row(parent.namespace, parent.session, parent.name)
    if not row or row.branch.id != parent.id:
        raise SessionNotFoundError(repr(fork.session))
    since = Log(log.store, log.lineage[1:]).scan(fork.base, row.version)
    first_slot = log.entry(fork.base).end_slot
    edited = {slot for commit in since for slot, _ in commit.edits if slot < first_slot}
    held = _written(log.scan(0, fork.base)) if edited else {}
    return {slot: written for slot, written in held.items() if slot in edited}


def _of_messages(branch: Branch, written: _Written) -> list[IndexEntry]:
    return [
        terms.entry_of(branch, slot, version, time, message)
        for slot, (version, time, message) in written.items()
        if isinstance(message, Message)
    ]


def _changes_values(commit: Entry) -> bool:
    """Under `shared`, the defaults are values. The versions that a session has seen are not."""
    return any(
        path[0] in ("memory", "metadata", "secrets", "failed")
        or (path[0] == "shared" and tuple(path[2:]) != ("version",))
        for _, path, _ in commit.changes
    )


def _of_values(branch: Branch, doc: Doc) -> IndexEntry:
    """A session has the defaults of its shared fields too, since they hold until their scope is stored."""
    if kind_of(branch):
        parts = [("shared", without_secrets(doc, doc["memory"]))]
    else:
        parts = [("memory", without_secrets(doc, doc["memory"])), ("metadata", doc["metadata"])]
        parts += [
            ("memory", without_secrets(doc, seen["defaults"])) for seen in doc.get("shared", {}).values()
        ]
        parts += [("failed", True)] if "failed" in doc else []
    found = {term for root, value in parts for term in terms.of_values(branch.namespace, value, (root,))}
    tags = terms.owner_tag(branch.namespace, branch.owner, "values")
    return IndexEntry(branch.id, VALUES, " ".join(sorted(found) + tags))
