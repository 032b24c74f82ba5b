"""Reading the newest shared memory that goes with a session's head. All calls block."""

from collections.abc import Iterable
from dataclasses import replace

from stateline.log import scopes
from stateline.log.cache import Cache
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.stores.base import name_of, rows_named

_TRIES = 3


def with_scopes(cache: Cache, versions: Versions, head: Head, *, refresh: bool = False) -> Head:
    """Return the head with its newest scopes. With `refresh`, return the newest head that goes with them."""
    if not (kinds := versions.kinds(head)):
        return head
    store, branch = head.log.store, head.log.branch
    blank = {kind: scopes.unstored(store, branch.namespace, kind, branch.owner) for kind in kinds}
    names = {kind: name_of(scope.log.branch) for kind, scope in blank.items()}
    # A store that reads the rows one by one may show a write in the session and not yet in its scope.
    for _ in range(_TRIES):
        rows = rows_named(store, [*names.values(), *[name_of(branch)] * refresh])
        found = {
            kind: cache.current(rows[name]) if name in rows else blank[kind] for kind, name in names.items()
        }
        if (own := rows.get(name_of(branch))) and own.branch == branch:
            head = cache.current(own)
        seen = head.doc.get("shared", {})
        if all(scope.version >= seen[kind]["version"] for kind, scope in found.items() if kind in seen):
            break
    if head.scopes and _tips(head.scopes.values()) == _tips(found.values()):
        return head
    head = replace(head, scopes=found, checked=None)
    if head.version > branch.base:  # It is stored.
        cache.put(head)
    return head


def _tips(heads: Iterable[Head]) -> list[tuple[int, str]]:
    return [(head.version, head.tip) for head in heads]
