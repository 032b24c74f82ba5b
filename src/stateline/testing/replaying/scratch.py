"""The scratch session of a replay, and how far it has followed the recording."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from stateline.log import writer
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ref
from stateline.log.transaction import Transaction
from stateline.state.errors import StateValidationError
from stateline.testing.replaying.outcomes import CallTracker, TrackedCall, progress
from stateline.testing.replaying.recording import RecordedCall, RecordedTurn, Recording
from stateline.testing.replaying.writes import Ids, RecordedWrite, decide
from stateline.turns.steps import Rules
from stateline.turns.work import Transition


class ScratchSession:
    turn: RecordedTurn

    def __init__(self, ref: Ref, rules: Rules, recording: Recording) -> None:
        self.ref, self._rules, self.ids, self.tracker = ref, rules, Ids(), CallTracker()
        self.recorded_calls = recording.calls
        self.matches: dict[str, RecordedCall] = {}
        """The recorded call that each of the replay's calls stands for, by key."""
        self.errors: list[str] = []
        """What has gone wrong since the last turn was reported."""
        self.status, self.was_cut = "running", False
        self._candidates = defaultdict[str, list[RecordedCall]](list)
        for call in recording.calls.values():
            self._candidates[call.made.signature].append(call)
        self._writes, self._reply_ids = deque[RecordedWrite](), deque[str]()
        self._progress, self._lock = 0, asyncio.Lock()

    def begin(self, turn: RecordedTurn) -> None:
        self.turn, self._progress, self.status, self.was_cut = turn, 0, "skipped", False
        self._writes, self._reply_ids = deque(turn.writes), deque(turn.reply_ids)
        self.tracker.begin()

    async def committed(self, head: Head, entries: Sequence[Entry]) -> None:
        """Follow the turn's own commits. This is the ledger's handler, so the turn waits for it."""
        for entry in entries:
            for made in self.tracker.made(entry):
                self._match(made)
            for message in entry.added:
                if message.role == "assistant" and self._reply_ids:
                    self.ids[self._reply_ids.popleft()] = message.id
            self._note(entry)
            # The input's own messages are no progress, and neither are those of one that came to steer.
            self._progress += progress(entry) if _is_step(entry) else 0
        await self.catch_up(lambda write: (write.progress, write.is_late) <= (self._progress, False))

    async def catch_up_late(self) -> None:
        await self.catch_up(lambda write: write.progress <= self._progress)

    async def catch_up(self, is_due: Callable[[RecordedWrite], bool]) -> None:
        """Make the turn's next outside writes, as long as they are due."""
        async with self._lock:
            while self._writes and is_due(self._writes[0]):
                await self.write(self._writes.popleft())

    async def write(self, write: RecordedWrite) -> None:
        def intent(tx: Transaction) -> None:
            tx.author = "replay"
            self.change_memory(tx, write)
            write.apply(t := Transition(tx), self.ids)
            if write.decided:
                decide(t, self._rules, self.ids, *write.decided)

        for entry in (await writer.write(self.ref, intent, announce=False)).entries:
            self.was_cut = self.was_cut or "ended" in entry.note
            self._note(entry)

    def change_memory(self, tx: Transaction, write: RecordedWrite) -> None:
        try:
            write.apply_memory(tx)
        except StateValidationError as error:
            text = f"The change of version {write.version} no longer fits. {error.redacted}"
            if text not in self.errors:  # A write may be prepared more than once.
                self.errors.append(text)

    def is_first_match(self, key: str) -> bool:
        return self.ids[self.matches[key].made.key] == key

    def _note(self, entry: Entry) -> None:
        self.tracker.read(entry)
        self.status = entry.note.get("ended", self.status)

    def _match(self, made: TrackedCall) -> None:
        """Prefer a recorded call that nothing has matched yet, and then the one in the nearest turn."""
        if candidates := self._candidates.get(made.signature):
            best = min(candidates, key=lambda c: (c.made.key in self.ids, abs(c.turn - self.turn.number)))
            self.matches[made.key] = best
            self.ids.setdefault(best.made.key, made.key)


def _is_step(entry: Entry) -> bool:
    begins = any(op == "set" and tuple(path) == ("turn",) for op, path, _ in entry.changes)
    return bool(entry.turn) and not begins and "joined" not in entry.note
