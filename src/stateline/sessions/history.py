"""Questions about the past: turns, differences and blame."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from stateline.log import scopes
from stateline.log.commit import Commit, Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.migrations import Versions
from stateline.log.reader import PAGE, Log
from stateline.state.changes import Change, apply, diff
from stateline.state.errors import DamageError, VersionConflictError
from stateline.state.messages import Content, Message
from stateline.state.values import MISSING, Json, Path, copy, dotted, same
from stateline.turns.records import OpenTurn, Running
from stateline.turns.waits import answer_key, approval_key
from stateline.turns.work import OpenWait, Work

Reader = Callable[[Json, str], Json]
"""Gives the value at a dotted path, or MISSING."""

_KEY = re.compile(r'(?:^|\.)(?:("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")(?=\.|\Z)|([^.]*))')


@dataclass
class TurnSummary:
    """A turn, as `Session.turns` describes it."""

    id: str
    """The turn's id."""
    input: Content
    """The content of the user's or the trigger's message that began the turn, or `None`."""
    first_version: int
    """The version of the turn's first commit."""
    last_version: int
    """The version of the turn's latest commit."""
    status: str = "running"
    """How the turn ended, as in `Turn.status`. It may also be `"running"` or `"failed"`."""


async def entries(ledger: Ledger, log: Log, after: int, upto: int) -> AsyncIterator[Entry]:
    for start in range(after, upto, PAGE):
        for entry in await ledger.readers.run(log.entries, start, min(start + PAGE, upto)):
            yield entry


async def turns(ledger: Ledger, head: Head, after: int = 0) -> AsyncIterator[TurnSummary]:
    """The turns that began after a version."""
    turn, earlier = None, await ledger.readers.run(_last_turn, head.log, min(after, head.version))
    async for entry in entries(ledger, head.log, after, head.version):
        if entry.turn is None or (turn is None and entry.turn == earlier):
            continue
        if turn is None or turn.id != entry.turn:
            if turn:
                yield turn
            turn = TurnSummary(entry.turn, _said(entry), entry.version, entry.version)
        if "trigger" in entry.note:  # A trigger's message is added only once the handlers have accepted it.
            turn.input = _said(entry)
        turn.last_version, turn.status = entry.version, entry.note.get("ended", "running")
    if turn:
        yield turn


def failure(head: Head) -> Entry | None:
    """The commit that ended the branch's last turn, if that turn failed and can be resumed."""
    if not resumable(head):
        return None
    return next((e for e in head.log.scan_back(head.version, 8) if e.note.get("ended") == "failed"), None)


def resumable(head: Head) -> OpenTurn | None:
    """The turn that failed. A fork by the first release may have inherited its parent's, which is not."""
    failed = Work(head.doc).failed
    return failed if failed and failed.version > head.log.branch.base else None


def wait_named(head: Head, id: str) -> OpenWait | None:
    """The wait that has this id. It may have been decided, since a request may be a repeat."""
    if wait := Work(head.doc).waits.get(id):
        return wait
    for key in (answer_key(id), approval_key(id)):
        decided = head.log.keyed(key, head.version)
        if decided and (wait := Work(head.at(decided.version - 1).doc).waits.get(id)):
            return wait
    return None


def asking_turn(head: Head, entry: Entry) -> str | None:
    """If this commit decides a wait, return the id of the turn in which the call began to wait."""
    if not (decision := entry.note.get("decision")):
        return None
    work = Work(head.at(entry.version - 1).doc)
    wait = work.waits.get(decision["call"])
    return work.calls[wait.key].turn if wait else None


def cause_of(head: Head, turns: Mapping[str, TurnSummary], id: str | None) -> tuple[Content, str | None]:
    """Return a turn's input. For a turn that a decision began, return the call's input and who decided."""
    turn, by = turns.get(id or ""), None
    while turn and not turn.input and "decision" in (first := head.log.entry(turn.first_version)).note:
        by = by or first.note["decision"]["by"]
        turn = turns.get(asking_turn(head, first) or "")
    return turn.input if turn else None, by


def _last_turn(log: Log, upto: int) -> str | None:
    return next((entry.turn for entry in log.scan_back(upto) if entry.turn), None)


def _said(entry: Entry) -> Content:
    said = [m.content for _, m in entry.edits if isinstance(m, Message) and m.role == "user"]
    return said[-1] if said else None


