"""Follows the calls and replies in a run of commits. The recording and the replay are both read by this."""

import json
from dataclasses import dataclass

from stateline.log.commit import Entry
from stateline.state.messages import CallKeys, Message, ToolCall
from stateline.state.results import Result, result_value
from stateline.state.values import Json
from stateline.testing.replaying.report import ReplayedCall, TurnOutcome
from stateline.turns.work import Work

_RETURNED = ("ok", "error", "raised")


@dataclass
class TrackedCall:
    """A call that a reply made, and its result once it has one."""

    key: str
    name: str
    arguments: Json
    result: Result | None = None

    @classmethod
    def of(cls, key: str, call: ToolCall) -> "TrackedCall":
        return cls(key, call.name, result_value(call.arguments.strip() or "{}"))

    @property
    def signature(self) -> str:
        """It is equal for two calls that differ only in the spacing or key order of their arguments."""
        return json.dumps([self.name, self.arguments], sort_keys=True)


class CallTracker:
    def __init__(self) -> None:
        self.calls: dict[str, TrackedCall] = {}
        self._keys = CallKeys()
        self._touched: dict[str, TrackedCall] = {}
        self._said: list[str] = []

    def made(self, entry: Entry) -> list[TrackedCall]:
        """Note the calls that a turn's own commit makes."""
        found = []
        for message in entry.added:
            own = [TrackedCall.of(key, call) for key, call in self._keys.add(message).items()]
            found += sorted(own, key=lambda made: made.signature)  # One reply's calls have no order.
        self.calls |= (by_key := {made.key: made for made in found})
        self._touched |= by_key
        return found

    def answered_by(self, message: Message) -> TrackedCall | None:
        return self.calls.get(self._keys.answered_by(message) or "")

    def read(self, entry: Entry) -> None:
        """Note the results and the replies in any commit."""
        for message in () if "rewound" in entry.note else entry.added:
            if message.role == "assistant" and message.text:
                self._said.append(message.text)
            elif message.role == "tool" and (made := self.answered_by(message)) and not made.result:
                made.result, self._touched[made.key] = Result.of(message), made

    def begin(self) -> None:
        self._touched, self._said = {}, []

    def outcome(self, work: Work, memory: Json, status: str) -> TurnOutcome:
        """What has happened since `begin`."""
        waiting = work.waiting
        calls = [
            ReplayedCall(
                made.name,
                made.arguments,
                made.result.text if made.result and made.result.status in _RETURNED else None,
                key in waiting,
            )
            for key, made in self._touched.items()
        ]
        return TurnOutcome(calls, memory, "\n\n".join(self._said), status)


def progress(entry: Entry) -> int:
    """How far a turn's own commit takes it. A write in mid-turn is sent again after as much progress.

    Versions would not do, since takeovers, summaries and handlers change the number of commits.
    """
    moves = any(path[0] in ("node", "flow") for _, path, _ in entry.changes)
    messages = sum(message.role in ("assistant", "tool") for message in entry.added)
    return messages + moves + ("asked" in entry.note) + ("trigger" in entry.note)
