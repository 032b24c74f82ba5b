"""The commands that run an HTTP server: `serve` and `inspect`."""

import os
import socket
import threading
import webbrowser
from typing import TYPE_CHECKING, Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import Name, Store, StoreOrDemo, is_empty, no_sessions, open_sessions
from stateline.cli.worker import TaskQueue, Temporal, TemporalNamespace, require_temporal
from stateline.sessions.sessions import CACHE_BYTES

if TYPE_CHECKING:
    from fastapi import FastAPI

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs STATELINE_TOKEN.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")]
Paths = list[str] | None


def serve(
    spec: AgentSpec,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    visible: Annotated[Paths, typer.Option(metavar="PATH", help="A memory path that front ends see.")] = None,
    writable: Annotated[
        Paths, typer.Option(metavar="PATH", help="A memory path that AG-UI may edit.")
    ] = None,
    origin: Annotated[Paths, typer.Option(metavar="URL", help="Another site whose pages may call.")] = None,
    root_path: Annotated[
        str, typer.Option(metavar="PREFIX", help="What a proxy takes off the start of each path.")
    ] = "",
    temporal: Temporal = None,
    temporal_namespace: TemporalNamespace = None,
    task_queue: TaskQueue = None,
    store: Store = None,
    name: Name = None,
) -> None:
    """Serve your agent over HTTP."""
    from stateline.server import create_app, listen  # The server needs an extra, and is slow to import.

    require_temporal(temporal, temporal_namespace=temporal_namespace, task_queue=task_queue)
    agent = load_agent(spec, store, name)
    agent.token = os.environ.get("STATELINE_TOKEN") or agent.token
    app = create_app(agent, visible=visible or (), writable=writable or (), origins=origin or ())
    try:
        with listen.bind(host, port, guarded=agent.token is not None) as listener:
            run_sync(agent.sessions.list(limit=1))  # Fail now if the store does not open.
            if temporal is not None:
                from stateline.temporal import connect

                run_sync(connect(agent, temporal, namespace=temporal_namespace, task_queue=task_queue))
            banner = f"Serving {spec} at {listen.url_of(listener)}"
            listen.run(app, listener, f"/{root_path.strip('/')}".rstrip("/"), lambda: output.note(banner))
    finally:
        run_sync(agent.close())


def inspect(
    host: Host = "127.0.0.1",
    port: Port = 8001,
    browse: Annotated[bool, typer.Option("--open", help="Open it in your browser.")] = False,
    store: StoreOrDemo = None,
    name: Name = None,
) -> None:
    """Look through a database in your browser. Changes nothing."""
    from stateline.server import create_read_only_app, listen

    token = os.environ.get("STATELINE_TOKEN") or None
    with open_sessions(store, name, cache_bytes=CACHE_BYTES) as sessions:
        if is_empty(sessions):  # This query also fails at once if the store does not open.
            output.note(no_sessions(sessions))
        app = create_read_only_app(sessions, token=token)
        with listen.bind(host, port, guarded=token is not None) as listener:
            serve_inspector(app, listener, browse=browse)


def serve_inspector(app: "FastAPI", listener: socket.socket, *, browse: bool, page: str = "") -> None:
    """Serve an app's inspector until Ctrl-C."""
    from stateline.server import listen

    url = f"{listen.url_of(listener)}/{page}"
    if browse:  # Use a thread, because opening a text-mode browser blocks until it is closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    listen.run(app, listener, ready=lambda: output.note(f"The inspector is at {url} (Ctrl-C stops it)"))
