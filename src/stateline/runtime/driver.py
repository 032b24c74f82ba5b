"""One worker's hold on a turn: read the head, take the next step, commit. Resuming is the same loop."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from stateline.agent import triggers
from stateline.flows.planner import Walk, clear_position
from stateline.log.commit import Entry
from stateline.log.head import Doc, Head
from stateline.log.ledger import Intent, Ledger, Written
from stateline.log.reader import lost
from stateline.log.transaction import Transaction
from stateline.prompts.output import Output, described, record_of
from stateline.runtime.events import ErrorEvent, Event, TurnEndEvent, uncaused
from stateline.runtime.model_step import Answer, Asker
from stateline.runtime.stream import Channel
from stateline.runtime.turn import Progress, assemble
from stateline.sessions.state import CDP, State, snapshot
from stateline.state.errors import SessionNotFoundError, StatelineError
from stateline.state.values import clean_text, new_id
from stateline.stores import Branch, Lease, Row
from stateline.threads import call_soon, finish, offload, shared_lock
from stateline.tools.context import resolve_deps
from stateline.turns import admission as inbox
from stateline.turns import waits as approvals
from stateline.turns import work
from stateline.turns.calls import Calls

if TYPE_CHECKING:
    from stateline.agent.agent import Agent

logger = logging.getLogger("stateline")
T = TypeVar("T")

held: ContextVar[tuple[str, ...]] = ContextVar("held", default=())
"""The leases of the turns that the current code runs within. Waiting for one of them would never end."""

_INTERRUPT_GRACE_SECONDS = 1
_HANDLER_GRACE_SECONDS = 3
MAX_WORKERS = 25
"""A turn that kills each worker that takes it, say by filling its memory, must not go round for ever."""


@dataclass(frozen=True)
class Job:
    """What a caller brings to a turn, and is never stored."""

    session: str
    branch: str
    deps: Any = None
    output: Output | None = None
    channel: Channel | None = None
    cdp: CDP | None = None
    owner: str | None = None
    """Whose the session must be."""


def door(ledger: Ledger, job: Job) -> asyncio.Lock:
    """Inputs that one event loop sends to a branch enter in the order in which they were sent."""
    return shared_lock("door", ledger, job.session, job.branch)


class _Stopped(Exception):
    """The turn was asked to stop, was ended from outside, or is another worker's now."""


