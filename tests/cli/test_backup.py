import asyncio
import contextlib
import json
import re
import sqlite3
from pathlib import Path

import pytest

from stateline import Agent, ConflictError, RemoveMessage, Sessions, run_sync, tool
from stateline.stores import Query
from stateline.testing import FunctionModel, ScriptedModel, ToolCall

pytestmark = pytest.mark.both_databases

DOCS = Path(__file__).parents[2] / "docs" / "reference" / "cli.md"
EXAMPLE = re.search(r"```jsonl\n(.*?)```", DOCS.read_text("utf-8"), re.S)[1]


@tool(approval=True, approval_ttl=3600)
def pay(amount: int) -> str:
    """Pay."""
    return f"Paid {amount}."


def export(cli, *args):
    result = cli("export", "--format", "log", *args)
    assert (result.status, result.err) == (0, "")
    return result.out


@pytest.fixture
def backup(cli):
    """The export of the default store, which has some of everything."""

    async def write():
        async with Agent(model=ScriptedModel([ToolCall("pay", {"amount": 5})]), tools=[pay]) as agent:
            main = await agent.sessions.create("s", memory={"n": 0, "x": 1.0}, owner="jane", ttl=3600)
            await main.update(messages=[{"id": "m", "role": "user", "content": "é" * 5000}], key="k")
            for name in ("side", "gone"):
                await (await main.fork(name)).update(memory={name: 1})
                await main.merge(name)
            await main.delete_branch("gone")
            await main.update(memory={"side": 2}, messages=[RemoveMessage("m")], author="crm")
            await agent.session("s", "side").fork("early", at=1)
            await agent.run("Pay", session_id="waits")

    run_sync(write())
    return export(cli)


def test_sessions_move_whole_to_either_database(cli, backup, store):
    assert cli("import", "-", "--store", store, "--json", stdin=backup).json["imported"] == ["s", "waits"]
    assert export(cli, "--store", store) == backup
    assert cli("check", "--store", store).status == 0
    views = [[verb, "s", "--branch", b] for verb in ("show", "log") for b in ("main", "side", "early")]
    for view in [*views, ["log", "waits"], ["approvals"]]:
        assert cli(*view, "--json", "--store", store).json == cli(*view, "--json").json
    assert cli("import", "-", "--store", store, stdin=backup).out == "Imported 0 sessions; 2 already there.\n"

    async def go_on():
        async with Agent(model=ScriptedModel(["Done."]), tools=[pay], store=store) as agent:
            main = agent.session("s")
            with pytest.raises(ConflictError, match="key"):
                await main.update(memory={"n": 1}, key="k")
            await agent.session("s", "side").update(memory={"n": 7})
            # From the fork and not from the last merge, "side" would clash.
            assert (await main.merge("side")).memory == {"n": 7, "x": 1.0, "side": 2, "gone": 1}
            [call] = await agent.sessions.approvals()
            assert (await agent.approve("waits", call.id)).messages[0].text == "Paid 5."

    run_sync(go_on())


def test_a_log_holds_no_branch_id_and_is_restored_with_the_same_snapshots(cli, backup):
    cli("import", "-", "--name", "copy", stdin=backup)
    sql = """SELECT session, name, owner, ttl, c.version, snapshot IS NULL, wake_at IS NULL FROM branches
             JOIN commits c ON branch = id WHERE namespace = ? ORDER BY 1, 2, 5"""
    with contextlib.closing(sqlite3.connect("stateline.db")) as db:
        original, copy = (db.execute(sql, [name]).fetchall() for name in ("default", "copy"))
        ids = db.execute("SELECT id FROM branches").fetchall()
    assert not any(str(id) in backup for (id,) in ids)
    assert copy == original
    assert {row[5] for row in copy} == {0, 1}


def test_a_turn_that_was_running_is_recovered(cli, store):
    exports = []

    async def reply(request):
        exports.append(await asyncio.to_thread(export, cli))
        return "Too late."

    async def move():
        async with Agent(model=FunctionModel(reply)) as agent:
            turn = await agent.run("Hi", session_id="s")
        await asyncio.to_thread(cli, "import", "-", "--store", store, stdin=exports[0])
        assert (await asyncio.to_thread(cli, "check", "--store", store)).status == 0
        async with Agent(model=ScriptedModel(["Hello."]), store=store) as agent:
            assert [(t.id, t.response) for t in await agent.recover()] == [(turn.id, "Hello.")]

    asyncio.run(move())


