"""Commits LangGraph's state updates to a session."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.types import Overwrite, StateUpdate

from stateline.langgraph.messages import as_message_list, edits
from stateline.langgraph.thread import Thread, WholeMemory
from stateline.log import writer
from stateline.log.transaction import Transaction
from stateline.log.update import Update, initial_memory, split_shared
from stateline.state.errors import ConflictError, StateValidationError, suggest
from stateline.state.limits import check_id
from stateline.state.merge import patched
from stateline.state.messages import Message
from stateline.state.schema import MEMORY, Schema
from stateline.state.values import DELETE, Json, new_id, same

logger = logging.getLogger("stateline")

KEYS = ("memory", "messages", "goto")


@dataclass(frozen=True)
class StateWrite:
    update: Update
    whole: Json = None
    """A whole memory to store without reducers, since it was read from a state that had applied them."""
    base: Json = None
    """The memory that `whole` began as, if that is known. Then only what differs is written."""
    key: str | None = None
    """An idempotency key, so that the memory and `goto` are written only once."""
    note: Mapping[str, Json] = field(default_factory=dict)

    @classmethod
    def of(cls, values: object, schema: Schema) -> Self:
        values = {} if values is None else values
        if not isinstance(values, Mapping):
            text = f"must be a dict of {', '.join(KEYS)}, not {type(values).__name__}"
            raise StateValidationError.at("values", text)
        for key in values.keys() - {*KEYS, "__interrupt__"}:
            raise StateValidationError.at(str(key), f"is not one of {', '.join(KEYS)}{suggest(key, KEYS)}")
        memory, goto = values.get("memory"), values.get("goto")
        update = Update.of(None, as_message_list(values.get("messages")), goto)
        if memory is None or is_patch(memory):
            for key in (key for key, value in (memory or {}).items() if isinstance(value, Overwrite)):
                raise StateValidationError.at(f"memory.{key}", "`Overwrite` takes only the whole memory")
            return cls(replace(update, memory=memory))
        return cls(update, whole_memory(memory, schema))

    def apply(self, tx: Transaction, initial: object, shown: Mapping[str, Json] = {}) -> None:
        """`shown` has the shared values that `whole` was read with. Those it repeats are left as they are."""
        update, schema = self.update, tx.versions.schema
        tx.note |= self.note
        if "memory" not in tx.doc:  # A required field may come with the first write.
            memory = initial_memory(schema, initial) if self.whole is None else self.whole
            own, shared = split_shared(schema, update.memory or {})
            tx.create(patched(memory, own, MEMORY, schema.shape))
            update = replace(update, memory=shared or None)
        elif self.base is not None:
            memory, clashes = tx.merged(self.base, self.whole, draft=False)
            tx.set_memory(memory)
            if clashes:
                why = f"Conflict: another writer changed {', '.join(clashes)} meanwhile."
                tx.note["dropped"] = {"paths": clashes, "why": why}
                logger.warning("Session %r: %s", tx.row.branch.session, why)
        elif self.whole is not None:
            kept = (name for name, value in shown.items() if same(self.whole.get(name), value))
            tx.set_memory(self.whole | {name: tx.doc["memory"][name] for name in kept})
        said = edits(update.messages, _stored(tx), tx.doc) if update.messages else ()
        tx.update(replace(update, messages=said))


def is_patch(memory: object) -> bool:
    return isinstance(memory, Mapping) and not isinstance(memory, WholeMemory)


def whole_memory(memory: object, schema: Schema) -> Json:
    whole = schema.dump(memory.value if isinstance(memory, Overwrite) else memory)
    if not isinstance(whole, dict):
        raise StateValidationError.at("memory", f"must be an object, not {type(whole).__name__}")
    return whole


def _stored(tx: Transaction) -> dict[str, Message]:
    held = {message.id: message for message in tx.head.messages()}
    # `find` also returns the messages that this transaction's earlier steps wrote.
    written = {id: found and found[1] for id, found in tx.find(()).items()}
    return {id: message for id, message in (held | written).items() if message}


async def commit(thread: Thread, intent: Callable[[Transaction], None]) -> int:
    """Commit the intent and return the new version. As in LangGraph, the first write creates the thread."""
    ref = thread.session.ref
    new = partial(ref.ledger.new_session, ref.session, None, ref.ledger.ttl) if ref.name == "main" else None
    return (await writer.write(ref, intent, new=new)).head.version


async def update_state(
    thread: Thread, supersteps: Sequence[Sequence[StateUpdate]], shown: Mapping[str, Json] = {}
) -> RunnableConfig:
    """Atomically make one commit for each superstep. At an old checkpoint, make them on a new branch."""
    if not supersteps or not all(supersteps):
        raise StateValidationError.at("updates", "must be a list of lists, none of them empty")
    schema = thread.agent.sessions.ledger.versions.schema
    steps = [[_author_and_write(StateUpdate(*update), schema) for update in step] for step in supersteps]

    def intent(tx: Transaction) -> None:
        if thread.version not in (None, tx.head.version):
            raise ConflictError(f"The session left version {thread.version} meanwhile. Read it again.")
        for step in steps:
            for author, write in step:
                tx.author = author
                write.apply(tx, thread.agent.initial, shown)
            tx.seal()

    head = None if thread.version is None else await thread.head()
    if head and head.scopes:
        then = await thread.offload(
            lambda: thread.session.ref.ledger.versions.memory(head.at(thread.version))
        )
        shown = {name: then[name] for kind in head.scopes for name in schema.shared[kind]}
    if not head or head.version == thread.version:
        return thread.config(await commit(thread, intent))
    fork = await thread.session.fork(f"fork-{thread.version}-{new_id()[:8]}", at=thread.version)
    try:
        return await update_state(replace(thread, session=fork, version=None), supersteps, shown)
    except Exception:
        await thread.session.delete_branch(fork.branch)
        raise


def _author_and_write(update: StateUpdate, schema: Schema) -> tuple[str, StateWrite]:
    values: Any = update.values
    if isinstance(values, Mapping) and values.get("goto", "") is None:
        values = {**values, "goto": DELETE}
    return check_id(update.as_node or "api", "as_node"), StateWrite.of(values, schema)
