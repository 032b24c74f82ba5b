"""The `check` command."""

from typing import Annotated

import typer

from stateline.cli import output, render
from stateline.cli.options import AsJson, Store, as_typed, no_sessions, open_sessions
from stateline.sessions import check as checking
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
                    counts["sessions"] += 1
                    counts["branches"] += len(rows)
                    counts["commits"] += sum(row.version - row.branch.base for row in rows)
                    faults += found
    if as_json:
        output.json_line(counts | {"faults": [fault._asdict() for fault in faults]})
    else:
        _print_report(counts, faults)
    if faults:
        raise typer.Exit(1)


def _print_report(counts: dict[str, int], faults: list[checking.Fault]) -> None:
    for namespace, session, branch, version, problem in faults:
        where = f"{namespace}: session {session!r}, branch {branch!r}, version {version}: "
        output.say((where if session else "Unknown session: ", "bold red"), f"{problem}.")
    sessions, branches, commits = map(render.count, counts.values(), ("session", "branch", "commit"))
    verdict = render.count(len(faults), "fault") if faults else "no faults"
    output.say(f"Checked {sessions}, {branches} and {commits}: {verdict}.")
