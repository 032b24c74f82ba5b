"""What a saver remembers between the calls of a run."""

import time
from dataclasses import dataclass, field
from itertools import takewhile

from stateline.langgraph.saver.records import Record

Place = tuple[str, str]
"""A thread's id, and a namespace."""

_TIPS = 256
_EARLY_SECONDS = 3600


@dataclass(frozen=True)
class Tip:
    """A branch as this saver left it. The next checkpoint expects that version, and so need read nothing."""

    version: int
    record: Record
    """The latest checkpoint's."""
    memory: bytes | None
    """A digest of the channels that are in the memory, if they could be packed."""


@dataclass(eq=False)
class Recent:
    tips: dict[Place, Tip] = field(default_factory=dict)
    _early: dict[tuple[Place, str], tuple[float, list[Record]]] = field(default_factory=dict)

    def keep(self, place: Place, tip: Tip) -> None:
        if len(self.tips) >= _TIPS:
            self.tips.clear()
        self.tips[place] = tip

    def hold(self, place: Place, writes: Record) -> None:
        """Hold writes that came before their checkpoint, since LangGraph stores both in the background.

        They mean nothing without it, so they are committed with it, or forgotten long after it has failed.
        """
        now, key = time.monotonic(), (place, writes["for"])
        if key not in self._early:
            for old, _ in takewhile(
                lambda held: held[1][0] < now - _EARLY_SECONDS, self._early.copy().items()
            ):
                self._early.pop(old, None)
        self._early.setdefault(key, (now, []))[1].append(writes)

    def release(self, place: Place, id: str) -> list[Record]:
        return self._early.pop((place, id), (0, []))[1]
