"""The commands that change sessions: `fork`, `rewind`, `delete` and `prune`."""

import sys
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output, render
from stateline.cli.keyboard import Keyboard, is_yes
from stateline.cli.options import AsJson, At, Branch, Id, Name, Store, as_typed, as_version, open_sessions
from stateline.log.reader import not_found
from stateline.state.errors import StatelineError


def fork(
    id: Id,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new branch's name.", callback=as_typed)],
    at: At = None,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Start a branch from a session as it is, or as it was."""
    with open_sessions(store, name) as sessions:
        forked = run_sync(sessions.open(id, branch).fork(new, at=at))
        version = run_sync(forked.get(last=0)).version
    data = {"session_id": id, "branch": new, "version": version}
    output.result(as_json, data, "Forked ", (new, "cyan"), f" from {branch}. It is at version {version}.")


def rewind(
    id: Id,
    version: Annotated[
        int, typer.Argument(metavar="V", parser=as_version, help="The version to go back to.")
    ],
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Restore an earlier memory and messages, as a new commit."""
    with open_sessions(store, name) as sessions:
        session = sessions.open(id, branch)
        before = run_sync(session.get(last=0)).version
        now = run_sync(session.rewind(version, author="cli")).version
    if as_json:
        output.json_line({"session_id": id, "branch": branch, "version": now})
    elif now == before:
        output.say((id, "cyan"), f" is already as it was at version {version}.")
    else:
        output.say("Rewound ", (id, "cyan"), f" to version {version}, as version {now}.")
        output.note(f"Nothing is lost: rewinding to {before} brings the memory and messages back.")


def delete(
    id: Id,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Erase a session and its branches for good."""
    with open_sessions(store, name) as sessions:
        if not yes and sys.stdin.isatty() and sessions.store.row(sessions.name, id, "main"):
            output.note(f"Erase {id!r}, with its history and branches? This cannot be undone. [y/N]")
            if not is_yes(Keyboard().read()):
                raise StatelineError("Nothing was deleted.")
        # Call `delete` even for an unknown id, because that finishes an erase that was interrupted.
        if not run_sync(sessions.delete(id)):
            raise not_found(id)
    output.result(as_json, {"deleted": id}, "Deleted ", (id, "cyan"), ".")


def prune(store: Store = None, name: Name = None, as_json: AsJson = False) -> None:
    """Erase the sessions whose ttl has run out."""
    with open_sessions(store, name) as sessions:
        pruned = run_sync(sessions.prune())
    output.result(as_json, {"pruned": pruned}, f"Pruned {render.count(pruned, 'expired session')}.")
