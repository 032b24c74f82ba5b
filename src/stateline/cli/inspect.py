"""The `inspect` command."""

import os
import socket
import threading
import webbrowser
from typing import TYPE_CHECKING, Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.cli.options import DEFAULT_STORE, Name, Store, is_empty, no_sessions
from stateline.cli.serve import Host, Port
from stateline.sessions.sessions import Sessions
from stateline.stores import open_store

if TYPE_CHECKING:
    from fastapi import FastAPI


def inspect(
    host: Host = "127.0.0.1",
    port: Port = 8001,
    browse: Annotated[bool, typer.Option("--open", help="Open it in your browser.")] = False,
    store: Store = None,
    name: Name = None,
) -> None:
    """Look through a database in your browser. Changes nothing."""
    from stateline.server import create_read_only_app, listen  # It needs an extra, and is slow to import.

    opened = open_store(DEFAULT_STORE if store is None else store, create=False)
    sessions: Sessions = Sessions(store=opened, name="default" if name is None else name)
    token = os.environ.get("STATELINE_TOKEN") or None
    try:
        if is_empty(sessions):  # Asking also stops us now if the store does not open.
            output.note(no_sessions(sessions))
        app = create_read_only_app(sessions, token=token)
        with listen.bind(host, port, guarded=token is not None) as listener:
            show(app, listener, browse=browse)
    finally:
        run_sync(sessions.close())


def show(app: "FastAPI", listener: socket.socket, *, browse: bool, page: str = "") -> None:
    """Serve an app's inspector until Ctrl-C."""
    from stateline.server import listen

    url = f"{listen.url_of(listener)}/{page}"
    if browse:  # A text browser would not return until it is closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    listen.run(app, listener, ready=lambda: output.note(f"The inspector is at {url} (Ctrl-C stops it)"))
