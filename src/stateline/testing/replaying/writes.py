"""A recorded change, and how it is made again on a session that may have gone another way."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from stateline.log.transaction import Transaction
from stateline.state.errors import ConflictError
from stateline.state.merge import ThreeWay
from stateline.state.messages import Message, RemoveMessage
from stateline.state.results import Result, amended
from stateline.state.values import MISSING, Json, same
from stateline.turns import admission, calls, waits
from stateline.turns.admission import Input
from stateline.turns.records import Running, key_of, reply_of
from stateline.turns.steps import Rules
from stateline.turns.waits import Decision
from stateline.turns.work import Transition

SETTINGS = ("config", "metadata", "goto", "role", "node", "flow")
"""The keys of a document that are written again. Timers are not, since their turns are sent as triggers."""


class Ids(dict[str, str]):
    """The replay's ids of replies and calls, by their recorded ids. Any other id stays the same."""

    def __missing__(self, id: str) -> str:
        return id

    def wait(self, id: str) -> str:
        return self[key := key_of(id)] + id.removeprefix(key)

    def within(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self.within(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.within, value))
        return self[value] if isinstance(value, str) else value

    def message(self, message: Message) -> Message:
        return amended(message, id=self[message.id])


@dataclass
class RecordedWrite:
    """What one commit changed: an outside write, a tool's change, or what came along with an input."""

    version: int
    memory: tuple[Json, Json] | None = None
    """The recorded memory before and after."""
    settings: Mapping[str, Json] = field(default_factory=dict)
    """The new values, with MISSING for one that was removed."""
    closed: Mapping[str, Result | None] = field(default_factory=dict)
    """The calls that it ended, as an expiry or a cancel does. A rewind leaves no result."""
    added: Sequence[Message] = ()
    edited: Sequence[Message | RemoveMessage] = ()
    kept: Sequence[str] | None = None
    """For a rewind, the ids of the messages that it left."""
    steer: Input | None = None
    early_answer: Decision | None = None
    decided: tuple[Decision, str] | None = None
    """A decision that came while a turn ran, and the id of the later turn that acts on it."""
    ends: str | None = None
    """The status with which it cut the turn short."""
    progress: int = 0
    """In a turn, how far that had come."""
    is_late: bool = False
    """It came while the next step was under way, so that step must not see it."""

    def apply(self, t: Transition, ids: Ids) -> None:
        """Make every change but that of the memory."""
        tx = t.tx
        for key, value in self.settings.items():
            tx.doc.pop(key, None)
            if value is not MISSING:
                tx.doc[key] = ids.within(value) if key == "flow" else value
        if self.kept is not None:
            _drop_after(t, [ids[id] for id in self.kept])
            tx.note["rewound"] = 0
        for message in self.edited:
            if tx.find([id := ids[message.id]])[id]:
                tx.put([ids.message(message) if isinstance(message, Message) else RemoveMessage(id)])
        tx.put(list(map(ids.message, self.added)))
        for key, result in self.closed.items():
            if ids[key] in t.calls and result:
                calls.close(t, ids[key], result)
            elif ids[key] in t.calls:
                t.take_call(ids[key])
        if t.turn_id:
            self._apply_to_turn(t, ids)

    def _apply_to_turn(self, t: Transition, ids: Ids) -> None:
        if self.steer:
            admission.admit(t, self.steer, "steer", None)
        if (early := self.early_answer) and isinstance(t.calls.get(ids[key_of(early.call)]), Running):
            waits.keep_early_answer(t, replace(early, call=ids.wait(early.call)))
        if self.ends:
            t.tx.note["error"] = "It ended here in the recording."
            admission.end_turn(t, self.ends)

    def apply_memory(self, tx: Transaction) -> None:
        """Merge the change into the replay's memory, as a draft is. Where they clash, the change wins."""
        if not self.memory or same(*self.memory):
            return
        before, after = self.memory
        memory, clashes = tx.merged(before, after, draft=False)
        if clashes:
            memory = ThreeWay(False).merge(before, tx.doc["memory"], after, tx.versions.schema.shape)
        tx.set_memory(memory)


def decide(t: Transition, rules: Rules, ids: Ids, decision: Decision, turn: str) -> None:
    """Make the call ready for that turn, if it waits for this kind of decision in the replay too."""
    with contextlib.suppress(ConflictError):
        waits.decide(t, rules, replace(decision, call=ids.wait(decision.call)), turn, decision.arguments)


def _drop_after(t: Transition, kept: Sequence[str]) -> None:
    """Remove all that follows the last message that a rewind kept, including what only the replay has."""
    known = set(kept)
    for message in reversed(t.tx.head.messages()):
        if message.id in known:
            break
        t.tx.put([RemoveMessage(message.id)])
        for key in [key for key in t.calls if reply_of(key) == message.id]:
            t.take_call(key)
