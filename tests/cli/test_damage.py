"""Damage is never read as truth, harms no other session, and can be left behind."""

import json
import sqlite3
from contextlib import closing

import pytest

from stateline import Agent, Sessions, StoreError, run_sync, tool
from stateline.sessions import check
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import abandon, results

WHERE = "branch = (SELECT id FROM branches WHERE session = 'bad' AND name = 'main') AND version = ?"


@pytest.fixture
def db():
    with closing(sqlite3.connect("stateline.db", isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        yield db


def stored(db, version, column="body"):
    return db.execute(f"SELECT {column} FROM commits WHERE {WHERE}", [version]).fetchone()[0]


def flip(db, version, column="body", bit=100):
    data = bytearray(stored(db, version, column))
    data[bit // 8] ^= 1 << bit % 8
    db.execute(f"UPDATE commits SET {column} = ? WHERE {WHERE}", [bytes(data), version])


@pytest.mark.parametrize(("version", "column"), [(2, "body"), (3, "snapshot"), (4, "body")])
async def test_a_flipped_bit_is_harmless_or_an_error_that_check_finds(db, version, column):
    """A cold read takes only the messages of commit 2, all of the snapshot at 3, and all of commit 4."""
    async with Sessions() as sessions:
        session = await sessions.create("bad", messages={"role": "user", "content": "Hi"})
        await session.update(messages={"role": "user", "content": "Pay 100."})
        await session.update(memory={"limit": 500}, messages={"role": "user", "content": "x" * 5000})
        await session.update(memory={"balance": 100})
        truth, errors = (await session.get()).to_json(), 0
        bits = 8 * len(stored(db, version, column))
        for bit in range(bits):
            flip(db, version, column, bit)
            sessions.ledger.cache.drop((await session.ref.row()).branch.id)
            faults = check.check(sessions.store, "default", "bad")[1]
            try:
                assert (await session.get()).to_json() == truth and not faults
            except StoreError as error:
                errors += 1
                assert "'bad'" in str(error) and f"version {version}" in str(error).lower()
                assert faults[0].version == version
            flip(db, version, column, bit)
    assert errors > 0.9 * bits


def make(**options):
    def respond(request):
        return ToolCall("pay") if request.messages[-1].text == "Pay" else "Done."

    pay = tool(name="pay", approval=True)(lambda: "paid")
    return Agent(model=FunctionModel(respond), tools=[pay], **options)


@pytest.fixture
def damaged(db):
    """Three sessions await an approval. Version 5 of the middle one, "bad", is damaged."""

    async def write():
        async with make() as agent:
            for id in ("a", "bad", "c"):
                await agent.run("Pay", session_id=id, memory={"balance": 100})
                await agent.update_state(id, memory={"balance": 50})
                await agent.update_state(id, memory={"balance": 0})

    run_sync(write())
    flip(db, 5)


def test_a_damaged_session_hides_no_other_from_a_list(cli, damaged):
    assert [call["session_id"] for call in cli("approvals", "--json").json] == ["c", "a"]
    assert [session["id"] for session in cli("sessions", "--json").json] == ["c", "bad", "a"]


@pytest.mark.parametrize("format", ["openai", "log"])
def test_an_export_reports_a_damaged_session_and_has_the_rest(cli, damaged, format):
    export = cli("export", "--format", format)
    assert export.status == 1 and "'bad' was left out" in export.err
    assert cli("import", "-", "--store", "new.db", "--json", stdin=export.out).json["imported"] == ["a", "c"]


async def test_a_damaged_session_stops_neither_recovery_nor_pruning(db):
    async with make(ttl=0) as agent:
        for id in ("a", "bad", "c"):
            await agent.sessions.create(id)
            abandon(agent, id=id)
    flip(db, 2)
    async with make() as agent:
        assert sorted(turn.state.session_id for turn in await agent.recover()) == ["a", "c"]
        assert await agent.sessions.prune() == 2
        assert [session.id for session in await agent.sessions.list()] == ["bad"]


def test_a_damaged_session_goes_on_from_its_last_good_version(cli, damaged):
    """These are the steps of "A damaged session" in docs/guides/deployment.md."""
    fault = json.loads(cli("check", "--json").out)["faults"][0]
    assert (fault["session"], fault["version"]) == ("bad", 5)
    good = fault["version"] - 1
    assert "'bad'" in cli("show", "bad").error
    assert cli("fork", "bad", "mended", "--at", str(good)).status == 0
    for where in (["--at", str(good)], ["--branch", "mended"]):
        shown = cli("show", "bad", *where)
        assert (shown.status, shown.err) == (0, "") and "100" in shown.out

    async def go_on():
        async with make() as agent:
            await agent.session("bad").copy(agent.sessions, at=good, id="new")
            return [
                await agent.run("Hi", session_id="new"),
                await agent.run("Hi", session_id="bad", branch="mended"),
            ]

    for turn in run_sync(go_on()):
        assert (turn.response, turn.state.memory, turn.pending) == ("Done.", {"balance": 100}, [])
        assert "outcome unknown" in results(turn.state)[0]
    assert cli("delete", "bad", "--yes").status == 0
    assert cli("check").status == 0
