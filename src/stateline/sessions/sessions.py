"""The state layer: the sessions of one namespace, with no model."""

import builtins
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Generic, Self

from stateline.finding import values
from stateline.finding.indexing import Index, OnProgress, erasing_many
from stateline.finding.search import Hit, search
from stateline.finding.usage import By, PricedUsage, usage
from stateline.log import writer
from stateline.log.ledger import Ledger, Ref
from stateline.log.sharing import SessionVersions
from stateline.log.transaction import Transaction
from stateline.log.update import Patch, Update, initial_memory
from stateline.sessions import owners, pruning, rekeying
from stateline.sessions.deliveries import Deliveries
from stateline.sessions.listing import Page, SessionSummary, check_owner, listing, waiting_calls
from stateline.sessions.session import Messages, Session
from stateline.sessions.shared import SharedMemory
from stateline.sessions.state import M
from stateline.state.errors import (
    SessionExistsError,
)
from stateline.state.limits import check_count, check_id, seconds
from stateline.state.schema import Migration, Schema
from stateline.state.scopes import PerApp, PerOwner
from stateline.state.values import new_id
from stateline.stores import Query, StoreLike, open_store
from stateline.stores.base import Status
from stateline.stores.encryption import KeysLike, encrypted, encrypted_like
from stateline.turns.work import OpenWorkRules, Pending

CACHE_BYTES = 128 * 2**20


