"""A conversation with an agent, shown as it happens."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, cast

from stateline.agent.agent import Agent
from stateline.blocking import iter_sync, run_sync
from stateline.cli import output, render
from stateline.cli.keyboard import Keyboard, agrees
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
from stateline.turns.work import Pending


class Dialogue:
    def __init__(self, agent: Agent[Any], id: str, branch: str = "main") -> None:
        self.agent, self.session, self.keyboard = agent, agent.session(id, branch), Keyboard()
        self.failed = False
        """A piped line got no answer. Someone at a terminal has seen why, but a script needs a status."""
        self._streaming: str | None = None
        self._reply: output.Flow

    def talk(self, lines: Iterable[str]) -> None:
        """A turn for each line. What awaits approval is asked about first."""
        if not self._settle():
            return
        for line in lines:
            with self._surviving():
                self._turn(line)
            if not self._settle():
                return

    def _turn(self, line: str) -> None:
        stream = self.agent.stream(line, session_id=self.session.id, branch=self.session.branch)
        with contextlib.closing(cast(Generator[object], iter_sync(stream))) as events:
            for event in events:
                if isinstance(event, TextDelta):
                    self._stream(event)
                elif isinstance(event, Commit):
                    self._show(event)

    def _settle(self) -> bool:
        """Ask about each pending call. False if the input ends first."""
        while call := self._next_pending():
            output.row(render.label("approve"), (f"{call.tool} ", "bold"), render.value(call.arguments))
            answer = self.keyboard.answer(*render.label(""), "Run it? [y/N, or why not] ")
            if answer is None:
                output.note("The call still awaits approval.")
                return False
            with self._surviving():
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
            if agrees(answer):
                run_sync(self.agent.approve(id, call.id, by="user", branch=branch))
            else:
                run_sync(self.agent.deny(id, call.id, reason=reason, by="user", branch=branch))
        finally:  # The tool may have run even though the model then failed.
            for commit in iter_sync(self.session.history(after=version)):
                self._show(commit)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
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
            self._streaming, self._reply = delta.message_id, output.Flow(render.label("agent"))
        self._reply.write(delta.text)

    def _end_line(self) -> None:
        if self._streaming:
            self._streaming = None
            self._reply.end()

    def _show(self, commit: Commit) -> None:
        """Calls are shown from commits, which also hold those that were refused before they could start."""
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