async def watch(ledger: Ledger, head: Head, after: int) -> AsyncGenerator[Commit, None]:
    with ledger.subscriptions.follow(head) as commits:
        while True:
            newest = (await commits.after(after)).version
            recent = [entry for entry in commits.recent if entry.version > after]
            async for entry in entries(ledger, head.log, after, newest - len(recent)):
                yield entry.commit()
            for entry in recent:
                yield entry.commit()
            after = newest


def results_of(head: Head, keys: Collection[str]) -> dict[str, Message]:
    """The results of these calls, even those that were taken out of the conversation."""
    found = head.locate(keys)
    for key, removed in head.log.last_edits([key for key in keys if key not in found], head.version).items():
        found |= head.at(removed - 1).locate([key])
    return {key: message for key, (_, message) in found.items()}


def started_calls(entries: Iterable[Entry]) -> set[str]:
    """The keys of the calls that these commits marked as running."""
    return {
        str(path[1])
        for entry in entries
        for _, path, value in entry.changes
        if path[0] == "calls" and Running.STATE in (value, isinstance(value, dict) and value.get("state"))
    }


def begins_turn(entry: Entry) -> bool:
    return any(op == "set" and tuple(path) == ("turn",) for op, path, _ in entry.changes)


def started_tools(log: Log, entry: Entry) -> list[str]:
    """The names of the tools that a commit marked as running."""
    keys = sorted(started_calls([entry]))
    try:
        calls = Work(Head.load(log, entry.version).doc).calls if keys else {}
    except DamageError:  # A damaged snapshot must not stop a listing of commits that are intact.
        return ["a tool"] * len(keys)
    return [calls[key].tool for key in keys]


def changes_with_old_values(old: Json, new: Json) -> Iterator[tuple[Change, Json]]:
    """Each change from `old` to `new`, with the value that it finds at its path, or MISSING."""
    removed = Counter[Path]()  # A removal from a list shifts the indexes in the changes that follow it.
    for change in diff(old, new):
        path = change.path
        shifted = (key + removed[path[:at]] if isinstance(key, int) else key for at, key in enumerate(path))
        yield change, _value(old, tuple(shifted))
        removed[path[:-1]] += change.op == "remove"


def json_patch(old: Json, new: Json) -> list[dict[str, Any]]:
    """The difference as RFC 6902 operations."""
    operations: list[dict[str, Any]] = []
    for (op, path, value), before in changes_with_old_values(old, new):
        pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
        if op == "remove":
            operations.append({"op": "remove", "path": pointer})
        elif op == "append" and isinstance(value, list):
            operations += [{"op": "add", "path": f"{pointer}/-", "value": copy(item)} for item in value]
        else:
            value = before + value if op == "append" else copy(value)
            operations.append(
                {"op": "add" if before is MISSING else "replace", "path": pointer, "value": value}
            )
    return operations


class LastChange(NamedTuple):
    commit: Commit
    before: Json
    """The value that the commit replaced, or MISSING."""
    read: Reader
    """The reading of the path that found this change."""


def blame(head: Head, paths: Sequence[str]) -> dict[str, Commit]:
    return {path: change.commit for path, change in last_changes(head, paths).items()}


def last_changes(head: Head, paths: Sequence[str]) -> dict[str, LastChange]:
    """The last change of each dotted path of the memory. It reads back only as far as it must.

    `a.b` is the key `b` within `a`. Only if that never had a value may it stand for the key `"a.b"`.
    """
    found = _in_any_log(head, paths, exactly)
    found |= _in_any_log(
        head, [path for path in paths if path not in found and {".", '"'} & {*path}], resolve
    )
    return {path: found[path] for path in paths if path in found}


def _in_any_log(head: Head, paths: Sequence[str], read: Reader) -> dict[str, LastChange]:
    found, own = dict[str, LastChange](), list(paths)
    for scope in scopes.of_head(head).values():
        fields = scope.doc.get("memory", ())
        found |= _last_changes(scope, [path for path in own if path and keys_of(path)[0] in fields], read)
        own = [path for path in own if path not in found]
    return found | _last_changes(head, own, read)


def _last_changes(head: Head, paths: Sequence[str], read: Reader) -> dict[str, LastChange]:
    found: dict[str, tuple[Entry, Json]] = {}
    index, upto = _PathIndex(paths, quoted=read is exactly), head.version
    while upto and not all(path in found for path in paths):
        base, doc, _ = head.log.snapshot(upto - 1)
        for entry in head.log.scan(base, upto):
            old, doc = doc.get("memory", MISSING), apply(doc, entry.changes)
            for path in index.touched_by(entry.changes):
                is_newest = path not in found or found[path][0].version < entry.version
                if is_newest and not same(before := read(old, path), read(doc["memory"], path)):
                    found[path] = entry, before
        upto = base
    commits = {entry.version: entry for entry, _ in found.values()}
    public = {version: entry.commit() for version, entry in commits.items()}
    return {p: LastChange(public[found[p][0].version], found[p][1], read) for p in paths if p in found}


