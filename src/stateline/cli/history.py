"""The commands that explain the memory: `diff` and `blame`."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Annotated, Any, NamedTuple

import typer

from stateline.blocking import iter_sync, run_sync
from stateline.cli import output, render, shared
from stateline.cli.options import (
    AsJson,
    At,
    Branch,
    Full,
    Id,
    Name,
    StoreOrDemo,
    as_typed,
    as_version,
    open_sessions,
)
from stateline.cli.secrets import Reveal, masker
from stateline.cli.shared import MaybeId, OfApp, OfOwner
from stateline.log import scopes
from stateline.log.commit import Commit
from stateline.log.masks import masked_change
from stateline.log.sharing import joined
from stateline.sessions import history
from stateline.sessions.session import Session
from stateline.sessions.shared import SharedMemory
from stateline.state.changes import Change
from stateline.state.errors import StatelineError, suggest
from stateline.state.mask import Mask
from stateline.state.messages import Content, Message
from stateline.state.scopes import titled
from stateline.state.values import MISSING, Json


class Blame(NamedTuple):
    path: str
    value: Json
    before: Json
    commit: Commit
    input: Content
    """What started the commit's turn, or the turn whose call it went on with after a decision."""
    decided_by: str | None = None
    """Who approved or answered that call."""

    def to_json(self) -> dict[str, Json]:
        """A value that did not exist is left out, since null is a value."""
        commit = self.commit
        values = {"path": self.path, "value": self.value, "before": self.before}
        facts = {"version": commit.version, "time": commit.time.isoformat(), "author": commit.author}
        facts |= {"turn": commit.turn, "input": self.input}
        if self.decided_by:
            facts["decided_by"] = self.decided_by
        if commit.scope:
            facts |= {"scope": commit.scope, "session_id": commit.session_id}
        return {key: value for key, value in values.items() if value is not MISSING} | facts


def diff(
    id: Id,
    a: Annotated[int, typer.Argument(metavar="A", parser=as_version, help="The version to compare from.")],
    b: Annotated[int, typer.Argument(metavar="B", parser=as_version, help="The version to compare to.")],
    full: Full = False,
    branch: Branch = "main",
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
    reveal: Reveal = False,
) -> None:
    """Show how the memory changed between two versions."""
    with open_sessions(store, name) as sessions:
        session = sessions.open(id, branch)
        if as_json:
            operations = run_sync(session.diff(a, b))
            output.json_array(map(masker(_masked_operation, session.ref, reveal), operations))
            return
        old, new = ({"memory": run_sync(session.get(at=version, last=0)).memory} for version in (a, b))
        found = list(
            map(masker(_masked_difference, session.ref, reveal), history.changes_with_old_values(old, new))
        )
    for change, replaced in found:
        before = MISSING if change.op == "append" else replaced
        was = "" if before is MISSING else f"  (was {render.value(before, full=full)})"
        output.row([], *render.change(change, full=full), (was, "dim"))
    if not found:
        output.say(f"The memory is the same at versions {a} and {b}.")


def blame(
    id: MaybeId = None,
    path: Annotated[
        str | None,
        typer.Argument(metavar="[PATH]", help="A dotted path of the memory; else all.", callback=as_typed),
    ] = None,
    at: At = None,
    full: Full = False,
    branch: Branch = "main",
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
    owner: OfOwner = None,
    app: OfApp = False,
    reveal: Reveal = False,
) -> None:
    """Show who last changed each value, when, and from what."""
    if path is None and (owner is not None or app):  # With no session to name, the one argument is the path.
        id, path = None, id
    shared.require_one(id, owner, app, branch)
    with open_sessions(store, name) as sessions:
        session = shared.stored(sessions, owner) if id is None else sessions.open(id, branch)
        memory = sessions.ledger.versions.memory(session.ref.load_head(at))
        leaves = render.leaves(memory) if isinstance(memory, dict) else [((), memory)]
        paths = [history.path_of(leaf) for leaf, _ in leaves]
        if path is None:
            found = blames(session, paths, at)
        else:  # `log` and `diff` print paths with "memory." in front.
            found = blames(session, [path, path.removeprefix("memory.")], at)[:1]
        found = list(map(masker(_masked_blame, session.ref, reveal), found))
    if path is not None and not found:
        what = titled(session.ref.session) if id is None else f"The memory of {id!r}"
        raise StatelineError(f"{what} has never held {path!r}{suggest(path, paths)}.")
    if as_json:
        output.json_array(each.to_json() for each in found)
    elif found:
        print_blame(found, full=full)
    else:
        output.say("The memory is empty.")


