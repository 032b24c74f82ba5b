"""Verifying what is stored. It replays each log from its start, trusting no snapshot and no cache."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from pydantic import ConfigDict, Field, StrictBool, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from stateline.log.commit import REDACTED, Doc, Entry, note_mark, unpack
from stateline.log.reader import PAGE
from stateline.log.scopes import HIDDEN, is_sub_session, unstored
from stateline.state.changes import apply
from stateline.state.messages import MessageRole
from stateline.state.scopes import described
from stateline.state.values import Json, dotted, same
from stateline.stores import Query, Row, Store
from stateline.stores.base import name_of
from stateline.stores.rewriting import snapshots_between
from stateline.turns.work import Work

Count = Annotated[int, Field(strict=True, ge=0, lt=2**62)]

FIELDS = ("time", "nonce", "author", "turn", "changes", "first_slot", "messages", "note", "key")
"""The names of a stored commit's positions."""

_ANY_VERSION = 2**62
_TRIES = 10


class Damage(Exception):
    """What is wrong with one commit."""


class Fault(NamedTuple):
    namespace: str
    session: str
    branch: str
    version: int
    problem: str


class _Part(TypedDict):
    type: str


class _Message(TypedDict):
    id: str
    role: MessageRole
    content: NotRequired[str | list[_Part]]
    tool_calls: NotRequired[list[tuple[str, str, str]]]
    opaque: NotRequired[dict[str, Any]]
    extra: NotRequired[dict[str, Any]]


_Change = tuple[Literal["set", "remove", "append"], Annotated[list[str | Count], Field(min_length=1)], Any]
_Kind = Literal["owner", "app"]


class _Note(TypedDict, total=False):
    _shared: list[_Change]
    saw: dict[_Kind, Count]


class _Commit(TypedDict):
    time: Annotated[float, Field(strict=True, ge=0, lt=1e11)]
    author: str
    turn: str | None
    changes: list[_Change]
    first_slot: Count
    messages: list[tuple[Count, _Message | str]]
    note: _Note
    key: tuple[str, str] | None


@with_config(ConfigDict(extra="forbid"))
class _Stamp(TypedDict):
    version: Annotated[Count, Field(ge=1)]
    declared: StrictBool


class _Call(TypedDict):
    id: str
    tool: str
    arguments: str
    state: Literal["new", "pending", "asking", "ready", "running"]
    expires: NotRequired[Annotated[float, Field(strict=True)]]


class _Turn(TypedDict):
    id: str
    version: Count
    slot: Count
    takeovers: NotRequired[Count]


class _Trigger(TypedDict):
    name: str
    body: Any


class _Timer(TypedDict):
    trigger: _Trigger
    at: Annotated[float, Field(strict=True, ge=0, lt=2e11)]
    every: NotRequired[Annotated[float, Field(strict=True, gt=0, lt=1e10)]]


class _Seen(TypedDict):
    version: Count
    defaults: dict[str, Any]


class _Deferred(TypedDict):
    schema: Count
    base: NotRequired[Count]
    changes: NotRequired[list[tuple[Literal["set", "remove", "append"], list[str | Count], Any]]]
    fields: NotRequired[list[tuple[Annotated[list[str], Field(min_length=1)], Any]]]


class _Doc(TypedDict):
    memory: Any
    schema: _Stamp
    type: str
    config: dict[str, Any]
    metadata: dict[str, Any]
    calls: dict[str, _Call]
    queue: dict[str, dict[str, Any]]
    turn: NotRequired[_Turn]
    timers: NotRequired[dict[str, _Timer]]
    shared: NotRequired[dict[_Kind, _Seen]]
    context: NotRequired[dict[str, Any]]
    role: NotRequired[str]
    deferred: NotRequired[list[_Deferred]]
    secrets: NotRequired[list[list[str]]]
    merged: NotRequired[dict[str, Count]]
    gaps: NotRequired[list[tuple[Count, Count, Count, Count, Count, Count]]]


_COMMIT, _DOC = TypeAdapter(_Commit), TypeAdapter(_Doc)


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{dotted(first['loc'])[:200]}: {first['msg'][0].lower()}{first['msg'][1:]}"


