"""The `demo` command: a tour of one session, and of a second by the same customer."""

import contextlib
import os
import socket
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import count, islice
from typing import Annotated, Any

import typer

from stateline.agent.agent import Agent
from stateline.blocking import iter_sync, run_sync
from stateline.cli import hints, history, output, render
from stateline.cli.chat import Chat
from stateline.cli.options import DEMO_STORE, Name, Store
from stateline.cli.serve import Port, serve_inspector
from stateline.models import Model
from stateline.sessions.session import Session
from stateline.state.errors import MissingExtraError, SessionExistsError, StateValidationError
from stateline.state.messages import ToolCall

_MODELS = {"OPENAI_API_KEY": "openai:gpt-5", "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5"}
_FORK = "what-if"
_CUSTOMER = ("Hi, I'm Jane. Where is order 1042?", "The kettle in order 1017 leaks. Can I have a refund?")
_LATER = "It's me again. Did my refund go through?"


def demo(
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Chat live, with a model such as openai:gpt-5.")
    ] = None,
    inspect: Annotated[
        bool, typer.Option("--inspect", help="Then open the session in the inspector.")
    ] = False,
    port: Port = 0,
    store: Store = None,
    name: Name = None,
) -> None:
    """See a small support agent at work. Needs no key."""
    from stateline.cli.demo_shop import support_agent  # Building its schema would slow every command.

    model = _model_by_key() if model is None else model
    store = DEMO_STORE if store is None else store
    agent = support_agent(_script() if model is None else model, store, "default" if name is None else name)
    try:
        # Bind the port first, so that a missing extra or a busy port fails before the tour.
        with _listen(port) if inspect else contextlib.nullcontext() as listener:
            chat = Chat(agent, _new_session(agent))
            _introduce(chat.session.id, store, model)
            _tour(chat, live=model is not None)
            if listener:
                _inspect(agent, chat.session.id, listener, live=model is not None)
    finally:
        run_sync(agent.close())
    if not store.endswith(":memory:"):
        _suggest(chat.session.id, store, name)
    if chat.failed:
        raise typer.Exit(1)


def _model_by_key() -> str | None:
    """Choose a live model by the API keys that are set. Fall back to the script if its extra is missing."""
    model = next((live for key, live in _MODELS.items() if os.environ.get(key, "").strip()), None)
    if model == _MODELS["ANTHROPIC_API_KEY"] and not find_spec("anthropic"):
        output.note(hints.with_installer(MissingExtraError("Chatting with ANTHROPIC_API_KEY", "anthropic")))
        return None
    return model


def _script() -> Model:
    from stateline.testing import ScriptedModel

    return ScriptedModel(
        [
            [ToolCall("remember_name", {"name": "Jane"}), ToolCall("find_order", {"order_id": "1042"})],
            "Hello Jane! Your desk lamp is on its way, and arrives on Friday.",
            ToolCall("find_order", {"order_id": "1017"}),
            ToolCall("refund", {"order_id": "1017"}),
            "Sorry about that! I refunded $30, plus $5 shipping as you are gold.",
            "Welcome back, Jane! Yes, order 1017 has been refunded.",
        ]
    )


def _new_session(agent: Agent[Any]) -> str:
    """Create a session with an unused id and owner, so that the demo writes to nothing that exists."""
    sessions, numbers = agent.sessions, count(1)
    while True:
        id, owner = f"demo-{(number := next(numbers))}", f"jane-{number}"
        is_known = run_sync(sessions.list(owner=owner)).items or sessions.owner(owner).ref.find_row()
        if not is_known and not sessions.open(f"{id}-later").ref.find_row():
            with contextlib.suppress(SessionExistsError):
                return run_sync(sessions.create(id, owner=owner)).id


def _introduce(id: str, store: str, model: str | None) -> None:
    output.say(("Stateline demo", "bold"), ": a shop's support agent, with a memory that can be trusted.")
    output.say()
    if model is None:
        output.row(render.label("model"), f"Scripted replies: no --model, {' or '.join(_MODELS)}.")
        output.row(render.label(""), "The tools, the memory and the database are real.")
    else:
        output.row(render.label("model"), f"{model}, live. Ctrl-D or /exit ends the chat.")
    output.row(render.label("session"), f"{id}, in {output.without_password(store)}")


