"""A sub-agent's call. It runs a turn in a sub-session, and every step of it can be repeated after a crash."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from stateline.log.head import Head
from stateline.log.update import Update, initial_memory
from stateline.prompts.output import Output
from stateline.runtime import decisions, submissions
from stateline.runtime.client import Client
from stateline.runtime.running import RunningTurn
from stateline.runtime.spec import Parent
from stateline.runtime.stream import Channel
from stateline.runtime.turn import Progress, SubAgentEvent, Turn
from stateline.sessions import subsessions
from stateline.state import limits
from stateline.state.errors import (
    ConflictError,
    SessionNotFoundError,
    StatelineError,
    StateValidationError,
    StoreError,
)
from stateline.state.messages import text_message
from stateline.state.results import RAISED, Result
from stateline.state.scopes import PerOwner
from stateline.state.usage import Usage, noted_usage
from stateline.state.values import Json, new_id, same
from stateline.threads import finish
from stateline.tools.result_text import result_text
from stateline.turns.admission import Input, pass_on
from stateline.turns.records import Call, Delegation, WaitBelow
from stateline.turns.results import Question, ToolOutput, explain
from stateline.turns.waits import Decision, put_to_user
from stateline.turns.work import Work


class SubAgentCall:
    def __init__(self, turn: RunningTurn, key: str, call: Call) -> None:
        self._turn, self._call = turn, call
        self._via = Delegation(key=key, tool=call.tool, role=call.role)
        self._parent = Parent(turn.job.ref, turn.id, turn.work.running.epoch, key)
        client = Client(turn.spec, turn.job).below(self._via, turn.head)
        assert client
        self._spec, self._job = client.spec, client.job
        self._owners_fields = self._spec.ledger.versions.schema.shared.get(PerOwner.kind, ())

    async def run(self, input: str, output: Output | None) -> ToolOutput:
        turn, parents = self._turn, [*self._turn.job.parents, self._parent]
        if len(parents) > limits.SUB_AGENT_DEPTH:
            return _error(f"sub-agents may be nested {limits.SUB_AGENT_DEPTH} deep, so this one was not run.")
        # What the parent's guardrails have yet to see must not reach its stream.
        is_shown = turn.job.channel and not turn.spec.guardrails.keys() & {"output", "result"}
        channel = _Forwarder(turn.job.channel, self._via) if turn.job.channel and is_shown else None
        job = self._job._replace(output=output, channel=channel, cdp=turn.job.cdp, parents=parents)
        client = Client(self._spec, job)
        task = asyncio.create_task(self._see_through(client, input))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await finish(asyncio.ensure_future(self._stop(client, task)))
            raise
        error = task.exception()
        if isinstance(error, StoreError | SessionNotFoundError):
            raise error  # The parent's turn fails, and its next try resumes the sub-session.
        try:
            head = await self._job.ref.head()
        except SessionNotFoundError:  # Its first commit was refused.
            return _raised(error)
        spent = await self._spec.ledger.readers.run(_spent_since, head, self._call.counted)
        draft = (
            await self._spec.ledger.readers.run(self._guests_changes, head) if self._owners_fields else None
        )
        ended = _raised(error) if error else self._output(task.result(), head)
        return ended._replace(spent_below=(spent, head.version), draft=draft)

    def _initial(self) -> object:
        """With no owner there is no log to share, so the sub-session starts from its parent's values."""
        ledger, head = self._spec.ledger, self._turn.head
        if head.log.branch.owner is not None or not self._owners_fields:
            return ledger.initial
        memory = self._turn.spec.ledger.versions.memory(head)
        own = initial_memory(ledger.versions.schema, ledger.initial)
        return own | {name: memory[name] for name in self._owners_fields}

    def _guests_changes(self, head: Head) -> tuple[Json, Json] | None:
        """What it does to those values goes back to the parent as a tool's draft does."""
        before, after = subsessions.guests_values(head, self._call.counted, self._owners_fields)
        if same(before, after):
            return None
        memory = self._turn.spec.ledger.versions.memory(self._turn.head)
        return memory | before, memory | after

    async def _see_through(self, client: Client, input: str) -> Turn[Any]:
        if self._call.attempts:
            # Only the parent's worker runs the sub-session, so a lease that it has is a former worker's.
            with contextlib.suppress(SessionNotFoundError):
                await client.write(lambda t: pass_on(t, t.tx.row.holder or "", new_id()) if t.turn else None)
        if not self._call.forward:
            update = Update(messages=[text_message("user", input, ("input",))], fresh=True)
            new = partial(subsessions.unstored, self._turn.head, self._job.ref.name)
            submission = submissions.Submission(
                Input(new_id(), update), "input", self._initial(), "text", new
            )
            return await submissions.submit(client, await submissions.screened(client, submission), "queue")
        decision = Decision(**self._call.forward)
        try:
            return await decisions.decide(client, decision)
        except (ConflictError, StateValidationError) as error:  # The parent cannot take that decision again.
            denial = Decision(decision.call, False, decision.by, reason=explain(error))
            return await decisions.decide(client, denial)

    async def _stop(self, client: Client, task: asyncio.Task[Any]) -> None:
        """Cancel the sub-agent's turn. If another worker has the parent's turn now, leave it for that one."""
        with contextlib.suppress(StatelineError):
            work, worker = Work((await self._parent.ref.head()).doc), client.worker
            if (
                worker
                and self._parent.key in work.calls
                and work.turn
                and work.turn.epoch != self._parent.epoch
            ):
                await client.write(lambda t: pass_on(t, worker.token, new_id()))
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    def _output(self, turn: Turn[Any], head: Head) -> ToolOutput:
        work = Work(head.doc)
        if work.waits:
            return ToolOutput(Result("ok", ""), question=self._question(work))
        if turn.status != "done":
            said = f" Its last words: {turn.response}" if turn.response else ""
            return _error(f"the sub-agent's turn ended as {turn.status}.{said}")
        text = turn.response if turn.output is None else result_text(turn.output)
        return ToolOutput(Result("ok", text), returned=text, is_json=turn.output is not None)

    def _question(self, work: Work) -> Question:
        """The parent's call waits for all that the sub-session does, until the first of that expires."""
        below = {
            id: WaitBelow(via=[self._via, *wait.via], call=wait.call.to_json())
            for id, wait in work.waits.items()
        }
        text = asked[1].question if (asked := put_to_user(work)) else ""
        timeout = work.wake_at and max(work.wake_at - self._spec.ledger.clock.now(), 1e-6)
        return Question(text, {}, from_user=bool(text), timeout=timeout, below=below)


class _Forwarder(Channel):
    def __init__(self, parent: Channel, via: Delegation) -> None:
        super().__init__(parent.reasoning)
        self._parent, self._via = parent, via

    def put(self, event: Progress | None) -> None:
        if event:
            self._parent.put(SubAgentEvent(self._via["key"], self._via["tool"], event))


def _spent_since(head: Head, version: int) -> Usage:
    notes = [entry.note for entry in head.log.scan(version, head.version)]
    own = (noted_usage(note) or Usage() for note in notes)
    return sum((*own, *(Usage(*note.get("usage_below", ())) for note in notes)), Usage())


def _error(text: str) -> ToolOutput:
    return ToolOutput(Result("error", f"Error: {text}"), text)


def _raised(error: BaseException | None) -> ToolOutput:
    assert isinstance(error, Exception)
    text = f"{RAISED} {type(error).__name__}: {explain(error)}"
    return ToolOutput(Result("raised", f"Error: {text}"), text, error)
