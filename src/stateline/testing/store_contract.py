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

_NAMESPACE = "contract"
# A negative duration has already elapsed, so no test has to wait.
_LONG, _PAST = 3600, -3600


class StoreContract:
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture."""

    def test_it_has_every_method(self, store: Store) -> None:
        assert isinstance(store, Store)

    def test_what_was_never_written_reads_as_nothing(self, store: Store) -> None:
        assert store.row(_NAMESPACE, "s", "main") is None
        assert store.rows(Query(_NAMESPACE)) == []
        assert store.namespaces() == []
        assert _log(store, _branch()) == []
        assert store.snapshot(1, 9) is None
        assert store.find(1, [1], 9) == {}
        assert store.poll([1], 0) == {}

    def test_a_branch_reads_back_as_it_was_made(self, store: Store) -> None:
        branch = Branch(2**63 - 1, _NAMESPACE, "it's 100% {é} ?😀", "main", owner="Zoë", ttl=1.5)
        assert store.append([Write(branch, 0, [Record(b"a"), Record(b"b")], create=True, tip="b")])
        row = _row(store, branch)
        assert row == Row(branch, 2, row.updated, tip="b")
        assert row.status == "idle"

    def test_names_are_exact_and_namespaces_are_apart(self, store: Store) -> None:
        branches = [_create(store, name) for name in ("s", "S", "s ", "1", "01")]
        branches.append(_create(store, "s", namespace="other"))
        assert [_row(store, branch).branch for branch in branches] == branches
        assert [row.branch for row in store.rows(Query("other"))] == branches[-1:]
        assert store.namespaces() == [_NAMESPACE, "other"]

    def test_each_write_sets_the_tip(self, store: Store) -> None:
        branch, kept = _create(store), Lease("w", "w", _LONG)
        for after, lease in enumerate([None, Lease(None, "w", _LONG), kept, Lease("w", None)], 1):
            assert store.append([Write(branch, after, [Record(b"x")], lease=lease, tip=f"t{after}")])
            assert _row(store, branch).tip == f"t{after}"

    def test_a_store_that_checks_tips_refuses_a_write_after_another_tip(self, store: Store) -> None:
        branch, checks = _branch(), getattr(store, "checks_tips", False)
        assert store.append([WriteAfterTip(branch, 0, [Record(b"a")], create=True, tip="a")])
        assert store.append([WriteAfterTip(branch, 1, [Record(b"b")], tip="b", after_tip="a")])
        assert not (checks and store.append([WriteAfterTip(branch, 2, [Record(b"c")], after_tip="lost")]))
        assert _log(store, branch) == [b"a", b"b"]

    def test_bodies_come_back_byte_for_byte(self, store: Store) -> None:
        bodies = [b"", b"\0", bytes(range(256)), secrets.token_bytes(2**21)]
        branch = _branch()
        assert store.append([Write(branch, 0, [Record(body) for body in bodies], create=True)])
        assert _log(store, branch) == bodies
        assert {type(body) for body in _log(store, branch)} == {bytes}

    def test_a_taken_name_is_refused(self, store: Store) -> None:
        first = _create(store)
        assert not store.append([Write(_branch(), 0, [Record(b"x")], create=True)])
        assert not store.append([Write(first, 1, [Record(b"x")], create=True)])
        assert _row(store, first).branch == first
        assert _log(store, first) == [b"first"]

    def test_an_append_needs_the_head_that_it_names(self, store: Store) -> None:
        branch = _create(store)
        assert not _add(store, branch, 0)
        assert not _add(store, branch, 2)
        assert not _add(store, _branch(), 1)  # This branch has the same name but another id.
        assert _add(store, branch, 1)
        assert _log(store, branch) == [b"first", b"next"]

    def test_a_write_without_records_changes_only_the_row(self, store: Store) -> None:
        branch = _create(store)
        assert store.append([])
        assert store.append([Write(branch, 1, [], waiting=True)])
        assert not store.append([Write(branch, 0, [])])
        row = _row(store, branch)
        assert (row.version, row.status) == (1, "waiting")

    def test_a_fork_needs_its_parent_and_holds_only_its_own_records(self, store: Store) -> None:
        parent = _create(store)
        assert not store.append([Write(_branch(name="b", parent=_branch().id, base=1), 1, [], create=True)])
        fork = _branch(name="b", parent=parent.id, base=1)
        assert store.append([Write(fork, 1, [], create=True)])
        assert _row(store, fork)[:2] == (fork, 1)
        assert _add(store, fork, 1)
        assert store.read(fork.id, 0, 9, limit=9) == [(2, b"next")]
        assert _row(store, parent).version == 1

    def test_several_writes_land_together_or_not_at_all(self, store: Store) -> None:
        a, b, new = _create(store, "a"), _create(store, "b"), _branch("new")
        before = store.rows(Query(_NAMESPACE))
        writes = [
            Write(a, 1, [Record(b"x", [7], snapshot=b"s")], lease=Lease(None, "w", _LONG)),
            Write(new, 0, [Record(b"y")], create=True),
        ]
        assert not store.append([*writes, Write(b, 0, [Record(b"z")])])
        assert store.rows(Query(_NAMESPACE)) == before
        assert (_log(store, a), store.find(a.id, [7], 9), store.snapshot(a.id, 9)) == ([b"first"], {}, None)
        assert store.append([*writes, Write(b, 1, [Record(b"z")])])
        assert [_log(store, branch)[-1] for branch in (a, new, b)] == [b"x", b"y", b"z"]

    def test_a_write_sees_those_before_it_in_the_same_append(self, store: Store) -> None:
        main = _branch()
        fork = _branch(name="b", parent=main.id, base=2)
        first, second = Write(main, 0, [Record(b"a")], create=True), Write(main, 1, [Record(b"b")])
        assert store.append([first, second, Write(fork, 2, [], create=True)])
        assert store.poll([main.id, fork.id], 0) == {main.id: 2, fork.id: 2}

    def test_a_failure_is_a_store_error_and_changes_nothing(self, store: Store) -> None:
        branch = _create(store)
        try:
            store.append(
                [Write(branch, 1, [Record(b"x")]), Write(_branch("t")._replace(id=2**70), 0, [], True)]
            )
        except StoreError:
            assert _log(store, branch) == [b"first"]
        else:  # This store accepts ids wider than 64 bits.
            assert _log(store, branch) == [b"first", b"x"]

    def test_racing_threads_lose_no_append(self, store: Store) -> None:
        branch = _create(store)

        def write(number: int) -> tuple[int, bytes]:
            while True:
                head, body = _row(store, branch).version, b"%d" % number
                if store.append([Write(branch, head, [Record(body)])]):
                    return head + 1, body

        with ThreadPoolExecutor(8) as pool:
            committed = sorted(pool.map(write, range(80)), reverse=True)
        assert store.read(branch.id, 1, 999, limit=999) == committed

    def test_a_racing_thread_that_is_refused_leaves_no_part_behind(self, store: Store) -> None:
        shared, own = _create(store), [_branch(f"own{number}") for number in range(16)]

        def write(branch: Branch) -> bool:
            return store.append([Write(branch, 0, [], create=True), Write(shared, 1, [Record(b"won")])])

        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(write, own))
        assert won.count(True) == 1
        assert list(store.poll([branch.id for branch in own], 0)) == [own[won.index(True)].id]

    def test_one_of_many_racing_threads_gets_a_name_or_a_lease(self, store: Store) -> None:
        branch = _create(store)
        creations = [[Write(_branch("new"), 0, [], create=True)] for _ in range(16)]
        claims = [[Write(branch, 1, [], lease=Lease(None, f"w{n}", _LONG))] for n in range(16)]
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(store.append, creations)) == 1
            assert sum(pool.map(store.append, claims)) == 1

    def test_read_gives_the_newest_of_a_range(self, store: Store) -> None:
        branch = _branch()
        records = [Record(b"%d" % version, has_messages=version % 3 == 0) for version in range(1, 11)]
        assert store.append([Write(branch, 0, records, create=True)])
        assert store.read(branch.id, 2, 5, limit=9) == [(5, b"5"), (4, b"4"), (3, b"3")]
        assert store.read(branch.id, 0, 99, limit=2) == [(10, b"10"), (9, b"9")]
        assert store.read(branch.id, 0, 99, limit=2, messages_only=True) == [(9, b"9"), (6, b"6")]
        assert store.read(branch.id, 5, 5, limit=9) == []

    def test_snapshot_gives_the_newest_up_to_a_version(self, store: Store) -> None:
        branch = _branch()
        records = [Record(b"", snapshot=snapshot) for snapshot in (None, b"two", None, b"", None)]
        assert store.append([Write(branch, 0, records, create=True)])
        found = [store.snapshot(branch.id, upto) for upto in range(1, 6)]
        assert found == [None, (2, b"two"), (2, b"two"), (4, b""), (4, b"")]

    def test_find_gives_the_newest_version_with_each_mark(self, store: Store) -> None:
        branch, other, low, high = _branch(), _create(store, "other"), -(2**63), 2**63 - 1
        many = range(100, 1400)
        records = [Record(b"", [low, 0]), Record(b"", [high, 0]), Record(b"", many)]
        assert store.append([Write(branch, 0, records, create=True)])
        assert store.find(branch.id, [low, high, 0, 1], 9) == {low: 1, high: 2, 0: 2}
        assert store.find(branch.id, [high, 0], 1) == {0: 1}
        assert store.find(branch.id, many, 9) == dict.fromkeys(many, 3)
        assert store.find(branch.id, [], 9) == store.find(other.id, [0], 9) == {}

    def test_a_live_lease_is_changed_by_its_holder_alone(self, store: Store) -> None:
        branch = _create(store, lease=Lease(None, "a", _LONG))
        row = _row(store, branch)
        assert (row.holder, row.lapsed, row.status) == ("a", False, "running")
        for lease in (Lease(None, "b", _LONG), Lease("b", "b", _LONG), Lease("b", None)):
            assert not _add(store, branch, 1, lease=lease)
        assert _add(store, branch, 1, lease=Lease("a", "b", _LONG))
        assert _add(store, branch, 2, lease=Lease("b", None))
        row = _row(store, branch)
        assert (row.holder, row.lapsed, row.status) == (None, False, "idle")

    def test_a_write_without_a_lease_passes_and_leaves_it(self, store: Store) -> None:
        branch = _create(store, lease=Lease(None, "a", _LONG))
        assert _add(store, branch, 1)
        assert _lease(store, branch) == ("a", False)

    def test_a_lapsed_lease_can_be_taken_and_its_old_holder_is_refused(self, store: Store) -> None:
        branch = _create(store, lease=Lease(None, "a", _PAST))
        assert _lease(store, branch) == ("a", True)
        assert _add(store, branch, 1, lease=Lease(None, "b", _LONG))
        assert not _add(store, branch, 2, lease=Lease("a", "a", _LONG))

    def test_renew_extends_only_leases_that_are_still_held(self, store: Store) -> None:
        mine, theirs = (_create(store, name, lease=Lease(None, name, _PAST)) for name in "ab")
        free, before = _create(store, "free"), _row(store, mine)
        store.renew({})
        store.renew({(branch.id, "a"): _LONG for branch in (mine, theirs, free, _branch())})
        assert _row(store, mine) == before._replace(lapsed=False)
        assert _lease(store, theirs) == ("b", True)
        assert _row(store, free).holder is None

    def test_rows_come_by_latest_activity(self, store: Store) -> None:
        a, _, _ = (_create(store, name) for name in "abc")
        before = _row(store, a).updated
        time.sleep(0.02)  # The store's clock may be coarse.
        assert _add(store, a, 1)
        rows = _rows(store)
        assert rows[0].branch == a and rows[0].updated > before
        assert rows == sorted(rows, key=lambda row: (row.updated, row.branch.id), reverse=True)

    def test_pages_have_no_gap_or_repeat(self, store: Store) -> None:
        assert store.append([Write(_branch(f"s{number}"), 0, [], create=True) for number in range(25)])
        everything, paged = _rows(store), _rows(store, limit=4)
        assert (len(everything), len(paged), _rows(store, limit=0)) == (25, 4, [])
        while page := _rows(store, limit=4, before=(paged[-1].updated, paged[-1].branch.id)):
            paged += page
            assert len(paged) <= 25
            _create(store, f"later{len(paged)}")
        assert paged == everything

    def test_rows_are_picked_by_session_name_and_owner(self, store: Store) -> None:
        _create(store, "a", owner="ann")
        _create(store, "b", name="side", owner="ann")
        _create(store, "c", owner="bob")
        _create(store, "d")
        assert _sessions(store, session="b") == {"b"}
        assert _sessions(store, name="main") == {"a", "c", "d"}
        assert _sessions(store, owner="ann") == {"a", "b"}
        assert _sessions(store, owner="ann", name="main") == {"a"}
        assert _sessions(store, owner="") == set()

    def test_rows_are_picked_by_status(self, store: Store) -> None:
        _create(store, "idle")
        _create(store, "waiting", waiting=True)
        _create(store, "running", lease=Lease(None, "w", _LONG))
        _create(store, "both", lease=Lease(None, "w", _PAST), waiting=True)
        assert _sessions(store, status="idle") == {"idle"}
        assert _sessions(store, status="waiting") == {"waiting"}
        assert _sessions(store, status="running") == {"running", "both"}
        assert _sessions(store, waiting=True) == {"waiting", "both"}

    def test_due_rows_have_a_lapsed_lease_or_a_past_wake_time(self, store: Store) -> None:
        _create(store, "live", lease=Lease(None, "w", _LONG), wake=_LONG)
        _create(store, "lapsed", lease=Lease(None, "w", _PAST))
        _create(store, "both", lease=Lease(None, "w", _PAST), wake=_PAST, waiting=True)
        _create(store, "elsewhere", namespace="other", wake=_PAST)
        woken = _create(store, "woken", wake=_PAST)
        assert sorted(row.branch.session for row in _rows(store, due=True)) == ["both", "lapsed", "woken"]
        assert _add(store, woken, 1)  # Each write sets the wake time anew.
        assert _sessions(store, due=True) == {"lapsed", "both"}

    def test_expired_rows_have_outlived_their_ttl(self, store: Store) -> None:
        for name, ttl in {"old": _PAST, "young": _LONG, "lasting": None}.items():
            _create(store, name, ttl=ttl)
        assert _sessions(store, expired=True) == {"old"}

    def test_poll_gives_the_versions_of_the_branches_that_exist(self, store: Store) -> None:
        a, b = _create(store, "a"), _create(store, "b")
        assert _add(store, b, 1)
        assert store.poll([*range(1200), a.id, b.id], 0.01) == {a.id: 1, b.id: 2}
        assert store.poll([], 0) == {}

    def test_erase_leaves_nothing_of_a_branch_and_frees_its_name(self, store: Store) -> None:
        branch, kept = _create(store), _create(store, "kept", lease=Lease(None, "w", _LONG), waiting=True)
        assert store.append([Write(branch, 1, [Record(b"x", [7], snapshot=b"s")])])
        row, others = _row(store, branch), [_row(store, kept)]
        assert store.erase([row])
        assert (_rows(store), _log(store, kept)) == (others, [b"first"])
        assert _log(store, branch) == []
        assert (store.find(branch.id, [7], 9), store.snapshot(branch.id, 9)) == ({}, None)
        assert _log(store, _create(store)) == [b"first"]
        assert not _add(store, branch, 2)
        assert not store.erase([row])
        assert store.erase([])

    def test_erase_takes_nothing_if_a_branch_has_moved(self, store: Store) -> None:
        a, b = _create(store, "a"), _create(store, "b")
        rows = [_row(store, a), _row(store, b)]
        assert _add(store, b, 1)
        assert not store.erase(rows)
        assert (_sessions(store), _log(store, a)) == ({"a", "b"}, [b"first"])

    def test_erase_never_leaves_a_fork_without_its_parent(self, store: Store) -> None:
        parent = _create(store)
        fork = _create(store, name="b", parent=parent.id, base=1)
        assert not store.erase([_row(store, parent)])
        assert store.erase([_row(store, parent), _row(store, fork)])
        assert _rows(store) == []

    def test_it_works_again_after_close(self, store: Store) -> None:
        branch = _create(store)
        store.close()
        store.close()
        assert _add(store, branch, 1)
        assert _log(store, branch) == [b"first", b"next"]


def _branch(session: str = "s", *, namespace: str = _NAMESPACE, name: str = "main", **fields: Any) -> Branch:
    return Branch(secrets.randbits(63), namespace, session, name, **fields)


def _create(store: Store, session: str = "s", **options: Any) -> Branch:
    """Create a branch with one record. The options are fields of `Branch` or of `Write`."""
    branch = _branch(session, **{key: options.pop(key) for key in Branch._fields if key in options})
    assert store.append([Write(branch, branch.base, [Record(b"first")], create=True, **options)])
    return branch


def _add(store: Store, branch: Branch, after: int, *, lease: Lease | None = None) -> bool:
    return store.append([Write(branch, after, [Record(b"next")], lease=lease)])


def _row(store: Store, branch: Branch) -> Row:
    row = store.row(branch.namespace, branch.session, branch.name)
    assert row is not None
    return row


def _rows(store: Store, **filters: Any) -> list[Row]:
    return store.rows(Query(_NAMESPACE, **filters))


def _sessions(store: Store, **filters: Any) -> set[str]:
    return {row.branch.session for row in _rows(store, **filters)}


def _lease(store: Store, branch: Branch) -> tuple[str | None, bool]:
    row = _row(store, branch)
    return row.holder, row.lapsed


def _log(store: Store, branch: Branch) -> list[bytes]:
    return [body for _, body in reversed(store.read(branch.id, 0, 999, limit=999))]
