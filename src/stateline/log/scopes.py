"""Where shared memory is stored. Each scope, an owner's or the app's, is a log of its own.

A scope is a branch of the same namespace. Its names have a control character, which no caller's name may.
A session's document has only its own fields, and under `shared` the version of each scope that it last saw.
"""

import secrets
from collections.abc import Mapping
from typing import Self

from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.state.scopes import HIDDEN as HIDDEN
from stateline.state.scopes import KINDS, PerOwner, log_name
from stateline.stores.base import Branch, Store, name_of

_KINDS = {HIDDEN + kind: kind for kind in KINDS}


class ReadVersion(int):
    """A session's version that also knows the versions of the shared memory that was read with it."""

    shared: Mapping[str, int]

    def __new__(cls, version: int, shared: Mapping[str, int] = {}) -> Self:
        self = super().__new__(cls, version)
        self.shared = shared
        return self


def version_of(head: Head) -> int:
    if not head.scopes:
        return head.version
    return ReadVersion(head.version, {kind: scope.version for kind, scope in head.scopes.items()})


def kind_of(branch: Branch) -> str | None:
    """The kind of scope that a branch holds, or None for a session's."""
    return _KINDS.get(branch.name)


def is_sub_session(branch: Branch) -> bool:
    """A sub-agent's session is a hidden branch that has a parent, and shares none of its commits."""
    return branch.name[0] == HIDDEN and branch.parent is not None


def public_name(session: str, branch: str) -> tuple[str, str]:
    """The session id and the branch that callers are told. For a scope, those are "" and its kind."""
    return "" if branch in _KINDS else session, branch.removeprefix(HIDDEN)


def new_branch_id() -> int:
    return secrets.randbits(63)


def unstored(store: Store, namespace: str, kind: str, owner: str | None) -> Head:
    """The empty head of a scope, which stands for it until its first write."""
    owner = owner if kind == PerOwner.kind else None
    branch = Branch(new_branch_id(), namespace, log_name(kind, owner), HIDDEN + kind, owner=owner)
    return Head(Log(store, [branch]))


def of_head(head: Head) -> Mapping[str, Head]:
    """The scopes that go with a head. This may read the store."""
    return seen_by(head) if head.scopes is None else head.scopes


def seen_by(head: Head) -> dict[str, Head]:
    """The scopes as they were when the head's last commit was made. This reads the store."""
    store, branch, found = head.log.store, head.log.branch, {}
    for kind, seen in head.doc.get("shared", {}).items():
        found[kind] = scope = unstored(store, branch.namespace, kind, branch.owner)
        if seen["version"] and (row := store.row(*name_of(scope.log.branch))):
            # A session that was imported by itself may name a version that this store's scope lacks.
            found[kind] = Head.load(Log(store, [row.branch]), min(seen["version"], row.version))
    return found
