import json

import pytest
from pydantic import BaseModel

from stateline import Sessions, run_sync

READERS = [["sessions"], ["show", "a"], ["log", "a"], ["export"], ["delete", "a"]]
READERS += [["diff", "a", "1", "2"], ["blame", "a"], ["fork", "a", "b"], ["rewind", "a", "1"]]
READERS += [["approvals"], ["prune"], ["check"], ["export", "--format", "log"]]


def test_sessions_are_read_without_the_code_that_wrote_them(cli):
    class Memory(BaseModel):
        city: str = "Oslo"

    async def write():
        async with Sessions(Memory) as sessions:
            session = await sessions.create("s", owner="jane")
            await session.update(memory={"city": "Rome"}, author="webhook")

    run_sync(write())
    assert 'city  "Rome"' in cli("show", "s").out
    assert cli("show", "s", "--at", "1", "--json").json["memory"] == {"city": "Oslo"}
    assert "webhook" in cli("log", "s").out
    assert 'memory.city = "Rome"' in cli("log", "s", "--after", "1").out
    assert cli("sessions").out.splitlines()[1].split()[::5] == ["s", "jane"]
    assert cli("sessions", "--owner", "joe", "--json").json == []


def test_the_store_and_name_are_taken_before_or_after_the_command(cli, monkeypatch):
    cli("--store", "x.db", "--name", "shop", "import", "-", stdin='{"id": "a", "messages": []}')
    assert cli("export", "--store", "x.db", "--name", "shop").json["id"] == "a"
    assert cli("export", "--store", "x.db").lines == []
    monkeypatch.setenv("STATELINE_STORE", "x.db")
    assert cli("export", "--name", "shop").json["id"] == "a"
    assert "y.db" in cli("--store", "y.db", "export").error
    assert "z.db" in cli("--store", "y.db", "export", "--store", "z.db").error


def test_a_missing_database_gets_a_hint_only_if_none_was_named(cli, folder):
    missing = f"There is no database at {folder / 'stateline.db'}."
    assert cli("sessions").error.endswith(f"{missing} Name yours with --store or STATELINE_STORE.")
    assert cli("sessions", "--store", "stateline.db").error.endswith(missing)


@pytest.mark.parametrize("command", READERS, ids=lambda words: words[0])
def test_reading_creates_no_database_and_changes_no_other_file(cli, folder, command):
    assert "There is no database" in cli(*command).error
    assert list(folder.iterdir()) == []
    (folder / "notes.txt").write_text("Some notes.")
    assert "not a Stateline database" in cli(*command, "--store", "notes.txt").error
    assert (folder / "notes.txt").read_text() == "Some notes."


@pytest.mark.parametrize(
    ("command", "said"),
    [
        *(
            (f"{verb} nope --json", "Session not found: 'nope'")
            for verb in ("show", "log", "export", "delete")
        ),
        ("show a --at 99", "versions 1 to 7"),
        ("log a --branch other", "branch 'other'"),
        ("show a --at x", "--at"),
        ("sessions --status idel", "did you mean 'idle'"),
        ("export --format xml", "openai"),
        ("export nope --format log", "Session not found: 'nope'"),
        ("export --format log --branch main", "every branch"),
        ("diff a 1 99", "versions 1 to 7"),
        ("blame a city", "never held 'city'"),
        ("fork a main", "already has a branch"),
        ("rewind a 0", "versions 1 to 7"),
        ("shw", "No such command"),
    ],
)
def test_an_expected_error_is_one_line(cli, imported, command, said):
    assert said in cli(*command.split()).error


def test_stored_text_stays_text(cli):
    text = "[red]x[/b] :smile: \x1b]0;title\x07\x9b2J\u202e\u2028"
    id = "[bold]:smile:\x9b"
    line = {"id": id, "messages": [{"role": "user", "content": text}]}
    cli("import", "-", stdin=json.dumps(line | {text: text}))
    for command in (["show", id], ["log", id], ["show", id, "--json"], ["export"], ["sessions"]):
        out = cli(*command).out
        assert ("[bold]:smile:" if command == ["sessions"] else "[red]x[/b] :smile:") in out
        assert not set(out) & set("\x1b\x07\x9b\u202e\u2028")
    assert cli("export").json == line


def test_long_results_are_shortened_unless_asked_for_in_full(cli):
    cli("import", "-", stdin=json.dumps({"id": "a", "messages": [{"role": "system", "content": "x" * 500}]}))
    for verb in ("show", "log"):
        assert "x" * 500 not in cli(verb, "a").out
        assert "x" * 500 in cli(verb, "a", "--full").out


def test_a_limited_list_says_that_there_is_more(cli, imported):
    cli("import", "-", stdin=json.dumps({"id": "b" * 200, "messages": []}))
    result = cli("sessions", "--limit", "1")
    assert [line.split()[0] for line in result.out.splitlines()] == ["SESSION", "b" * 200]
    assert "--limit" in result.err


@pytest.mark.parametrize(
    ("flags", "terminal", "typed", "asks", "deletes"),
    [
        ([], False, "", False, True),
        (["--yes"], True, "", False, True),
        ([], True, "y\n", True, True),
        ([], True, "\n", True, False),
    ],
)
def test_delete_asks_only_on_a_terminal(cli, imported, flags, terminal, typed, asks, deletes):
    result = cli("delete", "a", *flags, stdin=typed, terminal=terminal)
    assert ("[y/N]" in result.err) == asks
    assert (result.status == 0) == deletes
    assert (cli("export").lines == []) == deletes
