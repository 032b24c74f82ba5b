"""The tests that any `Backlog` must pass.

    class TestMyBacklog(BacklogContract):
        @pytest.fixture
        def store(self):
            return MyStore(...)  # The store must be empty.

They test the store's attribute `backlog`, or if it has none, the backlog that scans it.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stateline.stores import Backlog, Branch, Lag, Record, Store, Write
from stateline.stores.scanned_backlog import backlog_of
from stateline.testing.contract_helpers import (
    LONG,
    NAMESPACE,
    PAST,
    create_branch,
)


class BacklogContract:
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture."""

    def test_nothing_is_tracked_without_a_follower(self, store: Store) -> None:
        backlog = backlog_of(store)
        create_branch(store)
        backlog.unfollow(NAMESPACE, "crm")
        backlog.renew({})
        assert (backlog.followers(NAMESPACE), _lags(backlog)) == ([], [])

    def test_a_follower_is_behind_only_on_later_commits(self, store: Store) -> None:
        old, _ = create_branch(store, "old"), create_branch(store, "quiet")
        backlog = _following(store)
        assert _lags(backlog) == []
        new = create_branch(store, "new")
        _add(store, old, 2)
        _add(store, old)
        backlog.follow(NAMESPACE, "crm")  # Following again loses nothing.
        assert set(_lags(backlog_of(store))) == {Lag("crm", old, 1, 4), Lag("crm", new, 0, 1)}

    def test_followers_and_namespaces_are_apart(self, store: Store) -> None:
        backlog, name = _following(store), "it's 100% {é} ?"
        backlog.follow(NAMESPACE, name)
        branch, _ = create_branch(store), create_branch(store, namespace="other")
        assert (backlog.followers(NAMESPACE), backlog.followers("other")) == (["crm", name], [])
        _catch_up(backlog)
        assert (_lags(backlog), backlog.lags("other", "crm")) == ([], [])
        assert backlog.lags(NAMESPACE, name) == [Lag(name, branch, 0, 1)]

    def test_a_fork_is_tracked_from_its_base(self, store: Store) -> None:
        parent = create_branch(store)
        backlog, fork = _following(store), Branch(secrets.randbits(63), NAMESPACE, "s", "side", parent.id, 1)
        assert store.append([Write(fork, 1, [], create=True)])
        assert _lags(backlog) == []
        _add(store, fork)
        assert _lags(backlog) == [Lag("crm", fork, 1, 2)]

    def test_an_append_that_adds_no_commit_leaves_no_lag(self, store: Store) -> None:
        a, b = create_branch(store, "a"), create_branch(store, "b")
        backlog = _following(store)
        assert store.append([Write(a, 1, [], waiting=True)])
        assert not store.append([Write(a, 1, [Record(b"x")]), Write(b, 0, [Record(b"x")])])
        assert _lags(backlog) == []

    def test_lags_are_picked_by_session_and_limited(self, store: Store) -> None:
        backlog = _following(store)
        a, _, _ = (create_branch(store, name) for name in "abc")
        assert (_lags(backlog, session="a"), _lags(backlog, session="x")) == ([Lag("crm", a, 0, 1)], [])
        assert [len(_lags(backlog, limit=limit)) for limit in (None, 2)] == [3, 2]

    def test_a_held_lag_is_not_due_and_cannot_be_taken(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, held := lag._replace(holder="a"), LONG)
        assert (_lags(backlog), _lags(backlog, due=True)) == ([held], [])
        assert not any(backlog.move(old, lag._replace(holder="b"), LONG) for old in (lag, held))

    def test_a_lapsed_hold_can_be_taken_and_its_old_holder_is_refused(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, held := lag._replace(holder="a"), PAST)
        assert _lags(backlog, due=True) == [held]
        assert backlog.move(held, taken := lag._replace(holder="b"), LONG)
        assert not backlog.move(held, lag._replace(delivered=1))
        assert _lags(backlog) == [taken]

    def test_renew_extends_only_a_hold_that_is_still_held(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, held := lag._replace(holder="a"), PAST)
        backlog.renew({(lag.branch.id, "b"): LONG})
        assert _lags(backlog, due=True) == [held]
        backlog.renew({(lag.branch.id, "a"): LONG})
        assert _lags(backlog, due=True) == []

    def test_progress_is_kept_and_a_stale_move_is_refused(self, store: Store) -> None:
        backlog = _following(store)
        _add(store, create_branch(store), 2)
        [lag] = _lags(backlog)
        assert backlog.move(lag, moved := lag._replace(delivered=1))
        assert not backlog.move(lag, lag._replace(delivered=3))
        assert _lags(backlog_of(store), due=True) == [moved]

    def test_a_commit_during_a_delivery_is_not_lost_when_it_ends(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, held := lag._replace(holder="a"), LONG)
        _add(store, lag.branch)
        assert _lags(backlog, due=True) == []
        assert backlog.move(held, lag._replace(delivered=1))
        assert _lags(backlog, due=True) == [Lag("crm", lag.branch, 1, 2)]

    def test_a_lag_that_has_ended_begins_again_at_the_next_commit(self, store: Store) -> None:
        backlog, lag = _behind(store)
        _catch_up(backlog)
        assert _lags(backlog) == [] and not backlog.move(lag, lag._replace(holder="late"), LONG)
        _add(store, lag.branch)
        assert _lags(backlog, due=True) == [Lag("crm", lag.branch, 1, 2)]

    def test_a_pause_outlasts_new_commits_and_can_be_ended(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, lag._replace(attempts=2, error="No."), LONG)
        _add(store, lag.branch)
        [failed] = _lags(backlog)
        assert (failed, _lags(backlog, due=True)) == (Lag("crm", lag.branch, 0, 2, "", 2, "No."), [])
        assert not backlog.move(failed, failed._replace(holder="a"), LONG)
        assert backlog.move(failed, failed)
        assert _lags(backlog, due=True) == [failed]

    def test_lags_that_have_failed_crowd_out_no_new_one(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, lag._replace(attempts=1), PAST)
        new = create_branch(store, "new")
        assert _lags(backlog, due=True, limit=1) == [Lag("crm", new, 0, 1)]

    def test_a_lag_is_erased_with_its_branch(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert (row := store.row(NAMESPACE, "s", "main")) and store.erase([row])
        again = create_branch(store)
        assert not backlog.move(lag, lag._replace(holder="late"), LONG)
        assert _lags(backlog) == [Lag("crm", again, 0, 1)]

    def test_a_follower_that_was_forgotten_starts_afresh(self, store: Store) -> None:
        backlog, lag = _behind(store)
        assert backlog.move(lag, lag._replace(attempts=1))
        backlog.unfollow(NAMESPACE, "crm")
        assert (backlog.followers(NAMESPACE), _lags(backlog)) == ([], [])
        assert not backlog.move(lag, lag._replace(holder="late"), LONG)
        _add(store, lag.branch)
        assert _lags(_following(store)) == []

    def test_one_of_many_racing_threads_takes_a_lag(self, store: Store) -> None:
        backlog, lag = _behind(store)
        with ThreadPoolExecutor(8) as pool:
            assert (
                sum(pool.map(lambda n: backlog.move(lag, lag._replace(holder=f"w{n}"), LONG), range(16))) == 1
            )

    def test_a_follower_that_races_its_writers_gets_each_version_once(self, store: Store) -> None:
        backlog = _following(store)
        branches, heard = [create_branch(store, f"s{n}") for n in range(3)], list[tuple[int, int]]()

        def write(branch: Branch) -> None:
            for _ in range(19):
                _add(store, branch)

        with ThreadPoolExecutor(3) as pool:
            writers = [pool.submit(write, branch) for branch in branches]
            while not all(writer.done() for writer in writers):
                heard += _catch_up(backlog)
        heard += _catch_up(backlog)
        for branch in branches:
            assert [version for id, version in heard if id == branch.id] == list(range(1, 21))


def _following(store: Store) -> Backlog:
    backlog = backlog_of(store)
    backlog.follow(NAMESPACE, "crm")
    return backlog


def _behind(store: Store) -> tuple[Backlog, Lag]:
    """A backlog that is one commit behind on one branch."""
    return _following(store), Lag("crm", create_branch(store), 0, 1)


def _lags(backlog: Backlog, **filters: Any) -> list[Lag]:
    return backlog.lags(NAMESPACE, "crm", **filters)


def _catch_up(backlog: Backlog) -> list[tuple[int, int]]:
    """Deliver what is due, and return the branch and version of each commit."""
    heard = []
    for lag in _lags(backlog, due=True):
        if backlog.move(lag, held := lag._replace(holder=secrets.token_hex(8)), LONG):
            heard += [(lag.branch.id, version + 1) for version in range(lag.delivered, lag.newest)]
            assert backlog.move(held, lag._replace(delivered=lag.newest))
    return heard


def _add(store: Store, branch: Branch, count: int = 1) -> None:
    row = store.row(branch.namespace, branch.session, branch.name)
    assert row and store.append([Write(branch, row.version, [Record(b"next")] * count)])
