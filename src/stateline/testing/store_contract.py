"""The tests that any `Store` must pass.

    class TestMyStore(StoreContract):
        @pytest.fixture
        def store(self):
            return MyStore(...)  # The store must be empty.

To see the values in a failed assertion, call `pytest.register_assert_rewrite("stateline.testing")`
before importing this.
"""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stateline.state.errors import StoreError
from stateline.stores import Branch, Lease, Query, Record, Row, Store, Write
from stateline.stores.base import WriteAfterTip
from stateline.testing.contract_helpers import (
    LONG,
    NAMESPACE,
    PAST,
    bodies_of,
    create_branch,
    new_branch,
    row_of,
)


class StoreContract:
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture."""

    def test_it_has_every_method(self, store: Store) -> None:
        assert isinstance(store, Store)

    def test_what_was_never_written_reads_as_nothing(self, store: Store) -> None:
        assert store.row(NAMESPACE, "s", "main") is None
        assert store.rows(Query(NAMESPACE)) == []
        assert store.namespaces() == []
        assert bodies_of(store, new_branch()) == []
        assert store.snapshot(1, 9) is None
        assert store.find(1, [1], 9) == {}
        assert store.poll([1], 0) == {}

    def test_a_branch_reads_back_as_it_was_made(self, store: Store) -> None:
        branch = Branch(2**63 - 1, NAMESPACE, "it's 100% {é} ?😀", "main", owner="Zoë", ttl=1.5)
        assert store.append([Write(branch, 0, [Record(b"a"), Record(b"b")], create=True, tip="b")])
        row = row_of(store, branch)
        assert row == Row(branch, 2, row.updated, tip="b")
        assert row.status == "idle"

    def test_names_are_exact_and_namespaces_are_apart(self, store: Store) -> None:
        branches = [create_branch(store, name) for name in ("s", "S", "s ", "1", "01")]
        branches.append(create_branch(store, "s", namespace="other"))
        assert [row_of(store, branch).branch for branch in branches] == branches
        assert [row.branch for row in store.rows(Query("other"))] == branches[-1:]
        assert store.namespaces() == [NAMESPACE, "other"]

    def test_each_write_sets_the_tip(self, store: Store) -> None:
        branch, kept = create_branch(store), Lease("w", "w", LONG)
        for after, lease in enumerate([None, Lease(None, "w", LONG), kept, Lease("w", None)], 1):
            assert store.append([Write(branch, after, [Record(b"x")], lease=lease, tip=f"t{after}")])
            assert row_of(store, branch).tip == f"t{after}"

    def test_a_store_that_checks_tips_refuses_a_write_after_another_tip(self, store: Store) -> None:
        branch, checks = new_branch(), getattr(store, "checks_tips", False)
        assert store.append([WriteAfterTip(branch, 0, [Record(b"a")], create=True, tip="a")])
        assert store.append([WriteAfterTip(branch, 1, [Record(b"b")], tip="b", after_tip="a")])
        assert not (checks and store.append([WriteAfterTip(branch, 2, [Record(b"c")], after_tip="lost")]))
        assert bodies_of(store, branch) == [b"a", b"b"]

    def test_bodies_come_back_byte_for_byte(self, store: Store) -> None:
        bodies = [b"", b"\0", bytes(range(256)), secrets.token_bytes(2**21)]
        branch = new_branch()
        assert store.append([Write(branch, 0, [Record(body) for body in bodies], create=True)])
        assert bodies_of(store, branch) == bodies
        assert {type(body) for body in bodies_of(store, branch)} == {bytes}

    def test_a_taken_name_is_refused(self, store: Store) -> None:
        first = create_branch(store)
        assert not store.append([Write(new_branch(), 0, [Record(b"x")], create=True)])
        assert not store.append([Write(first, 1, [Record(b"x")], create=True)])
        assert row_of(store, first).branch == first
        assert bodies_of(store, first) == [b"first"]

    def test_an_append_needs_the_head_that_it_names(self, store: Store) -> None:
        branch = create_branch(store)
        assert not _add(store, branch, 0)
        assert not _add(store, branch, 2)
        assert not _add(store, new_branch(), 1)  # This branch has the same name but another id.
        assert _add(store, branch, 1)
        assert bodies_of(store, branch) == [b"first", b"next"]

    def test_a_write_without_records_changes_only_the_row(self, store: Store) -> None:
        branch = create_branch(store)
        assert store.append([])
        assert store.append([Write(branch, 1, [], waiting=True)])
        assert not store.append([Write(branch, 0, [])])
        row = row_of(store, branch)
        assert (row.version, row.status) == (1, "waiting")

    def test_a_fork_needs_its_parent_and_holds_only_its_own_records(self, store: Store) -> None:
        parent = create_branch(store)
        assert not store.append(
            [Write(new_branch(name="b", parent=new_branch().id, base=1), 1, [], create=True)]
        )
        fork = new_branch(name="b", parent=parent.id, base=1)
        assert store.append([Write(fork, 1, [], create=True)])
        assert row_of(store, fork)[:2] == (fork, 1)
        assert _add(store, fork, 1)
        assert store.read(fork.id, 0, 9, limit=9) == [(2, b"next")]
        assert row_of(store, parent).version == 1

    def test_several_writes_land_together_or_not_at_all(self, store: Store) -> None:
        a, b, new = create_branch(store, "a"), create_branch(store, "b"), new_branch("new")
        before = store.rows(Query(NAMESPACE))
        writes = [
            Write(a, 1, [Record(b"x", [7], snapshot=b"s")], lease=Lease(None, "w", LONG)),
            Write(new, 0, [Record(b"y")], create=True),
        ]
        assert not store.append([*writes, Write(b, 0, [Record(b"z")])])
        assert store.rows(Query(NAMESPACE)) == before
        assert (bodies_of(store, a), store.find(a.id, [7], 9), store.snapshot(a.id, 9)) == (
            [b"first"],
            {},
            None,
        )
        assert store.append([*writes, Write(b, 1, [Record(b"z")])])
        assert [bodies_of(store, branch)[-1] for branch in (a, new, b)] == [b"x", b"y", b"z"]

    def test_a_write_sees_those_before_it_in_the_same_append(self, store: Store) -> None:
        main = new_branch()
        fork = new_branch(name="b", parent=main.id, base=2)
        first, second = Write(main, 0, [Record(b"a")], create=True), Write(main, 1, [Record(b"b")])
        assert store.append([first, second, Write(fork, 2, [], create=True)])
        assert store.poll([main.id, fork.id], 0) == {main.id: 2, fork.id: 2}

    def test_a_failure_is_a_store_error_and_changes_nothing(self, store: Store) -> None:
        branch = create_branch(store)
        try:
            store.append(
                [Write(branch, 1, [Record(b"x")]), Write(new_branch("t")._replace(id=2**70), 0, [], True)]
            )
        except StoreError:
            assert bodies_of(store, branch) == [b"first"]
        else:  # This store accepts ids wider than 64 bits.
            assert bodies_of(store, branch) == [b"first", b"x"]

    def test_racing_threads_lose_no_append(self, store: Store) -> None:
        branch = create_branch(store)

        def write(number: int) -> tuple[int, bytes]:
            while True:
                head, body = row_of(store, branch).version, b"%d" % number
                if store.append([Write(branch, head, [Record(body)])]):
                    return head + 1, body

        with ThreadPoolExecutor(8) as pool:
            committed = sorted(pool.map(write, range(80)), reverse=True)
        assert store.read(branch.id, 1, 999, limit=999) == committed

    def test_a_racing_thread_that_is_refused_leaves_no_part_behind(self, store: Store) -> None:
        shared, own = create_branch(store), [new_branch(f"own{number}") for number in range(16)]

        def write(branch: Branch) -> bool:
            return store.append([Write(branch, 0, [], create=True), Write(shared, 1, [Record(b"won")])])

        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(write, own))
        assert won.count(True) == 1
        assert list(store.poll([branch.id for branch in own], 0)) == [own[won.index(True)].id]

    def test_one_of_many_racing_threads_gets_a_name_or_a_lease(self, store: Store) -> None:
        branch = create_branch(store)
        creations = [[Write(new_branch("new"), 0, [], create=True)] for _ in range(16)]
        claims = [[Write(branch, 1, [], lease=Lease(None, f"w{n}", LONG))] for n in range(16)]
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(store.append, creations)) == 1
            assert sum(pool.map(store.append, claims)) == 1

    def test_read_gives_the_newest_of_a_range(self, store: Store) -> None:
        branch = new_branch()
        records = [Record(b"%d" % version, has_messages=version % 3 == 0) for version in range(1, 11)]
        assert store.append([Write(branch, 0, records, create=True)])
        assert store.read(branch.id, 2, 5, limit=9) == [(5, b"5"), (4, b"4"), (3, b"3")]
        assert store.read(branch.id, 0, 99, limit=2) == [(10, b"10"), (9, b"9")]
        assert store.read(branch.id, 0, 99, limit=2, messages_only=True) == [(9, b"9"), (6, b"6")]
        assert store.read(branch.id, 5, 5, limit=9) == []

    def test_snapshot_gives_the_newest_up_to_a_version(self, store: Store) -> None:
        branch = new_branch()
        records = [Record(b"", snapshot=snapshot) for snapshot in (None, b"two", None, b"", None)]
        assert store.append([Write(branch, 0, records, create=True)])
        found = [store.snapshot(branch.id, upto) for upto in range(1, 6)]
        assert found == [None, (2, b"two"), (2, b"two"), (4, b""), (4, b"")]

    def test_find_gives_the_newest_version_with_each_mark(self, store: Store) -> None:
        branch, other, low, high = new_branch(), create_branch(store, "other"), -(2**63), 2**63 - 1
        many = range(100, 1400)
        records = [Record(b"", [low, 0]), Record(b"", [high, 0]), Record(b"", many)]
        assert store.append([Write(branch, 0, records, create=True)])
        assert store.find(branch.id, [low, high, 0, 1], 9) == {low: 1, high: 2, 0: 2}
        assert store.find(branch.id, [high, 0], 1) == {0: 1}
        assert store.find(branch.id, many, 9) == dict.fromkeys(many, 3)
        assert store.find(branch.id, [], 9) == store.find(other.id, [0], 9) == {}

    def test_a_live_lease_is_changed_by_its_holder_alone(self, store: Store) -> None:
        branch = create_branch(store, lease=Lease(None, "a", LONG))
        row = row_of(store, branch)
        assert (row.holder, row.lapsed, row.status) == ("a", False, "running")
        for lease in (Lease(None, "b", LONG), Lease("b", "b", LONG), Lease("b", None)):
            assert not _add(store, branch, 1, lease=lease)
        assert _add(store, branch, 1, lease=Lease("a", "b", LONG))
        assert _add(store, branch, 2, lease=Lease("b", None))
        row = row_of(store, branch)
        assert (row.holder, row.lapsed, row.status) == (None, False, "idle")

    def test_a_write_without_a_lease_passes_and_leaves_it(self, store: Store) -> None:
        branch = create_branch(store, lease=Lease(None, "a", LONG))
        assert _add(store, branch, 1)
        assert _lease(store, branch) == ("a", False)

    def test_a_lapsed_lease_can_be_taken_and_its_old_holder_is_refused(self, store: Store) -> None:
        branch = create_branch(store, lease=Lease(None, "a", PAST))
        assert _lease(store, branch) == ("a", True)
        assert _add(store, branch, 1, lease=Lease(None, "b", LONG))
        assert not _add(store, branch, 2, lease=Lease("a", "a", LONG))

    def test_renew_extends_only_leases_that_are_still_held(self, store: Store) -> None:
        mine, theirs = (create_branch(store, name, lease=Lease(None, name, PAST)) for name in "ab")
        free, before = create_branch(store, "free"), row_of(store, mine)
        store.renew({})
        store.renew({(branch.id, "a"): LONG for branch in (mine, theirs, free, new_branch())})
        assert row_of(store, mine) == before._replace(lapsed=False)
        assert _lease(store, theirs) == ("b", True)
        assert row_of(store, free).holder is None

    def test_rows_come_by_latest_activity(self, store: Store) -> None:
        a, _, _ = (create_branch(store, name) for name in "abc")
        before = row_of(store, a).updated
        time.sleep(0.02)  # The store's clock may be coarse.
        assert _add(store, a, 1)
        rows = _rows(store)
        assert rows[0].branch == a and rows[0].updated > before
        assert rows == sorted(rows, key=lambda row: (row.updated, row.branch.id), reverse=True)

    def test_pages_have_no_gap_or_repeat(self, store: Store) -> None:
        assert store.append([Write(new_branch(f"s{number}"), 0, [], create=True) for number in range(25)])
        everything, paged = _rows(store), _rows(store, limit=4)
        assert (len(everything), len(paged), _rows(store, limit=0)) == (25, 4, [])
        while page := _rows(store, limit=4, before=(paged[-1].updated, paged[-1].branch.id)):
            paged += page
            assert len(paged) <= 25
            create_branch(store, f"later{len(paged)}")
        assert paged == everything

    def test_rows_are_picked_by_session_name_and_owner(self, store: Store) -> None:
        create_branch(store, "a", owner="ann")
        create_branch(store, "b", name="side", owner="ann")
        create_branch(store, "c", owner="bob")
        create_branch(store, "d")
        assert _sessions(store, session="b") == {"b"}
        assert _sessions(store, name="main") == {"a", "c", "d"}
        assert _sessions(store, owner="ann") == {"a", "b"}
        assert _sessions(store, owner="ann", name="main") == {"a"}
        assert _sessions(store, owner="") == set()

    def test_rows_are_picked_by_status(self, store: Store) -> None:
        create_branch(store, "idle")
        create_branch(store, "waiting", waiting=True)
        create_branch(store, "running", lease=Lease(None, "w", LONG))
        create_branch(store, "both", lease=Lease(None, "w", PAST), waiting=True)
        assert _sessions(store, status="idle") == {"idle"}
        assert _sessions(store, status="waiting") == {"waiting"}
        assert _sessions(store, status="running") == {"running", "both"}
        assert _sessions(store, waiting=True) == {"waiting", "both"}

    def test_due_rows_have_a_lapsed_lease_or_a_past_wake_time(self, store: Store) -> None:
        create_branch(store, "live", lease=Lease(None, "w", LONG), wake=LONG)
        create_branch(store, "lapsed", lease=Lease(None, "w", PAST))
        create_branch(store, "both", lease=Lease(None, "w", PAST), wake=PAST, waiting=True)
        create_branch(store, "elsewhere", namespace="other", wake=PAST)
        woken = create_branch(store, "woken", wake=PAST)
        assert sorted(row.branch.session for row in _rows(store, due=True)) == ["both", "lapsed", "woken"]
        assert _add(store, woken, 1)  # Each write sets the wake time anew.
        assert _sessions(store, due=True) == {"lapsed", "both"}

    def test_expired_rows_have_outlived_their_ttl(self, store: Store) -> None:
        for name, ttl in {"old": PAST, "young": LONG, "lasting": None}.items():
            create_branch(store, name, ttl=ttl)
        assert _sessions(store, expired=True) == {"old"}

    def test_poll_gives_the_versions_of_the_branches_that_exist(self, store: Store) -> None:
        a, b = create_branch(store, "a"), create_branch(store, "b")
        assert _add(store, b, 1)
        assert store.poll([*range(1200), a.id, b.id], 0.01) == {a.id: 1, b.id: 2}
        assert store.poll([], 0) == {}

    def test_erase_leaves_nothing_of_a_branch_and_frees_its_name(self, store: Store) -> None:
        branch, kept = (
            create_branch(store),
            create_branch(store, "kept", lease=Lease(None, "w", LONG), waiting=True),
        )
        assert store.append([Write(branch, 1, [Record(b"x", [7], snapshot=b"s")])])
        row, others = row_of(store, branch), [row_of(store, kept)]
        assert store.erase([row])
        assert (_rows(store), bodies_of(store, kept)) == (others, [b"first"])
        assert bodies_of(store, branch) == []
        assert (store.find(branch.id, [7], 9), store.snapshot(branch.id, 9)) == ({}, None)
        assert bodies_of(store, create_branch(store)) == [b"first"]
        assert not _add(store, branch, 2)
        assert not store.erase([row])
        assert store.erase([])

    def test_erase_takes_nothing_if_a_branch_has_moved(self, store: Store) -> None:
        a, b = create_branch(store, "a"), create_branch(store, "b")
        rows = [row_of(store, a), row_of(store, b)]
        assert _add(store, b, 1)
        assert not store.erase(rows)
        assert (_sessions(store), bodies_of(store, a)) == ({"a", "b"}, [b"first"])

    def test_erase_never_leaves_a_fork_without_its_parent(self, store: Store) -> None:
        parent = create_branch(store)
        fork = create_branch(store, name="b", parent=parent.id, base=1)
        assert not store.erase([row_of(store, parent)])
        assert store.erase([row_of(store, parent), row_of(store, fork)])
        assert _rows(store) == []

    def test_it_works_again_after_close(self, store: Store) -> None:
        branch = create_branch(store)
        store.close()
        store.close()
        assert _add(store, branch, 1)
        assert bodies_of(store, branch) == [b"first", b"next"]


def _add(store: Store, branch: Branch, after: int, *, lease: Lease | None = None) -> bool:
    return store.append([Write(branch, after, [Record(b"next")], lease=lease)])


def _rows(store: Store, **filters: Any) -> list[Row]:
    return store.rows(Query(NAMESPACE, **filters))


def _sessions(store: Store, **filters: Any) -> set[str]:
    return {row.branch.session for row in _rows(store, **filters)}


def _lease(store: Store, branch: Branch) -> tuple[str | None, bool]:
    row = row_of(store, branch)
    return row.holder, row.lapsed
