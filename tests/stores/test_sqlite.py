import contextlib
import functools
import multiprocessing
import os
import random
import re
import resource
import signal
import sqlite3
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from stateline.state.errors import StoreError
from stateline.stores import Branch, Lease, Query, Record, SQLiteStore, Write, open_store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

FORK = multiprocessing.get_context("fork")
MAIN = Branch(1, "ns", "s", "main")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


def create(store, body=b"first", branch=MAIN):
    return store.append([Write(branch, 0, [Record(body)], create=True)])


def add(store, body):
    while not store.append([Write(MAIN, store.row("ns", "s", "main").version, [Record(body)])]):
        pass


def log(store, branch=MAIN):
    return [body for _, body in reversed(store.read(branch.id, 0, 10**6, limit=10**6))]


def found_on_disk(path):
    """The numbers of the sessions whose text, id or owner is in the database's files."""
    # Another program reads them, since closing a file drops all of this process's locks on it.
    data = subprocess.check_output(["cat", *path.parent.iterdir()])
    found = [re.findall(pattern, data) for pattern in (rb"<(\d{4})>", rb"session-(\d{4})", rb"owner-(\d{4})")]
    return {number.decode() for number in set().union(*found)}


@contextlib.contextmanager
def in_children(*functions):
    children = [FORK.Process(target=function, daemon=True) for function in functions]
    for child in children:
        child.start()
    yield
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def in_child(function):
    with in_children(function):
        pass


def test_a_location_is_a_path_a_url_or_a_store(path):
    store = open_store(path)
    assert open_store(store) is store
    assert store.path == open_store(f"sqlite:///{path}").path == str(path)
    assert open_store("sqlite:///:memory:").path == ":memory:"
    assert not path.exists()


@pytest.mark.parametrize(
    "location",
    [
        "",
        7,
        "mysql://ann:hunter2@localhost/db",
        "jdbc:mysql://ann:hunter2@localhost/db",
        '"postgresql://ann:hunter2@localhost/db"',
        " postgres://ann:hunter2@localhost/db",
        "postgresql:/ann:hunter2@localhost/db",  # As `pathlib` leaves it.
        "host=localhost password=hunter2",
    ],
)
def test_a_wrong_location_is_refused_without_its_password(location):
    with pytest.raises(StoreError) as caught:
        open_store(location)
    assert "hunter2" not in str(caught.value)


def test_an_empty_file_is_left_alone_when_creating_is_forbidden(tmp_path):
    (path := tmp_path / "empty.db").touch()
    with pytest.raises(StoreError, match="no database.*empty"):
        open_store(path, create=False).rows(Query("ns"))
    assert [file.stat().st_size for file in tmp_path.iterdir()] == [0]


def test_a_missing_file_is_made_with_its_folders_unless_that_is_forbidden(tmp_path):
    path = tmp_path / "a" / "b" / "test.db"
    with pytest.raises(StoreError, match="no database"):
        open_store(path, create=False).rows(Query("ns"))
    assert not path.parent.exists()
    assert create(open_store(path))
    assert log(open_store(path, create=False)) == [b"first"]


def test_connections_are_durable_and_wipe_what_they_delete(path):
    store = SQLiteStore(path)
    settings = []
    names = "journal_mode", "synchronous", "fullfsync", "secure_delete"
    store._transact(lambda db: settings.extend(db.execute(f"PRAGMA {name}").fetchone()[0] for name in names))
    assert settings == ["wal", 2, 1, 1]


def test_no_statement_has_a_numbered_placeholder(monkeypatch):
    """Python 3.12.0 to 3.12.3 take `?1` for a name, and warn when it is bound from a sequence."""
    sent = []

    class Recording(sqlite3.Connection):
        def execute(self, sql, *args):
            sent.append(sql)
            return super().execute(sql, *args)

    monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=Recording))
    store = SQLiteStore(":memory:")
    create(store)
    for after, lease in enumerate([None, Lease(None, "w", 60), Lease("w", "w", 60), Lease("w", None)], 1):
        assert store.append([Write(MAIN, after, [Record(b"next")], lease=lease)])
    store.renew({(MAIN.id, "w"): 60})
    assert store.erase(store.rows(Query("ns")))
    assert any("?" in sql for sql in sent)
    assert [sql for sql in sent if re.search(r"\?\d", sql)] == []


@pytest.mark.parametrize("content", [b"\n", b"hi", b"some notes\n" * 500, "CREATE TABLE notes (text)"])
def test_a_file_that_is_not_ours_is_refused_and_left_untouched(path, content):
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(content)
    before = path.read_bytes()
    for use in (create, log):
        with pytest.raises(StoreError, match=r"test\.db.*not a Stateline database"):
            use(SQLiteStore(path))
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_newer_format_is_refused_and_left_untouched(path):
    with contextlib.closing(SQLiteStore(path)) as store:
        create(store)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE stateline SET format = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="format 99.*Upgrade"):
        log(store)
    assert path.read_bytes() == before


def test_a_folder_or_an_impossible_path_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="is a folder"):
        create(SQLiteStore(tmp_path))
    with pytest.raises(StoreError, match=r"file/test\.db"):
        create(SQLiteStore(tmp_path / "file" / "test.db"))


def test_a_read_only_place_says_what_to_check():
    def write():
        if os.getuid() == 0:  # Root may write anywhere.
            os.setuid(65534)
        for name in ("old.db", "new.db"):
            with pytest.raises(StoreError, match=f"{name}.*may write"):
                create(SQLiteStore(Path(folder, name)))

    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(SQLiteStore(Path(folder, "old.db"))) as store:
            log(store)
        os.chmod(store.path, 0o444)
        os.chmod(folder, 0o555)
        in_child(write)
        assert os.listdir(folder) == ["old.db"]