def _tour(chat: Chat, *, live: bool) -> None:
    lines, session = chat.keyboard.messages() if live else _customer(), chat.session
    _step("1. A turn", "Tools write to a typed memory. Each change is saved with the tool's result.")
    if live:
        output.say((f"Try: {_CUSTOMER[0]}\n", "dim"))
    chat.talk(islice(lines, 1))
    upgraded = _outside_update(session)
    _refused_write(session)
    _step("4. The conversation goes on", "The refund tool reads the tier that billing set.")
    if live:
        output.say((f"Try: {_CUSTOMER[1]}\n", "dim"))
    chat.talk(lines)
    state = run_sync(session.get())
    _step(f"5. The memory, at version {state.version}", "Every earlier version is kept too.")
    render.tree(state.memory.model_dump())
    _step("6. Blame", "Who set each value, in which turn, and what it was before.")
    history.print_blame(history.blames(session, ["customer.name", "customer.tier", "refunded"]))
    _fork(session, upgraded)
    _second_conversation(chat, state.owner, live=live)


def _customer() -> Iterator[str]:
    for line in _CUSTOMER:
        output.row(render.label("you"), line)
        yield line


def _outside_update(session: Session[Any]) -> int:
    _step("2. An outside update", "Any process may write, even mid-turn. Here billing upgrades the customer.")
    version = _set_tier(session, "gold")
    for commit in iter_sync(session.history(after=version - 1)):
        for change in commit.changes:
            output.row(render.label(""), *render.change(change))
    return version


def _refused_write(session: Session[Any]) -> None:
    _step("3. A refused write", "Every write is checked against the schema first.")
    try:
        _set_tier(session, "platinum")
    except StateValidationError as error:
        output.row([("refused   ", "bold red")], str(error))
    state = run_sync(session.get())
    tier = state.memory.customer.tier
    output.row(render.label(""), f"Nothing was stored: still {tier}, at version {state.version}.")


def _fork(session: Session[Any], version: int) -> None:
    _step("7. A fork", "A branch from before the refund. It copies nothing, and main stays as it is.")
    output.row(render.label(""), f'session.fork("{_FORK}", at={version})')
    for branch in (session, run_sync(session.fork(_FORK, at=version))):
        state = run_sync(branch.get(last=0))
        facts = f"orders seen {render.value(state.memory.orders_seen)}, refunded {state.memory.refunded}"
        output.row(render.label(branch.branch), f"version {state.version}: {facts}")


def _second_conversation(first: Chat, owner: str | None, *, live: bool) -> None:
    _step("8. A second conversation", "A new session of the same owner starts with their PerOwner fields.")
    id = f"{first.session.id}-later"
    output.row(render.label(""), f'sessions.create("{id}", owner="{owner}")')
    output.say()
    render.tree(run_sync(run_sync(first.agent.sessions.create(id, owner=owner)).get()).memory.model_dump())
    if not live:
        output.say()
        output.row(render.label("you"), _LATER)
        Chat(first.agent, id).talk([_LATER])


def _set_tier(session: Session[Any], tier: str) -> int:
    patch = {"customer": {"tier": tier}}
    output.row(render.label("billing"), f"session.update(memory={render.value(patch)})")
    return run_sync(session.update(memory=patch, author="billing")).version


def _step(title: str, lesson: str) -> None:
    output.heading(title)
    output.row([], (lesson, "dim"))
    output.say()


def _listen(port: int) -> socket.socket:
    from stateline.server import listen  # The server needs an extra, and is slow to import.

    return listen.bind("127.0.0.1", port, guarded=False)


def _inspect(agent: Agent[Any], id: str, listener: socket.socket, *, live: bool) -> None:
    from stateline.server import create_app
    from stateline.testing import FunctionModel

    if not live:
        reply = "My script has ended. To chat, run the demo with --model."
        agent.model = FunctionModel(lambda _: reply, name=agent.model.name)
    output.say()
    serve_inspector(create_app(agent), listener, browse=True, page=f"#session={id}")


def _suggest(id: str, store: str, name: str | None) -> None:
    output.heading("Look further")
    for purpose, words in {
        "Who changed what, and when": ["log", id],
        "The memory and messages now": ["show", id],
        "The same, before anything was said": ["show", id, "--at", "1"],
        "Who set each value": ["blame", id],
        "What is remembered of the customer": ["log", "--owner", id.replace("demo", "jane")],
        "The fork": ["show", id, "--branch", _FORK],
        "All sessions": ["sessions"],
    }.items():
        output.say((f"# {purpose}", "dim"))
        output.say((hints.command(*words, store=store, name=name), "cyan"))
    output.say(("# The same in your browser. It needs the server extra", "dim"))
    output.say((hints.command("inspect", "--open", store=store, name=name, extra="server"), "cyan"))
