"""The commands `redact`, `keygen` and `rekey`."""

import getpass
import sys
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output, render, shared
from stateline.cli.loader import agents_sessions
from stateline.cli.options import AsJson, Name, Store, as_typed, open_sessions
from stateline.cli.shared import MaybeId, OfApp, OfOwner
from stateline.finding.indexing import throttled
from stateline.sessions.redaction.text import compiled
from stateline.state.errors import StatelineError
from stateline.state.scopes import described
from stateline.state.text import decode
from stateline.stores.encryption.keys import new_key

_PROGRESS_SECONDS = 2


def redact(
    id: MaybeId = None,
    pattern: Annotated[bool, typer.Option("--pattern", help="The text is a regular expression.")] = False,
    by: Annotated[
        str, typer.Option(metavar="NAME", help="Who did it, for the log.", callback=as_typed)
    ] = "cli",
    agent: Annotated[
        str | None,
        typer.Option(
            "--agent", metavar="AGENT", help="Its schema checks the newest memory, if the text is there."
        ),
    ] = None,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
    owner: OfOwner = None,
    app: OfApp = False,
) -> None:
    """Replace the text on stdin with [redacted] in the history of a session or of shared memory, for good."""
    shared.require_one(id, owner, app, "main")
    with open_sessions(store, name) if agent is None else agents_sessions(agent, store, name) as sessions:
        target = shared.stored(sessions, owner) if id is None else sessions.open(id)
        run_sync(target.ref.row())  # Fail before the text is typed.
        text = _read_text()
        places = run_sync(target.redact(compiled(text) if pattern else text, by=by))
    words = f"Redacted {render.count(places, 'place')} in " if places else "The text is nowhere in "
    named = {"owner": owner} if id is None else {"session_id": id}
    output.result(
        as_json, named | {"places": places}, words, (id or described(target.ref.session), "cyan"), "."
    )


def keygen() -> None:
    """Print a new encryption key, for STATELINE_ENCRYPTION_KEYS."""
    typer.echo(new_key())


def rekey(store: Store = None, as_json: AsJson = False) -> None:
    """Seal the whole store under the first key in STATELINE_ENCRYPTION_KEYS."""
    progress = throttled(
        lambda done, total: output.note(f"Sealed {done:,} of {total:,} branches…"), _PROGRESS_SECONDS
    )
    with open_sessions(store, None) as sessions:
        count = run_sync(sessions.rekey(progress=progress))
    words = f"Sealed {render.count(count, 'commit')}. The store now needs only the first key."
    output.result(as_json, {"sealed": count}, words)


def _read_text() -> str:
    """An argument would stay in the shell's history, and a terminal would keep what it echoes."""
    try:
        text = (
            getpass.getpass("Text to redact: ")
            if sys.stdin.isatty()
            else decode(sys.stdin.buffer.read(), "stdin").text
        )
    except EOFError:
        text = ""
    if not text.strip():
        raise StatelineError("Give the text to redact on stdin.")
    return text.rstrip("\n")
