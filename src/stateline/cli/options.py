"""The options that the commands share, and the opening of the sessions that they name."""

import contextlib
import os
from collections.abc import Iterator
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.sessions.sessions import Sessions
from stateline.state.errors import NoDatabaseError, SessionNotFoundError, StatelineError
from stateline.stores import Query, open_store

DEFAULT_STORE = "stateline.db"
DEMO_STORE = "stateline-demo.db"
STORE_HELP = "The database: a path or a URL. Also STATELINE_STORE."


def as_typed(value: str | None) -> str | None:
    """Decode an argument as UTF-8, which Python does not do in an ASCII locale."""
    if value and any("\udc80" <= char <= "\udcff" for char in value):
        return os.fsencode(value).decode(errors="replace")
    return value


def as_version(value: str | int) -> int:
    """Take `v7` as well as `7`, since that is how `log` and `blame` print a version."""
    try:
        if (version := int(str(value).removeprefix("v"))) >= 0:
            return version
    except ValueError:
        pass
    raise typer.BadParameter(f"a version is a number such as 7 or v7, not {value!r:.40}")


def _or_demo(store: str | None) -> str | None:
    """Choose the demo's file if no store was named and it is the only one here."""
    if store is None and not os.path.exists(DEFAULT_STORE) and os.path.exists(DEMO_STORE):
        output.note(f"There is no {DEFAULT_STORE} here, so this is the demo's file, {DEMO_STORE}.")
        return DEMO_STORE
    return store


Store = Annotated[str | None, typer.Option(metavar="PATH", help=STORE_HELP)]
# For the commands that only look. One that changes or erases data must never guess its database.
StoreOrDemo = Annotated[str | None, typer.Option(metavar="PATH", help=STORE_HELP, callback=_or_demo)]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="The namespace: an agent's name.", callback=as_typed),
]
Branch = Annotated[str, typer.Option(metavar="NAME", help="The session's branch.", callback=as_typed)]
Id = Annotated[str, typer.Argument(metavar="ID", help="The session's id.", callback=as_typed)]
At = Annotated[int | None, typer.Option(metavar="V", parser=as_version, help="As it was at this version.")]
Full = Annotated[bool, typer.Option("--full", help="Shorten nothing.")]
Owner = Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.", callback=as_typed)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextlib.contextmanager
def open_sessions(
    store: str | None, name: str | None, *, create: bool = False, cache_bytes: int = 0
) -> Iterator[Sessions]:
    """Open without a schema, so that no user code is needed. Most commands read once and need no cache."""
    opened = open_store(DEFAULT_STORE if store is None else store, create=create)
    name = "default" if name is None else name
    sessions: Sessions = Sessions(store=opened, name=name, cache_bytes=cache_bytes)
    try:
        sessions.ledger.require_keys()
        yield sessions
    except NoDatabaseError as error:
        if store is None:
            raise StatelineError(f"{error} Name yours with --store or STATELINE_STORE.") from error
        raise
    except SessionNotFoundError as error:
        if store is None and os.path.exists(DEMO_STORE):
            raise StatelineError(f"{error}. For the demo's sessions, add --store {DEMO_STORE}") from error
        if is_empty(sessions):
            raise StatelineError(f"{error}. {no_sessions(sessions)}") from error
        raise
    finally:
        run_sync(sessions.close())


def is_empty(sessions: Sessions) -> bool:
    return not sessions.store.rows(Query(sessions.name, limit=1))


def no_sessions(sessions: Sessions) -> str:
    """Say that the namespace is empty and list the others. The usual cause is a forgotten `--name`."""
    return f"No sessions in the namespace {sessions.name!r}. {other_namespaces(sessions)}".rstrip()


def other_namespaces(sessions: Sessions) -> str:
    others = [repr(name) for name in sessions.store.namespaces() if name != sessions.name]
    shown = ", ".join(others[:10]) + (f" and {len(others) - 10:,} more" if others[10:] else "")
    return f"This store also has {shown}. To reach one, pass it as --name." if others else ""