def entry_of(version: int, fields: Mapping[str, Json]) -> Entry:
    """Check the types of a commit's fields, which ordinary reads trust for speed, and return the commit."""
    try:
        _COMMIT.validate_python(fields)
    except ValidationError as error:
        raise Damage(explain(error)) from None
    return Entry.from_json(version, [fields[name] for name in FIELDS], 0)


def doc_after(doc: Doc, entry: Entry) -> Doc:
    try:
        return _whole(apply(doc, entry.changes))
    except (LookupError, TypeError, AttributeError):
        raise Damage("its changes do not apply") from None


def _whole(doc: Doc) -> Doc:
    try:
        _DOC.validate_python(doc)
    except ValidationError as error:
        raise Damage(f"it leaves the document invalid at {explain(error)}") from None
    return doc


def slot_problem(end: int | None, entry: Entry) -> str | None:
    """New messages must fill the slots from `end` on, without a gap."""
    if end is not None and entry.first_slot != end:
        return f"its messages start at slot {entry.first_slot}, not {end}"
    slots = [slot for slot, _ in entry.edits]
    if slots != sorted(set(slots)) or max(slots, default=-1) >= entry.end_slot:
        return "its messages skip or repeat a slot"
    return None


def session_ids(store: Store, namespace: str) -> list[str]:
    """Oldest activity on `main` first. A session that has lost its `main` is among them."""
    rows = sorted(store.rows(Query(namespace)), key=lambda row: (row.branch.name != "main", row.updated))
    return list(dict.fromkeys(row.branch.session for row in rows))


def parents_first(family: Sequence[Row]) -> list[Row]:
    """Sort branches by depth and then by name. Those that do not descend from a root come last."""
    children, depths = defaultdict[int | None, list[int]](list), dict[int | None, int]({None: 0})
    for row in family:
        children[row.branch.parent].append(row.branch.id)
    reached: list[int | None] = [None]
    for parent in reached:
        depths |= dict.fromkeys(children[parent], depths[parent] + 1)
        reached += children[parent]
    return sorted(family, key=lambda row: (depths.get(row.branch.id, math.inf), row.branch.name))


class _Point(NamedTuple):
    """The replay at one version. After a fault a part is None, until a later commit or snapshot gives it."""

    doc: Doc | None = None
    end: int | None = None


def check(store: Store, namespace: str, session: str) -> tuple[list[Row], list[Fault]]:
    """A session's branches, and their faults. Others may write to it meanwhile."""
    for _ in range(_TRIES):
        family, faults = _check(store, namespace, session)
        # Commits from before and after a redaction do not fit together.
        redacted = (store.find(row.branch.id, [note_mark(REDACTED)], _ANY_VERSION) for row in family)
        if not faults or all(
            max(at.values(), default=0) <= row.version for row, at in zip(family, redacted, strict=True)
        ):
            break
    return family, faults


def _check(store: Store, namespace: str, session: str) -> tuple[list[Row], list[Fault]]:
    family = parents_first(store.rows(Query(namespace, session)))
    forks, parents = {row.branch.base for row in family}, {row.branch.parent for row in family}
    by_id = {row.branch.id: row for row in family}
    points: dict[int | None, dict[int, _Point]] = {None: {0: _Point({}, 0)}}
    faults = []
    for row in family:
        branch = row.branch
        inherited = points.get(branch.parent, {})
        found = list(_ancestry(row, by_id, checked=points))
        known = points[branch.id] = {}
        if branch.id in parents:
            known |= {version: point for version, point in inherited.items() if version <= branch.base}
        found += _Replay(store, row, *inherited.get(branch.base, _Point())).run(forks, known)
        stored = store.read(branch.id, row.version, _ANY_VERSION, limit=1)
        now = store.row(namespace, session, branch.name)
        if now and now.branch.id == branch.id:  # Otherwise it was erased meanwhile, which is no fault.
            found += [(v, f"the row ends at version {now.version}") for v, _ in stored if v > now.version]
            faults += [Fault(namespace, session, branch.name.removeprefix(HIDDEN), *fault) for fault in found]
    return family, faults


