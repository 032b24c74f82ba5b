"""What the commands share: their arguments, and the sessions that those name."""

import contextlib
import os
from collections.abc import Iterator
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.sessions.sessions import Sessions
from stateline.state.errors import SessionNotFoundError, StatelineError
from stateline.stores import Query, open_store

DEFAULT_STORE = "stateline.db"
STORE_HELP = "The database: a path or a URL. Also STATELINE_STORE."


def as_typed(value: str | None) -> str | None:
    """In an ASCII locale, Python leaves the UTF-8 of an argument undecoded."""
    if value and any("\udc80" <= char <= "\udcff" for char in value):
        return os.fsencode(value).decode(errors="replace")
    return value


Store = Annotated[str | None, typer.Option(metavar="PATH", help=STORE_HELP)]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="The namespace: an agent's name.", callback=as_typed),
]
Branch = Annotated[str, typer.Option(metavar="NAME", help="The session's branch.", callback=as_typed)]
Id = Annotated[str, typer.Argument(metavar="ID", help="The session's id.", callback=as_typed)]
At = Annotated[int | None, typer.Option(metavar="V", help="As it was at this version.")]
Full = Annotated[bool, typer.Option("--full", help="Shorten nothing.")]
Owner = Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.", callback=as_typed)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextlib.contextmanager
def open_sessions(store: str | None, name: str | None, *, create: bool = False) -> Iterator[Sessions]:
    """With no schema, so none of the user's code is needed, and no cache, as each session is read once."""
    opened = open_store(DEFAULT_STORE if store is None else store, create=create)
    sessions: Sessions = Sessions(store=opened, name="default" if name is None else name, cache_bytes=0)
    try:
        yield sessions
    except SessionNotFoundError as error:
        if is_empty(sessions):
            raise StatelineError(f"{error}. {no_sessions(sessions)}") from error
        raise
    finally:
        run_sync(sessions.close())


def is_empty(sessions: Sessions) -> bool:
    return not sessions.store.rows(Query(sessions.name, limit=1))


def no_sessions(sessions: Sessions) -> str:
    """The usual cause is an agent that has a `name`."""
    return f"No sessions in the namespace {sessions.name!r}. {other_namespaces(sessions)}".rstrip()


def other_namespaces(sessions: Sessions) -> str:
    others = [repr(name) for name in sessions.store.namespaces() if name != sessions.name]
    shown = ", ".join(others[:10]) + (f" and {len(others) - 10:,} more" if others[10:] else "")
    return f"This store also has {shown}. To reach one, pass it as --name." if others else ""
