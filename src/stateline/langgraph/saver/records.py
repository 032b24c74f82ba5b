"""Finds checkpoints in a branch's log.

Each commit of the saver has a record in its note, under `langgraph`. All have the namespace `ns`.

- A checkpoint has `id`, `parent`, `metadata`, the `rest` of its own keys, the `names` of its channels, and
  the values of the `internal` ones. The other values are the commit's memory and messages. `sent` names the
  nodes of its `Send`s, `early` has the writes that came before it, and `high` any greater id before it.
- A task's writes have the checkpoint that they are `for`, `task`, `path`, and `writes` as `[channel, value]`.
- A deletion has the ids to `hide`.

The first two also have `lists`, the lists of messages within their values. Each is `[version, count, more]`:
the first `count` messages of this branch at that version, and then `more`.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

from stateline.log.commit import Commit
from stateline.sessions.session import Session
from stateline.state.errors import SessionNotFoundError

KEY = "langgraph"
Record = dict[str, Any]

_FIRST_PAGE, _LARGEST_PAGE = 2, 256


@dataclass
class Saved:
    session: Session[Any]
    record: Record
    writes: list[Record]
    """Oldest first."""
    version: int
    """The version that has its values. For the latest checkpoint this is the head, with any outside edits."""
    unedited: int | None
    """Its own version, if there are such edits."""
    hidden: bool

    @property
    def id(self) -> str:
        id: str = self.record["id"]
        return id


def high_of(record: Record) -> str:
    """The greatest id among the checkpoints up to this one. Ids grow with the clock of whoever made them."""
    high: str = record.get("high") or record["id"]
    return high


class Scan:
    """Iterates over a branch's checkpoints, from the newest commit back. It reads only as far as it must."""

    def __init__(self, session: Session[Any]) -> None:
        self.session = session
        self.version = 0
        """The branch's head when the scan began, or 0 if the branch does not exist."""
        self.seen: list[Saved] = []
        self.writes = defaultdict[str, list[Record]](list)
        self.agent_ran = False
        """Whether an agent has run a turn since the latest checkpoint."""
        self.undone: set[str] = set()
        """The ids of the checkpoints that a rewind has discarded."""
        self._rewound_to = math.inf
        self._latest: Saved | None = None
        self._hidden: set[str] = set()
        self._edited = False
        self._page: list[Commit] = []
        self._before: int | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Saved:
        while commit := await self._next_commit():
            if saved := self._take(commit):
                return saved
        raise StopAsyncIteration

    async def latest(self) -> Saved | None:
        while not self._latest and (commit := await self._next_commit()):
            self._take(commit)
        return self._latest

    async def find(self, id: str) -> Saved | None:
        """Return the checkpoint with this id, even if it is hidden."""
        for index in count():
            saved = self.seen[index] if index < len(self.seen) else await anext(self, None)
            if not saved or saved.id == id or high_of(saved.record) < id:
                break
        return saved if saved and saved.id == id else None

    async def has(self, id: str) -> bool:
        """Like `find`, but it stops at a task's writes too, so that a thousand tasks do not each read all."""
        while id not in self.writes and not self.seen and (commit := await self._next_commit()):
            self._take(commit)
        return id in self.writes or await self.find(id) is not None

    async def _next_commit(self) -> Commit | None:
        if not self._page and self._before != 1:
            limit = _FIRST_PAGE + (
                min(2 * (self.version - self._before), _LARGEST_PAGE) if self._before else 0
            )
            try:
                self._page = (await self.session.commits(limit=limit, before=self._before))[::-1]
            except SessionNotFoundError:
                self._page = []
            self._before = self._page[0].version if self._page else 1
            self.version = self.version or (self._page[-1].version if self._page else 0)
        return self._page.pop() if self._page else None

    def _take(self, commit: Commit) -> Saved | None:
        record = commit.note.get("app", {}).get(KEY)
        if commit.version > self._rewound_to:  # Their interrupts and pending tasks must not outlive them.
            self.undone.update([record["id"]] if record and "id" in record else ())
        elif record is None:
            self._edited, self._rewound_to = True, commit.note.get("rewound", math.inf)
            self.agent_ran |= bool(commit.turn and not self._latest)
        elif not record["ns"] and self.session.branch != "main":  # A subgraph's branch inherited the rest.
            self._page, self._before = [], 1
        elif "for" in record:
            self.writes[record["for"]].append(record)
        elif "hide" in record:
            self._hidden.update(record["hide"])
        else:
            writes = [*record["early"], *reversed(self.writes.pop(record["id"], []))]
            saved = Saved(self.session, record, writes, commit.version, None, record["id"] in self._hidden)
            self._hidden.add(saved.id)  # If it was put twice, the later one counts.
            if not (self._latest or saved.hidden):
                saved.version, saved.unedited = self.version, commit.version if self._edited else None
                self._latest = saved
            self.seen.append(saved)
            return saved
        return None
