"""The tests that any `Claimable` store must pass.

class TestMyClaims(ClaimContract):
    @pytest.fixture
    def store(self):
        return MyStore(...)  # The store must be empty.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stateline.stores import Branch, Claimable, Lease, Query, Record, Row, Store, Write

_NAMESPACE = "contract"


class ClaimContract:
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture."""

    def test_an_owner_is_set_once_and_nothing_else_changes(self, store: Store) -> None:
        assert isinstance(store, Claimable)
        before, other = _create(store, "s", lease=Lease(None, "w", 3600)), _create(store, "other")
        for owner in ("it's Zoë", "it's Zoë", "bob"):
            store.set_owner(before.branch.id, owner)
        store.close()
        after = _row(store, before.branch)
        assert after == before._replace(
            branch=before.branch._replace(owner="it's Zoë"), updated=after.updated
        )
        assert store.rows(Query(_NAMESPACE, owner="it's Zoë")) == [after]
        assert _row(store, other.branch) == other

    def test_a_missing_branch_is_no_error(self, store: Store) -> None:
        assert isinstance(store, Claimable)
        store.set_owner(1, "ann")
        assert store.rows(Query(_NAMESPACE)) == []

    def test_a_writer_that_does_not_know_the_owner_leaves_it_in_place(self, store: Store) -> None:
        assert isinstance(store, Claimable)
        branch = _create(store, "s").branch
        store.set_owner(branch.id, "ann")
        assert store.append([Write(branch, 1, [Record(b"next")])])
        assert _row(store, branch).branch.owner == "ann"

    def test_of_racing_claims_one_wins_for_good(self, store: Store) -> None:
        branch = _create(store, "s").branch

        def claim(owner: str) -> str | None:
            assert isinstance(store, Claimable)
            store.set_owner(branch.id, owner)
            return _row(store, branch).branch.owner

        with ThreadPoolExecutor(8) as threads:
            [winner] = set(threads.map(claim, "abcdefgh"))
        assert winner in list("abcdefgh")


def _create(store: Store, session: str, **options: Any) -> Row:
    branch = Branch(secrets.randbits(63), _NAMESPACE, session, "main")
    assert store.append([Write(branch, 0, [Record(b"first")], create=True, tip="t", **options)])
    return _row(store, branch)


def _row(store: Store, branch: Branch) -> Row:
    row = store.row(branch.namespace, branch.session, branch.name)
    assert row is not None
    return row
