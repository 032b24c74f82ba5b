"""The commands that explain the memory: `diff` and `blame`."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import typer

from stateline.blocking import iter_sync, run_sync
from stateline.cli import output, render
from stateline.cli.options import AsJson, At, Branch, Full, Id, Name, Store, as_typed, open_sessions
from stateline.log.commit import Commit
from stateline.sessions import history
from stateline.sessions.session import Session
from stateline.state.errors import StatelineError, suggest
from stateline.state.messages import Content, Message
from stateline.state.values import MISSING, Json, dotted


class Blame(NamedTuple):
    path: str
    value: Json
    before: Json
    commit: Commit
    input: Content
    """What started the commit's turn."""

    def to_json(self) -> dict[str, Json]:
        """A value that did not exist is left out, since null is a value."""
        commit = self.commit
        values = {"path": self.path, "value": self.value, "before": self.before}
        facts = {"version": commit.version, "time": commit.time.isoformat(), "author": commit.author}
        facts |= {"turn": commit.turn, "input": self.input}
        return {key: value for key, value in values.items() if value is not MISSING} | facts


def diff(
    id: Id,
    a: Annotated[int, typer.Argument(metavar="A", help="The version to compare from.")],
    b: Annotated[int, typer.Argument(metavar="B", help="The version to compare to.")],
    full: Full = False,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Show how the memory changed between two versions."""
    with open_sessions(store, name) as sessions:
        session = sessions.open(id, branch)
        if as_json:
            output.json_array(run_sync(session.diff(a, b)))
            return
        old, new = ({"memory": run_sync(session.get(at=version, last=0)).memory} for version in (a, b))
    found = list(history.changes_with_old_values(old, new))
    for change, replaced in found:
        before = MISSING if change.op == "append" else replaced
        was = "" if before is MISSING else f"  (was {render.value(before, full=full)})"
        output.row([], *render.change(change, full=full), (was, "dim"))
    if not found:
        output.say(f"The memory is the same at versions {a} and {b}.")


def blame(
    id: Id,
    path: Annotated[
        str | None,
        typer.Argument(metavar="[PATH]", help="A dotted path of the memory; else all.", callback=as_typed),
    ] = None,
    at: At = None,
    full: Full = False,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Show who last changed each value, when, and from what."""
    with open_sessions(store, name) as sessions:
        session = sessions.open(id, branch)
        state = run_sync(session.get(at=at, last=0))
        leaves = render.leaves(state.memory) if isinstance(state.memory, dict) else [((), state.memory)]
        paths = [dotted(leaf) for leaf, _ in leaves]
        if path is None:
            found = blames(session, paths, state.version)
        else:  # `log` and `diff` print paths with "memory." in front.
            found = blames(session, [path, path.removeprefix("memory.")], state.version)[:1]
    if path is not None and not found:
        raise StatelineError(f"The memory of {id!r} has never held {path!r}{suggest(path, paths)}.")
    if as_json:
        output.json_array(each.to_json() for each in found)
    elif found:
        print_blame(found, full=full)
    else:
        output.say("The memory is empty.")


def blames(session: Session[Any], paths: Sequence[str], at: int | None = None) -> list[Blame]:
    """For those of the paths that ever had a value. `Session.blame` would read the log again for each."""
    head = session.ref.load_head(at)
    found = history.last_changes(head, paths)
    in_turns = any(commit.turn for commit, _ in found.values())
    inputs = (
        {turn.id: turn.input for turn in iter_sync(history.turns(session.ref.ledger, head))}
        if in_turns
        else {}
    )
    return [
        Blame(path, history.resolve(head.doc["memory"], path), before, commit, inputs.get(commit.turn or ""))
        for path, (commit, before) in found.items()
    ]


def print_blame(found: Sequence[Blame], *, full: bool = False) -> None:
    for path, value, before, commit, input in found:
        now = " removed" if value is MISSING else f" = {render.value(value, full=full)}"
        was = "new" if before is MISSING else f"was {render.value(before, full=full)}"
        output.row([], (render.one_line(path) or "memory", "magenta"), now, (f"  ({was})", "dim"))
        who = render.label(commit.author, 24)
        output.say((f"  v{commit.version:<4} ", "bold"), *who, (render.when(commit.time), "dim"))
        if commit.turn:
            said = render.content(Message("user", input))
            quoted = f": {said if full else render.brief(said)}" if said else ""
            output.row([" " * 8], (f"turn {commit.turn}{quoted}", "dim"))
