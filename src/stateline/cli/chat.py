"""The `chat` command."""

from typing import Annotated

import typer

from stateline.blocking import run_sync
from stateline.cli import hints, output
from stateline.cli.dialogue import Dialogue
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import Branch, Name, Store, as_typed
from stateline.state.values import new_id


def chat(
    spec: AgentSpec,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The session to continue or start.", callback=as_typed)
    ] = None,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
) -> None:
    """Talk to your agent. Each line, typed or piped, is a turn."""
    agent = load_agent(spec, store, name)
    id = f"chat-{new_id()[:12]}" if session is None else session
    try:
        dialogue = Dialogue(agent, id, branch)
        leave = " Ctrl-D or /exit leaves." if dialogue.keyboard.typed else ""
        output.note(f"Session {id}, with {agent.model.name}.{leave}")
        dialogue.talk(dialogue.keyboard.messages())
    finally:
        run_sync(agent.close())
    if dialogue.keyboard.typed and session is None:
        output.note("To continue: " + hints.command("chat", spec, "--session", id, store=store, name=name))
    if dialogue.failed:
        raise typer.Exit(1)
