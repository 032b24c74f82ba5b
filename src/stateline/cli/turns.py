"""The commands that settle unfinished turns: `resume` and `cancel`."""

from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.cli.chat import Chat
from stateline.cli.loader import AgentSpec, stored_agent
from stateline.cli.options import AsJson, Branch, Id, Name, Store, as_typed
from stateline.cli.secrets import Reveal


def resume(
    spec: AgentSpec,
    id: Id,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    reveal: Reveal = False,
) -> None:
    """Finish a turn that failed or whose process died."""
    with stored_agent(spec, store, name) as agent, Chat(agent, id, branch, reveal).printing():
        turn = run_sync(agent.resume(id, branch=branch))
    if not turn:
        output.say((id, "cyan"), " has no turn to resume.")
    elif turn.status != "done":
        output.note(f"The turn's status is {turn.status}.")


def cancel(
    spec: AgentSpec,
    id: Id,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who cancels.", callback=as_typed)] = "cli",
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Stop a session's turn, and deny its waiting calls."""
    with stored_agent(spec, store, name) as agent:
        cancelled = run_sync(agent.cancel(id, branch=branch, by=by))
    words = "Cancelled the turn of " if cancelled else "There is nothing to cancel in "
    output.result(as_json, {"cancelled": cancelled}, words, (id, "cyan"), ".")
