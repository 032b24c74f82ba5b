import contextlib
import itertools
import json
import sqlite3
from types import SimpleNamespace

import pytest

from stateline import Sessions, run_sync
from stateline.log import codec
from stateline.sessions import check
from stateline.stores import Branch, Query, Record, SQLiteStore, Store, Write, open_store
from stateline.stores.sql import find_orphans

MAIN = "(SELECT id FROM branches WHERE session = 's' AND name = 'main')"


@pytest.fixture(autouse=True)
def database(folder):
    """The session "s" has 6 versions, a key at 2, a snapshot at 4, and a fork from 3 with one commit."""

    async def write():
        async with Sessions() as sessions:
            session = await sessions.create("s")
            for n in range(2, 7):
                message = {"role": "user", "content": "x" * 5000 if n == 4 else "Hi"}
                await session.update(memory={"n": n}, messages=message, key="k" if n == 2 else None)
            await (await session.fork("side", at=3)).update(memory={"side": True})
            await sessions.create("t")

    run_sync(write())


def damage(*statements):
    with contextlib.closing(sqlite3.connect("stateline.db")) as db, db:
        db.create_function("unpacked", 1, lambda body: codec.unpack(body).decode())
        for statement in statements:
            assert db.execute(statement).rowcount


def commit(version, change=None):
    action = f"UPDATE commits SET {change}" if change else "DELETE FROM commits"
    return f"{action} WHERE branch = {MAIN} AND version = {version}"


def body(version, path, value):
    return commit(version, f"body = CAST(json_set(unpacked(body), '{path}', json('{value}')) AS BLOB)")


def row(name, change):
    return f"UPDATE branches SET {change} WHERE session = 's' AND name = '{name}'"


def faults(cli, *args):
    result = cli(*args, "check", "--json")
    assert result.status == 1
    return [tuple(fault.values())[1:] for fault in json.loads(result.out)["faults"]]


def test_a_sound_database_passes(cli):
    assert cli("check", "--json").json == {"sessions": 2, "branches": 3, "commits": 8, "faults": []}