def _ancestry(row: Row, by_id: Mapping[int, Row], checked: Container[object]) -> Iterator[tuple[int, str]]:
    branch = row.branch
    if branch.parent is None:
        if (branch.name != "main" and not branch.name.startswith(HIDDEN)) or branch.base:
            yield branch.base, "it is a fork with no parent"
    elif not (parent := by_id.get(branch.parent)):
        yield branch.base, "its parent is missing"
    elif branch.parent not in checked:
        yield branch.base, "its ancestors do not lead to main"
    elif not (branch.base == 0 if is_sub_session(branch) else 0 < branch.base <= parent.version):
        yield branch.base, f"its parent {parent.branch.name.removeprefix(HIDDEN)!r} has no such version"


@dataclass
class _Replay:
    """A walk over one branch's own commits."""

    store: Store
    row: Row
    doc: Doc | None
    end: int | None

    def run(self, forks: set[int], points: dict[int, _Point]) -> Iterator[tuple[int, str]]:
        """Yield each fault with its version. The versions in `forks` are noted in `points`."""
        last, head = self.row.branch.base, self.row.version
        if head < max(last, 1):
            yield head, "the row ends before the branch begins"
        for version, body, listed, snapshot in self._records():
            if version > last + 1:
                yield self._gap(last + 1, version - 1)
            yield from ((version, problem) for problem in self._commit(version, body, listed))
            if snapshot is not None:
                yield from ((version, problem) for problem in self._snapshot(snapshot))
            if version in forks:
                points[version] = _Point(self.doc, self.end)
            last = version
        if last < head:
            yield self._gap(last + 1, head)
        yield from ((head, problem) for problem in self._row())

    def _records(self) -> Iterator[tuple[int, bytes, bool, bytes | None]]:
        """Each version and body, whether it is listed as having messages, and its snapshot."""
        store, id, base = self.store, self.row.branch.id, self.row.branch.base
        newest = max(dict(store.read(id, base, self.row.version, limit=1)), default=base)
        for after in range(base, newest, PAGE):
            upto = min(after + PAGE, newest)
            listed = dict(store.read(id, after, upto, limit=PAGE, messages_only=True))
            snapshots = snapshots_between(store, id, after, upto)
            for version, body in reversed(store.read(id, after, upto, limit=PAGE)):
                yield version, body, version in listed, snapshots.get(version)

    def _gap(self, first: int, last: int) -> tuple[int, str]:
        self.doc = self.end = None
        return first, "the commit is missing" + (f", as are all up to {last}" if last > first else "")

    def _commit(self, version: int, body: bytes, listed: bool) -> Iterator[str]:
        doc, end, self.doc, self.end = self.doc, self.end, None, None
        try:
            entry = entry_of(version, dict(zip(FIELDS, unpack(body)[0], strict=True)))
        except (ValueError, TypeError, Damage) as error:
            yield "the commit cannot be decoded" + (f" ({error})" if isinstance(error, Damage) else "")
            return
        if problem := slot_problem(end, entry):
            yield problem
        else:
            self.end = entry.end_slot
        if listed != bool(entry.edits):
            yield f"it is {'wrongly' if listed else 'not'} listed as having messages"
        marks = entry.marks()
        if marks and self.store.find(self.row.branch.id, marks, version) != dict.fromkeys(marks, version):
            yield "the mark of a message or key is missing"
        try:
            self.doc = None if doc is None else doc_after(doc, entry)
        except Damage as damage:
            yield str(damage)

    def _snapshot(self, body: bytes) -> Iterator[str]:
        try:
            doc = _whole(unpack(body)[0])
        except (ValueError, TypeError, Damage):
            yield "the snapshot cannot be decoded"
            return
        if self.doc is None:
            self.doc = doc
        elif not same(doc, self.doc):
            yield "the snapshot differs from the replay"

    def _row(self) -> Iterator[str]:
        if not self.doc:
            return
        if self.row.waiting != bool(Work(self.doc).waiting):
            yield "the row and the log disagree on whether a call awaits approval"
        if bool(self.row.holder) != (Work(self.doc).status == "running"):
            yield "the row and the log disagree on whether a turn is running"
        branch = self.row.branch
        for kind, seen in self.doc.get("shared", {}).items():
            scope = unstored(self.store, branch.namespace, kind, branch.owner).log.branch
            row = self.store.row(*name_of(scope))
            if seen["version"] > (row.version if row else 0):
                yield f"it saw version {seen['version']} of {described(scope.session)}, which is missing"
