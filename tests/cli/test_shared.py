"""The commands read, move, check and erase shared memory without the user's code."""

import sqlite3
from contextlib import closing

import pytest

from stateline import Event, Sessions, run_sync
from tests.sessions.test_shared import Memory, shop


@pytest.fixture
def sessions(cli):
    sessions = Sessions(Memory)
    for id, owner, patch in (
        ("a", "ann", {"profile": {"name": "Ann"}, "cart": "pen"}),
        ("b", "ann", {"points": 2, "banner": "Sale"}),
        ("c", "bob", {"points": 9}),
    ):
        run_sync(run_sync(sessions.create(id, owner=owner)).update(memory=patch, author="crm"))
    yield sessions
    run_sync(sessions.close())


@pytest.fixture
def cli(cli):
    def run(*args, **options):
        result = cli(*args, **options)
        assert not [mark for mark in ("\x1f", r"\x1f", r"\u001f") if mark in result.out + result.err]
        return result

    return run


def test_show_log_and_blame_take_an_owner_or_the_app(cli, sessions):
    assert "The memory of owner 'ann'  version 3" in cli("show", "--owner", "ann").out
    assert cli("show", "--app", "--at", "1", "--json").json["memory"] == {"banner": "", "visits": 0}
    assert [c["session_id"] for c in cli("log", "--owner", "ann", "--json").json] == [None, "a", "b"]
    assert "session b" in cli("log", "--app", "--full").out
    [blame] = cli("blame", "--owner", "ann", "points", "--json").json
    assert (blame["value"], blame["before"], blame["session_id"]) == (2, 0, "b")
    assert " of the app's memory, from session b" in cli("blame", "--app").out
    assert "owner 'ann' has never held 'cart'" in cli("blame", "--owner", "ann", "cart").error
    assert "owner 'ann' has versions 1 to 3" in cli("show", "--owner", "ann", "--at", "9").error
    assert "owner 'cy' is empty: it was never written" in cli("log", "--owner", "cy").error
    for wrong in (
        ["show"],
        ["log", "a", "--app"],
        ["blame", "a", "points", "--app"],
        ["show", "--app", "--branch", "x"],
    ):
        assert cli(*wrong).status == 2


def test_a_session_is_shown_blamed_and_compared_with_its_shared_fields(cli, sessions):
    assert cli("show", "a", "--json").json["memory"] == run_sync(sessions.open("a").get()).memory.model_dump()
    blames = {each["path"]: each for each in cli("blame", "a", "--json").json}
    assert [(blames[path]["value"], blames[path].get("session_id")) for path in ("cart", "points")] == [
        (["pen"], None),
        (2, "b"),
    ]
    run_sync(sessions.open("a").update(memory={"points": 1}))
    assert cli("diff", "a", "2", "3").out.splitlines() == [
        "memory.points = 3  (was 0)",
        'memory.banner = "Sale"  (was "")',
    ]
    lines = [line.strip() for line in cli("log", "a", "--after", "2").out.splitlines()]
    assert (lines[1], lines[-1]) == ("the owner's memory had moved on to version 3", "memory.points = 3")


def test_a_log_round_trips_with_its_shared_memory(cli, sessions):
    exported, copy = cli("export", "--format", "log").out, ("--store", "copy.db")
    assert (
        "Imported 3 sessions. Shared memories: 3 imported." in cli("import", "-", *copy, stdin=exported).out
    )
    assert cli("export", "--format", "log", *copy).out == exported
    assert len(cli("import", "-", *copy, "--json", stdin=exported).json["shared"]["unchanged"]) == 3
    assert "3 shared memories and 13 commits: no faults" in cli("check", *copy).out
    restored = Sessions(Memory, store="copy.db")
    assert run_sync(restored.open("a").update(memory={"points": 1})).memory.points == 3
    run_sync(restored.close())


def test_one_sessions_export_brings_its_shared_memory_and_a_later_one_extends_it(cli, sessions):
    first, copy = cli("export", "a", "--format", "log").out, ("--store", "copy.db")
    assert "bob" not in first
    run_sync(sessions.open("b").update(memory={"points": 5}))
    for log in (first, cli("export", "b", "--format", "log").out, first):
        assert cli("import", "-", *copy, stdin=log).status == 0
    assert cli("show", "a", *copy, "--json").json == cli("show", "a", "--json").json
    assert cli("check", *copy).status == 0

    other = Sessions(Memory, store="other.db")
    run_sync(other.owner("ann").update(memory={"points": 1}))
    run_sync(other.close())
    result = cli("import", "-", "--store", "other.db", stdin=first)
    assert result.status == 1 and "The memory of owner 'ann' exists with other content" in result.err
    cut = "\n".join(first.splitlines()[:7])
    assert "version 2 of the memory of owner 'ann'" in cli("import", "-", *copy, stdin=cut).error


def test_check_and_export_report_damage_to_shared_memory(cli, sessions):
    with closing(sqlite3.connect("stateline.db")) as db, db:
        of = "(SELECT id FROM branches WHERE owner = ? AND name != 'main')"
        db.execute(f"DELETE FROM commits WHERE version = 2 AND branch IN {of}", ["ann"])
        db.execute(f"DELETE FROM commits WHERE branch IN {of}", ["bob"])
        db.execute(f"DELETE FROM branches WHERE id IN {of}", ["bob"])
    report = cli("check").out
    assert "the memory of owner 'ann', version 2: the commit is missing" in report
    assert "it saw version 2 of the memory of owner 'bob', which is missing" in report
    assert '"owner": "ann"' in cli("check", "--json").out
    assert "The memory of owner 'ann' was left out" in cli("export", "--format", "log").err
    assert "of the memory of owner 'ann'" in cli("show", "a").error


def test_forget_asks_on_a_terminal_and_can_be_repeated(cli, sessions):
    assert "Nothing was erased" in cli("forget", "ann", stdin="n\n", terminal=True).err
    assert "Forgot 'ann', with 2 sessions." in cli("forget", "ann").out
    assert cli("forget", "ann", "--json").json == {"forgotten": "ann", "sessions": 0}
    assert [each["id"] for each in cli("sessions", "--json").json] == ["c"]
    assert cli("show", "--owner", "ann").status == 1 and "owner" in cli("forget", "").error


def test_deliveries_name_shared_memory_and_move_it_on(cli):
    agent = shop("stateline.db")
    agent.on(Event.STATE_CHANGED, durable="crm", path="points")(lambda _: 1 / 0)
    for step in (agent.deliver(), agent.sessions.owner("ann").update(memory={"points": 1}), agent.deliver()):
        run_sync(step)
    run_sync(agent.close())
    assert "crm  the memory of owner 'ann'  at version 2" in cli("deliveries").out
    assert cli("deliveries", "--app", "--json").json == []
    assert cli("deliveries", "crm", "--owner", "ann", "--retry", "--json").json == {"retried": 1}
    assert (
        "version 2 of the memory of owner 'ann'"
        in cli("deliveries", "crm", "--owner", "ann", "--skip", "2").out
    )


def test_a_version_may_be_typed_as_the_log_prints_it(cli, sessions):
    assert cli("diff", "a", "v1", "v2").out == cli("diff", "a", "1", "2").out != ""
    assert cli("show", "a", "--at", "v1", "--json").json["version"] == 1
    assert [commit["version"] for commit in cli("log", "a", "--after", "v1", "--json").json] == [2]
    assert "a version is a number such as 7 or v7" in cli("rewind", "a", "last").err


def test_timers_in_the_wrong_namespace_names_the_right_one(cli, sessions):
    assert "This store also has 'default'" in cli("timers", "--name", "shop").out
