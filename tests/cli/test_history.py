import pytest
from pydantic import BaseModel

from stateline import DELETE, Sessions, run_sync


@pytest.fixture
def written(cli):
    class Memory(BaseModel):
        user: dict[str, str | None] = {"name": None, "city": "Oslo"}
        seen: list[int] = []

    async def write():
        async with Sessions(Memory) as sessions:
            session = await sessions.create("s")
            await session.update(memory={"user": {"name": "Jane"}, "seen": [1]}, author="crm")
            await session.update(memory={"user": {"city": DELETE}}, author="privacy")

    run_sync(write())


def test_diff_shows_each_change_with_what_it_replaced(cli, written):
    assert cli("diff", "s", "1", "3").out.splitlines() == [
        'memory.user.city removed  (was "Oslo")',
        'memory.user.name = "Jane"  (was null)',
        "memory.seen += [1]",
    ]
    assert cli("diff", "s", "3", "2", "--json").json == [{"op": "add", "path": "/user/city", "value": "Oslo"}]
    assert "is the same" in cli("diff", "s", "2", "2").out


def test_blame_covers_every_leaf_and_tells_null_from_absent(cli, written):
    found = [(b["path"], b["author"], b["before"], b["value"]) for b in cli("blame", "s", "--json").json]
    assert found == [("user.name", "crm", None, "Jane"), ("seen", "crm", [], [1])]
    assert "before" not in cli("blame", "s", "user.city", "--at", "2", "--json").json[0]
    assert 'user.city removed  (was "Oslo")' in cli("blame", "s", "memory.user.city").out
    assert "did you mean 'user.name'" in cli("blame", "s", "user.nmae").error


def test_blame_names_the_turn(cli, monkeypatch):
    monkeypatch.setenv("STATELINE_STORE", "demo.db")
    cli("demo")
    [blame] = cli("blame", "demo-1", "refunded", "--json").json
    commit = cli("log", "demo-1", "--json").json[blame["version"] - 1]
    assert (blame["author"], blame["turn"], blame["time"]) == ("tool:refund", commit["turn"], commit["time"])
    assert f"turn {commit['turn']}: The kettle" in cli("blame", "demo-1", "refunded").out


def test_a_fork_is_shown_and_rewinds_on_its_own(cli, written):
    assert cli("fork", "s", "old", "--at", "2", "--json").json["version"] == 2
    assert "as version 3" in cli("rewind", "s", "1", "--branch", "old").out
    assert "already" in cli("rewind", "s", "1", "--branch", "old").out
    assert cli("show", "s", "--branch", "old", "--json").json["memory"]["seen"] == []
    main = cli("show", "s", "--json").json
    assert (main["memory"]["seen"], main["branches"]) == ([1], ["main", "old"])
    assert "old   version 3 · idle · from main at version 2" in cli("show", "s").out


def test_prune_erases_only_what_has_expired(cli):
    async def write():
        async with Sessions() as sessions:
            for id, ttl in {"old": 0, "young": 3600, "lasting": None}.items():
                await sessions.create(id, ttl=ttl)

    run_sync(write())
    assert cli("prune", "--json").json == {"pruned": 1}
    assert [line["id"] for line in cli("export").lines] == ["young", "lasting"]


def test_a_key_of_the_memory_cannot_forge_a_line(cli):
    sessions = Sessions(store="stateline.db")
    run_sync(run_sync(sessions.create("s")).update(memory={"note\nrefunded": 35}))
    run_sync(sessions.close())
    for command in (["show", "s"], ["log", "s"], ["blame", "s"], ["diff", "s", "1", "2"]):
        assert r"note\nrefunded" in cli(*command).out
