"""The `check` command."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from stateline.cli import output, render
from stateline.cli.loader import agents_sessions
from stateline.cli.options import AsJson, Store, as_typed, no_sessions, open_sessions
from stateline.log.scopes import is_sub_session
from stateline.sessions import check as checking
from stateline.sessions.fit import fit
from stateline.sessions.sessions import Sessions
from stateline.state.errors import StatelineError
from stateline.state.scopes import described, scope_of
from stateline.stores import Branch
from stateline.stores.encryption import unwrapped
from stateline.stores.sql import find_orphans


def check(
    store: Store = None,
    name: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="NAME", help="Only this namespace. Repeat it for more."),
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            "--agent", metavar="AGENT", help="Try this agent's schema and migrations on its sessions."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Verify every log and snapshot. It changes nothing."""
    counts = dict.fromkeys(("sessions", "branches", "commits"), 0)
    faults: list[checking.Fault] = []
    unknown: dict[str, list[Branch]] = defaultdict(list)
    if agent and len(set(name or ())) > 1:
        raise StatelineError("An agent has one namespace, so --agent takes one --name at most.")
    if not (name or agent):
        with open_sessions(store, None) as sessions:
            name = sessions.store.namespaces()
            # Only a branch's row records its namespace, session and name, so an orphan has none of them.
            for table, branch, version in find_orphans(unwrapped(sessions.store)):
                problem = f"the branch with id {branch} has {table} but no row"
                faults.append(checking.Fault("", "", "", version, problem))
    for namespace in dict.fromkeys(map(as_typed, name)) if name else [None] * bool(agent):
        with (
            _without_warnings(agent, store, namespace)
            if agent
            else open_sessions(store, namespace) as sessions
        ):
            if not (ids := checking.session_ids(sessions.store, sessions.name)):
                output.note(no_sessions(sessions))
            with output.progress(ids, "Checking") as progress:
                for id in progress:
                    rows, found = checking.check(sessions.store, sessions.name, id)
                    if scope_of(id)[0]:
                        counts["shared"] = counts.get("shared", 0) + 1
                    else:
                        counts["sessions"] += 1
                        counts["branches"] += len(rows) - (
                            below := sum(is_sub_session(r.branch) for r in rows)
                        )
                        if below:
                            counts["sub_sessions"] = counts.get("sub_sessions", 0) + below
                    counts["commits"] += sum(row.version - row.branch.base for row in rows)
                    faults += found
                    if agent:
                        tried = fit(sessions.ledger, rows)
                        faults += tried.faults
                        for path, holder in tried.unknown:
                            unknown[path].append(holder)
    if as_json:
        more = {"unknown": [_unknown_to_json(*each) for each in sorted(unknown.items())]} if agent else {}
        output.json_line(counts | {"faults": list(map(_to_json, faults))} | more)
    else:
        _print_unknown(unknown)
        _print_report(counts, faults)
    if faults:
        raise typer.Exit(1)


@contextlib.contextmanager
def _without_warnings(spec: str, store: str | None, name: str | None) -> Iterator[Sessions[Any]]:
    """The report names the unknown fields itself, so they are not logged too."""
    logger = logging.getLogger("stateline")
    with agents_sessions(spec, store, name) as sessions:
        was_disabled, logger.disabled = logger.disabled, True
        try:
            yield sessions
        finally:
            logger.disabled = was_disabled


def _unknown_to_json(path: str, branches: list[Branch]) -> dict[str, object]:
    names = list(dict.fromkeys(branch.session for branch in branches))
    scopes = [{"scope": kind, "owner": owner} for kind, owner in map(scope_of, names) if kind]
    return {"path": path, "sessions": [name for name in names if not scope_of(name)[0]], "shared": scopes}


def _print_unknown(unknown: dict[str, list[Branch]]) -> None:
    for path, branches in sorted(unknown.items()):
        first, *others = dict.fromkeys(branch.session for branch in branches)
        where = described(first) + (f" and {len(others):,} more" if others else "")
        output.say((f"{path}: ", "bold yellow"), f"the schema lacks this field, which is stored in {where}.")
    if unknown:
        output.say("Such fields are kept. If one was renamed, add a migration.")


def _to_json(fault: checking.Fault) -> dict[str, object]:
    kind, owner = scope_of(fault.session)
    return fault._asdict() | ({"session": "", "branch": "", "scope": kind, "owner": owner} if kind else {})


def _print_report(counts: dict[str, int], faults: list[checking.Fault]) -> None:
    for namespace, session, branch, version, problem in faults:
        part = "" if scope_of(session)[0] else f", branch {branch!r}"
        where = f"{namespace}: {described(session)}{part}, version {version}: "
        output.say((where if session else "Unknown session: ", "bold red"), f"{problem}.")
    sessions, branches, commits = map(render.count, counts.values(), ("session", "branch", "commit"))
    if below := counts.get("sub_sessions"):
        branches += f", {render.count(below, 'sub-session')}"
    if shared := counts.get("shared"):
        branches += f", {shared:,} shared {'memory' if shared == 1 else 'memories'}"
    verdict = render.count(len(faults), "fault") if faults else "no faults"
    output.say(f"Checked {sessions}, {branches} and {commits}: {verdict}.")
