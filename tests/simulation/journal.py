"""What really happened, kept outside the store."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stateline.turns.records import Call


class Broken(Exception):
    """A promise was broken. The text starts with the promise's name."""


class Run(NamedTuple):
    """One real effect of a tool."""

    branch: int
    call: Call
    idempotency_key: str
    version: int
    """The version that its worker had seen when it started the tool."""


@dataclass
class Sent:
    """An input or an outside write. Its tag is in its message, in its change to the memory, or in both."""

    branch: int
    author: str
    in_message: bool
    in_memory: bool
    acknowledged: bool = False


@dataclass
class Journal:
    runs: dict[str, list[Run]] = field(default_factory=dict)
    """The effects, by the key of their call. Acting on an answer is another, whose id ends in "-2"."""
    ran_before_fork: dict[int, set[str]] = field(default_factory=dict)
    """For each fork, the calls that had had an effect when it was made."""
    sent: dict[str, Sent] = field(default_factory=dict)
    """What callers sent, by tag."""
    accepted: list[tuple[int, str]] = field(default_factory=list)
    """The branch and id of each turn that a caller was told to wait for."""
    answers: list[tuple[int, str, str]] = field(default_factory=list)
    """The branch, call and answer of each answer that was acknowledged."""
    timers: list[tuple[int, str]] = field(default_factory=list)
    """The branch and id of each timer that was acknowledged."""
    live: dict[tuple[int, int], dict] = field(default_factory=dict)
    """The document that each writer meant to store, by branch and version."""
