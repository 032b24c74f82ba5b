"""A handle on one branch of a session."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from stateline.log.commit import Commit
from stateline.log.config import switched, tool_names
from stateline.log.head import Head
from stateline.log.ledger import Intent, Ledger
from stateline.log.reader import Log
from stateline.log.transaction import Transaction
from stateline.log.update import Patch, Update
from stateline.sessions import branches, history, merging
from stateline.sessions.draft import Draft, replacement
from stateline.sessions.history import TurnSummary
from stateline.sessions.rewind import rewind
from stateline.sessions.state import M, State, snapshot
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.limits import check_count, check_id
from stateline.state.messages import MessageLike
from stateline.state.values import new_id
from stateline.stores import Branch
from stateline.threads import offload

if TYPE_CHECKING:
    from stateline.sessions.sessions import Sessions

T = TypeVar("T")
Messages = Iterable[MessageLike] | MessageLike


class Session(Generic[M]):
    """It holds no state of its own: each call reads or writes the store."""

    def __init__(self, ledger: Ledger, id: str, branch: str = "main") -> None:
        self._ledger = ledger
        self.id = self.session_id = check_id(id, "session_id")
        self.branch = check_id(branch, "branch")

    def __repr__(self) -> str:
        return f"Session({self.id!r}, branch={self.branch!r})"

    async def get(self, *, at: int | None = None, last: int | None = None) -> State[M]:
        """The state now, or `at` a version. `last` keeps only that many of the newest messages."""
        count = None if last is None else check_count(last, "last")

        def read(newest: Head) -> State[M]:
            head = newest.at(at)
            state = snapshot(head, self._ledger.versions)
            state.messages = head.messages(count)
            return replace(state)  # Loaded whole, so it keeps no hold on the head or the store.

        return await self._read(read)

    async def update(
        self,
        *,
        memory: Patch | None = None,
        messages: Messages | None = None,
        goto: object = None,
        config: Patch | None = None,
        metadata: Patch | None = None,
        expect: int | None = None,
        key: str | None = None,
        author: str = "api",
    ) -> State[M]:
        """One commit. With `expect` it needs that version; with `key` a repeat returns the first outcome."""
        update = Update.of(memory, messages, goto, config, metadata)
        digest = "" if key is None else update.digest()
        return await self._write(lambda tx: tx.update(update), author, expect, key, digest)

    async def set(
        self,
        value: M | Mapping[str, Any] | Callable[[M], M | Mapping[str, Any]],
        *,
        expect: int | None = None,
        author: str = "api",
    ) -> State[M]:
        """Replace the memory, bypassing reducers. `value(previous)` runs again if it loses a race."""
        return await self._write(
            lambda tx: tx.set_memory(replacement(tx, value, tx.doc["memory"])), author, expect
        )

    async def draft(self, *, author: str = "api") -> Draft[M]:
        return await self._read(lambda head: Draft(self._ledger, head, check_id(author, "author")))

    @contextlib.asynccontextmanager
    async def edit(self, *, author: str = "api") -> AsyncIterator[M]:
        """Mutate the memory. It is saved at the end if it changed, and dropped on an exception."""
        draft = await self.draft(author=author)
        yield draft.memory
        await draft.save()

    async def enable_tools(self, names: Iterable[str], *, author: str = "api") -> State[M]:
        return await self._switch(tool_names(names, "names"), True, author)

    async def disable_tools(self, names: Iterable[str], *, author: str = "api") -> State[M]:
        return await self._switch(tool_names(names, "names"), False, author)

    async def _switch(self, names: list[str], on: bool, author: str) -> State[M]:
        return await self._write(
            lambda tx: tx.update(Update(config=switched(tx.doc["config"], names, on=on))), author
        )

    async def history(self, *, after: int = 0) -> AsyncIterator[Commit]:
        """The commits, oldest first."""
        row = await offload(self._ledger.row, self.id, self.branch)
        log = await offload(Log.of, self._ledger.store, row.branch)
        async for entry in history.entries(log, check_count(after, "after"), row.version):
            yield entry.commit()

    async def turns(self, *, after: int = 0) -> AsyncIterator[TurnSummary]:
        async for turn in history.turns(await self._read(lambda head: head), check_count(after, "after")):
            yield turn

    async def watch(self, *, after: int | None = None) -> AsyncIterator[Commit]:
        """The commits after a version, or those after the first read, as any process makes them."""
        head = await self._read(lambda head: head)
        start = head.version if after is None else check_count(after, "after")
        async with contextlib.aclosing(history.watch(self._ledger, head, start)) as commits:
            async for commit in commits:
                yield commit

    async def diff(self, a: int, b: int) -> list[dict[str, Any]]:
        """How the memory changed between two versions, as RFC 6902 operations."""
        memory, a, b = self._ledger.versions.memory, check_count(a, "a"), check_count(b, "b")
        return await self._read(lambda head: history.json_patch(memory(head.at(a)), memory(head.at(b))))

    async def blame(self, path: str, *, at: int | None = None) -> Commit | None:
        """The commit that last changed a dotted path of the memory."""
        if not isinstance(path, str):
            raise StateValidationError.at("path", f"must be text such as 'a.b', not {type(path).__name__}")
        return await self._read(lambda head: history.blame(head.at(at), [path]).get(path))

    async def fork(self, name: str, *, at: int | None = None) -> "Session[M]":
        """A new branch that shares this one's history. It gets no open call and no queued input."""
        fork: Session[M] = Session(self._ledger, self.id, name)
        await self._read(lambda head: branches.fork(self._ledger, head.at(at), name))
        return fork

    async def rewind(self, version: int, *, author: str = "api") -> State[M]:
        """Restore the memory and messages of then, as a new commit. The config stays as it is."""
        check_count(version, "version")
        return await self._write(lambda tx: rewind(tx, version), author)

    async def reset(self, *, author: str = "api") -> State[M]:
        return await self.rewind(1, author=author)

    async def merge(self, branch: "str | Session[M]", *, author: str = "api") -> State[M]:
        """Merge that branch's memory into this one, or raise `ConflictError` and change nothing."""
        name = self._sibling(branch)
        return await self._write(lambda tx: merging.merge(tx, self._ledger.head(self.id, name)), author)

    async def rebase(self, onto: "str | Session[M]", *, name: str) -> "Session[M]":
        """A new branch: `onto`, then this branch's memory and own messages in one commit."""
        rebased: Session[M] = Session(self._ledger, self.id, name)
        ledger, base = self._ledger, self._sibling(onto)
        await self._read(lambda head: branches.rebase(ledger, head, ledger.head(self.id, base), name))
        return rebased

    def _sibling(self, branch: "str | Session[M]") -> str:
        if not isinstance(branch, Session):
            return check_id(branch, "branch")
        if (branch.id, branch._ledger.namespace) != (self.id, self._ledger.namespace):
            raise ConflictError(f"{branch!r} is not a branch of session {self.id!r}.")
        return branch.branch

    async def branches(self) -> list[str]:
        """Their names: `main`, then the others in alphabetical order."""
        return await offload(branches.names, self._ledger, self.id)

    async def delete_branch(self, name: str) -> None:
        """Erase a branch that no other grew from."""
        await offload(branches.delete, self._ledger, self.id, check_id(name, "branch"))

    async def copy(self, to: "Sessions[T]", *, at: int | None = None, id: str | None = None) -> "Session[T]":
        """This state as a new session of `to`. It keeps its id, unless `id` is given or `to` is its home."""
        target = getattr(to, "_ledger", None)
        if isinstance(to, Session) or not isinstance(target, Ledger):
            raise StateValidationError.at("to", f"must be a `Sessions`, not {type(to).__name__}")
        copy = to.open(id if id is not None else new_id() if target is self._ledger else self.id)
        await self._read(lambda head: branches.copy(head.at(at), self._ledger.versions, target, copy.id))
        return copy

    async def _read(self, read: Callable[[Head], T]) -> T:
        return await offload(lambda: read(self._ledger.head(self.id, self.branch)))

    async def _write(
        self,
        change: Intent[None],
        author: str,
        expect: int | None = None,
        key: str | None = None,
        digest: str = "",
    ) -> State[M]:
        check_id(author, "author")
        key = None if key is None else check_id(key, "key")
        expect = None if expect is None else check_count(expect, "expect")

        def intent(tx: Transaction) -> int | None:
            if first := tx.repeats(key, digest):
                return first.version
            _expected(tx.head, expect)
            tx.author = author
            change(tx)
            return None

        def write() -> State[M]:
            head, _, first_version = self._ledger.write(self.id, self.branch, intent)
            return snapshot(head.at(first_version), self._ledger.versions)

        return await offload(write)


