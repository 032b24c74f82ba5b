"""The `check` command."""

from typing import Annotated

import typer

from stateline.cli import output, render
from stateline.cli.options import AsJson, Store, as_typed, no_sessions, open_sessions
from stateline.log.scopes import is_sub_session
from stateline.sessions import check as checking
from stateline.state.scopes import described, scope_of
from stateline.stores.sql import find_orphans


def check(
    store: Store = None,
    name: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="NAME", help="Only this namespace. Repeat it for more."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Verify every log and snapshot. It changes nothing."""
    counts = dict.fromkeys(("sessions", "branches", "commits"), 0)
    faults: list[checking.Fault] = []
    if not name:
        with open_sessions(store, None) as sessions:
            name = sessions.store.namespaces()
            # Only a branch's row records its namespace, session and name, so an orphan has none of them.
            for table, branch, version in find_orphans(sessions.store):
                problem = f"the branch with id {branch} has {table} but no row"
                faults.append(checking.Fault("", "", "", version, problem))
    for namespace in dict.fromkeys(name):
        with open_sessions(store, as_typed(namespace)) as sessions:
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
    if as_json:
        output.json_line(counts | {"faults": list(map(_to_json, faults))})
    else:
        _print_report(counts, faults)
    if faults:
        raise typer.Exit(1)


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
