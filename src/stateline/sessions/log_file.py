"""The `log` format: whole sessions as JSON Lines. docs/reference/cli.md describes it."""

import json
import zlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from stateline.log.commit import Doc, Entry
from stateline.sessions import check
from stateline.sessions.backup import Backup, BranchLog
from stateline.sessions.check import Count, Damage
from stateline.sessions.json_file import JsonFile
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_id
from stateline.state.scopes import HIDDEN, PerOwner, described, log_name, scope_of
from stateline.state.values import Json

FORMAT = 1

Line = TypeVar("Line", bound="_Line")
_States = dict[int, tuple[Doc, int]]
"""A branch's document and next message slot, by version."""


class _Line(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _Header(_Line):
    stateline_log: Literal[1]


class _Session(_Line):
    session: str
    owner: str | None
    ttl: Annotated[float, Field(strict=True, ge=0, lt=1e10)] | None
    branches: Annotated[Count, Field(ge=1)]


class _Branch(_Line):
    branch: str
    parent: str | None
    base: Count
    commits: Count


class _SubSession(_Line):
    sub_session: str
    parent: str
    nested: bool
    """Its parent is a sub-session too."""
    commits: Annotated[Count, Field(ge=1)]


class _Shared(_Line):
    shared: Literal["owner", "app"]
    owner: str | None
    commits: Annotated[Count, Field(ge=1)]


class _Commit(_Line):
    """`check.entry_of` validates the fields that are typed as `Any` here."""

    version: Count
    time: AwareDatetime
    author: Any
    turn: Any = None
    changes: Any = Field(default_factory=list)
    first_slot: Any
    messages: Any = Field(default_factory=list)
    note: Any = Field(default_factory=dict)
    key: Any = None


class _End(_Line):
    end: Count


def lines(backups: Iterable[Backup]) -> Iterator[dict[str, Json]]:
    yield {"stateline_log": FORMAT}
    count = 0
    for backup in backups:
        yield from (line | {"crc": _crc(line)} for line in _session_lines(backup))
        count += 1
    yield {"end": count}


def _session_lines(backup: Backup) -> Iterator[dict[str, Json]]:
    if kind := scope_of(backup.id)[0]:
        entries = backup.branches[0].entries
        yield {"shared": kind, "owner": backup.owner, "commits": len(entries)}
        yield from map(_commit_line, entries)
        return
    yield {"session": backup.id, "owner": backup.owner, "ttl": backup.ttl, "branches": len(backup.branches)}
    for name, parent, base, entries in backup.branches:
        if parent and name.startswith(HIDDEN):
            above = {"parent": parent.removeprefix(HIDDEN), "nested": parent.startswith(HIDDEN)}
            yield {"sub_session": name[1:], **above, "commits": len(entries)}
        else:
            yield {"branch": name, "parent": parent, "base": base, "commits": len(entries)}
        yield from map(_commit_line, entries)


def _commit_line(entry: Entry) -> dict[str, Json]:
    fields = dict(zip(check.FIELDS, entry.to_json(), strict=True))
    fields["time"] = datetime.fromtimestamp(entry.time, UTC).isoformat()
    return {"version": entry.version} | {key: v for key, v in fields.items() if v or key == "first_slot"}


def _crc(line: dict[str, Json]) -> str:
    """Checksum the line's values and not its text, so that an editor may reformat the file."""
    text = json.dumps(line, sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    from_json(text.encode())  # Reject nesting so deep that it could be stored but never read back.
    return f"{zlib.crc32(text.encode()):08x}"


def recognises(file: JsonFile) -> bool:
    """Whether the file is a log. One that lacks its header counts too, so that the error can say so."""
    _, first = next(file.values(), (0, None))
    return isinstance(first, dict) and (
        "stateline_log" in first or ("crc" in first and "messages" not in first)
    )


def backups(file: JsonFile) -> Iterator[Backup]:
    """Yield each session, after replaying it to validate it. An error names its line."""
    reader = _Reader(file)
    try:
        yield from reader.backups()
    except Damage as damage:
        raise file.error(reader.place, "", str(damage)) from None
    except StateValidationError as error:
        raise file.error(reader.place, *error.problems[0][:2]) from None


class _Reader:
    def __init__(self, file: JsonFile) -> None:
        self._values = file.values()
        self._next = next(self._values, None)
        self.place = 0
        """The offset of the line that was read last."""

    def backups(self) -> Iterator[Backup]:
        while self._next:  # A file may hold several exports, one after another.
            found = self._peek("stateline_log")
            if type(found) is int and found > FORMAT:
                self.place = self._next[0]
                raise Damage(f"has format {found}, and this version reads up to {FORMAT}. Upgrade Stateline")
            self._take(_Header, "the header")
            count = 0
            while self._peek("end") is None:
                yield self._session() if self._peek("shared") is None else self._shared()
                count += 1
            if (expected := self._take(_End, "the end").end) != count:
                raise Damage(f"the export had {expected} sessions, and the file has {count}")

    def _session(self) -> Backup:
        line = self._take(_Session, "a session or the end")
        id = check_id(line.session, "session")
        owner = None if line.owner is None else check_id(line.owner, "owner")
        states: dict[str | None, _States] = {None: {0: ({}, 0)}}
        return Backup(id, owner, line.ttl, [self._branch(id, states) for _ in range(line.branches)])

    def _shared(self) -> Backup:
        line = self._take(_Shared, "a shared memory")
        if (line.shared == PerOwner.kind) != (line.owner is not None):
            raise Damage("an owner's memory has an owner, and the app's has none")
        id = log_name(line.shared, None if line.owner is None else check_id(line.owner, "owner"))
        entries = self._commits({0: ({}, 0)}, 0, line.commits, described(id))
        return Backup(id, line.owner, None, [BranchLog(HIDDEN + line.shared, None, 0, entries)])

    def _branch(self, session: str, states: dict[str | None, _States]) -> BranchLog:
        if self._peek("sub_session") is not None:
            return self._sub_session(states)
        line = self._take(_Branch, f"a branch of {session!r}")
        name = check_id(line.branch, "branch")
        inherited = states.get(line.parent and check_id(line.parent, "parent"), {})
        if name in states:
            raise Damage(f"the branch {name!r} comes twice")
        if (name == "main") != (line.parent is None):
            raise Damage("every branch but main has a parent")
        if line.base not in inherited or not (line.base or (name == "main" and line.commits)):
            raise Damage(f"no branch above has a version {line.base} for {name!r} to start from")
        own = states[name] = {version: state for version, state in inherited.items() if version <= line.base}
        entries = self._commits(own, line.base, line.commits, f"the branch {name!r}")
        return BranchLog(name, line.parent, line.base, entries)

    def _sub_session(self, states: dict[str | None, _States]) -> BranchLog:
        line = self._take(_SubSession, "a sub-session")
        name = HIDDEN + check_id(line.sub_session, "sub_session")
        what = f"the sub-session {line.sub_session!r}"
        parent = HIDDEN * line.nested + check_id(line.parent, "parent")
        if ":" not in name:
            raise Damage(f"{what} is not named TOOL:CALL")
        if name in states or parent not in states:
            raise Damage(f"{what} comes twice, or before its parent")
        own = states[name] = {0: ({}, 0)}
        return BranchLog(name, parent, 0, self._commits(own, 0, line.commits, what))

    def _commits(self, states: _States, base: int, count: int, log: str) -> list[Entry]:
        entries = []
        for version in range(base + 1, base + count + 1):
            entry, (doc, end) = self._commit(version, log), states[version - 1]
            if problem := check.slot_problem(end, entry):
                raise Damage(problem)
            states[version] = check.doc_after(doc, entry), entry.end_slot
            entries.append(entry)
        return entries

    def _commit(self, version: int, log: str) -> Entry:
        wanted = f"version {version} of {log}"
        line = self._take(_Commit, wanted)
        if line.version != version:
            raise Damage(f"expected {wanted}, not {line.version}")
        # The nonce can be empty. It tells racing writers apart, and no other writer knows this new branch.
        return check.entry_of(version, vars(line) | {"time": line.time.timestamp(), "nonce": ""})

    def _peek(self, key: str) -> Json:
        return self._next[1].get(key) if self._next and isinstance(self._next[1], dict) else None

    def _take(self, kind: type[Line], wanted: str) -> Line:
        if not self._next:
            raise Damage(f"the file is cut short after this line: expected {wanted}")
        self.place, line = self._next
        if self._peek(next(iter(kind.model_fields))) is None:  # A line's first key identifies its kind.
            raise Damage(f"expected {wanted}")
        stated = line.pop("crc", None)
        try:
            if stated not in (_crc(line), None):
                raise Damage('is damaged: it does not match its "crc". If you edited it, remove that key')
            taken = kind.model_validate(line)
        except ValidationError as error:
            raise Damage(check.explain(error)) from None
        except (ValueError, RecursionError):
            raise Damage("holds NaN, infinity, a lone surrogate or too deep a value") from None
        self._next = next(self._values, None)
        return taken
