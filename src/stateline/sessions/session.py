"""A handle on one branch of a session."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from stateline.log import writer
from stateline.log.commit import Commit
from stateline.log.config import switched, tool_names
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.reader import Log
from stateline.log.scopes import HIDDEN
from stateline.log.transaction import Transaction
from stateline.log.update import Patch, Update
from stateline.log.writer import Intent
from stateline.sessions import branches, history, merging, owners, subsessions
from stateline.sessions.draft import Draft, replacement
from stateline.sessions.history import TurnSummary, require_version
from stateline.sessions.replacing import checked_note, replace_messages
from stateline.sessions.rewind import rewind
from stateline.sessions.state import M, State, snapshot
from stateline.sessions.timers import Duration, scheduled
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.limits import check_count, check_id
from stateline.state.messages import MessageLike
from stateline.state.values import new_id
from stateline.turns import timers
from stateline.turns.work import Transition

T = TypeVar("T")
Messages = Iterable[MessageLike] | MessageLike


class SessionsLike(Protocol[T]):
    """What `copy` needs of a `Sessions`."""

    ledger: Ledger

    def open(self, id: str) -> "Session[T]": ...


class Session(Generic[M]):
    """A handle on one branch of a session, from `Sessions.open`, `Sessions.create` or `Agent.session`.

    It holds no state of its own: each call reads or writes the store. A call raises `SessionNotFoundError` if
    the branch does not exist. A write that is refused changes nothing.

    Attributes:
        id: The session's id. `session_id` is the same.
        branch: The branch's name.
    """

    def __init__(self, ledger: Ledger, id: str, branch: str = "main") -> None:
        self._ledger = ledger
        self.id = self.session_id = check_id(id, "session_id")
        self.branch = check_id(branch, "branch")
        self.ref = Ref(ledger, id, branch)

    @classmethod
    def of(cls, ref: Ref) -> "Session[Any]":
        """A handle on any branch, even one that a caller cannot name."""
        session: Session[Any] = Session(ref.ledger, ref.session)
        session.ref, session.branch = ref, ref.name.removeprefix(HIDDEN)
        return session

    def __repr__(self) -> str:
        return f"Session({self.id!r}, branch={self.branch!r})"

    async def get(self, *, at: int | None = None, last: int | None = None) -> State[M]:
        """Read the state. The result is a copy, so changing it changes nothing in the session.

        Args:
            at: The version to read. By default, the newest.
            last: Return only this many of the newest messages. By default, all of them.
        """
        count = None if last is None else check_count(last, "last")

        def read(head: Head) -> State[M]:
            state = snapshot(head, self._ledger.versions)
            state.messages = head.messages(count)
            return replace(state)  # The copy is fully loaded, and keeps neither the head nor the store alive.

        return await self._read(read, at)

    async def update(
        self,
        *,
        memory: Patch | None = None,
        messages: Messages | None = None,
        goto: object = None,
        config: Patch | None = None,
        metadata: Patch | None = None,
        role: str | None = None,
        expect: int | None = None,
        key: str | None = None,
        author: str = "api",
    ) -> State[M]:
        """Change the session in one commit, and return the new state.

        Args:
            memory: A patch that is merged into the memory at every depth. Reducers run on it, and `DELETE`
                removes a key.
            messages: Messages to add, as `Message` objects or OpenAI chat dicts. A message with a known id
                replaces that message, and `RemoveMessage` removes one.
            goto: The name of the flow node to run next, or `DELETE` to clear an earlier `goto`.
            config: A patch that is merged into the session's config.
            metadata: A patch that is merged into the session's metadata.
            role: The name of the role that answers from now on.
            expect: Write only if the branch is still at this version. Otherwise raise `ConflictError`.
            key: An idempotency key. A repeat with the same key writes nothing, and returns the first outcome.
                The same key with other content raises `ConflictError`.
            author: The name that the commit records as its author.

        Raises:
            StateValidationError: The result would break the schema or a limit.
        """
        update = Update.of(memory, messages, goto, config, metadata, role)
        digest = "" if key is None else update.digest()
        return await self._write(lambda tx: tx.update(update), author, expect, key, digest, quick=True)

    async def set(
        self,
        value: M | Mapping[str, Any] | Callable[[M], M | Mapping[str, Any]],
        *,
        expect: int | None = None,
        author: str = "api",
    ) -> State[M]:
        """Replace the whole memory without running reducers, and return the new state.

        Args:
            value: The new memory, or a sync function that makes it from the previous one. The function runs
                again if another writer commits first.
            expect: Write only if the branch is still at this version. Otherwise raise `ConflictError`.
            author: The name that the commit records as its author.
        """
        return await self._write(
            lambda tx: tx.set_memory(replacement(tx, value, tx.doc["memory"])), author, expect
        )

    async def replace(
        self,
        *,
        memory: M | Mapping[str, Any] | None = None,
        messages: Sequence[MessageLike] | None = None,
        note: Mapping[str, Any] | None = None,
        expect: int | None = None,
        author: str = "api",
    ) -> State[M]:
        """Make the memory, the messages or both exactly these, in one commit that holds only what differs.

        Args:
            memory: The whole memory. By default it stays as it is.
            messages: The whole conversation, matched with the stored one by id. By default it stays as it is.
            note: Your own JSON about the commit, which is read back as `commit.note["app"]`.
            expect: Write only if the branch is still at this version. Otherwise raise `ConflictError`.
            author: The name that the commit records as its author.
        """
        if not isinstance(messages, list | tuple | None):
            raise StateValidationError.at("messages", f"must be a list, not {type(messages).__name__}")
        noted = checked_note(note)
        whole = None if memory is None else self._ledger.versions.schema.dump(memory)

        def change(tx: Transaction) -> None:
            tx.note |= noted
            if memory is not None:
                tx.keeps_order = True
                tx.set_memory(whole)
            if messages is not None:
                replace_messages(tx, messages)

        return await self._write(change, author, expect, quick=True)

    async def draft(self, *, author: str = "api") -> Draft[M]:
        """Return a working copy of the memory, which can be edited and saved several times.

        Args:
            author: The name that the draft's commits record as their author.
        """
        return await self._read(lambda head: Draft(self._ledger, head, check_id(author, "author")))

    @contextlib.asynccontextmanager
    async def edit(self, *, author: str = "api") -> AsyncIterator[M]:
        """Lend a copy of the memory to change in place, as in `async with session.edit() as memory`.

        The copy is saved at the end of the block if it has changed, and dropped on an exception. Saving
        raises `ConflictError` if another writer has changed the same path meanwhile.

        Args:
            author: The name that the commit records as its author.
        """
        draft = await self.draft(author=author)
        yield draft.memory
        await draft.save()

    async def enable_tools(self, names: Iterable[str], *, author: str = "api") -> State[M]:
        """Allow some tools in this session, and return the new state.

        Args:
            names: The tools' names. They leave the config's `disabled_tools`, and join its `enabled_tools` if
                that is a list.
            author: The name that the commit records as its author.
        """
        return await self._switch(tool_names(names, "names"), True, author)

    async def disable_tools(self, names: Iterable[str], *, author: str = "api") -> State[M]:
        """Forbid some tools in this session, and return the new state.

        Args:
            names: The tools' names. They join the config's `disabled_tools`, and leave its `enabled_tools`.
            author: The name that the commit records as its author.
        """
        return await self._switch(tool_names(names, "names"), False, author)

    async def _switch(self, names: list[str], on: bool, author: str) -> State[M]:
        return await self._write(
            lambda tx: tx.update(Update(config=switched(tx.doc["config"], names, on=on))), author
        )

    async def schedule(
        self,
        name: str,
        body: Any = None,
        *,
        after: Duration = None,
        at: datetime | None = None,
        every: Duration = None,
        id: str | None = None,
        unless_input: bool = False,
        author: str = "api",
    ) -> str:
        """Set a timer that sends a trigger to this branch later, and return the timer's id.

        Timers fire only while something runs them, such as `Agent.lifespan` or the server.

        Args:
            name: The trigger's name.
            body: The trigger's JSON. The model reads it.
            after: How long from now to fire, in seconds or as a `timedelta`.
            at: When to fire, in place of `after`. It needs a time zone.
            every: The time between firings of a timer that repeats. Without `after` or `at`, the first comes
                after one such period.
            id: The timer's id. A timer that already has this id is replaced. By default, a random id.
            unless_input: Remove the timer when the user's next message is accepted.
            author: The name that the commit records as its author.
        """
        id, timer = scheduled(name, body, self._ledger.clock.now(), after, at, every, id, unless_input)
        await self._write(lambda tx: timers.change(tx, {id: timer}), author, quick=True)
        return id

    async def unschedule(self, id: str, *, author: str = "api") -> bool:
        """Remove a timer, and return whether there was one.

        Args:
            id: The timer's id.
            author: The name that the commit records as its author.
        """
        id, found = check_id(id, "id"), False

        def remove(tx: Transaction) -> None:
            nonlocal found
            found = id in Transition(tx).timers
            timers.change(tx, {id: None})

        await self._write(remove, author)
        return found

    async def claim(self, owner: str, *, author: str = "api") -> State[M]:
        """Give an owner to a session that has none, as when a guest signs in. Return the new state.

        The session's values in `PerOwner` fields join the owner's. What the owner has set wins, and `Add` and
        `Append` fields combine.

        Args:
            owner: The new owner.
            author: The name that the commit records as its author.
        """
        await owners.claim(self.ref, check_id(owner, "owner"), check_id(author, "author"))
        return snapshot(await self.ref.head(), self._ledger.versions)

    async def redact(self, text: str | re.Pattern[str], *, by: str = "api") -> int:
        """Replace a text with `[redacted]` in the whole history of the session, on all its branches.

        Return the number of places that were changed. This cannot be undone.

        Args:
            text: The exact text, or a compiled pattern.
            by: Who asked for it. A new commit records this as its author, and does not record the text.
        """
        from stateline.sessions import redaction  # This import would slow every program's start.

        return await redaction.redact(self.ref, text, check_id(by, "by"))

    async def history(self, *, after: int = 0) -> AsyncIterator[Commit]:
        """Yield the branch's commits, oldest first.

        Args:
            after: Start after this version.
        """
        row = await self.ref.row()
        log = await self._ledger.readers.run(Log.of, self._ledger.store, row.branch)
        async for entry in history.entries(self._ledger, log, check_count(after, "after"), row.version):
            yield entry.commit()

    async def commits(self, *, limit: int = 50, before: int | None = None) -> list[Commit]:
        """Return the branch's latest commits, newest first.

        Args:
            limit: The most commits to return.
            before: Return only commits before this version, to get the next page.
        """
        check_count(limit, "limit", least=1)
        before = None if before is None else check_count(before, "before", least=1)

        def read(head: Head) -> list[Commit]:
            upto = head.version if before is None else min(before - 1, head.version)
            return [entry.commit() for entry in reversed(head.log.entries(max(upto - limit, 0), upto))]

        return await self._read(read)

    async def turns(self, *, after: int = 0) -> AsyncIterator[TurnSummary]:
        """Yield a summary of each of the branch's turns, oldest first.

        Args:
            after: Yield only the turns that began after this version.
        """
        async for turn in history.turns(self._ledger, await self.ref.head(), check_count(after, "after")):
            yield turn

    async def watch(self, *, after: int | None = None) -> AsyncIterator[Commit]:
        """Yield commits as any process makes them, with no gap or repeat, until you stop iterating.

        Args:
            after: Start after this version. By default, after the newest one when iteration begins.
        """
        head = await self.ref.head()
        start = head.version if after is None else check_count(after, "after")
        async with contextlib.aclosing(history.watch(self._ledger, head, start)) as commits:
            async for commit in commits:
                yield commit

    async def diff(self, a: int, b: int) -> list[dict[str, Any]]:
        """Return how the memory changed between two versions, as JSON Patch (RFC 6902) operations.

        Args:
            a: The version to start from.
            b: The version to end at. It may be earlier than `a`.
        """
        memory, a, b = self._ledger.versions.memory, check_count(a, "a"), check_count(b, "b")
        return await self._read(lambda head: history.json_patch(memory(head.at(a)), memory(head.at(b))))

    async def blame(self, path: str, *, at: int | None = None) -> Commit | None:
        """Return the commit that last changed or removed a value of the memory, or `None` if none did.

        Args:
            path: A dotted path, such as `orders.0.status`. Put a key that has a dot in double quotes.
            at: Look no later than this version.
        """
        if not isinstance(path, str):
            raise StateValidationError.at("path", f"must be text such as 'a.b', not {type(path).__name__}")
        return await self._read(lambda head: history.blame(head, [path]).get(path), at)

    async def fork(self, name: str, *, at: int | None = None) -> "Session[M]":
        """Make a new branch that shares this one's history, and return a handle on it.

        The new branch gets no running turn, pending call, queued input or timer.

        Args:
            name: The new branch's name.
            at: The version to start from. By default, the newest.
        """
        fork: Session[M] = Session(self._ledger, self.id, name)
        await branches.fork(self.ref, await self._read(lambda head: head, at), name)
        return fork

    async def rewind(self, version: int, *, author: str = "api") -> State[M]:
        """Restore the memory and messages of an earlier version, as a new commit. Return the new state.

        A running turn is cancelled. The config, the metadata and shared fields stay as they are.

        Args:
            version: The version to restore.
            author: The name that the commit records as its author.
        """
        check_count(version, "version")
        handover = self._ledger.clock.handover
        state = await self._write(lambda tx: rewind(Transition(tx, handover), version), author)
        await subsessions.close_abandoned(self._ledger, self.id)
        return state

    async def reset(self, *, author: str = "api") -> State[M]:
        """Rewind to version 1, at which the session was created.

        Args:
            author: The name that the commit records as its author.
        """
        return await self.rewind(1, author=author)

    async def merge(self, branch: "str | Session[M]", *, author: str = "api") -> State[M]:
        """Merge another branch's changes to the memory into this branch, and return the new state.

        Args:
            branch: The other branch of this session, or its name. Its messages and config are not merged.
            author: The name that the commit records as its author.

        Raises:
            ConflictError: Both branches changed a path to different values. Its `paths` lists them.
        """
        source = self._sibling(branch)
        return await self._write(lambda tx: merging.merge(tx, source.load_head()), author)

    async def rebase(self, onto: "str | Session[M]", *, name: str) -> "Session[M]":
        """Fork another branch, add this branch's memory and own messages in one commit, and return the fork.

        Args:
            onto: The branch of this session to fork, or its name.
            name: The new branch's name.
        """
        rebased: Session[M] = Session(self._ledger, self.id, name)
        base = self._sibling(onto)
        await branches.rebase(self._ledger, await self._read(lambda head: head), await base.head(), name)
        return rebased

    def _sibling(self, branch: "str | Session[M]") -> Ref:
        if not isinstance(branch, Session):
            return Ref(self._ledger, self.id, check_id(branch, "branch"))
        if (branch.id, branch.ref.ledger.namespace) != (self.id, self._ledger.namespace):
            raise ConflictError(f"{branch!r} is not a branch of session {self.id!r}.")
        return Ref(self._ledger, self.id, branch.branch)

    async def branches(self) -> list[str]:
        """Return the names of the session's branches: `main`, then the others in alphabetical order."""
        return await branches.names(self._ledger, self.id)

    async def children(self) -> list["Session[Any]"]:
        """Return handles on the sessions of the sub-agents that this branch has called.

        The least recently active comes first. The `branch` of each is the tool's name and the call's id, with
        a colon between them.
        """
        ledger, own = self._ledger, (await self.ref.row()).branch
        return [
            Session.of(
                Ref.to(
                    ledger.for_sub_agent(ledger, subsessions.call_of(branch)[0]) or ledger.without_schema,
                    branch,
                )
            )
            for branch, *_ in await subsessions.descendants(ledger, own)
            if branch.parent == own.id
        ]

    async def delete_branch(self, name: str) -> None:
        """Erase a branch of this session.

        Args:
            name: The branch's name. No other branch may have been forked from it.
        """
        await branches.delete(Ref(self._ledger, self.id, check_id(name, "branch")))

    async def copy(
        self, to: SessionsLike[T], *, at: int | None = None, id: str | None = None
    ) -> "Session[T]":
        """Make a new session from this state, without its history, and return a handle on it.

        Args:
            to: The `Sessions` to create it in, which may use another store.
            at: The version to copy. By default, the newest.
            id: The new session's id. By default it keeps this session's id, or gets a random one if `to` is
                this session's own `Sessions`.
        """
        if not isinstance(target := getattr(to, "ledger", None), Ledger):
            raise StateValidationError.at("to", f"must be a `Sessions`, not {type(to).__name__}")
        copy = to.open(id if id is not None else new_id() if target is self._ledger else self.id)
        await branches.copy(self.ref, await self._read(lambda head: head, at), target, copy.id)
        return copy

    async def _read(self, read: Callable[[Head], T], at: int | None = None) -> T:
        return await self.ref.read(read, at)

    async def _write(
        self,
        change: Intent[None],
        author: str,
        expect: int | None = None,
        key: str | None = None,
        digest: str = "",
        quick: bool = False,
    ) -> State[M]:
        """With `quick`, `change` uses only the transaction's own methods, so it may run on the event loop."""
        check_id(author, "author")
        key = None if key is None else check_id(key, "key")
        expect = None if expect is None else check_count(expect, "expect")

        def intent(tx: Transaction) -> int | None:
            if first := tx.repeats(key, digest):
                return first.version
            require_version(tx.head, expect)
            tx.author, tx.expect = author, expect
            change(tx)
            return None

        known = writer.likely(self.ref) if quick else None
        if known and expect is not None and (known[1].version != expect or known[1].scopes):
            known = None  # To say what has changed since that version, the intent would read the log.
        head, _, first_version = await writer.write(self.ref, intent, known=known)
        if first_version:
            head = await self._ledger.readers.run(head.at, first_version)
        return snapshot(head, self._ledger.versions)
