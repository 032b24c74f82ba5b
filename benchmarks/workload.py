"""The support turn: a user message, a tool call, its result, a reply, and one nested change to the memory."""

import json
import random
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

INSTRUCTIONS = "Help the customer."
TICKETS = 30
"""That many make a memory of 5 KB."""

tool_hooks: list[Callable[[], None]] = []
"""The safety tests watch the tool and hold it up through these."""


def _prose(size: int) -> str:
    """Made-up words. They compress less than English does, so compression is not flattered."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghilmnoprstuwy", k=draw.randint(2, 9))) for _ in range(4000)]
    return " ".join(draw.choices(words, k=size // 5))[:size]


# Made once, so that a timed turn only slices it.
_PROSE = _prose(2**20)
_STRIDE = 1699


def _text(turn: int, offset: int, size: int) -> str:
    start = turn * _STRIDE % (len(_PROSE) - _STRIDE) + offset
    return _PROSE[start : start + size]


def prose(size: int, start: int = 0) -> str:
    return _PROSE[start : start + size]


def question(turn: int) -> str:
    return f"{turn:06} {_text(turn, 0, 193)}"


def result(turn: int) -> str:
    return f"{turn:06} {_text(turn, 200, 1017)}"


def lookup(turn: int) -> str:
    """The tool's body."""
    for hook in tool_hooks:
        hook()
    return result(turn)


def reply(turn: int) -> str:
    return f"{turn:06} {_text(turn, 1220, 393)}"


def texts(turn: int) -> list[str]:
    """The texts of a turn's four messages. The tool call has none."""
    return [question(turn), "", result(turn), reply(turn)]


def turn_of(text: str) -> int:
    """The turn that a question, a result or a reply belongs to."""
    return int(text[:6])


def change(turn: int) -> tuple[str, str]:
    """The ticket that this turn changes, and its new status."""
    return f"t{turn % TICKETS}", _text(turn, 1620, 40)


def changed(memory: Json, turn: int) -> Json:
    ticket, status = change(turn)
    tickets = memory["tickets"]
    return memory | {"tickets": tickets | {ticket: tickets[ticket] | {"status": status}}}


def first_memory(tickets: int = TICKETS) -> Json:
    return {
        "count": 0,
        "profile": {"name": "Ada", "notes": _text(-1, 0, 300)},
        "tickets": {
            f"t{n}": {"status": _text(-2 - n, 0, 40), "subject": _text(-2 - n, 40, 85)}
            for n in range(tickets)
        },
    }


def memory_after(turns: int) -> Json:
    memory = first_memory()
    for turn in range(1, turns + 1):
        memory = changed(memory, turn)
    return memory


def payload(turns: int) -> int:
    """The bytes that the turns carry, with the first memory."""
    ticket, status = change(10)
    call, patch = {"name": "lookup", "arguments": {"turn": 100}}, {"tickets": {ticket: {"status": status}}}
    per_turn = len("".join(texts(1))) + size(call) + size(patch)
    return turns * per_turn + size(first_memory())


def size(value: Json) -> int:
    return len(json.dumps(value))
