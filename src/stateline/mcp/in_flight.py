"""Questions that an older server asks in the middle of a call, which stays open here until the answer comes.

All of this runs on the background loop.
"""

import asyncio
import contextlib
import os
from collections.abc import Coroutine, Iterator
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

from mcp import types
from mcp.client.context import ClientRequestContext
from mcp.shared.message import SessionMessage

_CANCEL = types.ElicitResult(action="cancel")
_GRACE_SECONDS = 5
"""How long calls get to finish: one that was given up, or those that a question might belong to."""


class Asked(NamedTuple):
    params: types.ElicitRequestParams
    response: asyncio.Future[types.ElicitResult]

    def respond(self, response: types.ElicitResult) -> None:
        if not self.response.done():  # The server may have withdrawn its question.
            self.response.set_result(response)


class OpenCall:
    """A request that runs in a task of its own, so that it can outlast the turn that sent it."""

    def __init__(self, request: Coroutine[Any, Any, Any]) -> None:
        self._events: asyncio.Queue[Asked | None] = asyncio.Queue()
        self._questions: list[Asked] = []
        context = copy_context()
        context.run(_current.set, self)
        self.task = asyncio.create_task(request, context=context)
        self.task.add_done_callback(self._ended)

    @property
    def is_asking(self) -> bool:
        return not all(asked.response.done() for asked in self._questions)

    async def ask(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        self._questions.append(asked := Asked(params, asyncio.get_running_loop().create_future()))
        self._events.put_nowait(asked)
        return _CANCEL if self.task.done() else await asked.response

    async def next_question(self) -> Asked | None:
        """Wait for the server to ask. Return None once `task` has ended."""
        try:
            return await self._events.get()
        except asyncio.CancelledError:
            self.task.cancel()
            raise

    def give_up(self) -> None:
        self._dismiss()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self.task.cancel)

    def _dismiss(self) -> None:
        for asked in self._questions:
            asked.respond(_CANCEL)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Mark it as retrieved, since no answer may ever come for it.
        self._dismiss()
        self._events.put_nowait(None)


_current: ContextVar[OpenCall] = ContextVar("call")
_kept: dict[tuple[int, str], tuple[OpenCall, Asked, asyncio.TimerHandle]] = {}
"""The calls that await an answer, by process and token. A forked child cannot use its parent's."""


def keep(token: str, call: OpenCall, asked: Asked, seconds: float) -> None:
    def expire() -> None:
        take(token)
        call.give_up()

    _kept[os.getpid(), token] = call, asked, asyncio.get_running_loop().call_later(seconds, expire)


def take(token: str) -> tuple[OpenCall, Asked] | None:
    if not (kept := _kept.pop((os.getpid(), token), None)):
        return None
    call, asked, expiry = kept
    expiry.cancel()
    return call, asked


class Router:
    """Finds the call that a question belongs to. Calls share a connection, and a question names none."""

    def __init__(self) -> None:
        self._calls: set[OpenCall] = set()
        self._origins: dict[object, OpenCall] = {}
        self._narrowing = asyncio.Lock()

    @contextlib.contextmanager
    def tracking(self) -> Iterator[None]:
        """Count this task's call, if it is one, among those in flight on the connection."""
        if not (call := _current.get(None)):
            yield
            return
        self._calls.add(call)
        try:
            yield
        finally:  # The question of a call that was cancelled may already be on its way.
            seconds = _GRACE_SECONDS if call.task.cancelling() else 0
            asyncio.get_running_loop().call_later(seconds, self._calls.discard, call)

    def note_origin(self, item: SessionMessage | Exception, stream: object) -> None:
        """Over HTTP a question comes in its call's response, which the SDK reads in that call's context."""
        call = (getattr(stream, "last_context", None) or {}).get(_current)
        request = item.message if isinstance(item, SessionMessage) else None
        if call and isinstance(request, types.JSONRPCRequest) and request.method == "elicitation/create":
            self._origins[request.id] = call

    async def ask(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        if call := self._origins.pop(context.request_id, None) or await self._only_call():
            return await call.ask(params)
        text = (
            "The client cannot tell which of its calls this question is for. Make the call again by itself."
        )
        return types.ErrorData(code=types.INVALID_REQUEST, message=text)

    async def _only_call(self) -> OpenCall | None:
        """Wait until one call is left. It must be the one that asked, which cannot end unanswered."""
        calls = [call for call in self._calls if not call.is_asking]

        def running() -> dict[asyncio.Task[Any], OpenCall]:
            return {call.task: call for call in calls if not call.task.done()}

        if not self._narrowing.locked():  # Two questions would wait for each other.
            with contextlib.suppress(TimeoutError):
                async with self._narrowing, asyncio.timeout(_GRACE_SECONDS):
                    while len(running()) > 1:
                        await asyncio.wait(running(), return_when=asyncio.FIRST_COMPLETED)
        is_certain = len(running()) == 1 and not any(call.task.cancelled() for call in calls)
        return running().popitem()[1] if is_certain else None
