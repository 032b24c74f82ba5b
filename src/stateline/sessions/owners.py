"""Giving a session an owner, and erasing all that an owner has."""

import contextlib
from functools import partial

from stateline.log import scopes, writer
from stateline.log.ledger import Ledger, Ref
from stateline.log.transaction import Transaction
from stateline.state.errors import ConflictError, SessionNotFoundError, StoreError
from stateline.stores import Query, Row

_ERASED_AT_ONCE = 500


async def claim(ref: Ref, owner: str, author: str) -> None:
    """Each step can be repeated. Once `main` has its owner, any write to it moves the guest's values over."""
    ledger = ref.ledger
    if not (set_owner := getattr(ledger.store, "set_owner", None)):
        raise StoreError(
            f"{type(ledger.store).__name__} cannot change a session's owner: it has no `set_owner`."
        )
    await ref.row()
    main = Ref.to(ledger, (await Ref(ledger, ref.session).row()).branch)
    await ledger.appender.workers.run(set_owner, (await main.row()).branch.id, owner)
    if (await main.row()).branch.owner != owner:
        raise ConflictError(f"Session {ref.session!r} has another owner already.")
    for row in await ledger.rows(Query(ledger.namespace, ref.session)):
        await ledger.appender.workers.run(set_owner, row.branch.id, owner)
        with contextlib.suppress(SessionNotFoundError):  # The branch was deleted meanwhile.
            await writer.write(Ref.to(ledger, row.branch), partial(_note_claim, author))


def _note_claim(author: str, tx: Transaction) -> None:
    """The commit also makes every process that has cached the branch read its row again."""
    if not tx.repeats("\0claim", ""):
        tx.author, tx.note["claimed"] = author, True


async def forget(ledger: Ledger, owner: str) -> int:
    """Erase the sessions first. The last of them to go could otherwise write the shared memory anew."""

    def families() -> list[Row]:
        mains = ledger.store.rows(Query(ledger.namespace, name="main", owner=owner, limit=batch))
        return [
            row for main in mains for row in ledger.store.rows(Query(ledger.namespace, main.branch.session))
        ]

    count, batch = 0, _ERASED_AT_ONCE
    while rows := await ledger.readers.run(families):
        erased = await ledger.erase(rows)
        count += erased * sum(row.branch.name == "main" for row in rows)
        batch = (
            min(batch * 2, _ERASED_AT_ONCE) if erased else max(batch // 2, 1)
        )  # One of them is being written to.
    scope = scopes.unstored(ledger.store, ledger.namespace, "owner", owner).log.branch
    while not await ledger.erase(await ledger.rows(Query(ledger.namespace, scope.session))):
        pass
    return count
