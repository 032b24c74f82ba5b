"""A caller's way to a turn's outcome: run it, wait for whoever runs it, or take over from the dead."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from stateline.log.commit import Entry
from stateline.log.head import Doc, Head
from stateline.log.ledger import Intent, Written
from stateline.log.reader import lost
from stateline.log.transaction import Transaction
from stateline.otel import Span
from stateline.prompts.output import OutputError
from stateline.runtime import spans
from stateline.runtime.driver import Job, Runner, held
from stateline.runtime.turn import Turn, assemble
from stateline.sessions.state import snapshot
from stateline.state.errors import ModelError, Problem, SessionBusyError, StateValidationError, StoreError
from stateline.stores import Branch
from stateline.threads import call_soon, offload, shared_lock
from stateline.turns import admission as inbox
from stateline.turns import waits as approvals
from stateline.turns import work
from stateline.turns.admission import Ticket

if TYPE_CHECKING:
    from stateline.agent.agent import Agent

T = TypeVar("T")
Opening = Callable[[Transaction, inbox.Worker | None], Ticket]

_LAPSE_CHECK_SECONDS = 0.2
_CANCEL_SECONDS = 5


class Caller:
    def __init__(self, agent: "Agent[Any]", job: Job) -> None:
        self._agent, self._job, self._ledger = agent, job, agent.sessions._ledger
        self.leaving = False
        """Once set, this caller claims no further turn."""
        self._token = ""

    async def submit(self, opening: Opening, create: Callable[[], Branch] | None = None) -> Turn[Any]:
        """Commit an input, and see its turn through."""
        runner = Runner(self._agent, self._job)

        def open(tx: Transaction) -> Ticket:
            refuse_reentry(tx)
            ticket = opening(tx, runner.worker)
            if not tx.row.holder and tx.doc.get("failed", {}).get("id") == ticket.turn:
                inbox.revive(tx, runner.worker)  # A resent input, whose turn is worth another try.
            return ticket

        with self._span() as span:
            ticket = await runner.run(open, create=create)
            turn = await self._finished(runner, ticket) or await self._follow(ticket, runner.head)
            spans.note_turn(span, turn)
        return turn

    def _span(self) -> contextlib.AbstractContextManager[Span]:
        return spans.turn_span(self._agent.name, self._agent.model, self._job.session, self._job.branch)

    async def resume(self) -> Turn[Any] | None:
        head = await offload(self._ledger.head, self._job.session, self._job.branch, self._job.owner)
        if queued := inbox.next_up(head.doc):  # It has superseded a turn that failed.
            ticket = Ticket(queued, head.version)
        elif turn := head.doc.get("turn") or head.doc.get("failed"):
            ticket = Ticket(turn["id"], turn["version"] - 1)
        else:
            return None
        return await self.submit(lambda *_: ticket)

    async def _follow(self, ticket: Ticket, head: Head) -> Turn[Any]:
        branch, grace = head.log.branch, min(self._agent.lease_seconds, work.HANDOVER_SECONDS)

        def concerns_us(doc: Doc) -> bool:
            return not inbox.is_open(doc, ticket.turn) or inbox.next_up(doc) == ticket.turn

        # Any waiter takes over from the dead, so one looks at a time. A long queue would swamp the store.
        lookout = shared_lock("lookout", self._ledger, branch.id)
        with self._ledger.monitor.renewing(branch.id, ticket.turn, grace):
            async with self._changes(head, concerns_us, lookout) as changed:
                while inbox.is_open(head.doc, ticket.turn):
                    runner = await self._claim(ticket.turn)
                    if turn := await self._finished(runner, ticket):
                        return turn
                    head = runner.head
                    if not runner.turn and inbox.is_open(head.doc, ticket.turn):
                        await changed()
        outcome = await offload(self._read, ticket, branch)
        if isinstance(outcome, Turn):
            return outcome
        return await self._follow(*outcome)

    async def _claim(self, wanted: str | None) -> Runner:
        """Run whichever turn is next, if its lease can be had."""
        runner = Runner(self._agent, self._job)
        self._token = runner.worker.token

        def claim(tx: Transaction) -> None:
            if not self.leaving and (wanted is None or inbox.is_open(tx.doc, wanted)):
                inbox.claim(tx, wanted, runner.worker)

        try:
            await runner.run(claim, wanted=wanted)
        except Exception as error:
            if (wanted and runner.own) or not runner.turn or isinstance(error, StoreError):
                raise
            await runner.report(error)  # Its own caller is gone, and this one still has work to do.
        return runner

    async def _finished(self, runner: Runner, ticket: Ticket) -> Turn[Any] | None:
        if not runner.last or runner.turn != ticket.turn:
            return None
        if any("resumed" in entry.note for entry in runner.entries):
            outcome = await offload(self._read, ticket, runner.last.log.branch)
            return outcome if isinstance(outcome, Turn) else None
        return self._turn(ticket.turn, sorted(runner.entries, key=lambda entry: entry.version), runner.last)

    def _read(self, ticket: Ticket, branch: Branch) -> Turn[Any] | tuple[Ticket, Head]:
        """A turn's outcome from the log, or the ticket to go on with if there is none yet."""
        head, entries = self._ledger.head(branch.session, branch.name).of(branch), []
        if inbox.is_open(head.doc, ticket.turn):
            return ticket, head
        for entry in head.log.scan(ticket.since, head.version):
            if entry.note.get("joined", [None])[0] == ticket.turn:
                return Ticket(entry.turn or "", entry.note["joined"][1] - 1), head
            if entry.turn == ticket.turn:
                entries.append(entry)
                if entry.note.get("ended", "failed") != "failed":
                    break
            elif entry.turn and entries:
                break
        if not entries:
            raise lost(branch.session)
        return self._turn(ticket.turn, entries, head.at(entries[-1].version))

    def _turn(self, id: str, entries: list[Entry], head: Head) -> Turn[Any]:
        note = entries[-1].note
        if "refused" in note:
            raise StateValidationError(*(Problem(*problem) for problem in note["refused"]))
        if note.get("ended") == "failed":
            raise ModelError(f"The turn failed: {note['error']}")
        turn = assemble(id, entries, snapshot(head, self._ledger.versions))
        if self._job.output and turn.status == "done" and turn.response:
            try:
                turn.output = self._job.output.parse(turn.response)
            except OutputError as error:  # Another caller or worker ran it, and could not check this type.
                raise ModelError(
                    f"The turn is done, but its answer does not fit `output`. {error}"
                ) from error
        return turn

    async def expire_approvals(self) -> Head:
        return (await self._write(expire)).head

    async def drain(self) -> list[Turn[Any]]:
        """Finish every turn on the branch that no live worker is seeing to."""
        head = await self.expire_approvals()
        turns = []
        async with self._changes(head) as changed:
            while work.status(head.doc) == "running":
                runner, turn = await self._run_next()
                head = runner.head
                if turn:
                    turns.append(turn)
                if not runner.ticket and "turn" in head.doc:
                    break
                if not runner.ticket and head.doc["queue"]:
                    await changed()  # The lease is being kept for a caller that may still be there.
        return turns

    async def _run_next(self) -> tuple[Runner, Turn[Any] | None]:
        turn = None
        with contextlib.suppress(ModelError), self._span() as span:  # It has been reported.
            runner = await self._claim(None)
            if runner.ticket and (turn := await self._finished(runner, runner.ticket)):
                spans.note_turn(span, turn)
        return runner, turn

    async def cancel(self, turn: str | None, reason: str = "cancel") -> bool:
        why = inbox.STOPPED[reason]

        def ask(tx: Transaction) -> tuple[bool, str | None]:
            running = tx.doc.get("turn", {}).get("id")
            denied = reason == "cancel" and approvals.deny_pending(tx, turn, why)
            stopped = inbox.stop(tx, turn or running or next(iter(tx.doc["queue"]), ""), reason)
            if denied or stopped:
                tx.note["cancelled"] = turn or running
            awaited = turn in (None, running) and tx.row.holder not in held.get()
            return denied or stopped, running if awaited else None

        head, _, (cancelled, awaited) = await self._write(ask)
        deadline = time.monotonic() + _CANCEL_SECONDS

        def force(tx: Transaction) -> None:
            """A worker that is dead, or too stuck to answer, has its turn closed for it."""
            if awaited and inbox.is_open(tx.doc, awaited) and (tx.row.lapsed or time.monotonic() > deadline):
                work.end_turn(tx, "cancelled", why)

        async with self._changes(head) as changed:
            while awaited and inbox.is_open((await self._write(force)).head.doc, awaited):
                await changed()
        return cancelled

    def _write(self, intent: Intent[T]) -> Awaitable[Written[T]]:
        job = self._job
        return offload(lambda: self._ledger.write(job.session, job.branch, intent, owner=job.owner))

    @contextlib.asynccontextmanager
    async def _changes(
        self, head: Head, matters: Callable[[Doc], bool] = bool, lookout: asyncio.Lock | None = None
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Gives a wait for the next commit. It is short, because no commit tells that a lease has lapsed."""
        loop, moved = asyncio.get_running_loop(), asyncio.Event()

        async def look_soon() -> None:
            async with lookout or contextlib.nullcontext():
                await asyncio.sleep(_LAPSE_CHECK_SECONDS)
            moved.set()

        async def changed() -> None:
            timer = loop.create_task(look_soon())
            try:
                await moved.wait()
            finally:
                timer.cancel()
            moved.clear()

        def notice(newer: Head | None) -> None:
            if not newer or matters(newer.doc):
                call_soon(loop, moved.set)

        with self._ledger.monitor.listening(head, notice):
            yield changed


def refuse_reentry(tx: Transaction) -> None:
    if tx.row.holder in held.get():
        raise SessionBusyError(
            f"A turn of session {tx.row.branch.session!r} cannot wait for another turn of the same session."
            " Use `update_state`, or another session or branch."
        )


def expire(tx: Transaction) -> None:
    tx.author = "recovery"
    work.expire_approvals(tx)
