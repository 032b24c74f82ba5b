"""Shared memory on the command line: the options that name it in place of a session, and `forget`."""

import sys
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output, render
from stateline.cli.keyboard import Keyboard, is_yes
from stateline.cli.options import (
    AsJson,
    Name,
    Store,
    as_typed,
    is_empty,
    no_sessions,
    open_sessions,
    other_namespaces,
)
from stateline.cli.secrets import masker
from stateline.sessions.masked import masked_state
from stateline.sessions.sessions import Sessions
from stateline.sessions.shared import SharedMemory
from stateline.sessions.state import State
from stateline.state.errors import StatelineError
from stateline.state.scopes import titled
from stateline.stores import Query

MaybeId = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="The session's id; or --owner or --app.", callback=as_typed),
]
OfOwner = Annotated[
    str | None,
    typer.Option(
        "--owner", metavar="NAME", help="This owner's memory, in place of a session.", callback=as_typed
    ),
]
OfApp = Annotated[bool, typer.Option("--app", help="The app's memory, in place of a session.")]


def require_one(id: str | None, owner: str | None, app: bool, branch: str) -> None:
    if (count := (id is not None) + (owner is not None) + app) != 1:
        raise typer.BadParameter(f"give {'only one of ' if count else ''}a session's ID, --owner or --app")
    if id is None and branch != "main":
        raise typer.BadParameter("shared memory has no branches", param_hint="--branch")


def handle(sessions: Sessions, owner: str | None) -> SharedMemory:
    """That owner's memory, or with None the app's."""
    return sessions.app() if owner is None else sessions.owner(owner)


def stored(sessions: Sessions, owner: str | None) -> SharedMemory:
    """Like `handle`, but raise if it was never written. Without the schema, its defaults are unknown."""
    if not (shared := handle(sessions, owner)).ref.find_row():
        hint = f" {no_sessions(sessions)}" if is_empty(sessions) else ""
        raise StatelineError(
            f"{titled(shared.ref.session)} is empty: it was never written, or has been erased.{hint}"
        )
    return shared


def show(shared: SharedMemory, at: int | None, as_json: bool, reveal: bool) -> None:
    state: State = run_sync(shared.get(at=at))
    state = masker(masked_state, shared.ref, reveal)(state)
    if as_json:
        output.json_line(
            {"scope": state.branch, "owner": state.owner, "version": state.version, "memory": state.memory}
        )
        return
    output.say((titled(shared.ref.session), "bold cyan"), (f"  version {state.version}", "dim"))
    output.heading("Memory")
    render.tree(state.memory)


def forget(
    owner: Annotated[str, typer.Argument(metavar="OWNER", help="The owner's name.", callback=as_typed)],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Erase an owner's sessions and shared memory for good."""
    with open_sessions(store, name) as sessions:
        sessions.owner(owner)  # This checks the name.
        is_known = bool(sessions.store.rows(Query(sessions.name, owner=owner, limit=1)))
        if is_known and not yes and sys.stdin.isatty():
            output.note(f"Erase all the sessions and the memory of {owner!r}? This cannot be undone. [y/N]")
            if not is_yes(Keyboard().read()):
                raise StatelineError("Nothing was erased.")
        # Go on even for an unknown owner, because that finishes an erasure that was interrupted.
        count = run_sync(sessions.forget(owner))
        elsewhere = other_namespaces(sessions)
    if is_known:
        words = f"Forgot {owner!r}, with {render.count(count, 'session')}."
    else:
        words = f"Nothing is stored for {owner!r} in the namespace {sessions.name!r}."
    output.result(as_json, {"forgotten": owner, "sessions": count}, words)
    if elsewhere and name is None:  # Warn, or the owner would seem to be gone from the whole store.
        output.note(f"That was only the namespace {sessions.name!r}. {elsewhere}")