def test_a_full_disk_refuses_the_write_and_the_store_recovers(path):
    def fill():
        store = SQLiteStore(path)
        create(store)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, hard))
        for size in (2**20, 2**23):  # One fails as it commits, and one as it spills from the cache.
            with pytest.raises(StoreError, match="full") as caught:
                add(store, bytes(size))
            assert isinstance(caught.value.__cause__, sqlite3.Error)
        assert log(store) == [b"first"]
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
        add(store, bytes(2**20))

    in_child(fill)
    assert log(SQLiteStore(path)) == [b"first", bytes(2**20)]


def test_a_held_lock_fails_writes_in_the_end_and_never_blocks_reads(path):
    store = SQLiteStore(path, timeout=0.05)
    create(store)
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="holds a transaction"):
            add(store, b"refused")
        assert log(store) == [b"first"]
    add(store, b"next")
    assert log(store) == [b"first", b"next"]


@pytest.mark.parametrize("attempt", range(4))
def test_processes_that_start_on_one_new_file_lose_nothing(path, attempt):
    barrier = FORK.Barrier(6)

    def start():
        store = SQLiteStore(path)
        barrier.wait()
        create(store)
        for number in range(5):
            add(store, b"%d %d" % (os.getpid(), number))
        store.close()

    with in_children(*[start] * 6):
        pass
    bodies = log(SQLiteStore(path))
    assert len(bodies) == len(set(bodies)) == 31


def test_a_store_that_is_in_use_works_on_both_sides_of_a_fork(path):
    store, stop, written = SQLiteStore(path), threading.Event(), []
    create(store)

    def keep_writing():
        while not stop.wait(0.001):
            add(store, b"parent")
            written.append(b"parent")

    thread = threading.Thread(target=keep_writing, daemon=True)
    thread.start()
    with in_children(*[lambda: [add(store, b"child") for _ in range(5)]] * 4):
        pass
    stop.set()
    thread.join()
    assert sorted(log(store)) == [b"child"] * 20 + [b"first", *written]
    assert store._query("PRAGMA integrity_check", ()) == [("ok",)]


@pytest.mark.parametrize("seed", range(3))
def test_erased_text_is_nowhere_in_the_file_or_the_wal(path, seed):
    store, rng = SQLiteStore(path), random.Random(seed)
    heads, erased = {}, set()

    def record(branch):
        text = b"<%04d>" % int(branch.session[8:])
        sizes = [rng.choice([1, 3, 10, 40, 150, 400, 680, 1500]) for _ in range(2)]
        return Record(
            text * sizes[0], [rng.getrandbits(60)], snapshot=text * sizes[1] if sizes[0] < 9 else None
        )

    for step in range(12):
        numbers = range(step * 30, step * 30 + 30)
        new = [
            Branch(rng.getrandbits(62), "ns", f"session-{n:04}", "main", owner=f"owner-{n:04}")
            for n in numbers
        ]
        writes = [Write(branch, 0, [], create=True) for branch in new]
        heads |= dict.fromkeys(new, 0)
        for branch in rng.choices(list(heads), k=150):
            lease = Lease("w" * 30, rng.choice([None, "w" * 30]), 60)  # Rows that change size get moved.
            writes.append(Write(branch, heads[branch], [record(branch)], lease=lease))
            heads[branch] += 1
        assert store.append(writes)
        gone = rng.sample(list(heads), rng.choice([1, 5, 25]))
        kept = {branch: log(store, branch) for branch in heads if branch not in gone}
        assert store.erase([store.row("ns", branch.session, "main") for branch in gone])
        heads = {branch: heads[branch] for branch in kept}
        erased |= {branch.session[8:] for branch in gone}
        assert found_on_disk(path) & erased == set()
        assert {branch: log(store, branch) for branch in kept} == kept
    assert found_on_disk(path) == {branch.session[8:] for branch in heads}


def test_erase_says_when_a_reader_keeps_the_text_and_finishes_later(path):
    store = SQLiteStore(path, timeout=0.05)
    create(store, b"<1234>")
    with contextlib.closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM commits").fetchall()
        with pytest.raises(StoreError, match="open reader.*delete again"):
            store.erase(store.rows(Query("ns")))
        assert store.rows(Query("ns")) == []
        assert found_on_disk(path) == {"1234"}
        reader.rollback()
        assert store.erase([])
        assert found_on_disk(path) == set()


def test_erasing_gives_the_space_back(path):
    store = SQLiteStore(path)
    create(store, bytes(2**21))
    assert store.erase(store.rows(Query("ns")))
    assert path.stat().st_size < 2**17


@pytest.mark.parametrize(
    "filters",
    [
        {"name": "main", "limit": 5},
        {"name": "main", "owner": "ann"},
        {"name": "main", "status": "running"},
        {"name": "main", "status": "waiting"},
        {"name": "main", "due": True},
        {"name": "main", "expired": True},
        {"name": "main", "waiting": True},
        {"due": True},
        {"waiting": True},
        {"session": "s7"},
    ],
    ids=str,
)
def test_a_listing_does_not_read_every_session(filters):
    store, steps = SQLiteStore(":memory:"), []
    store.append([Write(Branch(n, "ns", f"s{n}", "main"), 0, [], create=True) for n in range(500)])
    store._reader.get().set_progress_handler(lambda: steps.append(1), 1)
    store.rows(Query("ns", **filters))
    assert len(steps) < 500
