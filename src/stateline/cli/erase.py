"""The commands that erase: `delete` and `prune`."""

import sys
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output, render
from stateline.cli.keyboard import Keyboard, agrees
from stateline.cli.options import AsJson, Id, Name, Store, open_sessions
from stateline.log.reader import not_found
from stateline.state.errors import StatelineError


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
            if not agrees(Keyboard().read()):
                raise StatelineError("Nothing was deleted.")
        # Called for an unknown id too, since that finishes an erase which was cut short.
        if not run_sync(sessions.delete(id)):
            raise not_found(id)
    if as_json:
        output.json_line({"deleted": id})
    else:
        output.say("Deleted ", (id, "cyan"), ".")


def prune(store: Store = None, name: Name = None, as_json: AsJson = False) -> None:
    """Erase the sessions whose ttl has run out."""
    with open_sessions(store, name) as sessions:
        pruned = run_sync(sessions.prune())
    if as_json:
        output.json_line({"pruned": pruned})
    else:
        output.say(f"Pruned {render.count(pruned, 'expired session')}.")
