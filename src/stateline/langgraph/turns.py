"""Runs the turn for a graph's input: new messages, the answers to interrupts, or None to continue."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langgraph.types import Command, Interrupt

from stateline.agent.entry import client, send
from stateline.agent.inputs import RunOptions
from stateline.langgraph.messages import edits
from stateline.langgraph.resuming import decision
from stateline.langgraph.thread import Thread, Values, interrupts, values
from stateline.langgraph.writes import StateWrite, commit
from stateline.log.head import Head
from stateline.log.transaction import Transaction
from stateline.log.update import Update
from stateline.runtime import decisions
from stateline.runtime.client import Client
from stateline.runtime.stream import Channel
from stateline.runtime.turn import Turn
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.values import new_id
from stateline.turns.admission import Input
from stateline.turns.waits import Decision


@dataclass
class Result:
    values: Values
    interrupts: tuple[Interrupt, ...] = ()


class TurnRunner:
    def __init__(self, thread: Thread, deps: Any, channel: Channel | None) -> None:
        self.thread, self.agent, self.session = thread, thread.agent, thread.session
        self.versions, self._deps, self._channel = self.agent.sessions.ledger.versions, deps, channel

    async def call(self, input: Any) -> Result:
        head = await self.thread.head()
        if head and self.thread.version not in (None, head.version):
            await self.thread.offload(head.at, self.thread.version)  # This raises if it does not exist.
            raise ConflictError(
                f"Checkpoint {self.thread.version} is not the newest, which is {head.version}. To go on from"
                " it, fork it with `update_state(config, None)` and run the config that this returns."
            )
        if isinstance(input, Command):
            turn = await self._command(input)
        elif input is None:
            turn = await self._continue()
        else:
            turn = await self.start(StateWrite.of(input, self.versions.schema), head)
        state = turn.state if turn else await self.session.get()
        return Result(await self.thread.offload(values, state), interrupts(state))

    async def start(self, write: StateWrite, head: Head | None, key: str | None = None) -> Turn[Any]:
        update = write.update
        messages = await self.thread.offload(head.messages) if head and update.messages else []
        stored = {message.id: message for message in messages}
        said = Update(messages=edits(update.messages, stored, head.doc if head else None))
        options: RunOptions = {"session_id": self.session.id, "branch": self.session.branch}

        def prepare(tx: Transaction) -> None:
            if not tx.repeats(write.key, ""):
                replace(write, update=replace(update, messages=())).apply(tx, self.agent.initial)
                tx.check(said)

        if write.whole is None and update.goto is None:
            options["memory"] = update.memory
        else:  # A turn's input cannot carry a whole memory or a `goto`, so commit those first.
            await commit(self.thread, prepare)
        options |= {"key": key, "deps": self._deps}
        return await send(self.agent, Input(new_id(), said), said.messages, None, options, self._channel)

    async def decide(self, decision: Decision) -> Turn[Any]:
        return await decisions.decide(self.client(), decision)

    def client(self) -> Client:
        return client(
            self.agent, self.session.id, self.session.branch, deps=self._deps, channel=self._channel
        )

    async def _command(self, command: Command[Any]) -> Turn[Any] | None:
        decisions = [] if command.resume is None else await self._decisions(command.resume)
        write = StateWrite.of(command.update, self.versions.schema)
        if goto := command.goto:
            goto = goto[0] if isinstance(goto, list | tuple) and len(goto) == 1 else goto
            write = replace(write, update=replace(write.update, goto=Update.of(goto=goto).goto))
        if command.update or command.goto:
            await commit(self.thread, lambda tx: write.apply(tx, self.agent.initial))
        turns = [await self.decide(each) for each in decisions]
        return turns[-1] if turns else await self._continue()

    async def _decisions(self, resume: object) -> list[Decision]:
        waiting = {call.id: call for call in (await self.session.get(last=0)).pending}
        if not waiting:
            raise ConflictError(f"No call of session {self.session.id!r} awaits a decision to resume with.")
        if not (isinstance(resume, Mapping) and resume and resume.keys() <= set(waiting)):
            if len(waiting) > 1:
                text = f"must map ids to answers, since several calls are waiting: {', '.join(waiting)}"
                raise StateValidationError.at("resume", text)
            resume = dict.fromkeys(waiting, resume)
        return [decision(waiting[id], given) for id, given in resume.items()]

    async def _continue(self) -> Turn[Any] | None:
        """Finish an open turn, follow a `goto`, or answer a message that has no reply."""
        if turn := await self.client().resume():
            return turn
        state = await self.session.get(last=1)
        last = state.messages[0].role if state.messages and not state.pending else None
        # A flow may end on a tool's result, so that is no reason to restart it and run its tools again.
        due = last == "user" or (state.goto if self.agent.flows else last == "tool")
        return await self.start(StateWrite(Update()), None) if due else None
