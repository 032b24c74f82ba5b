"""A working copy of the memory, which is merged onto the head by path when it is saved."""

import asyncio
import contextlib
import inspect
import json
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, Generic

from pydantic import BaseModel

from stateline.log import writer
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.transaction import Transaction
from stateline.log.update import Patch, as_patch
from stateline.sessions.state import M
from stateline.state.errors import ConflictError, SessionNotFoundError, StateValidationError
from stateline.state.merge import ThreeWay
from stateline.state.schema import MEMORY
from stateline.state.tracking import Tracker
from stateline.state.unknown import Split
from stateline.state.values import MISSING, Json, plain, same
from stateline.threads import shared_lock


class Draft(Generic[M]):
    """A working copy of the memory, from `Session.draft`. Change `memory` in place, then call `save`.

    Edits are final values, so reducers do not run on them. Each write also brings in what other writers have
    changed. If one of them changed the same path, it raises `ConflictError`.

    Attributes:
        memory: The working copy.
    """

    def __init__(self, ledger: Ledger, head: Head, author: str = "api") -> None:
        self._ledger, self._schema, self._author = ledger, ledger.versions.of(head.log.branch).schema, author
        self._ref, self._base = Ref.to(ledger, head.log.branch), ledger.versions.memory(head)
        self.memory: M = ledger.versions.load(head)
        self._tracker = Tracker(self.memory) if head.split else None

    @property
    def modified(self) -> bool:
        """Whether the working copy has unsaved edits."""
        return not same(self._dumped(), self._base)

    def get(self) -> M:
        """Return a copy of the working copy."""
        memory: M = self._schema.load(self._schema.dump(self.memory))
        return memory

    def restore(self, value: M | Mapping[str, Any]) -> None:
        """Replace the working copy with `value`, and commit nothing. The next write saves it."""
        self.memory = self._schema.load(self._schema.check(self._schema.dump(value)))

    async def set(self, value: M | Mapping[str, Any] | Callable[[M], M | Mapping[str, Any]]) -> None:
        """Replace the memory, and commit at once. A function is given the newest memory with the edits."""
        if callable(value):
            await self._commit(lambda tx, memory: replacement(tx, value, memory))
        else:
            # Dump the value now, since it may be the working copy itself, which can change meanwhile.
            whole, base = self._schema.dump(value), self._base
            moves = self._tracker.moves(value) if self._tracker else ()

            def replace(tx: Transaction, _: Json) -> Json:
                tx.follow(base, whole, moves, whole)
                return whole

            await self._commit(replace, keep_edits=False)

    async def update(self, patch: Patch, *, deep: bool = False) -> None:
        """Commit a patch, together with any unsaved edits.

        Args:
            patch: The values to merge into the memory. Reducers run on them.
            deep: Merge objects at every depth. By default only the top level is merged.
        """
        checked = as_patch(patch, "memory") or {}
        await self._commit(lambda tx, memory: tx.patched(memory, checked, deep=deep))

    async def save(self) -> bool:
        """Commit the edits, and return whether that changed anything."""
        async with self._lock():
            return self.modified and await self._write(lambda _, memory: memory, keep_edits=True)

    async def _commit(self, then: Callable[[Transaction, Json], Json], *, keep_edits: bool = True) -> None:
        async with self._lock():
            await self._write(then, keep_edits=keep_edits)

    def _lock(self) -> asyncio.Lock:
        """Saves take turns, or overlapping ones would each commit the same edits."""
        return shared_lock(self)

    async def _write(self, then: Callable[[Transaction, Json], Json], *, keep_edits: bool) -> bool:
        sent = self._schema.dump(self.memory) if keep_edits else self._dumped()
        moves = self._tracker.moves(self.memory) if self._tracker and keep_edits else ()

        def intent(tx: Transaction) -> None:
            tx.author = self._author
            memory, clashes = tx.with_draft(self._base, sent if keep_edits else self._base, moves)
            if clashes:
                text = f"Another writer changed {', '.join(clashes)} too. Load it again and redo the edit."
                raise ConflictError(text, clashes)
            tx.set_memory(then(tx, memory))

        def on_written(written: writer.Written[None]) -> None:
            # This runs even after a cancel, or the same edits would be saved twice.
            self._move(sent, self._ledger.versions.split(written.head))

        return bool((await writer.write(self._ref, intent, on_written=on_written)).entries)

    def _move(self, start: Json, newest: Split) -> None:
        """Make `newest` the working copy, and keep the edits that were made since it was `start`."""
        now, merge, stored, self._tracker = self._dumped(), ThreeWay(equal_is_clash=True), newest.known, None
        # If those edits clash or are invalid, they stay as they are, for the next save to report.
        self._base = self._base if start is MISSING else start
        if now is MISSING and start is not MISSING:
            return
        with contextlib.suppress(StateValidationError):
            merged = stored if same(start, now) else merge.merge(self._base, now, stored, self._schema.shape)
            if not merge.clashes:
                if not same(merged, now):
                    self.memory = _refilled(self.memory, self._schema.load(merged), {})
                self._base = stored
                if newest.has_unknown and merged is stored:
                    self._tracker = Tracker(self.memory)

    def _dumped(self) -> Json:
        """The working copy, or MISSING if JSON cannot hold it."""
        try:
            return self._schema.dump(self.memory)
        except StateValidationError:
            return MISSING