class Runner:
    head: Head
    """The newest that this worker has committed or opened."""

    def __init__(self, agent: "Agent[Any]", job: Job) -> None:
        self.agent, self.job, self.tools = agent, job, agent.tools
        self.worker = inbox.Worker(new_id(), agent.lease_seconds)
        self.ticket: inbox.Ticket | None = None
        """The turn that the opening commit gave this worker, if any."""
        self.own = True
        """False for a turn that stands in the way of the caller's own."""
        self.entries: list[Entry] = []
        self.last: Head | None = None
        """The head at which this worker ended the turn."""
        self._ledger, self._loop = agent.sessions._ledger, asyncio.get_running_loop()
        self.calls, self.asker = Calls(self), Asker(self)
        self._newest: Head | None = None
        self._row: Row | None = None
        """The branch's row as this worker's last commit left it."""
        self._handling: set[asyncio.Task[None]] = set()
        self._holding = contextlib.ExitStack()
        self._scope: asyncio.Timeout | None = None
        self._stop: str | None = None
        self._go_on, self._leased, self._announced = True, False, False
        self._steps_taken = self._published = 0

    @property
    def doc(self) -> Doc:
        return self.head.doc

    @property
    def turn(self) -> str | None:
        return self.ticket.turn if self.ticket else None

    @property
    def stopping(self) -> str | None:
        """Why the turn must stop, if it must."""
        return self._stop or self.doc.get("turn", {}).get("stop")

    @property
    def state(self) -> State[Any]:
        return snapshot(self.head, self._ledger.versions)

    async def run(
        self, opening: Intent[T], *, wanted: str | None = None, create: Callable[[], Branch] | None = None
    ) -> T:
        """Commit `opening`. If that takes the lease, run the turn to its end."""
        opened: list[T] = []
        reset = held.set((*held.get(), self.worker.token))
        try:
            async with door(self._ledger, self.job):
                await offload(lambda: opened.append(self._open(opening, wanted, create)), quiet=True)
            if self.turn:
                with contextlib.nullcontext() if self.own else uncaused():
                    async with asyncio.timeout(None) as self._scope:  # Expired at will, to stop any step.
                        await self._steps()
                    self._scope = None
                    await self._announce()
        except BaseException as error:
            if not self.turn:
                raise
            expired, self._scope = self._scope and self._scope.expired(), None
            stopped = isinstance(error, _Stopped) or (expired and isinstance(error, TimeoutError))
            await finish(asyncio.ensure_future(self._close(None if stopped else error)))
            if not stopped:
                raise
        finally:
            self._scope = None
            self._holding.close()
            with contextlib.suppress(ValueError):  # Collected with its loop gone, in another context.
                held.reset(reset)
        return opened[0]

    def _open(self, opening: Intent[T], wanted: str | None, create: Callable[[], Branch] | None) -> T:
        def intent(tx: Transaction) -> T:
            result = opening(tx)
            if tx.note.get("resumed"):
                self._go_on = wanted in (None, tx.turn)
                self.calls.inherit(tx, go_on=self._go_on)
            self._leased = bool(tx.lease and tx.lease.holder == self.worker.token)
            if self._leased and wanted in (None, tx.turn):
                # So that whoever finishes the turn asks for it too.
                tx.doc["turn"] = tx.doc["turn"] | record_of(self.job.output)
            return result

        job, monitor = self.job, self._ledger.monitor
        self.head, entries, result = self._ledger.write(
            job.session, job.branch, intent, create=create, owner=job.owner
        )
        self._remember(self.head)
        if entries and "refused" in entries[-1].note:  # Its caller may be gone.
            paths = ", ".join(path for path, *_ in entries[-1].note["refused"])
            logger.warning(
                "Session %r: queued input no longer fits, at %s, and was not run.", job.session, paths
            )
        if self._leased:
            turn, self.entries = self.doc["turn"], list(entries)
            self.ticket, self.own = (
                inbox.Ticket(turn["id"], turn["version"] - 1),
                wanted in (None, turn["id"]),
            )
            if not self.own:
                self.job = replace(job, output=None, channel=None, cdp=None)
            if "output" in turn and not self.job.output:
                self.job = replace(self.job, output=described(turn["output"]))
            self._holding.enter_context(monitor.renewing(self.head.log.branch.id, *self.worker))
            self._holding.enter_context(monitor.listening(self.head, self._notice))
        return result

    def _remember(self, head: Head) -> None:
        """Only a commit changes the holder, so the next one need not read the row first."""
        self._row = Row(head.log.branch, head.version, 0, holder=self.worker.token) if self._leased else None

    def _notice(self, head: Head | None) -> None:
        """On any thread: stop the step in flight if the turn was asked to stop, or has been ended."""
        if self._leased and (head is None or head.version > self.head.version):
            turn = head.doc.get("turn", {}) if head else {}
            replaced = turn.get("epoch") != self.doc.get("turn", {}).get("epoch")
            if "stop" in turn or turn.get("id") != self.turn or replaced:
                self._stop = turn.get("stop", "cancel")
                call_soon(self._loop, self._interrupt)
            else:
                self._newest = head

    def _interrupt(self) -> None:
        if self._leased and self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    async def _steps(self) -> None:
        await self._publish()
        walk = Walk(self) if self.agent.graph.nodes else None
        while not self.last:
            if self.stopping:
                raise _Stopped
            if self.doc["turn"].get("takeovers", 0) >= MAX_WORKERS:
                raise StatelineError(
                    f"{MAX_WORKERS} workers stopped during one turn of session {self.job.session!r}, so it"
                    " may be what kills them. Find the cause, then `resume` it."
                )
            if work.turn_calls(self.doc):
                await self.calls.run()
            elif approvals.blocked(self.doc):
                await self.commit(lambda tx: self.end(tx, "waiting"))
            elif inbox.unheard(self.doc["turn"]):
                await triggers.admit(self)
            elif not self._go_on:
                await self.commit(lambda tx: self.end(tx, "cancelled"))
            elif "quiet" in self.doc["turn"]:
                await self.commit(lambda tx: self.end(tx, "done"))
            elif walk:
                await walk.step()
            elif await self.take_step():
                await self.asker.reply(lambda tx: self.end(tx, "done"))

    async def take_step(self) -> bool:
        """Count one step, or end the turn if it has had its `max_steps`."""
        self._steps_taken += 1
        if self._steps_taken > self.agent.max_steps:
            logger.warning("Session %r reached max_steps (%d).", self.job.session, self.agent.max_steps)
            await self.commit(lambda tx: self.end(clear_position(tx), "step_limit"), spends=True)
        return not self.last

    def end(self, tx: Transaction, status: str, why: str = "the turn ended") -> None:
        work.end_turn(tx, status, why, self.worker.grace)

    async def commit(self, change: Intent[T], *, spends: bool = False) -> T:
        """Commit as the lease's holder. The store checks that again within the append.

        With `spends`, the commit accounts for what the model has been asked since the last such one.
        """
        seen = self.head

        def intent(tx: Transaction) -> T:
            if tx.head.of(seen.log.branch).version < seen.version:
                raise lost(self.job.session)
            if tx.row.holder != self.worker.token:
                raise _Stopped
            tx.author, tx.turn = "agent", self.turn
            tx.lease = Lease(self.worker.token, *self.worker)
            if spends:
                self.asker.spend(tx)
            result = change(tx)
            self._leased = "turn" in tx.doc  # So that this worker's own last commit does not stop it.
            return result

        def write() -> Written[T]:
            # Noted on the thread, so that a cancel cannot hide from this worker what it has committed.
            written = self._ledger.write(self.job.session, self.job.branch, intent, known=self._row)
            self._remember(written.head)
            self.entries += written.entries
            if spends:
                self.asker.unsaved = Answer()
            if written.entries and "ended" in written.entries[-1].note:
                self.last = written.head
            return written

        head, _, result = await offload(write, quiet=True)
        self.head = max(self.head, head, key=lambda head: head.version)
        await self._publish()
        return result

    async def _close(self, error: BaseException | None) -> None:
        """End a turn that was stopped, cancelled or broken, and keep what it has."""
        reason = self.stopping or "cancel"
        failed = isinstance(error, Exception)
        await self.calls.stop(_INTERRUPT_GRACE_SECONDS if failed or reason == "interrupt" else 0)
        await self._let_handlers_finish()

        def end(tx: Transaction) -> None:
            self.asker.salvage(tx)
            self.calls.unmark(tx)
            if failed:
                tx.note["error"] = clean_text(f"{type(error).__name__}: {error}")[:2000]
            elif reason == "cancel":
                approvals.deny_pending(tx, self.turn, inbox.STOPPED[reason])
            self.end(tx, *(("failed", "the turn failed") if failed else ("cancelled", inbox.STOPPED[reason])))

        try:
            if not self.last:
                await self.commit(end, spends=True)
        except (_Stopped, SessionNotFoundError):
            pass
        except StatelineError:
            self._holding.close()
            self._ledger.monitor.release(self.head.log.branch.id, self.worker.token)
            if not error:
                raise
        if isinstance(error, Exception):
            await self._fire_error(error)
        await self._announce()

    async def deps(self) -> Any:
        return await resolve_deps(self.job.deps, self.state)

    def emit(self, event: Progress) -> None:
        if self.job.channel:
            self.job.channel.put(event)

    async def _publish(self) -> None:
        fresh, self._published = self.entries[self._published :], len(self.entries)
        for entry in fresh if self.job.channel else ():
            self.emit(entry.commit())
        if self.agent._handlers:
            # No event comes twice, so a stop must not cut its handlers short.
            task = asyncio.ensure_future(self.agent._handlers.committed(self.head, fresh))
            self._handling.add(task)
            task.add_done_callback(self._handling.discard)
            await asyncio.shield(task)
            self.catch_up()

    async def _let_handlers_finish(self) -> None:
        if self._handling:
            _, late = await asyncio.wait(self._handling, timeout=_HANDLER_GRACE_SECONDS)
            for task in late:
                logger.warning("Session %r: a handler outlasted its stopped turn.", self.job.session)
                task.cancel()

    def catch_up(self) -> None:
        """Take in what handlers have just written, so that the next step sees it."""
        if self._newest and self._newest.version > self.head.version and not self.last:
            self.head = self._newest

    async def _announce(self) -> None:
        if self.ticket and self.last and Event.TURN_END in self.agent._handlers and not self._announced:
            self._announced = True
            entries = await offload(self.last.log.entries, self.ticket.since, self.last.version)
            turn = assemble(self.ticket.turn, entries, snapshot(self.last, self._ledger.versions))
            if entries[-1].note["ended"] != "failed":
                event = TurnEndEvent(self.job.session, self.job.branch, turn.state, turn)
                await self.agent._handlers.fire(Event.TURN_END, event)

    async def report(self, error: Exception) -> None:
        """Tell of a fault that the turn survives."""
        logger.warning("Session %r: %s: %s", self.job.session, type(error).__name__, error)
        await self._fire_error(error)

    async def _fire_error(self, error: Exception) -> None:
        await self.agent._handlers.fire(Event.ERROR, ErrorEvent(self.job.session, self.job.branch, error))
