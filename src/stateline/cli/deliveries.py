"""The `deliveries` command."""

import sys
from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output, render, shared
from stateline.cli.keyboard import Keyboard, is_yes
from stateline.cli.options import AsJson, Branch, Name, Store, as_typed, open_sessions
from stateline.cli.shared import OfApp, OfOwner
from stateline.sessions.deliveries import Delivery, Source
from stateline.sessions.sessions import Sessions
from stateline.state.errors import StatelineError
from stateline.state.scopes import described, log_name


def deliveries(
    handler: Annotated[
        str | None, typer.Argument(metavar="[HANDLER]", help="One durable name; else all.", callback=as_typed)
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this session.", callback=as_typed)
    ] = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="End the pause after the handler's failures.")
    ] = False,
    skip: Annotated[
        int | None, typer.Option(metavar="V", min=1, help="Give up on this version of the --session.")
    ] = None,
    drop: Annotated[
        bool, typer.Option("--drop", help="Forget the handler and all that it has not heard.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before a drop.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=2**31, metavar="N", help="How many to list.")] = 50,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
    owner: OfOwner = None,
    app: OfApp = False,
) -> None:
    """Show what durable handlers are behind on and why, or move one on."""
    actions = retry + (skip is not None) + drop
    if actions > 1 or (actions and handler is None):
        raise typer.BadParameter("name a HANDLER, and give one of --retry, --skip and --drop")
    if (sources := (session is not None) + (owner is not None) + app) > 1:
        raise typer.BadParameter("give only one of --session, --owner and --app")
    if skip is not None and not sources:
        raise typer.BadParameter("--skip needs --session, --owner or --app")
    if drop and sources:
        raise typer.BadParameter("--drop is for all sessions, so it takes no --session, --owner or --app")
    with open_sessions(store, name) as sessions:
        source = shared.handle(sessions, owner) if sources and session is None else session
        if handler is None or not actions:
            _list(sessions, handler, source, limit, as_json)
        elif retry:
            count = run_sync(sessions.deliveries.retry(handler, source, branch=branch))
            output.result(
                as_json, {"retried": count}, f"A worker will now retry {render.count(count, 'branch')}."
            )
        elif source is not None:
            run_sync(sessions.deliveries.skip(handler, source, branch=branch, version=skip))
            where = source if isinstance(source, str) else described(source.ref.session)
            output.result(as_json, {"skipped": skip}, f"Skipped version {skip} of ", (where, "cyan"), ".")
        else:
            if not yes and sys.stdin.isatty() and handler in run_sync(sessions.deliveries.names()):
                output.note(
                    f"Forget {handler!r}, with all that it has not heard? This cannot be undone. [y/N]"
                )
                if not is_yes(Keyboard().read()):
                    raise StatelineError("Nothing was dropped.")
            run_sync(sessions.deliveries.drop(handler))
            output.result(as_json, {"dropped": handler}, "Dropped ", (handler, "cyan"), ".")


def _list(sessions: Sessions, handler: str | None, session: Source | None, limit: int, as_json: bool) -> None:
    behind = run_sync(sessions.deliveries.list(handler, session_id=session, limit=limit + 1))
    if as_json:
        output.json_array(each.to_json() for each in behind[:limit])
    elif behind:
        for each in behind[:limit]:
            _print(each)
    elif names := run_sync(sessions.deliveries.names()):
        output.say(f"Nothing is behind for {handler or ', '.join(names)}.")
    else:
        output.say(f"No durable handler has run in the namespace {sessions.name!r}.")
    if len(behind) > limit:
        output.note(f"These are the first {limit}. For more, raise --limit.")


def _print(each: Delivery) -> None:
    where = described(log_name(each.scope, each.owner)) if each.scope else each.session_id
    facts = [] if each.scope else [f"branch {each.branch}"]
    facts += [f"at version {each.version}", f"{render.count(each.behind, 'commit')} behind"]
    facts += [f"failed {render.count(each.attempts, 'time')}"] * bool(each.attempts)
    facts += ["running"] if each.running else [] if each.attempts else ["awaits a worker"]
    output.say((each.name, "yellow"), "  ", (where, "cyan"), ("  " + " · ".join(facts), "dim"))
    if each.error:
        output.row(["  "], each.error)
