"""The tests that any `Claimable` store must pass.

class TestMyClaims(ClaimContract):
    @pytest.fixture
    def store(self):
        return MyStore(...)  # The store must be empty.
"""

from concurrent.futures import ThreadPoolExecutor

from stateline.stores import Claimable, Lease, Query, Record, Store, Write
from stateline.testing.contract_helpers import LONG, NAMESPACE, create_branch, row_of


class ClaimContract:
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture."""

    def test_an_owner_is_set_once_and_nothing_else_changes(self, store: Store) -> None:
        assert isinstance(store, Claimable)
        before = row_of(store, create_branch(store, "s", tip="t", lease=Lease(None, "w", LONG)))
        other = row_of(store, create_branch(store, "other", tip="t"))
        for owner in ("it's Zoë", "it's Zoë", "bob"):
            store.set_owner(before.branch.id, owner)
        store.close()
        after = row_of(store, before.branch)
        assert after == before._replace(
            branch=before.branch._replace(owner="it's Zoë"), updated=after.updated
        )
        assert store.rows(Query(NAMESPACE, owner="it's Zoë")) == [after]
        assert row_of(store, other.branch) == other

    def test_a_missing_branch_is_no_error(self, store: Store) -> None:
        assert isinstance(store, Claimable)
        store.set_owner(1, "ann")
        assert store.rows(Query(NAMESPACE)) == []

    def test_a_writer_that_does_not_know_the_owner_leaves_it_in_place(self, store: Store) -> None:
        assert isinstance(store, Claimable)
        branch = create_branch(store, "s")
        store.set_owner(branch.id, "ann")
        assert store.append([Write(branch, 1, [Record(b"next")])])
        assert row_of(store, branch).branch.owner == "ann"

    def test_of_racing_claims_one_wins_for_good(self, store: Store) -> None:
        branch = create_branch(store, "s")

        def claim(owner: str) -> str | None:
            assert isinstance(store, Claimable)
            store.set_owner(branch.id, owner)
            return row_of(store, branch).branch.owner

        with ThreadPoolExecutor(8) as threads:
            [winner] = set(threads.map(claim, "abcdefgh"))
        assert winner in list("abcdefgh")