class RefreshableDraft(Draft[M]):
    async def refresh(self) -> None:
        """Take in what others have written, and commit nothing."""
        async with self._lock():
            with contextlib.suppress(SessionNotFoundError):
                self._move(self._base, await self._ref.read(self._ledger.versions.split))


def _refilled(held: Any, fresh: Any, used: dict[int, object]) -> Any:
    """Put the value of `fresh` into the objects of `held`, since the caller may keep and edit any of them."""
    if type(held) is not type(fresh) or id(held) in used:  # One object at two paths cannot take two values.
        return fresh
    used[id(held)] = held
    if isinstance(held, BaseModel) and not held.model_config.get("frozen"):
        _refilled(vars(held), vars(fresh), used)
        _refilled(held.model_extra, fresh.model_extra, used)
    elif isinstance(held, dict):
        items = {key: _refilled(held.get(key), item, used) for key, item in fresh.items()}
        held.clear()
        held.update(items)
    elif isinstance(held, set):
        held.clear()
        held.update(fresh)
    elif isinstance(held, list | deque):
        # Items are paired by value, since a merge may have put another writer's item at the same index.
        by_value: dict[str, deque[Any]] = defaultdict(deque)
        for item in held:
            by_value[_fingerprint(item)].append(item)
        paired = [
            _refilled(found.popleft(), item, used) if (found := by_value[_fingerprint(item)]) else item
            for item in fresh
        ]
        held.clear()
        held.extend(paired)
    else:
        return fresh
    return held


def _fingerprint(item: object) -> str:
    try:
        return json.dumps(plain(item, MEMORY), sort_keys=True)
    except StateValidationError:  # Such an item is paired with no other.
        return f"#{id(item)}"


def replacement(tx: Transaction, value: object, previous: Json) -> Json:
    """The memory that `set` stores: the value, or the result of calling it with the previous memory."""
    if not callable(value):
        return tx.versions.schema.dump(value)
    tx.require_schema()
    loaded = tx.versions.schema.load(previous)
    tracker = Tracker(loaded) if tx.carried else None
    value = value(loaded)
    if value is None or inspect.iscoroutine(value):
        getattr(value, "close", bool)()
        raise StateValidationError.at("memory", "`set` takes a sync function that returns the new memory")
    memory = tx.versions.schema.dump(value)
    if tracker:
        tx.follow(previous, memory, tracker.moves(value), memory)
    return memory
