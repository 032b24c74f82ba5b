"""The `timers` command."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output, render
from stateline.cli.options import AsJson, Full, Name, Store, as_typed, open_sessions, other_namespaces
from stateline.cli.secrets import Reveal, masker
from stateline.log.ledger import Ref
from stateline.sessions.masked import masked_timer
from stateline.sessions.sessions import Sessions
from stateline.state.errors import DamageError, SessionNotFoundError, StatelineError
from stateline.stores import Query
from stateline.turns.timers import Timer, listed
from stateline.turns.work import Work


def timers(
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="One session; else all.", callback=as_typed)
    ] = None,
    remove: Annotated[
        str | None,
        typer.Option(metavar="TIMER", help="Remove the session's timer of this id.", callback=as_typed),
    ] = None,
    full: Full = False,
    branch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only this branch. --remove takes main without it.", callback=as_typed
        ),
    ] = None,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
    reveal: Reveal = False,
) -> None:
    """List timers, soonest first, or remove one."""
    if remove is not None and id is None:
        raise typer.BadParameter("--remove needs the session's ID")
    with open_sessions(store, name) as sessions:
        if id is not None:
            session = sessions.open(id, "main" if branch is None else branch)
            run_sync(session.ref.row())  # This raises for a session or a branch that does not exist.
            if remove is not None:
                if not run_sync(session.unschedule(remove, author="cli")):
                    raise StatelineError(f"Session {id!r} has no timer {remove!r} on {session.branch!r}.")
                output.result(as_json, {"removed": remove}, "Removed the timer ", (remove, "cyan"), ".")
                return
        found = sorted(_find(sessions, id, branch), key=lambda each: each[2].at)
        found = [
            (s, b, masker(masked_timer, Ref(sessions.ledger, s, b), reveal)(timer)) for s, b, timer in found
        ]
        others = "" if found or as_json or id is not None else other_namespaces(sessions)
    if as_json:
        output.json_array({"session_id": s, "branch": b} | timer.to_json() for s, b, timer in found)
        return
    for session_id, branch_name, timer in found:
        place = "" if branch_name == "main" else f" / {branch_name}"
        output.say((session_id, "cyan"), f"{place}  ", *render.timer(timer, full=full))
    if not found and id is None:
        output.say(f"No timers in the namespace {sessions.name!r}. {others}".rstrip())
    elif not found:
        output.say(f"{id} has no timers.")


def _find(sessions: Sessions, id: str | None, branch: str | None) -> Iterator[tuple[str, str, Timer]]:
    """A store can find only the timers that are due, so read the head of every branch."""
    with output.progress(sessions.store.rows(Query(sessions.name, id, branch)), "Reading") as rows:
        for row in rows:
            place = row.branch.session, row.branch.name
            try:
                with contextlib.suppress(SessionNotFoundError):  # It was erased after it was listed.
                    head = Ref(sessions.ledger, *place).load_head()  # A hidden log has no `Session`.
                    yield from ((*place, timer) for timer in listed(Work(head.doc)))
            except DamageError as error:
                output.note(f"The timers of one session cannot be listed: {error}")
