"""Models for tests: no network, and replies that the test decides."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from stateline import threads
from stateline.models.base import Reasoning, Reply, Request
from stateline.state.messages import ToolCall

Part = str | ToolCall | Reasoning | Reply | Exception
Script = Part | Sequence[Part]
"""The parts of one reply. An exception is raised in its turn, so one after text breaks the stream."""

_WORD = re.compile(r"\S+\s*|\s+")


class ScriptedModel:
    """A model for tests that gives its replies in order, and fails if it runs out.

    Args:
        replies: Each is text, a `ToolCall`, a `Reasoning`, a `Reply`, an exception to raise, or a list of
            those that together make one reply.
        name: The model's name, which commits record.

    Attributes:
        requests: Each `Request` that the model has been sent.
    """

    def __init__(self, replies: Iterable[Script], *, name: str = "scripted") -> None:
        self.name = name
        self.requests: list[Request] = []
        self._replies = deque(map(_parts, [replies] if isinstance(replies, Part) else replies))
        self._count = len(self._replies)

    async def stream(self, request: Request) -> AsyncIterator[str | Reasoning | Reply]:
        self.requests.append(request)
        if not self._replies:
            last = request.messages[-1] if request.messages else None
            raise AssertionError(
                f"ScriptedModel has no reply left for call {len(self.requests)}: it was given {self._count}."
                + (f" The last message ({last.role}) was {last.text[:200]!r}." if last else "")
            )
        async for piece in _play(self._replies.popleft(), request):
            yield piece


class FunctionModel:
    """A model for tests that replies with what a function returns.

    Args:
        fn: A sync or async function of the `Request`. It returns a reply in any form that `ScriptedModel`
            takes.
        name: The model's name, which commits record.
    """

    def __init__(
        self, fn: Callable[[Request], Script | Awaitable[Script]], *, name: str = "function"
    ) -> None:
        self.name = name
        self.fn = fn

    async def stream(self, request: Request) -> AsyncIterator[str | Reasoning | Reply]:
        async for piece in _play(_parts(await threads.call(self.fn, request)), request):
            yield piece


def _parts(script: Script) -> list[Part]:
    parts = [script] if isinstance(script, Part) or not isinstance(script, Sequence) else list(script)
    for part in parts:
        if not isinstance(part, Part):
            raise TypeError(
                f"A reply is text, a ToolCall, a Reply, an exception or a list, not {part!r:.80}."
            )
    return parts


async def _play(parts: list[Part], request: Request) -> AsyncIterator[str | Reasoning | Reply]:
    reply = Reply()
    calls: list[ToolCall] = []
    for part in parts:
        if isinstance(part, Exception):
            raise part
        if isinstance(part, str):
            for word in _WORD.findall(part):
                yield word
                await asyncio.sleep(0)  # As with a real stream, a cancel can land between pieces.
        elif isinstance(part, ToolCall):
            calls.append(part)
        elif isinstance(part, Reasoning):
            if request.reasoning:
                yield part
        else:
            reply = part
            calls += part.tool_calls
    yield replace(reply, tool_calls=tuple(calls), usage=replace(reply.usage, requests=1))
