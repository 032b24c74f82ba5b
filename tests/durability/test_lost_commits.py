"""A restore, or a failover to a replica that lagged, takes commits away from under running processes."""

import sqlite3
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from stateline import Agent, Sessions, StoreError
from stateline.cli import main
from stateline.log.reader import PAGE
from stateline.testing import FunctionModel, ToolCall
from tests.sessions.helpers import Memory, said, texts

TABLES = ("branches", "commits", "marks")


@pytest.fixture
def back_up(store, request):
    """Copies the tables, and returns the function that puts them back."""

    def run(script):
        if "://" not in store:
            with closing(sqlite3.connect(store)) as db:
                db.executescript(f"BEGIN IMMEDIATE; {script} COMMIT")
            return
        [schema] = parse_qs(urlsplit(store).query)["schema"]
        with request.getfixturevalue("postgres").connect() as db:
            db.execute(f"SET search_path = {schema}; {script}")

    def back_up():
        run("".join(f"CREATE TABLE old_{name} AS SELECT * FROM {name};" for name in TABLES))
        steps = "DELETE FROM {0}; INSERT INTO {0} SELECT * FROM old_{0}; DROP TABLE old_{0};"
        return lambda: run("".join(map(steps.format, TABLES)))

    return back_up


@pytest.mark.parametrize("since", [1, 2, 3], ids=["behind", "level", "ahead"])
async def test_a_process_forgets_the_commits_that_its_store_lost(store, back_up, since):
    async with Sessions(Memory, store=store) as ours, Sessions(Memory, store=store) as theirs:
        session = await ours.create("s", messages=[said("kept")])
        restore = back_up()
        for _ in range(2):
            await session.update(memory={"total": 100, "notes": {"lost": {}}}, messages=[said("lost")])
        restore()
        for _ in range(since):
            await theirs.open("s").update(memory={"total": 1})

        state = await session.update(memory={"total": 1, "notes": {"lost": {"a": 1}}}, messages=[said("new")])

        assert (state.memory.total, texts(state)) == (since + 1, ["kept", "new"])
        assert await theirs.open("s").get() == await session.get()
    assert main(["check", "--store", store]) == 0


async def test_a_turn_stops_when_its_own_commits_are_lost_and_is_recovered_from_the_log(store, back_up):
    restores, runs = [], []

    def pay():
        runs.append("pay")
        restores.append(back_up())
        return "Paid."

    def model(request):
        if request.messages[-1].role == "user":
            return ToolCall("pay")
        if restores:
            restores.pop()()
            return ToolCall("pay")
        return request.messages[-1].text

    async with Agent(model=FunctionModel(model), tools=[pay], store=store) as agent:
        with pytest.raises(StoreError, match="lost commits of session 's'"):
            await agent.run("Pay", session_id="s")
        assert "outcome unknown" in (await agent.resume("s")).response
    assert runs == ["pay"]


async def test_reading_a_lost_commit_does_not_call_the_log_damaged(store, back_up):
    async with Sessions(store=store) as sessions:
        session = await sessions.create("s")
        restore = back_up()
        for number in range(PAGE):
            await session.update(memory={"n": number})
        commits = session.history()
        for _ in range(PAGE):
            await anext(commits)
        restore()
        with pytest.raises(StoreError, match="lost commits of session 's'"):
            await anext(commits)
