"""The `serve` command."""

import os
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import Name, Store
from stateline.cli.worker import TaskQueue, Temporal, TemporalNamespace, need_temporal

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs STATELINE_TOKEN.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")]
Paths = list[str] | None


def serve(
    spec: AgentSpec,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    visible: Annotated[Paths, typer.Option(metavar="PATH", help="A memory path that AG-UI shows.")] = None,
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
    from stateline.server import create_app, listen  # It needs an extra, and is slow to import.

    need_temporal(temporal, temporal_namespace=temporal_namespace, task_queue=task_queue)
    agent = load_agent(spec, store, name)
    agent.token = os.environ.get("STATELINE_TOKEN") or agent.token
    app = create_app(agent, visible=visible or (), writable=writable or (), origins=origin or ())
    try:
        with listen.bind(host, port, guarded=agent.token is not None) as listener:
            run_sync(agent.sessions.list(limit=1))  # A store that does not open should stop us now.
            if temporal is not None:
                from stateline.temporal import connect

                run_sync(connect(agent, temporal, namespace=temporal_namespace, task_queue=task_queue))
            news = f"Serving {spec} at {listen.url_of(listener)}"
            listen.run(app, listener, f"/{root_path.strip('/')}".rstrip("/"), lambda: output.note(news))
    finally:
        run_sync(agent.close())
