"""The index is derived, off the write path, safe in races, and erased with the sessions."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from stateline import Message, SessionNotFoundError, Sessions, StoreError
from stateline.finding import entries, terms, words
from stateline.stores import Query
from stateline.stores.postgres import PostgresStore
from stateline.stores.sqlite import erasing as sqlite_erasing
from stateline.stores.sqlite import index as sqlite_index
from tests.finding.helpers import ids, places, said, texts
from tests.finding.test_values import Memory
from tests.stores.helpers import rows_read
from tests.support.processes import race
from tests.support.stored import stored_bytes

both = pytest.mark.both_databases


@pytest.fixture
async def sessions(store):
    async with Sessions(store=store) as sessions:
        yield sessions


def ask(sessions, sql):
    return sessions.store._query(sql, ())


@both
async def test_a_store_that_is_never_searched_keeps_its_first_format(sessions):
    await sessions.create("s", messages=said("kettle"), owner="ann")
    await sessions.list(), await sessions.usage(), await sessions.prune(), await sessions.index.drop()
    await sessions.forget("ann")
    assert ask(sessions, "SELECT format FROM {s}stateline") == [(1,)]


@both
async def test_the_index_is_no_durable_handler_and_keeps_no_session_from_expiring(sessions):
    await sessions.search("kettle")
    await sessions.create("s", messages=said("kettle"), ttl=0)
    assert await sessions.deliveries.names() == await sessions.deliveries.list() == []
    assert await sessions.prune() == 1


@both
async def test_it_is_built_with_progress_and_can_be_dropped_and_rebuilt(sessions, monkeypatch):
    monkeypatch.setattr("stateline.finding.indexing._BRANCHES_AT_ONCE", 2)
    for n in range(5):
        await sessions.create(f"s{n}", messages=said("kettle", f"n{n}"), owner=f"u{n}")
    assert await sessions.index.update(owner="u1") == 1
    reports = []
    assert await sessions.index.update(progress=lambda *report: reports.append(report)) == 4
    assert reports == [(2, 4), (4, 4)]
    hits = await sessions.search("kettle n3")

    await sessions.index.drop()
    await sessions.open("s0").update(memory={"a": 1})
    assert ask(sessions, "SELECT * FROM {s}backlog") == []
    assert ask(sessions, "SELECT * FROM {s}entries WHERE terms <> ''") == []
    assert await sessions.search("kettle n3") == hits
    assert await sessions.index.rebuild() == 5
    assert await sessions.search("kettle n3") == hits


@both
async def test_a_change_that_lost_a_race_is_refused(sessions):
    await sessions.index.update()
    index = sessions.store.search_index

    def prepared():
        return [entries.change_of(sessions.store, *lag) for lag in index.lags(index.behind("default", None))]

    for id in ("erased", "indexed", "claimed"):
        await sessions.create(id, messages=said(id))
    late = prepared()
    await sessions.delete("erased")
    await sessions.open("claimed").claim("ann")
    index.apply("default", late)
    await sessions.open("indexed").update(messages=[Message("user", "replaced", id="indexed")])
    await sessions.index.update()
    index.apply("default", late)
    assert await texts(sessions, "erased indexed replaced") == ["replaced"]
    assert await texts(sessions, "claimed", owner="ann") == ["claimed"]
    assert ask(sessions, "SELECT count(*) FROM {s}entries WHERE terms <> ''") == [(4,)]
    assert index.state("default")[1:] == (2, 2)


@both
async def test_processes_that_write_erase_drop_and_search_each_see_their_own_writes(store):
    code = """
        async with Sessions(store=store) as sessions:
            own = await sessions.create(f"s{index}")
            for n in range(12):
                messages = [{"role": "user", "content": f"w{index}x{n}"}]
                await own.update(messages=messages, memory={"n": n})
                await sessions.create(f"t{index}", messages=messages)
                assert len(await sessions.search(f"w{index}x{n}")) == 2
                await sessions.delete(f"t{index}")
                assert f"s{index}" in [s.id for s in await sessions.list(memory={"n": n})]
                if index == 0 and n % 4 == 1:
                    await sessions.index.drop()
    """
    await asyncio.to_thread(race, code, 2, store=store)
    async with Sessions(store=store) as sessions:
        await sessions.index.update()
        assert sessions.store.search_index.state("default")[1:] == (24, 24)


async def test_a_commit_whose_transaction_was_open_during_a_search_is_found_later(
    postgres_store, monkeypatch
):
    monkeypatch.setattr("stateline.finding.indexing._STUCK_SECONDS", 0)
    slow = PostgresStore(postgres_store, pool_size=1)
    async with Sessions(store=postgres_store) as sessions, Sessions(store=slow) as writer:
        await sessions.create("s", messages=said("apple"))
        await sessions.index.update()
        with rows_read(slow):  # This holds a transaction open.
            await writer.open("s").update(messages=said("pear"))
            await sessions.create("t", messages=said("pear"))
            assert await places(sessions, "pear") == [("t", "main")]
        assert await places(sessions, "pear") == [("s", "main"), ("t", "main")]

        await writer.open("s").update(messages=said("fig"))
        with rows_read(slow), pytest.raises(StoreError, match="an open transaction"):
            await writer.open("s").update(messages=said("plum"))
            await sessions.search("fig")


async def fill(sessions, count):
    def create(n):
        memory, messages = {"order": f"o{n}", "kind": "common"}, said(f"common code{n}")
        return sessions.create(f"s{n}", owner=f"u{n}", memory=memory, messages=messages)

    await asyncio.gather(*map(create, range(count)))
    await sessions.index.update()


async def selective_calls(sessions):
    await sessions.open("s7").update(messages=said("more"))
    assert len(await sessions.search("code7")) == len(await sessions.search("common", owner="u7")) == 1
    assert await ids(sessions, memory={"order": "o7", "kind": "common"}) == ["s7"]
    assert await ids(sessions, memory={"kind": "common"}, owner="u7") == ["s7"]
    assert await ids(sessions, memory={"tier": "gold"}) == ["shared"]


@both
async def test_a_selective_search_or_listing_reads_few_rows(store, store_kind):
    opened = PostgresStore(store, pool_size=1) if store_kind == "postgres" else store
    async with Sessions(store=opened) as sessions:
        await Sessions(Memory, store=sessions.store).create("shared", owner="ann", memory={"tier": "gold"})
        await fill(sessions, 600)
        if store_kind == "postgres":
            # Postgres rightly reads a table this small from end to end, unless it is told not to.
            sql = "ANALYZE {0}.branches, {0}.entries; SET enable_seqscan = off; SET jit = off"
            opened._pool.run(lambda db: db.execute(sql.format(opened.schema)))
            with rows_read(opened) as count:
                await selective_calls(sessions)
        else:
            steps = []
            sessions.store._reader.get().set_progress_handler(lambda: steps.append(1), 10)
            await selective_calls(sessions)
            count = [len(steps)]
        assert count[0] < 400


SECRET = "xylophonequartz"


def traces(path):
    """The secret and its terms, if the files have them. FTS5 leaves out what a term shares with the last."""
    hashed = [
        terms.of_word("default", *words.of_query(SECRET)),
        *terms.of_values("default", SECRET, ("memory", "a")),
    ]
    stored = stored_bytes(path)
    return [trace for trace in (SECRET[:9], *(term[2:] for term in hashed)) if trace.encode() in stored]


async def with_a_secret(sessions, how):
    """Index the secret among other text, over several segments. Return the call that erases it."""
    draw = random.Random(0)

    async def others(name):
        for n in range(6):
            text = " ".join(f"w{draw.randrange(9999)}" for _ in range(200))
            await sessions.create(f"{name}{n}", owner="bob", messages=said(f"kept {text}"))
        await sessions.index.update()

    await others("before")
    session = await sessions.create("s", owner="ann", ttl=0 if how == "prune" else None)
    if how == "delete_branch":
        await session.fork("f")
    branch = sessions.open("s", "f" if how == "delete_branch" else "main")
    await branch.update(
        messages=[Message("user", SECRET, id="m"), *said(f"again {SECRET}")], memory={"a": SECRET}
    )
    await others("between")
    await branch.update(messages=[Message("user", "replaced", id="m")], memory={"a": 1})
    await others("after")
    return {
        "delete": lambda: sessions.delete("s"),
        "prune": sessions.prune,
        "forget": lambda: sessions.forget("ann"),
        "delete_branch": lambda: session.delete_branch("f"),
    }[how]


@pytest.mark.parametrize("cut", [None, "purge_segments", "_truncate_wal"])
@pytest.mark.parametrize("how", ["delete", "prune", "forget", "delete_branch"])
async def test_erasure_leaves_no_word_or_term_in_the_file(sessions, store, how, cut, monkeypatch):
    erase = await with_a_secret(sessions, how)
    assert len(traces(store)) >= 2
    if cut:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(sqlite_erasing if cut == "_truncate_wal" else sqlite_index, cut, lambda *_: 1 / 0)
            await erase()
        assert traces(store)
    try:
        await erase()
    except SessionNotFoundError:
        assert cut and how == "delete_branch"
    assert traces(store) == []
    assert len(await sessions.search(f"kept {SECRET}", limit=99)) == 18


async def test_erasure_on_postgres_deletes_the_entries(postgres_store):
    async with Sessions(store=postgres_store) as sessions:
        await (await with_a_secret(sessions, "forget"))()
        branches = {(row.branch.id,) for row in sessions.store.rows(Query("default"))}
        assert set(ask(sessions, "SELECT branch FROM {s}entries")) == branches


async def test_prune_and_forget_rewrite_the_index_once_and_only_if_they_erased_from_it(sessions, monkeypatch):
    monkeypatch.setattr("stateline.sessions.pruning._BATCH", 2)
    monkeypatch.setattr("stateline.sessions.owners._ERASED_AT_ONCE", 2)
    for n in range(12):
        await sessions.create(messages=said("kettle"), **({"ttl": 0} if n % 2 else {"owner": "ann"}))
    await sessions.index.update()
    sent = []
    sessions.store._writer.get().set_trace_callback(sent.append)
    assert [await sessions.prune(), await sessions.forget("ann"), await sessions.prune()] == [6, 6, 0]
    await sessions.create("unindexed")
    await sessions.delete("unindexed")
    assert sum("'optimize'" in sql for sql in sent) == 2


async def test_a_thousand_purges_do_not_corrupt_the_index(sessions, store):
    """SQLite 3.40 reports a table as malformed after its 1,001st `optimize`."""
    await sessions.create("s", messages=said(" ".join(f"w{n}" for n in range(1500))))
    await sessions.index.update()
    await sessions.close()
    with (
        closing(sqlite3.connect(":memory:", isolation_level=None)) as db,
        closing(sqlite3.connect(store)) as file,
    ):
        file.backup(db)
        for _ in range(1100):
            db.execute("INSERT INTO entries VALUES (NULL, 1, 0, 1, 1, 0, 0, x'01', 'aaaaaaaa')")
            db.execute("INSERT INTO entry_terms (rowid, terms) VALUES (last_insert_rowid(), 'aaaaaaaa')")
            sqlite_index.erase_entries(db, "default", [1])
            sqlite_index.note_purged(db, sqlite_index.purge_segments(db))
        assert db.execute(
            "SELECT count(*) FROM entry_terms(?)", [terms.of_word("default", "w7")]
        ).fetchone() == (1,)
