"""A caller that runs no turn: it queues its input, tells the workers, and reads the outcome from the log."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from stateline.log.commit import Entry
from stateline.log.head import Doc, Head
from stateline.log.transaction import Transaction
from stateline.prompts.output import described, record_of
from stateline.runtime import spans
from stateline.runtime.client import Caller, Opening, refuse_reentry
from stateline.runtime.driver import Job, door
from stateline.runtime.turn import Progress, TextDelta, ToolFinished, ToolStarted, Turn
from stateline.state.changes import apply
from stateline.state.errors import StateValidationError
from stateline.state.messages import Message
from stateline.state.results import failed
from stateline.state.values import new_id
from stateline.stores import Branch
from stateline.threads import call_soon, offload
from stateline.tools.parameters import read_object
from stateline.turns import admission as inbox
from stateline.turns import work
from stateline.turns.admission import Ticket, Worker

if TYPE_CHECKING:
    from stateline.agent.agent import Agent

Dispatch = Callable[[str, str], Awaitable[None]]
"""Tells the workers that a session's branch has work. Telling them twice does no harm."""

detached = ContextVar("detached", default=False)
"""Set by a server, whose streams close only because it is stopping. That is no reason to stop a worker."""


def caller_for(agent: "Agent[Any]", job: Job) -> Caller:
    return Handover(agent, job, agent._dispatch) if agent._dispatch else Caller(agent, job)


class Handover(Caller):
    def __init__(self, agent: "Agent[Any]", job: Job, dispatch: Dispatch) -> None:
        if job.deps is not agent.deps:
            raise StateValidationError.at(
                "deps", "cannot travel to a worker. Give the Agent its `deps`, which may be a function"
            )
        if job.cdp:
            raise StateValidationError.at("cdp_url", "is never stored, so it cannot travel to a worker")
        super().__init__(agent, job)
        self._wake = partial(dispatch, job.session, job.branch)
        self._about = record_of(job.output)
        if self._about:
            described(self._about["output"])  # Refuse here a schema that the worker could not use.

    async def submit(self, opening: Opening, create: Callable[[], Branch] | None = None) -> Turn[Any]:
        def open(tx: Transaction) -> Ticket:
            refuse_reentry(tx)
            ticket = opening(tx, None)
            if "queued" in tx.note:
                inbox.hand_over(tx, ticket.turn, self._about)
            elif not tx.row.holder and tx.doc.get("failed", {}).get("id") == ticket.turn:
                inbox.revive(tx, Worker(new_id(), 0))
            return ticket

        where = self._job.session, self._job.branch
        with self._span() as span:
            async with door(self._ledger, self._job):
                write = partial(self._ledger.write, *where, open, create=create, owner=self._job.owner)
                head, entries, ticket = await offload(write, quiet=True)
            try:
                if self._agent._handlers:
                    await self._agent._handlers.committed(head, entries)
                if inbox.is_open(head.doc, ticket.turn):
                    await self._wake()
                turn = await self._follow(ticket, head)
            except asyncio.CancelledError:
                if self._job.channel and entries and not detached.get():  # Closing a stream cancels its turn.
                    await self._withdraw(ticket.turn)
                raise
            spans.note_turn(span, turn, usage=False)  # The worker's span counts it.
        return turn

    async def drain(self) -> list[Turn[Any]]:
        await self._wake()
        return []

    async def _withdraw(self, turn: str) -> None:
        if (await self._write(lambda tx: inbox.stop(tx, turn, "cancel"))).result:
            await self.cancel(turn)

    async def _follow(self, ticket: Ticket, head: Head) -> Turn[Any]:
        async with contextlib.aclosing(self._heads(head)) as heads:
            async for newer in heads:
                if self._job.channel:
                    entries = await offload(head.log.entries, head.version, newer.version)
                    for event in _retold(head.doc, entries, ticket.turn):
                        self._job.channel.put(event)
                head = newer
                if not inbox.is_open(head.doc, ticket.turn):
                    break
        outcome = await offload(self._read, ticket, head.log.branch)
        return outcome if isinstance(outcome, Turn) else await self._follow(*outcome)

    async def _heads(self, head: Head) -> AsyncGenerator[Head, None]:
        """This head and newer ones, until the branch is erased. Waiting costs no query of its own."""
        loop = asyncio.get_running_loop()
        seen: asyncio.Queue[Head | None] = asyncio.Queue()
        with self._ledger.monitor.listening(head, partial(call_soon, loop, seen.put_nowait)):
            yield head
            while newer := await seen.get():
                if newer.version > head.version:
                    yield (head := newer)


def _retold(doc: Doc, entries: list[Entry], turn: str) -> Iterator[Progress]:
    """A turn's events, as far as its commits tell them. Each message's text comes in one piece."""
    for entry in entries:
        before, doc = work.calls(doc, "running"), apply(doc, entry.changes)
        if entry.turn != turn:
            continue
        added = [m for slot, m in entry.edits if slot >= entry.first_slot and isinstance(m, Message)]
        if entry.author == "model":
            yield from (TextDelta(m.id, m.text) for m in added if m.role == "assistant" and m.text)
        yield entry.commit()
        for m in added:
            if m.id in before:
                yield ToolFinished(m.id, m.name or "", m.text, m.text if failed(m.text) else None)
        for key, call in work.calls(doc, "running").items():
            if key not in before:
                yield ToolStarted(key, call["tool"], read_object(call["arguments"]))
