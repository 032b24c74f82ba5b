"""The messages at one version.

Each message has a slot, numbered in order of arrival and never reused. A commit fills new slots,
replaces what old ones hold, or empties them. So the newest commits alone give an exact end of the
conversation, and a transcript can leave its beginning unread.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from stateline.state.messages import Message, RemoveMessage

Edit = tuple[int, Message | RemoveMessage]
Slotted = tuple[int, Message]
"""A message and its slot."""


class Gap(NamedTuple):
    """A long run of slots that a rewind emptied. The document lists them, oldest first, under `gaps`."""

    start: int
    end: int
    version: int
    """The version of the rewind."""
    before: int
    """An earlier version at which the slots before `start` held the same as after the rewind."""
    end_before: int
    """The number of slots at that earlier version."""
    end_after: int
    """The number of slots after the rewind, which may have added messages."""


@dataclass(slots=True)
class Transcript:
    """Treat a transcript as immutable. It is not frozen only because that would slow each commit."""

    start: int = 0
    """The first slot that was read."""
    end: int = 0
    unread: int = 0
    """The version up to which commits have not been read."""
    size: int = 0
    """An estimate of the bytes that the messages take in memory."""
    slots: list[Message | None] = field(default_factory=list)
    """The slots from `start` on. Later versions append to the same list, so a commit copies no history."""
    early: Mapping[int, Message | None] = field(default_factory=dict)
    """What later commits put in the slots before `start`."""

    @property
    def weight(self) -> int:
        return self.size + 8 * len(self.slots) + 100 * len(self.early)

    def after(self, edits: Iterable[Edit], size: int) -> "Transcript":
        """Return a new transcript with one more commit's edits."""
        length = self.end - self.start
        slots, early, added = self.slots, {}, []
        for slot, message in sorted(_final_contents(edits).items()):
            if slot >= self.end:
                added.append(message)
            elif slot < self.start:
                early[slot] = message
            else:
                slots = slots[:length] if slots is self.slots else slots
                slots[slot - self.start] = message
        if len(slots) == length:
            slots.extend(added)
        if slots[length : length + len(added)] != added:  # A fork or a failed write has used the shared list.
            slots = slots[:length] + added
        merged = {**self.early, **early} if early else self.early
        return Transcript(self.start, self.end + len(added), self.unread, self.size + size, slots, merged)

    def before(self, unread: int, start: int, edits: Iterable[Edit], size: int) -> "Transcript":
        """Return a new transcript that includes the older commits after `unread`, which begin at `start`."""
        early = _final_contents(edits)
        early.update(self.early)
        slots = [*map(early.pop, range(start, self.start)), *self.slots[: self.end - self.start]]
        return Transcript(start, self.end, unread, self.size + size, slots, dict(early.items()))

    def across(self, gap: Gap) -> "Transcript":
        """Return a new transcript that includes a gap, whose commits are then never read."""
        early = {slot: message for slot, message in self.early.items() if slot < gap.start}
        early |= dict.fromkeys(range(gap.start, gap.end_before))
        slots = [None] * (self.start - gap.end_before) + self.slots[: self.end - self.start]
        return Transcript(gap.end_before, self.end, gap.before, self.size, slots, early)

    def since(self, slot: int) -> list[Message]:
        return list(filter(None, self.slots[max(slot - self.start, 0) : self.end - self.start]))

    def numbered(self, slot: int) -> list[Slotted]:
        """Return the messages from `slot` on, each with its slot."""
        slots = range(max(slot, self.start), self.end)
        return [(slot, message) for slot in slots if (message := self.slots[slot - self.start])]

    def find(self, ids: Collection[str]) -> dict[str, Slotted]:
        """Return the slot and message for each of these ids that is among the messages read."""
        slots = range(self.end - 1, self.start - 1, -1)
        found = ((m.id, (slot, m)) for slot in slots if (m := self.slots[slot - self.start]) and m.id in ids)
        return dict(islice(found, len(ids)))

    def last(self, count: int | None) -> list[Message] | None:
        """Return the newest `count` messages (all for None), or None if more must be read first."""
        if count is None:
            return None if self.start else self.since(0)
        backwards = map(self.slots.__getitem__, range(self.end - self.start - 1, -1, -1))
        newest = list(islice(filter(None, backwards), count))
        return None if self.start and len(newest) < count else newest[::-1]


def _final_contents(edits: Iterable[Edit]) -> dict[int, Message | None]:
    """Return what each slot holds after these edits, which are given oldest first."""
    return {slot: edit if isinstance(edit, Message) else None for slot, edit in edits}