def changes_path(changes: Sequence[Change], path: str) -> bool | None:
    """Whether these changes alter a dotted path of the memory, or None if that takes `differs_at` to tell."""
    if not _PathIndex([path]).touched_by(changes):
        return False
    if any(
        place[0] == "schema" or (place[0] == "shared" and place[-1] != "version") for _, place, _ in changes
    ):
        return None  # A migration may have only moved the value.
    places = (place[1:] for _, place, _ in changes if place[0] == "memory")
    inside = (dotted(place) for place in places if all(isinstance(key, str) for key in place))
    return any(f"{place}.".startswith(f"{path}.") for place in inside) or None


def differs_at(head: Head, version: int, path: str, versions: Versions) -> bool:
    """Whether a path has another value at that version than at the one before. This reads the log."""
    heads = head.at(version - 1), head.at(version)
    memories = (
        versions.memory(h) if versions.behind(h.doc) or "shared" in h.doc else h.doc["memory"] for h in heads
    )
    return not same(*(resolve(memory, path) for memory in memories))


class _PathIndex:
    """Finds the dotted paths that a change may affect, without a look at the others."""

    def __init__(self, paths: Iterable[str], *, quoted: bool = False) -> None:
        self._at, self._below = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for path in paths:
            place = dotted(keys_of(path)) if quoted else path
            self._at[place if quoted else place.rstrip(".")].append(path)
            for prefix in _prefixes(place):
                self._below[prefix].append(path)

    def touched_by(self, changes: Iterable[Change]) -> set[str]:
        # A change within a list counts for the whole list, since it may shift the other items.
        places = {
            dotted(tuple(takewhile(lambda key: isinstance(key, str), path[1:])))
            for _, path, _ in changes
            if path[0] == "memory"
        }
        above = (path for place in places for prefix in _prefixes(place) for path in self._at.get(prefix, ()))
        return {*above, *(path for place in places for path in self._below.get(place, ()))}


def _prefixes(path: str) -> list[str]:
    return ["", *(prefix for prefix, _ in _splits(path))]


def keys_of(path: str) -> tuple[str, ...]:
    """The keys of a dotted path. One that holds a dot is written as a JSON string, as in `hosts."a.org"`."""
    return (
        tuple(json.loads(quoted) if quoted else bare for quoted, bare in _KEY.findall(path)) if path else ()
    )


def path_of(keys: Path) -> str:
    """The reverse of `keys_of`."""
    return ".".join(
        key if key and not {".", '"'} & {*key} else json.dumps(key, ensure_ascii=False)
        for key in map(str, keys)
    )


def exactly(value: Json, path: str) -> Json:
    """The value at the keys of a path, or MISSING."""
    for key in keys_of(path):
        value = _child(value, key)
    return value


def _child(value: Json, key: str) -> Json:
    return _value(
        value, (int(key) if isinstance(value, list) and key.isdecimal() and len(key) < 10 else key,)
    )


def resolve(value: Json, path: str) -> Json:
    """The value at a dotted path, or MISSING. A key may itself hold dots."""
    if not path:
        return value
    for key, rest in _splits(path):
        if (item := _child(value, key)) is not MISSING and (item := resolve(item, rest)) is not MISSING:
            return item
    return MISSING


def _splits(path: str) -> Iterator[tuple[str, str]]:
    yield from ((path[:at], path[at + 1 :]) for at, char in enumerate(path) if char == ".")
    yield path, ""


def _value(value: Json, path: Path) -> Json:
    for key in path:
        if isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            value = value.get(key, MISSING) if isinstance(value, dict) else MISSING
    return value


def require_version(head: Head, expect: int | None) -> Head:
    """Return the head if it has the expected version. Otherwise raise, naming the paths that changed."""
    if expect is None or expect == head.version:
        return head
    changes = diff(head.at(expect).doc["memory"], head.doc["memory"]) if 0 < expect < head.version else ()
    what = "the shared memory" if scopes.kind_of(head.log.branch) else "the session"
    raise VersionConflictError(
        f"Expected version {expect}, but {what} is at {head.version}. Read it again.",
        dict.fromkeys(dotted(change.path) for change in changes),
    )
