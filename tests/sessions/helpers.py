import threading
from typing import Annotated

from pydantic import BaseModel, model_validator

from stateline import Add, Append, Reducer, Replace
from stateline.stores import open_store


class User(BaseModel):
    name: str | None = "guest"
    city: str = ""
    tags: Annotated[list[str], Append] = []


class Memory(BaseModel):
    user: User = User()
    seen: Annotated[list[str], Append] = []
    points: Annotated[list[tuple[int, int]], Append] = []
    total: Annotated[int, Add] = 0
    best: Annotated[int, Reducer(max)] = 0
    filters: Annotated[dict[str, str], Replace] = {}
    count: int = 0
    cap: int = 1000
    active: bool = True
    notes: dict = {}

    @model_validator(mode="after")
    def within_cap(self):
        if self.count > self.cap:
            raise ValueError("count is over cap")
        return self


def said(text, id=None):
    return {"role": "user", "content": text, "id": id}


def texts(state):
    return [message.content for message in state.messages]


async def commits(session, **options):
    return [commit async for commit in session.history(**options)]


class Counting:
    """A store that counts the rows and bytes that pass through it."""

    def __init__(self, location):
        self._store = open_store(location)
        self._rows = self._bytes = self.written = self.snapshots = 0
        for name in ("row", "rows", "namespaces", "renew", "poll", "erase", "close", "checks_tips"):
            setattr(self, name, getattr(self._store, name))

    def take(self):
        """The rows and bytes of logs that were read since the last call."""
        counts, self._rows, self._bytes = (self._rows, self._bytes), 0, 0
        return counts

    def append(self, writes):
        for record in (record for write in writes for record in write.records):
            self.written += len(record.body) + len(record.snapshot or b"")
            self.snapshots += record.snapshot is not None
        return self._store.append(writes)

    def read(self, *args, **options):
        return self._count(self._store.read(*args, **options))

    def snapshot(self, *args):
        found = self._store.snapshot(*args)
        return found and self._count([found])[0]

    def find(self, *args):
        found = self._store.find(*args)
        self._rows += len(found)
        return found

    def _count(self, rows):
        if threading.current_thread().name != "stateline-monitor":  # It reads by the clock, not for a call.
            self._rows += len(rows)
            self._bytes += sum(len(body) for _, body in rows)
        return rows
