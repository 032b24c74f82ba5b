"""What a replay found: each turn as it was recorded, and as it went now."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import takewhile
from typing import Any

from stateline.state.changes import diff
from stateline.state.results import result_value
from stateline.state.values import MISSING, Json, Path, dotted, same

_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class ReplayedCall:
    """A call that a turn made, or that got its result in that turn."""

    name: str
    """The tool's name."""
    arguments: Json
    """The arguments of the call."""
    result: str | None
    """What it returned. None if it waits, was refused or denied, or has an unknown outcome."""
    waits: bool = False
    """Whether the call awaits an approval or an answer at the end of the turn."""


@dataclass(frozen=True)
class TurnOutcome:
    """What one turn did, in the recording or in the replay."""

    calls: list[ReplayedCall]
    """The turn's tool calls."""
    memory: Json
    """The memory after the turn, as JSON. None in a turn that was imported, since nobody recorded it."""
    reply: str
    """The text of the agent's reply."""
    status: str
    """As in `Turn.status`, or `"skipped"` for a decision on a call that does not wait in the replay."""


@dataclass(frozen=True)
class ReplayedTurn:
    """One turn of a replay, beside the same turn in the recording."""

    number: int
    """Its place in the session, from 1."""
    version: int
    """The version of its first commit in the source."""
    input: str
    """The text of the turn's input."""
    before: TurnOutcome
    """What the turn did in the recording."""
    after: TurnOutcome
    """What the turn did in the replay."""
    error: str | None = None
    """What went wrong in the replay, such as a guardrail that raised or a write that no longer fits."""

    @property
    def same(self) -> bool:
        """Whether the calls and the memory are as recorded. A model may word its reply differently."""
        return self.error is None and self.same_calls and self.same_memory

    @property
    def same_calls(self) -> bool:
        """Whether the calls, with their arguments and results, are as recorded."""
        return [*map(_compared, self.before.calls)] == [*map(_compared, self.after.calls)]

    @property
    def same_memory(self) -> bool:
        """Whether the memory after the turn is as recorded."""
        return self.before.memory is None or same(self.before.memory, self.after.memory)

    @property
    def same_reply(self) -> bool:
        """Whether the reply is as recorded, word for word."""
        return self.before.reply == self.after.reply


@dataclass(frozen=True, repr=False)
class ReplayReport:
    """What `replay` found. Printing it shows the turns that differ."""

    session_id: str
    """The session that was replayed."""
    branch: str
    """The branch that was replayed."""
    turns: list[ReplayedTurn]
    """Each turn, oldest first."""

    @property
    def same(self) -> bool:
        """Whether every turn's calls and memory are as recorded."""
        return all(turn.same for turn in self.turns)

    def to_json(self) -> dict[str, Any]:
        """Return the report as JSON."""
        turns = [asdict(turn) | {"same": turn.same} for turn in self.turns]
        return {"session_id": self.session_id, "branch": self.branch, "same": self.same, "turns": turns}

    def text(self, *, full: bool = False) -> str:
        """A summary, and then each turn that differs: `-` is what was recorded, and `+` is the replay."""
        first = next((turn.number for turn in self.turns if not turn.same), None)
        count = f"{len(self.turns):,} turn{'s' * (len(self.turns) != 1)}"
        verdict = f"differs at turn {first} of {len(self.turns):,}" if first else f"same in {count}"
        lines = [f"{self.session_id}: {verdict}."]
        limit, known = None if full else _SHOWN_CHARACTERS, set[Path]()
        for turn in self.turns:
            # A value that has gone astray stays so, and is shown only where it first did.
            memory = list(_memory_differences(turn, limit))
            found = [*_call_differences(turn, limit), *(line for path, line in memory if path not in known)]
            found += _other_differences(turn, limit)
            known = {path for path, _ in memory}
            if found:
                lines.append(f"  Turn {turn.number}, version {turn.version}: {_shown(turn.input, limit)}")
                lines += [f"    {line}" for line in found]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text()


def _compared(call: ReplayedCall) -> object:
    """An imported result was written by another program, which spaces its JSON differently."""
    value = call.result and result_value(call.result)
    result = json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else call.result
    return call.name, call.arguments, result, call.waits


def _missing(calls: list[ReplayedCall], others: list[ReplayedCall]) -> list[ReplayedCall]:
    known = [*map(_compared, others)]
    return [call for call in calls if _compared(call) not in known]


def _call_differences(turn: ReplayedTurn, limit: int | None) -> Iterator[str]:
    before, after = turn.before.calls, turn.after.calls
    only_before, only_after = _missing(before, after), _missing(after, before)
    if not (turn.same_calls or only_before or only_after):  # The order or the number differs.
        only_before, only_after = before, after
    for sign, calls in (("-", only_before), ("+", only_after)):
        for call in calls:
            end = (
                "waits" if call.waits else "no result" if call.result is None else _shown(call.result, limit)
            )
            yield f"{sign} call {call.name} {_shown(call.arguments, limit)} → {end}"


def _memory_differences(turn: ReplayedTurn, limit: int | None) -> Iterator[tuple[Path, str]]:
    """Yield each line with its path. A list counts as one value, since one more item shifts the others."""
    before, after = turn.before.memory, turn.after.memory
    changes = () if turn.same_memory else diff(before, after)
    for path in dict.fromkeys(tuple(takewhile(lambda key: isinstance(key, str), c.path)) for c in changes):
        for sign, memory in (("-", before), ("+", after)):
            value = reduce(lambda value, key: value.get(key, MISSING), path, memory)
            yield path, f"{sign} {dotted(('memory', *path))} = {_shown(value, limit)}"


def _other_differences(turn: ReplayedTurn, limit: int | None) -> list[str]:
    before, after, lines = turn.before, turn.after, []
    if not turn.same_reply:
        lines += [f"- reply {_shown(before.reply, limit)}", f"+ reply {_shown(after.reply, limit)}"]
    if before.status != after.status:
        lines += [f"- status {before.status}", f"+ status {after.status}"]
    return lines + ([f"+ error {_shown(turn.error, limit)}"] if turn.error else [])


def _shown(value: Json, limit: int | None) -> str:
    """Quote a value on one line, so that stored text cannot pass for a line of the report."""
    text = "(missing)" if value is MISSING else json.dumps(value, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else f"{text[:limit]}…"
