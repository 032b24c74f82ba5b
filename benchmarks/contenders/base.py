"""What the benchmarks ask of each framework."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from benchmarks.workload import Json


class Contender(ABC):
    """It is made with a SQLite path or a Postgres URL. A blocking framework just blocks in these methods."""

    handed: int | None = None
    """How many messages the model got in its last call."""

    async def open(self) -> None:  # noqa: B027
        """Set-up that has to be awaited."""

    @abstractmethod
    async def create(self, session: str) -> None: ...

    @abstractmethod
    async def turn(self, session: str, turn: int) -> None: ...

    async def untimed_turn(self, session: str, turn: int) -> None:
        """Store the same rows as `turn`. A framework may skip loading the history, to save time."""
        await self.turn(session, turn)

    @abstractmethod
    async def read(self, session: str) -> tuple[Sequence[Any], Any]:
        """The stored messages and memory, in the framework's own types."""

    @abstractmethod
    def text(self, message: Any) -> str:
        """A message's text. A tool call has none."""

    def plain(self, memory: Any) -> Json | None:
        return memory

    @abstractmethod
    async def close(self) -> None: ...

    async def fork(self, session: str, name: str) -> None:
        """Store a branch from the newest state."""
        raise NotImplementedError

    async def increment(self, session: str) -> None:
        """Add 1 to the memory's `count` from outside a turn, in the safest way that the framework offers."""
        raise NotImplementedError

    async def resume(self, session: str, turn: int) -> None:
        """Finish a turn whose process died. Without a call for that, the user sends the message again."""
        await self.turn(session, turn)


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def asyncpg_url(location: str) -> str:
    """A Postgres URL as SQLAlchemy wants it."""
    return location.replace("postgresql://", "postgresql+asyncpg://", 1).replace("sslmode=", "ssl=")
