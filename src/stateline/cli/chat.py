"""The `chat` command, and the terminal conversation that it shares with `demo`."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, cast

import typer

from stateline.agent.agent import Agent
from stateline.blocking import iter_sync, run_sync
from stateline.cli import hints, output, render
from stateline.cli.keyboard import Keyboard, is_yes
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import Branch, Name, Store, as_typed
from stateline.log.commit import Commit
from stateline.runtime.turn import TextDelta
from stateline.state.errors import (
    ConflictError,
    ModelError,
    SessionBusyError,
    SessionNotFoundError,
    StateValidationError,
)
from stateline.state.messages import Message
from stateline.state.values import new_id
from stateline.turns.work import Pending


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
        conversation = Chat(agent, id, branch)
        leave = " Ctrl-D or /exit leaves." if conversation.keyboard.typed else ""
        output.note(f"Session {id}, with {agent.model.name}.{leave}")
        conversation.talk(conversation.keyboard.messages())
    finally:
        run_sync(agent.close())
    if conversation.keyboard.typed and session is None:
        output.note("To continue: " + hints.command("chat", spec, "--session", id, store=store, name=name))
    if conversation.failed:
        raise typer.Exit(1)


class Chat:
    def __init__(self, agent: Agent[Any], id: str, branch: str = "main") -> None:
        self.agent, self.session, self.keyboard = agent, agent.session(id, branch), Keyboard()
        self.failed = False
        """Whether a piped line got no answer. A script needs to learn that from the exit status."""
        self._streaming: str | None = None
        self._reply: output.StreamedRow

    def talk(self, lines: Iterable[str]) -> None:
        """Run a turn for each line. Ask about pending calls before the first turn and after each."""
        if not self._ask_approvals():
            return
        for line in lines:
            with self._reporting_errors():
                self._turn(line)
            if not self._ask_approvals():
                return

    def _turn(self, line: str) -> None:
        stream = self.agent.stream(line, session_id=self.session.id, branch=self.session.branch)
        with contextlib.closing(cast(Generator[object], iter_sync(stream))) as events:
            for event in events:
                if isinstance(event, TextDelta):
                    self._stream(event)
                elif isinstance(event, Commit):
                    self._show(event)

    def _ask_approvals(self) -> bool:
        """Ask about each pending call. Return False if the input ends first."""
        while call := self._next_pending():
            output.row(render.label("approve"), (f"{call.tool} ", "bold"), render.value(call.arguments))
            answer = self.keyboard.answer(*render.label(""), "Run it? [y/N, or why not] ")
            if answer is None:
                output.note("The call still awaits approval.")
                return False
            with self._reporting_errors():
                self._decide(call, answer)
        return True

    def _next_pending(self) -> Pending | None:
        try:
            pending, now = run_sync(self.session.get(last=0)).pending, datetime.now(UTC)
            # It is too late to decide an expired call. The next turn denies it.
            return next((call for call in pending if not call.expires or call.expires > now), None)
        except SessionNotFoundError:
            if self.session.branch != "main":  # A turn creates a session, but not a branch.
                raise
            return None

    def _decide(self, call: Pending, answer: str) -> None:
        id, branch, version = self.session.id, self.session.branch, run_sync(self.session.get(last=0)).version
        reason = None if answer.lower() in ("", "n", "no") else answer
        try:
            if is_yes(answer):
                run_sync(self.agent.approve(id, call.id, by="user", branch=branch))
            else:
                run_sync(self.agent.deny(id, call.id, reason=reason, by="user", branch=branch))
        finally:  # The tool may have run even though the model then failed.
            for commit in iter_sync(self.session.history(after=version)):
                self._show(commit)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            finally:
                self._end_line()
        except (ModelError, SessionBusyError, StateValidationError, ConflictError) as error:
            output.error(str(error))
            self.failed = not self.keyboard.typed
        except KeyboardInterrupt:
            if not self.keyboard.typed:
                raise
            output.note("Stopped.")

    def _stream(self, delta: TextDelta) -> None:
        if self._streaming != delta.message_id:
            self._end_line()
            self._streaming, self._reply = delta.message_id, output.StreamedRow(render.label("agent"))
        self._reply.write(delta.text)

    def _end_line(self) -> None:
        if self._streaming:
            self._streaming = None
            self._reply.end()

    def _show(self, commit: Commit) -> None:
        """Print a commit. Unlike tool events, commits include the calls that were refused before starting."""
        streamed, margin = self._streaming, render.label("")
        self._end_line()
        for message in commit.messages:
            if isinstance(message, Message) and message.role == "assistant":
                if message.text and message.id != streamed:
                    output.row(render.label("agent"), message.text)
                for call in message.tool_calls:
                    output.row(margin, *render.call(call))
            elif isinstance(message, Message) and message.role == "tool":
                output.row(margin, *next(render.lines(message, full=False)))
        for change in commit.changes if commit.version > 1 else ():
            output.row(margin, *render.change(change))
