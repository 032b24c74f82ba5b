"""The `worker` command, and the Temporal options that it shares with `serve`."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Coroutine, Iterator
from typing import Annotated, Any

import typer

from stateline.agent.agent import Agent
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import Name, Store

logger = logging.getLogger("stateline")

Temporal = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Temporal's HOST:PORT.")]
TemporalNamespace = Annotated[
    str | None, typer.Option(metavar="NAME", help="Temporal's namespace. Also TEMPORAL_NAMESPACE.")
]
TaskQueue = Annotated[
    str | None, typer.Option(metavar="NAME", help="Temporal's task queue. By default, one for each agent.")
]


def worker(
    spec: AgentSpec,
    temporal: Temporal = None,
    temporal_namespace: TemporalNamespace = None,
    task_queue: TaskQueue = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most turns at once. The default is 100.")
    ] = None,
    drain_seconds: Annotated[
        float, typer.Option(metavar="S", min=0, help="How long running turns get after SIGTERM.")
    ] = 30,
    store: Store = None,
    name: Name = None,
) -> None:
    """Fire timers, run durable handlers, recover and prune. Also run the turns that Temporal hands out."""
    require_temporal(
        temporal, temporal_namespace=temporal_namespace, task_queue=task_queue, concurrency=concurrency
    )
    agent = load_agent(spec, store, name)
    if temporal is None:
        job = _run_recovery(agent, drain_seconds)
    else:
        from stateline.temporal import run_worker

        job = run_worker(
            agent,
            temporal,
            namespace=temporal_namespace,
            task_queue=task_queue,
            concurrency=concurrency or 100,
            drain_seconds=drain_seconds,
        )
    with _logging_info():
        asyncio.run(_until_signalled(agent, job))


def require_temporal(temporal: str | None, **options: object) -> None:
    for name, value in options.items():
        if temporal is None and value is not None:
            raise typer.BadParameter(f"--{name.replace('_', '-')} needs --temporal")


@contextlib.contextmanager
def _logging_info() -> Iterator[None]:
    """Print the library's INFO records too, which say when the worker starts and stops."""
    level, handler = logger.level, logging.StreamHandler()
    handler.addFilter(lambda record: record.levelno == logging.INFO)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


async def _run_recovery(agent: Agent[Any], drain_seconds: float) -> None:
    await agent.sessions.list(limit=1)  # Fail now if the store does not open, instead of logging retries.
    async with agent.lifespan(drain_seconds=drain_seconds):
        logger.info("Firing timers, delivering events, recovering and pruning for %r.", agent.name)
        await asyncio.Event().wait()


async def _until_signalled(agent: Agent[Any], job: Coroutine[Any, Any, None]) -> None:
    """The first signal starts the drain, and a second cuts it short."""
    task = asyncio.create_task(job)

    def stop() -> None:
        logger.info("Stopping.")
        task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(NotImplementedError):  # On Windows, Ctrl-C cancels the task by itself.
            asyncio.get_running_loop().add_signal_handler(number, stop)
    async with agent:
        with contextlib.suppress(asyncio.CancelledError):
            await task
