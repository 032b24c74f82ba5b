"""Offers sessions and drafts by thread id, with the interface of ART's state manager."""

import logging
import warnings
import weakref
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Generic, Literal

from stateline.log import writer
from stateline.log.config import Config, allows
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.transaction import Transaction
from stateline.log.update import Patch, Update, initial_memory
from stateline.sessions.draft import RefreshableDraft
from stateline.sessions.sessions import Sessions
from stateline.sessions.state import M
from stateline.state.errors import ConflictError, SchemaError, SessionNotFoundError, StateValidationError
from stateline.state.limits import check_count, check_id
from stateline.state.values import copy

logger = logging.getLogger("stateline")

_EVICTION_TRIES = 8
"""How many contexts one load tries to evict. The bound keeps a load cheap when many cannot be evicted."""


class ThreadContext(Generic[M]):
    """A thread's `state`, which is a draft of its memory, and a copy of its `config`."""

    def __init__(self, ledger: Ledger, head: Head) -> None:
        self.draft, self.branch, self._version = RefreshableDraft[M](ledger, head), head.log.branch, 0
        self.config: dict[str, Any] = Config()

    @property
    def state(self) -> M:
        return self.draft.memory

    @state.setter
    def state(self, value: M | Mapping[str, Any]) -> None:
        self.draft.restore(value)

    def __repr__(self) -> str:
        return f"ThreadContext(config={self.config!r}, state={self.state!r})"

    def take_config(self, head: Head) -> None:
        if head.version >= self._version:  # Concurrent loads may finish in any order.
            self._version, self.config = head.version, Config(copy(head.doc["config"]))


