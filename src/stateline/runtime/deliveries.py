"""Running the durable handlers: at least once for each commit, and in order within a branch."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.masks import learn_head
from stateline.log.reader import Log
from stateline.log.scopes import is_sub_session
from stateline.log.update import digest
from stateline.masking import Masking, current_mask
from stateline.runtime.events import Event, SessionEvent, ToolResultEvent, TurnEndEvent, events_of
from stateline.runtime.handlers import Listener
from stateline.runtime.spec import Spec
from stateline.runtime.turn import assemble
from stateline.sessions import history
from stateline.sessions.state import snapshot
from stateline.state.errors import StoreError
from stateline.state.values import clean_text, new_id
from stateline.stores import Lag
from stateline.threads import call, finish
from stateline.tools.result_text import result_text
from stateline.turns.requests import answered_request
from stateline.turns.work import Work

DELIVERING_AT_ONCE = 32
_LONGEST_PAUSE_SECONDS = 600


def register(ledger: Ledger, names: Collection[str]) -> None:
    """Have the store keep the commits from now on for each of these names that is new. This blocks."""
    ledger.require_keys()
    for name in set(names).difference(ledger.backlog.followers(ledger.namespace)):
        ledger.backlog.follow(ledger.namespace, name)


async def due(spec: Spec, limit: int | None = None) -> list[Lag]:
    """The branches that this agent's durable handlers are behind on. A new name is registered first."""
    ledger, names = spec.ledger, list(spec.handlers.durable)

    def find() -> list[Lag]:
        register(ledger, names)
        backlog, namespace = ledger.backlog, ledger.namespace
        return [lag for name in names for lag in backlog.lags(namespace, name, due=True, limit=limit)]

    return await ledger.readers.run(find) if names else []


async def deliver(spec: Spec, lag: Lag) -> int:
    """Take a lag, deliver its commits until one fails, and release it. Return the number of events."""
    delivery = _Delivery(spec, lag)
    with Masking(lambda mask: learn_head(mask, delivery.head) if delivery.head else None):
        return await delivery.run()


class _Delivery:
    def __init__(self, spec: Spec, lag: Lag) -> None:
        self._spec, self._ledger, self._listeners = spec, spec.ledger, spec.handlers.durable[lag.follower]
        self._stored = lag
        self._reached = lag._replace(holder=new_id())
        """The progress so far. It is stored after each commit that a handler heard, and at the end."""
        self._count = 0
        self.head: Head | None = None
        """The head of the commit that is being delivered."""

    async def run(self) -> int:
        seconds, (_, branch, _, _, holder, *_) = self._spec.lease_seconds, self._reached
        with self._ledger.backlog_leases.renewing(branch.id, holder, seconds):
            try:
                if not await self._store(seconds):
                    return 0
                await self._hear_all()
            except asyncio.CancelledError:
                with contextlib.suppress(StoreError):
                    await finish(asyncio.ensure_future(self._release()))
                raise
            except Exception as error:
                if self._stored.holder != holder:
                    raise
                await self._fail(error)
            else:
                await self._release()
        return self._count

    async def _hear_all(self) -> None:
        ledger, (_, branch, delivered, newest, *_) = self._ledger, self._reached

        if is_sub_session(branch):  # Its memory has another agent's schema. Its call's result is heard.
            self._reached = self._reached._replace(delivered=newest)
            return

        def load() -> Head:
            log = Log.of(ledger.store, branch)
            return Head.load(log, delivered) if delivered else Head(log)

        head = await ledger.readers.run(load)
        async for entry in history.entries(ledger, head.log, delivered, newest):
            before, head, count = head, head.after([entry]), self._count
            self.head = head
            async for listener, event in self._events(before, entry, head):
                await _call(listener, event)
                self._count += 1
            self._reached = self._reached._replace(delivered=entry.version, attempts=0, error="")
            if (
                self._count > count
                and entry.version < newest
                and not await self._store(self._spec.lease_seconds)
            ):
                return  # Another worker has taken it over, or the session was erased.

    async def _events(
        self, before: Head, entry: Entry, head: Head
    ) -> AsyncIterator[tuple[Listener, SessionEvent]]:
        branch, state = head.log.branch, snapshot(head, self._ledger.versions)
        events, where = list(events_of(entry, state)), (branch.session, branch.name)
        if request := answered_request(entry):
            tool, error = entry.author.removeprefix("tool:"), entry.note.get("error")
            text = result_text(entry.note["answer"]) if error is None else f"Error: {error}"
            events.append((Event.TOOL_RESULT, ToolResultEvent(*where, state, tool, request, text, error)))
        turn = Work(before.doc).turn if entry.note.get("ended", "failed") != "failed" else None
        # A fork closes the turn that it was made in, but that turn did not run there.
        if turn and turn.version > branch.base and self._of(Event.TURN_END):
            entries = await self._ledger.readers.run(head.log.entries, turn.version - 1, entry.version)
            events.append((Event.TURN_END, TurnEndEvent(*where, state, assemble(turn.id, entries, state))))
        for number, (kind, event) in enumerate(events):
            # A change of shared memory is heard once. A handler of its path hears it in its scope's order,
            # and any other in the commit of the session that made it, unless that is a sub-session.
            is_heard_here = "session" not in entry.note or "_below" in entry.note
            listeners = [each for each in self._of(kind) if each.path or is_heard_here]
            for listener in await self._spec.handlers.concerned(
                listeners, head, entry.version, entry.changes
            ):
                if "shared" in head.doc:  # Load the shared values now, or the handler would block the loop.
                    await self._ledger.readers.run(self._ledger.versions.memory, head)
                # The nonce tells this commit from one that had its version before a restore or a failover.
                key = digest(branch.id, entry.version, entry.nonce, number, listener.path)
                yield listener, replace(event, key=f"{entry.version}-{key}")

    def _of(self, event: Event) -> Sequence[Listener]:
        return [listener for listener in self._listeners if listener.event is event]

    async def _fail(self, error: Exception) -> None:
        attempts, branch = self._reached.attempts + 1, self._reached.branch
        text = clean_text(current_mask().error(f"{type(error).__name__}: {error}")).replace("\0", "")[:1000]
        self._reached = self._reached._replace(attempts=attempts, error=text)
        pause = self._ledger.clock.delivery_retry * 2 ** min(attempts - 1, 30)
        if await self._release(min(pause, _LONGEST_PAUSE_SECONDS)):
            await self._spec.handlers.report(branch.session, branch.name, error)

    async def _release(self, pause: float = 0) -> bool:
        if self._stored.holder != self._reached.holder:
            return False
        self._reached = self._reached._replace(holder="")
        return await self._store(pause)

    async def _store(self, seconds: float) -> bool:
        def move() -> bool:  # It notes the outcome itself, because a cancel may come while it runs.
            if moved := self._ledger.backlog.move(self._stored, self._reached, seconds):
                self._stored = self._reached
            return moved

        return await self._ledger.appender.workers.run(move)


async def _call(listener: Listener, event: SessionEvent) -> None:
    try:
        await call(listener.handler, event)
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that the handler awaited was cancelled") from error
