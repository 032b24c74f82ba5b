"""A caller's side of a turn: commit the input, then run the turn or wait for the worker that does."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from stateline.log import writer
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ref
from stateline.log.scopes import public_name
from stateline.log.transaction import Transaction
from stateline.log.writer import Written
from stateline.otel import Span
from stateline.prompts.output import as_purpose
from stateline.runtime import from_log, spans
from stateline.runtime.driver import Driver, held_leases, log_warnings
from stateline.runtime.handlers import log_error, reset_handler_guard
from stateline.runtime.running import SubAgent
from stateline.runtime.spec import Job, Spec
from stateline.runtime.turn import Turn
from stateline.sessions import subsessions, timers
from stateline.sessions.history import require_version, resumable
from stateline.sessions.state import snapshot
from stateline.state.errors import ModelError, SessionBusyError, StoreError
from stateline.state.results import Result
from stateline.state.values import new_id
from stateline.threads import shared_lock
from stateline.tools.context import resolve_deps
from stateline.turns import admission, waits
from stateline.turns.admission import Input, Ticket
from stateline.turns.records import Delegation, StopReason
from stateline.turns.steps import Worker
from stateline.turns.work import Transition, Work

T = TypeVar("T")

Opening = Callable[[Transition, Worker | None], Ticket]
"""Accepts an input, and returns the turn to wait for. The worker is None in a process that runs no turns."""

detached = ContextVar("detached", default=False)
"""Set by a server, whose streams close only when it stops. A turn on another worker then goes on."""


class Claim(NamedTuple):
    """What came of one try for the lease."""

    head: Head
    driver: Driver | None
    """The driver that ran a turn, if the lease was taken."""


class Client:
    def __init__(self, spec: Spec, job: Job) -> None:
        self.spec, self.job, self._ledger = spec, job, spec.ledger
        self.worker: Worker | None = None
        """This client's latest claim on the lease."""
        self._wants = as_purpose(job.output)

    async def submit(self, opening: Opening, new: Callable[[], Head] | None = None) -> Turn[Any]:
        """Commit an input, and return its turn once that has ended."""

        def open(t: Transition, worker: Worker) -> Ticket:
            if t.tx.row.holder in held_leases.get():
                raise SessionBusyError(
                    f"A turn of session {self.job.ref.session!r} cannot wait for another turn of the same"
                    " session. Use `update_state`, or another session or branch."
                )
            ticket = opening(t, None if self.spec.dispatch else worker)
            if self.spec.dispatch and "queued" in t.tx.note:
                admission.hand_over(t, ticket.turn, self._wants)
            # If the input was sent before and its turn failed, try that turn again.
            admission.revive(t, ticket.turn, Worker(new_id(), 0) if self.spec.dispatch else worker)
            return ticket

        with self.span() as span:
            try:
                (head, driver), (_, entries, ticket) = await self._take_lease(open, new=new)
                if self.spec.dispatch:
                    turn = await self._watch_workers(ticket, head, is_own=bool(entries))
                else:
                    turn = await self.turn_of(driver, ticket) or await self._wait_for(ticket, head)
            except ModelError as error:
                error.session_id = self.job.ref.session
                raise
            spans.note_turn(span, turn, usage=not self.spec.dispatch)  # A remote worker's span has the usage.
        return turn

    async def resume(self) -> Turn[Any] | None:
        """Finish the open turn, or else the first queued one, or else the one that failed."""
        head = await self.job.ref.head()
        work = Work(head.doc)
        turn = work.turn or resumable(head)
        if work.next_up:
            ticket = Ticket(work.next_up, head.version)
        elif turn:
            ticket = Ticket(turn.id, turn.version - 1)
        else:
            return None

        def reopen(t: Transition, _: Worker | None) -> Ticket:
            self.check_version(t)
            return ticket

        return await self.submit(reopen)

    async def cancel(self, turn: str | None, reason: StopReason = "cancel", by: str | None = None) -> bool:
        """Ask a turn to stop, and wait until it has. Return whether there was anything to stop."""

        def ask(t: Transition) -> tuple[bool, str | None]:
            self.check_version(t)
            t.tx.author = by or t.tx.author
            can_wait = turn in (None, t.turn_id) and t.tx.row.holder not in held_leases.get()
            return admission.cancel(t, turn, reason), t.turn_id if can_wait else None

        def force(t: Transition) -> bool:
            """Close the turn if its worker is dead or does not answer. Return whether it has ended."""
            if t.turn_id == running and (t.tx.row.lapsed or time.monotonic() > deadline):
                admission.end_turn(t, "cancelled", admission.STOPPED[reason])
            return t.turn_id != running

        head, _, (cancelled, running) = await self.write(ask)
        deadline = time.monotonic() + self._ledger.clock.cancel_wait
        with self._ledger.subscriptions.follow(head) as commits:
            while running and not (await self.write(force)).result:
                await commits.wait(self._ledger.clock.lapse_check)
        await self._close_sub_sessions(head)
        return cancelled

    async def expire_waits(self, *, fire_timers: bool = False) -> Written[bool]:
        """Close the waits that have expired. The result says whether any worker could now take the lease."""

        def expire(t: Transition) -> bool:
            t.tx.author = "recovery"
            waits.expire(t)
            if fire_timers:
                t.tx.seal()
                timers.fire_due(t)
            return t.tx.row.lapsed or bool(t.handed_over)

        written = await self.write(expire)
        await self._close_sub_sessions(written.head, written.entries)
        return written

    async def _close_sub_sessions(self, head: Head, entries: Sequence[Entry] | None = None) -> None:
        """A call that these commits closed as failed may have left its sub-session with open work."""
        if "format" not in head.doc:  # A branch that has called a sub-agent is of format 2.
            return
        results = (m for entry in entries or () for m in entry.added if m.role == "tool")
        if entries is None or any(Result.of(result).failed for result in results):
            with contextlib.suppress(StoreError):  # The caller's own commits are stored.
                await subsessions.close_abandoned(self._ledger, self.job.ref.session)

    async def claim(self, wanted: str | None) -> Claim:
        """Run the next turn, if its lease can be had. With `wanted`, do so only while that turn is open."""

        def claim(t: Transition, worker: Worker) -> None:
            if wanted is None or t.is_open(wanted):
                admission.claim(t, self.spec.rules, worker, wanted)

        return (await self._take_lease(claim, wanted=wanted, is_claim=True))[0]

    async def turn_of(self, driver: Driver | None, ticket: Ticket) -> Turn[Any] | None:
        """Return the ticket's turn if this driver ended it."""
        if not (driver and driver.ended_at and driver.ticket.turn == ticket.turn):
            return None
        if any("resumed" in entry.note for entry in driver.entries):  # Other workers made its first commits.
            found = await self._read(ticket, driver.ended_at)
            return found if isinstance(found, Turn) else None
        return from_log.as_turn(
            ticket.turn, driver.entries, driver.ended_at, self._ledger.versions, self.job.output
        )

    def with_client_tools(self, input: Input) -> Input:
        tools = self.job.client_tools
        return replace(input, purpose=replace(input.purpose, client_tools=tools)) if tools else input

    def below(self, via: Delegation, head: Head) -> "Client | None":
        """A client of the sub-session that a call runs, or None if this agent has no such sub-agent."""
        tool = self.spec.tool(via["tool"], via["role"])
        if not (tool and tool.sub_agent):
            return None
        sub_agent: SubAgent = tool.sub_agent
        spec, name = sub_agent.spec(self.spec), subsessions.name_for(via["tool"], via["key"])

        async def inherited(_: object) -> Any:  # A function of the state is written for the parent's.
            return await resolve_deps(self.job.deps, snapshot(head, self._ledger.versions))

        deps = sub_agent.deps if self.job.deps is None else inherited
        return Client(spec, Job(Ref(spec.ledger, self.job.ref.session, name), deps))

    def check_version(self, t: Transition) -> None:
        require_version(t.tx.head, self.job.expect)
        t.tx.expect = self.job.expect

    def span(self) -> contextlib.AbstractContextManager[Span]:
        return spans.turn_span(
            self.spec.name, self.spec.model, *public_name(self.job.ref.session, self.job.ref.name)
        )

    async def write(self, change: Callable[[Transition], T]) -> Written[T]:
        """Commit a change of the open work, without taking the lease."""

        def intent(tx: Transaction) -> tuple[T, Transition]:
            return change(t := Transition(tx, self._ledger.clock.handover)), t

        head, entries, (result, transition) = await writer.write(self.job.ref, intent)
        log_warnings(transition)
        return Written(head, entries, result)

    async def _take_lease(
        self,
        change: Callable[[Transition, Worker], T],
        *,
        new: Callable[[], Head] | None = None,
        wanted: str | None = None,
        is_claim: bool = False,
    ) -> tuple[Claim, Written[T]]:
        """Commit a change. If that gives this worker the lease, drive the turn to its end."""
        self.worker = worker = Worker(new_id(), self.spec.lease_seconds, self._wants)
        driver: Driver | None = None

        def intent(tx: Transaction) -> "tuple[T, Transition]":
            transition = Transition(tx, self.spec.handover)
            result = change(transition, worker)
            # Look only as an edit's turn begins, since the turn that it replaces may have gone on until now.
            if tx.lease and (turn := transition.turn) and turn.replaces is not None:
                tx.blocks()
                admission.forbid_repeats(transition, tx.head.messages_since(turn.replaces))
            return result, transition

        def on_written(written: "Written[tuple[T, Transition]]") -> None:
            nonlocal driver
            t = written.result[1]
            log_warnings(t)
            if written.entries and t.tx.lease and t.tx.lease.holder == worker.token:
                # Another caller's turn gets this caller's `deps`, and nothing else of its job.
                job = self.job if wanted in (None, t.turn_id) else Job(self.job.ref, self.job.deps)
                driver = Driver(self.spec, job, worker, written)

        # Only an idle branch is known to have no lease. A failed `expect` reads the log, which blocks.
        known = None if is_claim or self.job.expect is not None else writer.likely(self.job.ref)
        if known and Work(known[1].doc).status == "running":
            known = None
        try:
            head, entries, (result, _) = await writer.write(
                self.job.ref, intent, new=new, known=known, on_written=on_written, announce=False
            )
        except asyncio.CancelledError as cancelled:
            if driver:
                await driver.run(cancelled)
            raise
        if not driver:
            await self._ledger.subscriptions.announce(head, entries)
        elif is_claim and wanted != driver.ticket.turn:
            await self._run_for_another(driver, in_passing=wanted is not None)
        else:
            await driver.run()
        newest = (driver and driver.ended_at) or head
        await self._close_sub_sessions(newest, driver.entries if driver else entries)
        return Claim(newest, driver), Written(head, entries, result)

    async def _run_for_another(self, driver: Driver, *, in_passing: bool) -> None:
        """Run a turn whose caller is gone. If it fails, this caller still has its own work to do."""
        try:
            with reset_handler_guard() if in_passing else contextlib.nullcontext():
                await driver.run()
        except StoreError:
            raise
        except Exception as error:  # The driver has told the handlers.
            log_error(self.job.ref.session, error)

    async def _wait_for(self, ticket: Ticket, head: Head) -> Turn[Any]:
        """Wait for the ticket's turn to end. Run it when it is next, and take over from dead workers."""

        def concerns_us(head: Head) -> bool:
            return not (work := Work(head.doc)).is_open(ticket.turn) or work.next_up == ticket.turn

        async def check_for_lapse() -> None:
            # Any waiter can take over, so only one checks at a time. A long queue would swamp the store.
            async with shared_lock("lapse check", self._ledger, branch.id):
                await asyncio.sleep(self._ledger.clock.lapse_check)
            commits.wake()

        branch = head.log.branch
        self.job = self.job._replace(ref=Ref.to(self._ledger, branch))
        # Once the turn is next, the lease is reserved under its id for as long as this caller lives.
        with (
            self._ledger.leases.renewing(branch.id, ticket.turn, self.spec.handover),
            self._ledger.subscriptions.follow(head, concerns_us) as commits,
        ):
            while Work(head.doc).is_open(ticket.turn):
                head, driver = await self.claim(ticket.turn)
                if turn := await self.turn_of(driver, ticket):
                    return turn
                if not driver and Work(head.doc).is_open(ticket.turn):
                    timer = asyncio.create_task(check_for_lapse())
                    try:
                        await commits.wait()
                    finally:
                        timer.cancel()
        found = await self._read(ticket, head)
        return found if isinstance(found, Turn) else await self._wait_for(*found)

    async def _watch_workers(self, ticket: Ticket, head: Head, *, is_own: bool) -> Turn[Any]:
        """Tell the remote workers of the ticket's turn, and follow it in the log until it has ended."""
        assert self.spec.dispatch
        try:
            if Work(head.doc).is_open(ticket.turn):
                await self.spec.dispatch(self.job.ref.session, self.job.ref.name)
            while True:
                with self._ledger.subscriptions.follow(head) as commits:
                    while Work(head.doc).is_open(ticket.turn):
                        before, head = head, await commits.after(head.version)
                        if self.job.channel:
                            for event in await self._ledger.readers.run(
                                from_log.retell, before, head, ticket.turn
                            ):
                                self.job.channel.put(event)
                found = await self._read(ticket, head)
                if isinstance(found, Turn):
                    return found
                ticket, head = found
        except asyncio.CancelledError:
            # Closing a stream cancels its turn.
            if self.job.channel and is_own and not detached.get():
                client = Client(self.spec, Job(self.job.ref))
                if (await client.write(lambda t: admission.stop(t, ticket.turn, "cancel"))).result:
                    await client.cancel(ticket.turn)
            raise

    async def _read(self, ticket: Ticket, head: Head) -> Turn[Any] | tuple[Ticket, Head]:
        versions, output = self._ledger.versions, self.job.output
        ref = Ref.to(self._ledger, head.log.branch)
        return await ref.read(lambda newest: from_log.read(newest, ticket, versions, output))
