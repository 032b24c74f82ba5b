"""What the tests of the store contracts share."""

import secrets
from typing import Any

from stateline.stores import Branch, Record, Row, Store, Write

NAMESPACE = "contract"
LONG, PAST = 3600, -3600
"""Durations in seconds. A negative one has already elapsed, so no test has to wait."""


def new_branch(
    session: str = "s", *, namespace: str = NAMESPACE, name: str = "main", **fields: Any
) -> Branch:
    return Branch(secrets.randbits(63), namespace, session, name, **fields)


def create_branch(store: Store, session: str = "s", **options: Any) -> Branch:
    """Create a branch with one record. The options are fields of `Branch` or of `Write`."""
    branch = new_branch(session, **{key: options.pop(key) for key in Branch._fields if key in options})
    assert store.append([Write(branch, branch.base, [Record(b"first")], create=True, **options)])
    return branch


def row_of(store: Store, branch: Branch) -> Row:
    row = store.row(branch.namespace, branch.session, branch.name)
    assert row is not None
    return row


def bodies_of(store: Store, branch: Branch) -> list[bytes]:
    return [body for _, body in reversed(store.read(branch.id, 0, 999, limit=999))]
