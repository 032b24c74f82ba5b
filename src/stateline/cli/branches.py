"""The commands that go back in time: `fork` and `rewind`."""

from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.cli.options import AsJson, At, Branch, Id, Name, Store, as_typed, open_sessions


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
    if as_json:
        output.json_line({"session_id": id, "branch": new, "version": version})
    else:
        output.say("Forked ", (new, "cyan"), f" from {branch}. It is at version {version}.")


def rewind(
    id: Id,
    version: Annotated[int, typer.Argument(metavar="V", help="The version to go back to.")],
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