DAMAGE = {
    "gap": (commit(2), "main", 2, "is missing"),
    "lost end": (commit(6), "main", 6, "is missing"),
    "garbage": (commit(2, "body = x'00ff'"), "main", 2, "cannot be decoded"),
    "broken frame": (commit(4, "body = substr(body, 1, 20)"), "main", 4, "cannot be decoded"),
    "wrong type": (body(2, "$[6]", "[[0, 5]]"), "main", 2, "cannot be decoded"),
    "change": (body(5, "$[4]", '[["remove", ["memory", "nope"], null]]'), "main", 5, "do not apply"),
    "document": (body(5, "$[4]", '[["remove", ["calls"], null]]'), "main", 5, "invalid at calls"),
    "snapshot": (commit(4, "snapshot = x'7b'"), "main", 4, "snapshot cannot be decoded"),
    "other snapshot": (
        commit(4, "snapshot = CAST(json_set(unpacked(snapshot), '$.memory.n', 0) AS BLOB)"),
        *("main", 4, "differs from the replay"),
    ),
    "mark": ("DELETE FROM marks WHERE version = 3", "main", 3, "mark"),
    "key": (body(2, "$[8][0]", '"other"'), "main", 2, "mark"),
    "first slot": (body(5, "$[5]", "9"), "main", 5, "start at slot 9, not 3"),
    "skipped slot": (body(5, "$[6][0][0]", "9"), "main", 5, "skip or repeat"),
    "unlisted": (commit(3, "has_messages = 0"), "main", 3, "not listed"),
    "parent": (row("side", "parent = 1"), "side", 3, "parent is missing"),
    "no parent": (row("side", "parent = NULL"), "side", 3, "no parent"),
    "cycle": (row("side", "parent = id"), "side", 3, "do not lead to main"),
    "base": (row("side", "base = 9, version = 9"), "side", 9, "no such version"),
    "row behind": (row("main", "version = 5"), "main", 6, "row ends at version 5"),
    "row far ahead": (row("main", "version = 1 << 40"), "main", 7, "is missing"),
    "waiting": (row("main", "waiting = 1"), "main", 6, "awaits approval"),
    "lease": (row("side", "holder = 'w'"), "side", 4, "turn is running"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_each_damage_is_one_fault_at_its_place(cli, kind):
    statement, branch, version, said = DAMAGE[kind]
    damage(statement)
    [fault] = faults(cli)
    assert fault[:3] == ("s", branch, version)
    assert said in fault[3]


def test_it_goes_on_after_a_fault(cli):
    damage(*(DAMAGE[kind][0] for kind in ("garbage", "change", "parent")))
    damage("UPDATE branches SET waiting = 1 WHERE session = 't'")
    places = [fault[:3] for fault in faults(cli)]
    assert places == [("s", "main", 2), ("s", "main", 5), ("s", "side", 3), ("t", "main", 1)]
    assert "session 's', branch 'main', version 5: its changes do not apply." in cli("check").out


def test_every_namespace_is_checked_or_those_that_are_named(cli):
    damage("UPDATE branches SET namespace = 'shop', waiting = 1 WHERE session = 't'")
    assert cli("check", "--name", "default").status == 0
    assert len(faults(cli)) == len(faults(cli, "--name", "shop")) == 1
    result = cli("check", "--name", "shop", "--name", "default", "--name", "typo")
    assert result.out.endswith("Checked 2 sessions, 3 branches and 8 commits: 1 fault.\n")
    assert "'typo'" in result.err


@pytest.mark.parametrize("erased", [False, True])
def test_another_writer_causes_no_fault(erased):
    other = Sessions()

    class Raced(SQLiteStore):
        def rows(self, query):
            rows = super().rows(query)
            run_sync(other.delete("s") if erased else other.open("s").update(memory={"n": 0}))
            return rows

    with contextlib.closing(Raced("stateline.db")) as store:
        assert check.check(store, "default", "s")[1] == []
    run_sync(other.close())


@pytest.fixture
def execute(request, store, store_kind):
    """Runs SQL on `store`, whose branches 1, 2 and 3 each have two commits and a mark on the second."""
    with contextlib.closing(open_store(store)) as opened:
        assert opened.append([new_branch(id) for id in (1, 2, 3)])

    def execute(statement):
        if store_kind == "postgres":
            request.getfixturevalue("postgres").sql(f"SET search_path = {opened.schema}; {statement}")
        else:
            with contextlib.closing(sqlite3.connect(store)) as db, db:
                db.execute(statement)

    return execute


def new_branch(id):
    return Write(Branch(id, "ns", f"s{id}", "main"), 0, [Record(b"x"), Record(b"y", [7])], create=True)


@pytest.mark.both_databases
def test_commits_and_marks_without_a_branch_row_are_faults(cli, store, execute):
    execute("DELETE FROM branches")
    execute("DELETE FROM commits WHERE branch > 1")
    execute("DELETE FROM marks WHERE branch = 2")
    result = cli("check", "--store", store, "--json")
    unknown = {"namespace": "", "session": "", "branch": ""}
    assert result.status == 1
    assert json.loads(result.out)["faults"] == [
        unknown | {"version": 1, "problem": "the branch with id 1 has commits but no row"},
        unknown | {"version": 2, "problem": "the branch with id 1 has marks but no row"},
        unknown | {"version": 2, "problem": "the branch with id 3 has marks but no row"},
    ]
    assert (
        "Unknown session: the branch with id 1 has commits but no row." in cli("check", "--store", store).out
    )


def test_a_lost_row_is_a_fault_of_no_namespace(cli):
    damage("DELETE FROM branches WHERE name = 'side'")
    [fault] = faults(cli)
    assert fault[:3] == ("", "", 4)
    assert cli("check", "--name", "default").status == 0


def test_the_blanked_commits_of_an_erased_session_are_no_fault(cli):
    assert cli("delete", "t", "--yes").status == 0
    damage("UPDATE commits SET body = x'' WHERE branch IS NULL")  # This fails if there is no such commit.
    assert cli("check", "--json").json["faults"] == []


@pytest.mark.both_databases
def test_erasing_and_creating_between_its_queries_makes_no_orphan(store, execute, monkeypatch):
    execute("DELETE FROM branches WHERE id = 3")
    with contextlib.closing(open_store(store)) as reader, contextlib.closing(open_store(store)) as other:
        query, ids = reader._query, itertools.count(-1, -1)

        def raced(sql, args):
            found = query(sql, args)
            assert other.erase(other.rows(Query("ns")))
            assert other.append([new_branch(next(ids))])
            return found

        monkeypatch.setattr(reader, "_query", raced)
        assert list(find_orphans(reader)) == [("commits", 3, 1), ("marks", 3, 2)]


def test_no_orphans_are_looked_for_in_another_kind_of_store():
    damage("DELETE FROM branches")
    with contextlib.closing(SQLiteStore("stateline.db")) as store:
        methods = {name: getattr(store, name) for name in dir(Store) if not name.startswith("_")}
        assert list(find_orphans(store))
        assert list(find_orphans(open_store(SimpleNamespace(**methods)))) == []


@pytest.mark.parametrize("kind", ["gap", "parent"])
def test_a_backup_reports_a_damaged_session_and_keeps_the_others(cli, kind):
    damage(DAMAGE[kind][0])
    export = cli("export", "--format", "log")
    assert (export.status, "Session 's' was left out" in export.err) == (1, True)
    assert cli("import", "-", "--store", "new.db", "--json", stdin=export.out).json["imported"] == ["t"]


@pytest.mark.parametrize(
    ("statement", "told"),
    [("DELETE FROM stateline", "format number"), (row("side", "parent = id"), "damaged")],
)
def test_reading_a_damaged_store_gives_one_line(cli, statement, told):
    damage(statement)
    result = cli("show", "s", "--branch", "side")
    assert result.status == 1 and told in result.err and result.err.count("\n") == 1
