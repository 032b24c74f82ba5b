"""Giving a session an owner, and erasing all that an owner has."""

import contextlib
from collections.abc import Sequence
from functools import partial

from stateline.log import writer
from stateline.log.ledger import Ledger, Ref
from stateline.log.scopes import is_sub_session
from stateline.log.transaction import Transaction
from stateline.state.errors import ConflictError, SessionNotFoundError, StoreError
from stateline.state.scopes import PerOwner, log_name
from stateline.stores import Query, Row

_ERASED_AT_ONCE = 500


async def claim(ref: Ref, owner: str, author: str) -> None:
    """Each step can be repeated. Once `main` has its owner, any write to it moves the guest's values over."""
    ledger = ref.ledger.root  # A sub-agent's tool may be the one that signs a guest in.
    if not (set_owner := getattr(ledger.store, "set_owner", None)):
        raise StoreError(
            f"{type(ledger.store).__name__} cannot change a session's owner: it has no `set_owner`."
        )
    await ref.row()
    main = Ref.to(ledger, (await Ref(ledger, ref.session).row()).branch)
    await ledger.appender.workers.run(set_owner, (await main.row()).branch.id, owner)
    if (await main.row()).branch.owner != owner:
        raise ConflictError(f"Session {ref.session!r} has another owner already.")
    # `main` goes first, so that the other branches' commits see the values that it brings.
    family = await ledger.rows(Query(ledger.namespace, ref.session))
    for row in sorted(family, key=lambda row: row.branch.name != "main"):
        await ledger.appender.workers.run(set_owner, row.branch.id, owner)
        with contextlib.suppress(SessionNotFoundError):  # The branch was deleted meanwhile.
            own = ledger.without_schema if is_sub_session(row.branch) else ledger
            await writer.write(Ref.to(own, row.branch), partial(_note_claim, author))


def _note_claim(author: str, tx: Transaction) -> None:
    """The commit also makes every process that has cached the branch read its row again."""
    if not tx.repeats("\0claim", ""):
        tx.author, tx.note["claimed"] = author, True


async def forget(ledger: Ledger, owner: str) -> int:
    """Erase the sessions first. The last of them to go could otherwise write the shared memory anew."""
    count, batch = 0, _ERASED_AT_ONCE
    while mains := await ledger.rows(Query(ledger.namespace, name="main", owner=owner, limit=batch)):
        rows = await ledger.readers.run(_families, ledger, mains)
        if await ledger.erase(rows):
            count += sum(row.branch.name == "main" for row in rows)
            batch = min(batch * 2, _ERASED_AT_ONCE)
        else:  # One of them is being written to. A smaller batch is likelier to stand still.
            batch = max(batch // 2, 1)
    scope = Query(ledger.namespace, log_name(PerOwner.kind, owner))
    while not await ledger.erase(await ledger.rows(scope)):
        pass
    return count


def _families(ledger: Ledger, mains: Sequence[Row]) -> list[Row]:
    """The rows of these sessions. One that was erased since may have left its id to another owner."""
    rows = []
    for main in mains:
        family = ledger.store.rows(Query(ledger.namespace, main.branch.session))
        if any(row.branch.id == main.branch.id for row in family):
            rows += family
    return rows