def _masked_operation(mask: Mask, operation: dict[str, Json]) -> dict[str, Json]:
    path = (key.replace("~1", "/").replace("~0", "~") for key in operation["path"].split("/")[1:])
    masked = operation | {"path": mask.text(operation["path"])}
    return masked | {"value": mask.value(masked["value"], "memory", *path)} if "value" in masked else masked


def _masked_difference(mask: Mask, pair: tuple[Change, Json]) -> tuple[Change, Json]:
    change, before = pair
    return masked_change(mask, change), before if before is MISSING else mask.value(before, *change.path)


def _masked_blame(mask: Mask, found: Blame) -> Blame:
    def masked(value: Json) -> Json:
        for path in _readings(found.path) if value is not MISSING else ():
            value = mask.value(value, "memory", *path)
        return value

    said = mask.message(Message("user", found.input)).content
    return found._replace(
        path=mask.text(found.path), value=masked(found.value), before=masked(found.before), input=said
    )


def _readings(path: str) -> Iterator[Sequence[str]]:
    """The keys that a dotted path may stand for, since one of them may hold dots itself."""
    keys = path.split(".") if path else []
    yield keys
    yield history.keys_of(path)
    for start, end in combinations(range(len(keys) + 1), 2):
        if end - start > 1:
            yield [*keys[:start], ".".join(keys[start:end]), *keys[end:]]


def blames(session: Session[Any] | SharedMemory, paths: Sequence[str], at: int | None = None) -> list[Blame]:
    """For those of the paths that ever had a value. `Session.blame` would read the log again for each."""
    head = session.ref.load_head(at)
    found = history.last_changes(head, paths)
    in_turns = any(change.commit.turn for change in found.values())
    turns = {turn.id: turn for turn in iter_sync(history.turns(session.ref.ledger, head))} if in_turns else {}
    causes = {
        id: history.cause_of(head, turns, id) for id in {change.commit.turn for change in found.values()}
    }
    memory = joined(head.doc, scopes.of_head(head)) if "shared" in head.doc else head.doc["memory"]
    return [
        Blame(path, read(memory, path), before, commit, *causes[commit.turn])
        for path, (commit, before, read) in found.items()
    ]


def print_blame(found: Sequence[Blame], *, full: bool = False) -> None:
    for path, value, before, commit, input, decided_by in found:
        now = " removed" if value is MISSING else f" = {render.value(value, full=full)}"
        was = "new" if before is MISSING else f"was {render.value(before, full=full)}"
        output.row([], (render.one_line(path) or "memory", "magenta"), now, (f"  ({was})", "dim"))
        who = render.label(commit.author, 24)
        output.say((f"  v{commit.version:<4} ", "bold"), *who, (render.when(commit.time), "dim"))
        if commit.scope:
            source = f", from session {commit.session_id}" if commit.session_id else ""
            output.row([" " * 8], (f"version {commit.version} of the {commit.scope}'s memory{source}", "dim"))
        if commit.turn:
            said = render.content(Message("user", input))
            quoted = f": {said if full else render.brief(said)}" if said else ""
            output.row([" " * 8], (f"turn {commit.turn}{quoted}", "dim"))
        if decided_by:
            output.row([" " * 8], (f"decided by {decided_by}", "dim"))
