"""The `approvals` command."""

from collections.abc import Iterator

from stateline.blocking import run_sync
from stateline.cli import output, render
from stateline.cli.options import AsJson, Name, Owner, Store, open_sessions
from stateline.sessions.sessions import Sessions
from stateline.turns.work import Pending


def approvals(owner: Owner = None, store: Store = None, name: Name = None, as_json: AsJson = False) -> None:
    """List the tool calls that await a decision."""
    with open_sessions(store, name) as sessions:
        calls = list(_pending(sessions, owner))
    if as_json:
        output.json_array(call.to_json() for call in calls)
        return
    for call in calls:
        expires = f" · expires {render.when(call.expires)}" if call.expires else ""
        output.say((call.session_id, "cyan"), (f"  branch {call.branch} · call {call.id}{expires}", "dim"))
        output.row(["  "], (f"{call.tool} ", "yellow"), render.value(call.arguments))
    if calls:
        output.note("To decide, open the session with: chat AGENT --session ID [--branch NAME]")
    else:
        output.say(f"Nothing awaits approval in the namespace {sessions.name!r}.")


def _pending(sessions: Sessions, owner: str | None) -> Iterator[Pending]:
    yield from (page := run_sync(sessions.approvals(owner=owner, limit=500)))
    while page.next:
        yield from (page := run_sync(sessions.approvals(owner=owner, limit=500, after=page.next)))
