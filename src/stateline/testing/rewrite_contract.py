"""The tests that a `Rewritable` store must pass. Subclass `RewriteContract` as you would `StoreContract`."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stateline.stores import Branch, Lease, Query, Record, Rewritable, Rewrite, Store, Write
from stateline.stores.scanned_backlog import backlog_of
from stateline.testing.contract_helpers import (
    NAMESPACE,
    bodies_of,
    new_branch,
)


class RewriteContract:
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture."""

    def test_it_has_the_method(self, store: Store) -> None:
        assert isinstance(store, Rewritable)

    def test_a_record_is_replaced_whole_and_the_others_stay(self, store: Any) -> None:
        branch, other = _create_with_three_records(store), _create_with_three_records(store, "other")
        new = {1: Record(b"ONE" * 9999, [7], True, b"SNAP"), 2: Record(b"2", [8])}
        assert store.rewrite([Rewrite(branch.id, 3, new)])
        assert bodies_of(store, branch) == [b"ONE" * 9999, b"2", b"three"]
        assert [at for at, _ in store.read(branch.id, 0, 9, limit=9, messages_only=True)] == [1]
        assert store.snapshot(branch.id, 9) == (1, b"SNAP")
        assert store.find(branch.id, [1, 2, 3, 7, 8], 9) == {3: 3, 7: 1, 8: 2}
        assert (bodies_of(store, other), store.find(other.id, [2], 9)) == ([b"one", b"two", b"three"], {2: 2})

    def test_the_row_stays_as_it_is_and_no_follower_hears(self, store: Any) -> None:
        branch = _create_with_three_records(
            store, lease=Lease(None, "w", 3600), waiting=True, wake=-1, tip="t"
        )
        (backlog := backlog_of(store)).follow(NAMESPACE, "crm")
        before = store.rows(Query(NAMESPACE, due=True))
        assert store.rewrite([Rewrite(branch.id, 3, {3: Record(b"new")})])
        assert (len(before), store.rows(Query(NAMESPACE, due=True))) == (1, before)
        assert backlog.lags(NAMESPACE, "crm") == []

    def test_the_writes_land_with_the_rewrites(self, store: Any) -> None:
        branch = _create_with_three_records(store)
        (backlog := backlog_of(store)).follow(NAMESPACE, "crm")
        assert store.rewrite(
            [Rewrite(branch.id, 3, {1: Record(b"1")})], [Write(branch, 3, [Record(b"four")])]
        )
        assert bodies_of(store, branch) == [b"1", b"two", b"three", b"four"]
        assert [(lag.delivered, lag.newest) for lag in backlog.lags(NAMESPACE, "crm")] == [(3, 4)]

    def test_nothing_changes_if_any_condition_fails(self, store: Any) -> None:
        branch, other = _create_with_three_records(store), _create_with_three_records(store, "other")
        fork = Branch(secrets.randbits(63), NAMESPACE, "other", "fork", other.id, 3)
        assert store.append([Write(fork, 3, [], create=True)])
        good, write = Rewrite(branch.id, 3, {2: Record(b"new")}), Write(branch, 3, [Record(b"four")])
        for bad in (Rewrite(other.id, 2, {}), Rewrite(other.id, 3, {}, children=0), Rewrite(1, 3, {})):
            assert not store.rewrite([good, bad], [write])
        assert not store.rewrite([good], [Write(other, 2, [Record(b"late")])])
        assert (bodies_of(store, branch), store.find(branch.id, [2], 9)) == (
            [b"one", b"two", b"three"],
            {2: 2},
        )
        assert store.rewrite([good, Rewrite(other.id, 3, {}, children=1)], [write])

    def test_of_racing_rewrites_and_appends_one_wins(self, store: Any) -> None:
        branch = _create_with_three_records(store)

        def race(number: int) -> bool:
            write = Write(branch, 3, [Record(body := b"%d" % number)])
            rewrite = Rewrite(branch.id, 3, {1: Record(body)})
            return bool(store.append([write]) if number % 4 == 3 else store.rewrite([rewrite], [write]))

        with ThreadPoolExecutor(8) as pool:
            [winner] = [number for number, won in enumerate(pool.map(race, range(8))) if won]
        first, *_, last = bodies_of(store, branch)
        assert (first, last) == (b"one" if winner % 4 == 3 else last, b"%d" % winner)

    def test_a_rewritten_branch_can_be_erased(self, store: Any) -> None:
        branch = _create_with_three_records(store)
        assert store.rewrite([Rewrite(branch.id, 3, {1: Record(b"1", [7])})]) and store.erase([])
        assert store.erase(store.rows(Query(NAMESPACE)))
        assert (bodies_of(store, branch), store.find(branch.id, [7], 9)) == ([], {})


def _create_with_three_records(store: Store, session: str = "s", **options: Any) -> Branch:
    branch = new_branch(session)
    records = [Record(b"one", [1]), Record(b"two", [2], True, b"snapshot"), Record(b"three", [3])]
    assert store.append([Write(branch, 0, records, create=True, **options)])
    return branch