class Guarded(Session[M]):
    """A handle for one request. It stays with the branch that was checked, whose id may go to another owner.

    It also gives `expect` and `key` to the methods that do not take them.
    """

    def __init__(
        self,
        ledger: Ledger,
        branch: Branch,
        expect: int | None = None,
        key: str | None = None,
        digest: str = "",
    ) -> None:
        super().__init__(ledger, branch.session, branch.name)
        self._checked, self.expect, self._key, self._digest = branch, expect, key, digest

    async def _read(self, read: Callable[[Head], T]) -> T:
        return await super()._read(lambda head: read(_expected(head.of(self._checked), self.expect)))

    async def _write(
        self,
        change: Intent[None],
        author: str,
        expect: int | None = None,
        key: str | None = None,
        digest: str = "",
    ) -> State[M]:
        def checked(tx: Transaction) -> None:
            tx.head.of(self._checked)
            change(tx)

        expect = expect if self.expect is None else self.expect
        return await super()._write(checked, author, expect, self._key or key, self._digest or digest)


class VersionConflictError(ConflictError):
    """The branch is not at the version that was expected."""


def _expected(head: Head, expect: int | None) -> Head:
    if expect is None or expect == head.version:
        return head
    paths = history.changed_paths(head.at(expect), head) if 0 < expect < head.version else []
    raise VersionConflictError(
        f"Expected version {expect}, but the session is at {head.version}. Read it again.", paths
    )
