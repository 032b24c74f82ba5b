"""One event loop's writers of a branch go one at a time, in order of arrival.

This spares them from racing each other. It is the store's check of the head that keeps the data safe.
"""

import asyncio
from collections import deque
from collections.abc import Hashable, Iterable


class Lines(dict[Hashable, deque["Place"]]):
    """The line of each event loop and branch. A line exists only while a writer stands in it."""

    def join(self, branches: Iterable[Hashable]) -> "Place":
        """Join the lines of several branches at once, so that no two writers can wait for each other."""
        place, loop = Place(self), asyncio.get_running_loop()
        for branch in branches:
            line = self.setdefault((loop, branch), deque())
            place.ahead += bool(line)
            place.keys.append((loop, branch))
            line.append(place)
        return place


class Place:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.keys: list[Hashable] = []
        self.ahead = 0
        """In how many of its lines this writer is not yet first."""
        self._turn: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._turn = asyncio.get_running_loop().create_future()
        return self._turn

    def leave(self) -> None:
        while self.keys:
            line = self._lines[key := self.keys.pop()]
            was_first = line[0] is self
            line.remove(self)
            if not line:
                del self._lines[key]
            elif was_first:
                line[0].advance()

    def advance(self) -> None:
        self.ahead -= 1
        if not self.ahead and self._turn and not self._turn.done() and not self._turn.get_loop().is_closed():
            self._turn.set_result(None)
