"""Implements LangGraph's checkpointer. Each blocking method runs its async counterpart."""

import builtins
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from heapq import merge
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from stateline.blocking import iter_sync, run_sync
from stateline.langgraph.saver.conversation import Conversations
from stateline.langgraph.saver.reading import Reader, config_of
from stateline.langgraph.saver.recent import Recent
from stateline.langgraph.saver.records import Saved, Scan
from stateline.langgraph.saver.values import decode
from stateline.langgraph.saver.writing import Writer, hide
from stateline.sessions.session import Session
from stateline.sessions.sessions import Sessions
from stateline.state.errors import SessionNotFoundError, StateValidationError
from stateline.state.limits import ID_LENGTH, check_id
from stateline.stores import StoreLike

_SUBGRAPH = "subgraph:"
_ALL = 2**31


class StatelineSaver(BaseCheckpointSaver[int]):
    """Keeps each thread as the session of that id, and each run of a subgraph as a branch of it.

    With `on_conflict="raise"`, a checkpoint that does not follow the latest one raises `ConflictError`.
    """

    def __init__(
        self,
        store: StoreLike = "stateline.db",
        *,
        name: str = "default",
        on_conflict: Literal["allow", "raise"] = "allow",
        serde: JsonPlusSerializer | None = None,
        encryption_keys: str | Sequence[str] | None = None,
    ) -> None:
        _check_choice(on_conflict, "on_conflict", "allow", "raise")
        if not isinstance(serde, JsonPlusSerializer | None):
            text = "must be a `JsonPlusSerializer`. To encrypt the values, pass `encryption_keys`"
            raise StateValidationError.at("serde", text)
        super().__init__(serde=serde)
        self.sessions: Sessions[Any] = Sessions(store=store, name=name, encryption_keys=encryption_keys)
        self.on_conflict = on_conflict
        self._conversations, self._recent = Conversations(), Recent()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = await _addressed(Scan(self._session(config)), config)
        return await self._load(saved) if saved else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        left, only, below = _ALL if limit is None else limit, _checkpoint_id(config), _checkpoint_id(before)
        async for saved in self._newest_first(config):
            if saved.hidden or only not in (None, saved.id) or (below and saved.id >= below):
                continue
            metadata = decode(saved.record["metadata"], self.serde)
            wanted = all(metadata.get(key) == value for key, value in (filter or {}).items())
            if left and wanted and (found := await self._load(saved)):
                left -= 1
                yield found
            if only or not left:
                return

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        # `new_versions` does not name a channel that a node edited in place, so every channel is compared.
        metadata, strict = get_checkpoint_metadata(config, metadata), self.on_conflict == "raise"
        await self._writer(config).checkpoint(checkpoint, metadata, _checkpoint_id(config), strict)
        return config_of(self._session(config).id, _ns(config), checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        id = check_id(_checkpoint_id(config), "configurable.checkpoint_id")
        await self._writer(config).writes(id, writes, task_id, task_path)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        scan = Scan(self._session(config))
        return await self._reader(scan.session).deltas(scan, await _addressed(scan, config), channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.sessions.delete(str(thread_id))
        self._conversations.drop(str(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = _ids(run_ids, "run_ids")
        for session in await self._branches(None) if runs else ():
            await hide(session, lambda saved, _: saved.record["metadata"].get("run_id") in runs)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        _check_choice(strategy, "strategy", "keep_latest", "delete")
        for id in _ids(thread_ids, "thread_ids"):
            if strategy == "delete":
                await self.adelete_thread(id)
            for session in await self._branches(id):
                await hide(session, lambda saved, latest: saved is not latest)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source: RunnableConfig = {"configurable": {"thread_id": source_thread_id}}
        if not (found := [saved async for saved in self._newest_first(source)]):
            return
        target = await self.sessions.create(str(target_thread_id))
        for saved in reversed(found):
            record, reader = saved.record, self._reader(saved.session)
            _, checkpoint, metadata, _, _ = await reader.checkpoint(saved)
            config = config_of(target.id, record["ns"], saved.id)
            for task, path, writes in await reader.tasks(saved):
                await self.aput_writes(config, writes, task, path)
            await self._writer(config).checkpoint(checkpoint, metadata, record["parent"], False)
        # The hidden ones were copied too, because a `DeltaChannel` is rebuilt from them.
        shown = {(saved.record["ns"], saved.id) for saved in found if not saved.hidden}
        for session in await self._branches(target.id):
            await hide(session, lambda saved, _: (saved.record["ns"], saved.id) not in shown)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_sync(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return iter_sync(self.alist(config, **options))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run_sync(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        run_sync(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return run_sync(self.aget_delta_channel_history(config=config, channels=channels))

    def delete_thread(self, thread_id: str) -> None:
        run_sync(self.adelete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        run_sync(self.adelete_for_runs(run_ids))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run_sync(self.aprune(thread_ids, strategy=strategy))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        run_sync(self.acopy_thread(source_thread_id, target_thread_id))

    def _session(self, config: RunnableConfig) -> Session[Any]:
        id, ns = config.get("configurable", {}).get("thread_id"), _ns(config)
        id = check_id(None if id is None else str(id), "configurable.thread_id")
        if len(_SUBGRAPH + ns) > ID_LENGTH or not ns.isprintable():
            ns = blake2b(ascii(ns).encode(), digest_size=16).hexdigest()
        return self.sessions.open(id, _SUBGRAPH + ns if ns else "main")

    def _reader(self, session: Session[Any]) -> Reader:
        return Reader(session, self._conversations.of(session.id), self.serde)

    def _writer(self, config: RunnableConfig) -> Writer:
        session = self._session(config)
        conversation = self._conversations.of(session.id)
        return Writer(self.sessions, session, _ns(config), conversation, self.serde, self._recent)

    async def _load(self, saved: Saved) -> CheckpointTuple | None:
        try:
            return await self._reader(saved.session).checkpoint(saved)
        except SessionNotFoundError:  # It was erased just now.
            return None

    async def _branches(self, thread_id: object) -> builtins.list[Session[Any]]:
        """The branches that hold a thread's checkpoints, or those of all threads."""
        # One page has them all, since a session that is written to would move between pages.
        ids = [s.id for s in await self.sessions.list(limit=_ALL)] if thread_id is None else [str(thread_id)]
        found = []
        for id in ids:
            with suppress(SessionNotFoundError):
                names = await self.sessions.open(id).branches()
                found += [self.sessions.open(id, n) for n in names if n == "main" or n.startswith(_SUBGRAPH)]
        return found

    async def _newest_first(self, config: RunnableConfig | None) -> AsyncIterator[Saved]:
        given = (config or {}).get("configurable", {})
        if config and None not in (given.get("thread_id"), given.get("checkpoint_ns")):
            async for saved in Scan(self._session(config)):
                yield saved
            return
        logs = [
            [saved async for saved in Scan(each)] for each in await self._branches(given.get("thread_id"))
        ]
        for saved in merge(*logs, key=lambda saved: saved.id, reverse=True):
            if given.get("checkpoint_ns") in (None, saved.record["ns"]):
                yield saved


async def _addressed(scan: Scan, config: RunnableConfig) -> Saved | None:
    id = _checkpoint_id(config)
    saved = await (scan.find(id) if id else scan.latest())
    return None if saved and saved.hidden else saved


def _ns(config: RunnableConfig) -> str:
    return config.get("configurable", {}).get("checkpoint_ns") or ""


def _checkpoint_id(config: RunnableConfig | None) -> str | None:
    id = (config or {}).get("configurable", {}).get("checkpoint_id")
    return str(id) if id else None


def _ids(given: Sequence[str], name: str) -> builtins.list[str]:
    if isinstance(given, str):
        raise StateValidationError.at(name, "must be a list of ids, not one id")
    return [*map(str, given)]


def _check_choice(given: object, name: str, *choices: str) -> None:
    if given not in choices:
        raise StateValidationError.at(name, f"must be {' or '.join(map(repr, choices))}, not {given!r:.40}")