class StateManager(Generic[M]):
    """Sessions and drafts by thread id, with the interface of ART's state manager. A thread is a session.

    Only the memory is ever cached. The config and the permissions always come from the store.

    Args:
        sessions: Where the threads are kept.
        strategy: With `"implicit"`, a loaded context is cached, and `save_state_if_modified` saves its edits.
            With `"explicit"`, only `set_agent_state` changes the memory.
        cache_size: How many contexts to cache.
    """

    def __init__(
        self,
        sessions: Sessions[M],
        strategy: Literal["explicit", "implicit"] = "explicit",
        *,
        cache_size: int = 256,
    ) -> None:
        if not isinstance(sessions, Sessions):
            raise SchemaError(f"A StateManager takes a Sessions, not {type(sessions).__name__}.")
        if strategy not in ("explicit", "implicit"):
            raise SchemaError(f'`strategy` is "explicit" or "implicit", not {strategy!r:.40}.')
        self.sessions, self.strategy = sessions, strategy
        self._ledger, self._cache_size = sessions.ledger, check_count(cache_size, "cache_size", least=1)
        self._contexts: dict[str, ThreadContext[M]] = {}
        """The cached contexts, least recently loaded first."""

    async def load_thread_context(self, thread_id: str, user_id: str | None = None) -> ThreadContext[M]:
        """Return a new context, or with the implicit strategy the cached one. `user_id` is ignored."""
        head = await self._head(thread_id)
        if not (context := self._contexts.get(thread_id)):
            context = await self._ledger.readers.run(ThreadContext[M], self._ledger, head)
        if self.strategy == "implicit":
            context = self._contexts.pop(thread_id, context)  # A concurrent load may have been first.
            self._contexts[thread_id] = context
            self._evict()
        context.take_config(head)
        return context

    async def save_state_if_modified(self, thread_id: str) -> bool:
        """Commit the edits to the loaded context, and say whether there were any."""
        if self.strategy == "explicit":
            text = 'Nothing was saved: the strategy is "explicit". Use set_agent_state, or "implicit".'
            warnings.warn(text, stacklevel=2)
            return False
        if not (context := self._contexts.get(check_id(thread_id, "session_id"))):
            await self._head(thread_id)
            text = f"Nothing was saved: thread {thread_id!r} is not loaded, or has left the cache."
            warnings.warn(f"{text} Load its context, and keep it until you have saved.", stacklevel=2)
            return False
        try:
            return await context.draft.save()
        except (ConflictError, SessionNotFoundError):
            # These edits can never be saved, so let the next load start afresh.
            if self._contexts.get(thread_id) is context:
                del self._contexts[thread_id]
            raise

    async def set_agent_state(self, thread_id: str, state: M | Mapping[str, Any]) -> None:
        """Replace the memory, in the store and in the cached context."""
        if state is None:
            raise StateValidationError.at("state", "must not be None; pass {} to start from the defaults")
        await self._head(thread_id)
        if context := self._contexts.get(thread_id):
            await context.draft.set(state)
            return
        await self.sessions.open(thread_id).set(state)
        if self.strategy == "implicit":
            await self.load_thread_context(thread_id)

    async def set_thread_config(self, thread_id: str, config: Patch) -> None:
        """Create the thread, or replace its config. Without `enabled_tools`, no tool is allowed."""
        if not isinstance(config, Mapping):
            raise StateValidationError.at("config", f"must be a dict, not {type(config).__name__}")
        id, ledger = check_id(thread_id, "session_id"), self._ledger
        update = Update(config={"enabled_tools": [], **config})

        def intent(tx: Transaction) -> None:
            if not tx.head.version:
                tx.create(initial_memory(ledger.versions.schema, ledger.initial))
            tx.doc["config"] = {}
            tx.update(update)

        await writer.write(
            self.sessions.open(id).ref, intent, new=lambda: ledger.new_session(id, None, ledger.ttl)
        )
        await self._refresh(id)

    async def get_thread_config_value(self, thread_id: str, key: str) -> Any:
        """Return the value of a top-level config key, or None."""
        return (await self._config(thread_id)).get(key)

    async def is_tool_enabled(self, thread_id: str, tool_name: str) -> bool:
        """Whether the thread allows the tool. A thread that is unknown or cannot be loaded allows none."""
        try:
            return allows(await self._config(thread_id), tool_name)
        except SessionNotFoundError:
            return False
        except Exception as error:
            logger.warning("Thread %r cannot be loaded, so %r is refused: %s", thread_id, tool_name, error)
            return False

    async def get_enabled_tools_for_thread(self, thread_id: str) -> list[str]:
        """Return the tools that `enabled_tools` names and `disabled_tools` does not."""
        config = await self._config(thread_id)
        return [name for name in config["enabled_tools"] or () if allows(config, name)]

    async def enable_tools_for_thread(self, thread_id: str, tool_names: Iterable[str]) -> None:
        """Allow these tools in the thread, as `Session.enable_tools` does."""
        await self.sessions.open(thread_id).enable_tools(tool_names)
        await self._refresh(thread_id)

    async def disable_tools_for_thread(self, thread_id: str, tool_names: Iterable[str]) -> None:
        """Forbid these tools in the thread, as `Session.disable_tools` does."""
        await self.sessions.open(thread_id).disable_tools(tool_names)
        await self._refresh(thread_id)

    def clear_cache(self) -> None:
        """Forget every context. It warns if any has unsaved edits."""
        self._forget(list(self._contexts), "the cache was cleared")

    async def _config(self, thread_id: str) -> dict[str, Any]:
        return (await self.sessions.open(thread_id).get(last=0)).config

    async def _head(self, thread_id: str) -> Head:
        """Read the thread's head, and drop its cached context if the session was erased since."""
        try:
            head = await self.sessions.open(thread_id).ref.head()
        except SessionNotFoundError:
            self._forget([thread_id], "the thread was erased")
            raise
        if (context := self._contexts.get(thread_id)) and context.branch.id != head.log.branch.id:
            self._forget([thread_id], "the thread was erased")
        return head

    async def _refresh(self, thread_id: str) -> None:
        """After a config write, bring the cached context up to date. Dropping it would drop its edits."""
        if thread_id in self._contexts:
            context = await self.load_thread_context(thread_id)
            await context.draft.refresh()

    def _forget(self, ids: list[str], why: str) -> None:
        dropped = {id: self._contexts.pop(id) for id in ids if id in self._contexts}
        if edited := [repr(id) for id, context in dropped.items() if context.draft.modified]:
            warnings.warn(f"Unsaved edits to {', '.join(edited)} were dropped: {why}.", stacklevel=3)

    def _evict(self) -> None:
        for id in list(islice(self._contexts, _EVICTION_TRIES)):
            if len(self._contexts) <= self._cache_size:
                return
            if self._contexts[id].draft.modified:
                self._contexts[id] = self._contexts.pop(id)
            elif held := weakref.ref(self._contexts.pop(id))():  # Keep a context that a caller still holds.
                self._contexts[id] = held
