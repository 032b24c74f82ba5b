"""The `chat` command, and the terminal conversation that it shares with `demo`."""

import contextlib
import math
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, cast

import typer

from stateline.agent.agent import Agent
from stateline.agent.entry import client, spec_of
from stateline.blocking import iter_sync, run_sync
from stateline.cli import hints, output, render
from stateline.cli.keyboard import LEAVING, Keyboard, is_yes
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import Branch, Name, Store, as_typed
from stateline.cli.secrets import Reveal, masker
from stateline.log.commit import Commit
from stateline.log.masks import masked_commit
from stateline.log.update import MAIN
from stateline.runtime import deliveries, recovery
from stateline.runtime.decisions import tool_of
from stateline.runtime.tool_steps import answer_type
from stateline.runtime.turn import SubAgentEvent, TextDelta
from stateline.sessions.listing import check_owner
from stateline.sessions.masked import masked_pending
from stateline.state.errors import (
    ConflictError,
    ModelError,
    SessionBusyError,
    SessionNotFoundError,
    StatelineError,
    StateValidationError,
)
from stateline.state.limits import check_id
from stateline.state.mask import Mask
from stateline.state.messages import Message
from stateline.state.results import result_value
from stateline.state.values import MISSING, new_id, plain
from stateline.tools.waiting import AnswerType
from stateline.turns import timers, waits
from stateline.turns.work import Pending, Work, tool_path


def chat(
    spec: AgentSpec,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The session to continue or start.", callback=as_typed)
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="The user to chat as.", callback=as_typed)
    ] = None,
    branch: Branch = "main",
    store: Store = None,
    name: Name = None,
    reveal: Reveal = False,
    by: Annotated[
        str, typer.Option(metavar="NAME", help="Who approves and answers calls.", callback=as_typed)
    ] = "user",
) -> None:
    """Talk to your agent. Each line, typed or piped, is a turn."""
    agent = load_agent(spec, store, name)
    id = f"chat-{new_id()[:12]}" if session is None else session
    try:
        conversation = Chat(agent, id, branch, reveal, owner, by)
        leave = " Ctrl-D or /exit leaves." if conversation.keyboard.typed else ""
        output.note(f"Session {id}, with {agent.model.name}.{leave}")
        conversation.note_unfinished(hints.command("resume", spec, id, branch=branch, store=store, name=name))
        conversation.talk(conversation.keyboard.messages())
    finally:
        run_sync(agent.close())
    if conversation.keyboard.typed and session is None:
        output.note("To continue: " + hints.command("chat", spec, "--session", id, store=store, name=name))
    if conversation.failed:
        raise typer.Exit(1)


