"""Where a part of a flow was written, so that an error can point at it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from stateline.state.errors import SchemaError


@dataclass(frozen=True)
class Place:
    source: str = ""
    """The file's path, or empty for a flow that was declared in Python."""
    line: int = 0
    inner: Mapping[str, "Place"] = field(default_factory=dict)
    """The places of a mapping's keys, or of a list's items."""

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def at(self, key: object) -> "Place":
        return self.inner.get(str(key)) or Place(self.source, self.line)

    def error(self, text: str) -> SchemaError:
        return SchemaError(f"{self}: {text}" if self.source else text)

    @contextmanager
    def blamed(self, subject: str) -> Iterator[None]:
        """Add this place and `subject` to any `SchemaError` that the block raises."""
        try:
            yield
        except SchemaError as error:
            raise self.error(f"{subject}: {error}") from None


NOWHERE = Place()