def test_a_session_that_has_moved_on_is_left_alone(cli, backup):
    cli("fork", "s", "newer")
    moved = export(cli)
    result = cli("import", "-", stdin=backup)
    assert (result.status, result.out) == (1, "Imported 0 sessions; 1 already there; 1 in conflict.\n")
    assert export(cli) == moved


def test_a_failure_at_the_last_branch_stores_nothing_of_the_session(cli, backup):
    with contextlib.closing(sqlite3.connect("stateline.db")) as db:
        db.execute("""CREATE TRIGGER full BEFORE INSERT ON branches WHEN new.name = 'early'
                      BEGIN SELECT raise(ABORT, 'no room'); END""")
    assert "no room" in cli("import", "-", "--name", "copy", stdin=backup).error
    sessions = Sessions()
    assert sessions.store.rows(Query("copy")) == []
    run_sync(sessions.close())


def test_a_file_that_lost_any_line_or_its_end_is_refused(cli, backup, folder):
    lines = backup.splitlines(keepends=True)
    for at in range(len(lines)):
        lost, cut = "".join(lines[:at] + lines[at + 1 :]), "".join(lines[:at])
        for text, line in ((lost, min(at + 1, len(lines) - 1)), (cut, at), (cut + lines[at][:8], at + 1)):
            if text:
                assert f"line {line}:" in cli("import", "-", "--store", "new.db", stdin=text).error
    assert not (folder / "new.db").exists()


def test_altered_text_is_refused_but_reformatting_and_joining_are_not(cli, backup):
    line = backup[: backup.index("éé")].count("\n") + 1
    assert f"line {line}: is damaged" in cli("import", "-", stdin=backup.replace("éé", "ée", 1)).error
    joined = (export(cli, "s") + export(cli, "waits")).splitlines()
    pretty = "\r\n".join(json.dumps(json.loads(line), indent=2, sort_keys=True) for line in joined)
    assert cli("import", "-", "--json", stdin=pretty.encode("utf-16")).json["unchanged"] == ["s", "waits"]


def test_the_documented_example_is_restored(cli):
    assert cli("import", "-", stdin=EXAMPLE).out == "Imported 1 session as s1.\n"
    assert cli("show", "s1", "--branch", "retry", "--json").json["memory"] == {"city": "Rome"}
    exported = [{k: v for k, v in json.loads(x).items() if k != "crc"} for x in export(cli).splitlines()]
    assert exported == [json.loads(line) for line in EXAMPLE.splitlines()]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('log": 1', 'log": 2, "more": 1', "line 1: has format 2"),
        ('"jane"', '""', "line 2, owner"),
        ('"ttl": null', '"ttl": -1', "line 2: ttl"),
        ('["set", ["calls"], {}], ', "", "line 4: it leaves the document invalid at calls"),
        ("00:05+00:00", "00:05", "line 5: time"),
        ('"role": "user"', '"role": "usr"', "line 5: messages.0.1"),
        ("[[0, {", "[[3, {", "line 5: its messages skip"),
        ('"messages"', '"mesages"', "line 5: mesages"),
        ('"Hi"', r'"\ud800"', "line 5: holds"),
        ('"retry"', '"main"', "line 6: the branch 'main' comes twice"),
        ('"parent": "main"', '"parent": "nope"', "line 6: no branch above"),
        ('"base": 1', '"base": 3', "line 6: no branch above"),
        ('"memory", "city"', '"nope", "city"', "line 7: its changes do not apply"),
        ('"Rome"', "NaN", "line 7: holds NaN"),
        ('"end": 1', '"end": 2', "line 8: the export had 2 sessions"),
    ],
)
def test_a_bad_log_names_the_line_and_stores_nothing(cli, folder, old, new, said):
    assert said in cli("import", "-", stdin=EXAMPLE.replace(old, new)).error
    assert not (folder / "stateline.db").exists()