class Sessions(Generic[M]):
    """The sessions of one namespace in a store. It needs no model, and an agent has one as `agent.sessions`.

    The store opens on first use. `async with` closes it at the end.

    Args:
        schema: The pydantic model of the memory. Without one, the memory is a plain dict.
        store: A SQLite file's path, `":memory:"`, a `postgresql://` URL, or a `Store`.
        name: The namespace. Sessions under different names share a store without seeing each other.
        migrations: Functions from dict to dict, oldest first, that bring a stored memory up to the present
            schema. Add new ones at the end, and never remove one.
        cache_bytes: Roughly how much RAM the cache of sessions may take. By default, 128 MiB.
        encryption_keys: Keys from `stateline keygen` that encrypt the store. The first encrypts, and all of
            them decrypt. By default they are read from `STATELINE_ENCRYPTION_KEYS`.
    """

    def __init__(
        self,
        schema: type[M] | Schema | None = None,
        *,
        store: StoreLike = "stateline.db",
        name: str = "default",
        migrations: Sequence[Migration] = (),
        cache_bytes: int = CACHE_BYTES,
        encryption_keys: KeysLike = None,
    ) -> None:
        self.name, self.store = check_id(name, "name"), encrypted(open_store(store), encryption_keys)
        versions = SessionVersions(schema, migrations)
        cache_bytes = check_count(cache_bytes, "cache_bytes")
        self.ledger = Ledger(self.store, name, versions, OpenWorkRules(), cache_bytes)

    async def create(
        self,
        id: str | None = None,
        *,
        memory: M | Patch | None = None,
        messages: Messages | None = None,
        config: Patch | None = None,
        metadata: Patch | None = None,
        session_type: str = "text",
        owner: str | None = None,
        ttl: float | timedelta | None = None,
    ) -> Session[M]:
        """Create a session at version 1, and return a handle on it.

        Args:
            id: The session's id. By default, a random one.
            memory: Values that are merged over the schema's defaults. Reducers do not run on them.
            messages: The messages that the conversation starts with.
            config: Settings that override the agent's in this session. `State.config` lists them.
            metadata: Your own JSON about the session.
            session_type: A label for the kind of session, such as `"text"` or `"voice"`.
            owner: The user that the session belongs to.
            ttl: How long after its last write the session expires, in seconds or as a `timedelta`. By
                default, the agent's `ttl` if it has one, or else never.

        Raises:
            SessionExistsError: The id is taken.
        """
        update = Update.of(None, messages, None, config, metadata)
        session = self.open(new_id() if id is None else id)
        await create(session.ref, memory, update, session_type, owner, ttl)
        return session

    def open(self, id: str, branch: str = "main") -> Session[M]:
        """Return a handle on a session. This does no I/O, so it does not check that the session exists.

        Args:
            id: The session's id.
            branch: The branch of the session.
        """
        return Session(self.ledger, id, branch)

    def owner(self, name: str) -> SharedMemory:
        """Return a handle on the `PerOwner` fields that one owner's sessions share. This does no I/O.

        Args:
            name: The owner.
        """
        return SharedMemory(self.ledger, PerOwner, check_id(name, "owner"))

    def app(self) -> SharedMemory:
        """Return a handle on the `PerApp` fields, which all these sessions share. This does no I/O."""
        return SharedMemory(self.ledger, PerApp)

    async def list(
        self,
        *,
        owner: str | None = None,
        status: Status | None = None,
        limit: int = 50,
        after: str | None = None,
        memory: Patch | None = None,
        metadata: Patch | None = None,
        failed: bool = False,
    ) -> Page[SessionSummary]:
        """Return a page of sessions. The one whose `main` branch was active last comes first.

        Args:
            owner: Keep only this owner's sessions.
            status: Keep only the sessions that are `"idle"`, `"running"` or `"waiting"`.
            limit: The most items to return.
            after: The `next` of the previous page.
            memory: Keep only the sessions whose memory contains these values, at any depth. A list contains
                each of its items.
            metadata: The same as `memory`, for the metadata.
            failed: Keep only the sessions whose last turn failed, which `Agent.resume` can try again.
        """
        wanted = values.Filter.of(memory, metadata, failed=failed)
        return await listing(self.ledger, owner, status, limit, after, wanted)

    async def search(self, text: str, *, owner: str | None = None, limit: int = 10) -> builtins.list[Hit]:
        """Return the messages that best match some words, from any session and branch, best first.

        Args:
            text: The words to look for. Case, accents and English endings are ignored, and there is no query
                syntax.
            owner: Search only this owner's sessions.
            limit: The most messages to return.
        """
        return await search(self.ledger, text, limit=limit, owner=owner)

    async def usage(
        self,
        *,
        owner: str | None = None,
        session_id: str | None = None,
        since: datetime | None = None,
        by: By = "model",
    ) -> dict[str | None, PricedUsage]:
        """Add up the tokens that were used and their cost, and return the total of each group.

        Args:
            owner: Count only this owner's sessions.
            session_id: Count only this session.
            since: Count only the commits from this time on.
            by: What to group by: `"model"`, `"owner"`, `"session"` or `"day"` (in UTC). The key is `None` for
                sessions with no owner, or commits with no recorded model.
        """
        return await usage(self.ledger, owner, session_id, since, by)

    @property
    def index(self) -> Index:
        """A handle on the index behind `search`, and behind the `memory` and `metadata` filters of `list`."""
        return Index(self.ledger)

    async def approvals(
        self, *, owner: str | None = None, limit: int = 50, after: str | None = None
    ) -> Page[Pending]:
        """Return a page of the calls that await an approval or an answer, in any session and on any branch.

        Args:
            owner: Keep only the calls of this owner's sessions.
            limit: The most items to return.
            after: The `next` of the previous page.
        """
        return await waiting_calls(self.ledger, owner, limit, after)

    async def delete(self, id: str) -> bool:
        """Erase a session with all its branches and history, and return whether it existed.

        Args:
            id: The session's id.
        """
        query = Query(self.name, check_id(id, "session_id"))
        while not await self.ledger.erase(rows := await self.ledger.rows(query)):
            pass  # The session was written to after its rows were read.
        return bool(rows)

    async def forget(self, owner: str) -> int:
        """Erase all of an owner's sessions and shared memory, and return the number of sessions.

        Args:
            owner: The owner to erase.
        """
        async with erasing_many(self.ledger):
            return await owners.forget(self.ledger, check_id(owner, "owner"))

    async def prune(self) -> int:
        """Erase the sessions whose `ttl` has run out, unless they have work left. Return how many."""
        async with erasing_many(self.ledger):
            return await pruning.prune(self.ledger)

    async def rekey(self, *, progress: OnProgress | None = None) -> int:
        """Encrypt every namespace of the store with the first key. Return how many commits needed that.

        Args:
            progress: A function that is called now and then with the work that is done, and the total.
        """
        return await rekeying.rekey(self.ledger, progress)

    @property
    def deliveries(self) -> Deliveries:
        """A handle that shows what the durable handlers are behind on, and can retry or skip a delivery."""
        return Deliveries(self.ledger)

    async def close(self) -> None:
        """Close the connections to the store. A later call opens them again."""
        await self.ledger.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def create(
    ref: Ref,
    memory: object,
    update: Update,
    session_type: str,
    owner: str | None,
    ttl: float | timedelta | None,
    key: str | None = None,
    digest: str = "",
) -> None:
    """Create a session. With a `key`, the same owner may repeat the request without an error."""
    ledger = ref.ledger
    head = ledger.new_session(
        ref.session, check_owner(owner), ledger.ttl if ttl is None else seconds(ttl, "ttl")
    )

    def intent(tx: Transaction) -> None:
        if tx.row.branch.owner == owner and tx.repeats(key, digest):
            return
        if tx.head.version:
            raise SessionExistsError(f"Session {ref.session!r} exists already.")
        tx.create(initial_memory(ledger.versions.schema, ledger.initial, memory), session_type)
        tx.update(update)

    await (
        writer.create(ledger, head, intent) if key is None else writer.write(ref, intent, new=lambda: head)
    )


def move(sessions: Sessions[Any], store: StoreLike, name: str) -> None:
    """Point unused sessions at another store and namespace. Handles that were already taken follow."""
    sessions.name, sessions.store = check_id(name, "name"), encrypted_like(open_store(store), sessions.store)
    sessions.ledger.namespace, sessions.ledger.store = sessions.name, sessions.store
    sessions.ledger.reset()