class Chat:
    def __init__(
        self,
        agent: Agent[Any],
        id: str,
        branch: str = "main",
        reveal: bool = False,
        owner: str | None = None,
        by: str = "user",
    ) -> None:
        self._reveal, self._owner, self._by = reveal, check_owner(owner), check_id(by, "by")
        self.agent, self.session, self.keyboard = agent, agent.session(id, branch), Keyboard(self._chore)
        self.failed = False
        """Whether a piped line got no answer. A script needs to learn that from the exit status."""
        self._streaming: str | None = None
        self._reply: output.StreamedRow
        self._passed: set[str] = set()
        """The ids of the questions that are not to be asked again in this chat."""
        self._role = MAIN
        self._shown = 0
        """The version up to which commits need no printing."""

    def talk(self, lines: Iterable[str]) -> None:
        """Run a turn for each line. Ask about pending calls before the first turn and after each."""
        self._shown, work = self._look()
        self._role = work.role
        if asked := waits.put_to_user(work):
            output.row(_speaker(self._role), asked[1].question)
        self._chore()
        if not self._ask_about_pending():
            return
        for line in lines:
            with self._acting():
                self._turn(line)
            if not self._ask_about_pending():
                return

    def note_unfinished(self, resume: str) -> None:
        """A new message would end a turn that failed or lost its process, so say first how to finish it."""
        work, row = self._look()[1], self.session.ref.find_row()
        if work.failed or (row and row.lapsed and work.turn):
            output.note(f"Its last turn is unfinished, and a new message ends it. To finish it: {resume}")

    @contextlib.contextmanager
    def printing(self) -> Iterator[None]:
        """Print the commits that are made during the block, even if it raises."""
        self._shown, work = self._look()
        self._role = work.role
        try:
            yield
        except ModelError as error:
            raise ModelError(self._masked(error)) from None
        finally:
            self._catch_up()

    def _masked(self, error: Exception) -> str:
        """A provider's error may quote the request."""
        return masker(Mask.error, self.session.ref, self._reveal)(str(error))

    def _look(self) -> tuple[int, Work]:
        try:
            head = run_sync(replace(self.session.ref, owner=self._owner).head())
            return head.version, Work(head.doc)
        except SessionNotFoundError:
            # A turn creates a session, but not a branch, and not one whose id is another owner's.
            if self.session.branch != "main" or (self._owner and self.session.ref.find_row()):
                raise
            return 0, Work({"calls": {}})

    def _chore(self) -> None:
        """Do a worker's job for this session alone, and print what has happened to it meanwhile."""
        with contextlib.suppress(StatelineError):  # The next turn reports a store that is down.
            spec, id = spec_of(self.agent), self.session.id
            if timers.due(self._look()[1], spec.ledger.clock.now()):
                run_sync(recovery.recover(client(self.agent, id, self.session.branch)))
            if self._look()[0] > self._shown:
                with self.keyboard.above_prompt():
                    self._catch_up()
            for lag in run_sync(deliveries.due(spec)):
                if lag.branch.session == id:
                    run_sync(deliveries.deliver(spec, lag))

    def _catch_up(self, before: float = math.inf) -> None:
        for commit in iter_sync(self.session.history(after=self._shown)):
            if commit.version >= before:
                break
            self._show(commit)

    def _turn(self, line: str) -> None:
        stream = self.agent.stream(
            line, session_id=self.session.id, branch=self.session.branch, owner=self._owner
        )
        with contextlib.closing(cast(Generator[object], iter_sync(stream))) as events:
            for event in events:
                if isinstance(event, TextDelta):
                    self._stream(event)
                elif isinstance(event, Commit):
                    # A stream leaves out other turns, such as a dead one that this message had to end.
                    if event.version > self._shown + 1 and not self._streaming:
                        self._catch_up(before=event.version)
                    self._show(event)
                elif isinstance(event, SubAgentEvent):
                    self._show_below(event)

    def _ask_about_pending(self) -> bool:
        """Ask about each pending call. Return False if the input ends first."""
        while True:
            work, now = self._look()[1], self.agent.sessions.ledger.clock.now()
            # It is too late to decide an expired call. The next turn closes it.
            live = (c for c in work.pending("", "") if not waits.has_expired(work.waits[c.id].call, now))
            calls, said = [call for call in live if call.id not in self._passed], waits.put_to_user(work)
            # The next line answers the question that was said, and that turn says the next one.
            if call := next((call for call in calls if not (call.from_user and said)), None):
                call = masker(masked_pending, self.session.ref, self._reveal)(call)
                if not (
                    self._ask_approval(call) if call.kind == "approval" else self._ask_answer(call, work)
                ):
                    return False
                continue
            if said and calls and (hint := render.expected(said[1].schema)) != "text":
                output.row(render.label(""), (f"[{hint}]", "dim"))
            return True

    def _ask_approval(self, call: Pending) -> bool:
        output.row(
            render.label("approve"),
            (f"{tool_path(call.via, call.tool)} ", "bold"),
            render.value(call.arguments),
        )
        answer = self.keyboard.answer(*render.label(""), "Run it? [y/N, or why not] ")
        if answer is None:
            output.note("The call still awaits approval.")
            return False
        reason = None if answer.lower() in ("", "n", "no") else answer
        self._decide(self.agent.approve if is_yes(answer) else partial(self.agent.deny, reason=reason), call)
        return True

    def _ask_answer(self, call: Pending, work: Work) -> bool:
        type = answer_type(work.waits[call.id].call, tool_of(spec_of(self.agent), work.waits[call.id]))
        hint = render.expected(call.answer_schema)
        output.row(
            render.label("answer"),
            (f"{tool_path(call.via, call.tool)} ", "bold"),
            call.question or render.value(call.arguments),
        )
        output.row(render.label(""), (f"[{hint}; /decline; or Enter to leave it waiting]", "dim"))
        while (line := self.keyboard.answer(*render.label(""), "› ")) not in LEAVING:
            command, _, reason = (line or "").partition(" ")
            if not line:
                self._passed.add(call.id)
            elif command == "/decline":
                self._decide(partial(self.agent.deny, reason=reason or None), call)
            elif (answer := type.from_text(line)) is not MISSING:
                self._decide(partial(self.agent.answer, answer=answer), call)
            else:
                output.row(render.label(""), f"That does not fit. It takes {hint}.{_objection(type, line)}")
                continue
            return True
        output.note("The call still awaits an answer.")
        return False

    def _decide(self, decide: Callable[..., Coroutine[Any, Any, object]], call: Pending) -> None:
        with self._acting():
            try:
                run_sync(decide(self.session.id, call.id, by=self._by, branch=self.session.branch))
            finally:  # The tool may have run even though the model then failed.
                self._catch_up()

    @contextlib.contextmanager
    def _acting(self) -> Iterator[None]:
        """Run a turn that prints its own commits, and report its errors."""
        try:
            try:
                yield
            finally:
                self._end_line()
        except (ModelError, SessionBusyError, StateValidationError, ConflictError) as error:
            output.error(self._masked(error))
            self.failed = not self.keyboard.typed
        except KeyboardInterrupt:
            if not self.keyboard.typed:
                raise
            output.note("Stopped.")
        self._shown, work = self._look()
        self._role = work.role

    def _stream(self, delta: TextDelta) -> None:
        if self._streaming != delta.message_id:
            self._end_line()
            self._streaming, self._reply = delta.message_id, output.StreamedRow(_speaker(self._role))
        self._reply.write(delta.text)

    def _end_line(self) -> None:
        if self._streaming:
            self._streaming = None
            self._reply.end()

    def _show(self, commit: Commit) -> None:
        """Print a commit. Unlike tool events, commits include the calls that were refused before starting."""
        commit = masker(masked_commit, self.session.ref, self._reveal)(commit)
        streamed, margin = self._streaming, render.label("")
        self._end_line()
        self._shown = commit.version
        if "trigger" in commit.note:
            output.row(render.label("trigger"), commit.note["trigger"])
        for message in commit.messages:
            if isinstance(message, Message) and message.role == "assistant":
                if message.text and message.id != streamed:
                    output.row(_speaker(self._role), message.text)
                for call in message.tool_calls:
                    output.row(margin, *render.call(call))
            elif isinstance(message, Message) and message.role == "tool":
                output.row(margin, *next(render.lines(message, full=False)))
        for line in render.changes(commit) if commit.version > 1 else ():
            output.row(margin, *line)
        for verdict in commit.note.get("guardrails", ()):
            output.row(margin, *render.verdict(verdict))
        self._role = next((c.value or MAIN for c in commit.changes if c.path == ("role",)), self._role)

    def _show_below(self, below: SubAgentEvent, margin: str = "") -> None:
        """Print a sub-agent's calls and their results. Its last words follow as its own call's result."""
        event, margin = below.event, f"{margin}{below.tool} › "
        if isinstance(event, SubAgentEvent):
            self._show_below(event, margin)
        for message in event.messages if isinstance(event, Commit) else ():
            if isinstance(message, Message) and (message.tool_calls or message.role == "tool"):
                self._end_line()
                masked = masker(Mask.message, self.session.ref, self._reveal)(message)
                for line in render.lines(masked, full=False):
                    output.row(render.label(""), (margin, "dim"), *line)


def _speaker(role: str) -> list[output.Part]:
    return render.label("agent") if role == MAIN else [(render.one_line(role).ljust(9) + " ", "bold green")]


def _objection(type: AnswerType, text: str) -> str:
    """What the type says of the text, read as JSON if it is that."""
    try:
        type.load(plain(result_value(text), ("answer",)))
    except StateValidationError as error:
        return f" {error}"
    return ""
