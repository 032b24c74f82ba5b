"""Work that cannot be finished must not take the workers, or other sessions, with it."""

import sqlite3
from contextlib import closing

from stateline import Agent, Event, Sessions
from stateline.runtime import recovery
from stateline.testing import FunctionModel, ScriptedModel
from stateline.turns.machine import MAX_WORKERS
from tests.agent.helpers import Memory, abandon
from tests.support.serving import until


async def test_a_turn_that_keeps_killing_its_workers_fails_until_it_is_resumed(store):
    async with Agent(model=ScriptedModel(["Spared.", "Resumed."]), store=store) as agent:
        errors = []
        agent.on(Event.ERROR)(lambda event: errors.append(str(event.error)))
        for id, workers in (("spared", MAX_WORKERS - 1), ("poison", MAX_WORKERS)):
            await agent.sessions.create(id)
            abandon(agent, id=id, workers=workers)

        assert [(turn.state.session_id, turn.response) for turn in await agent.recover()] == [
            ("spared", "Spared.")
        ]
        assert errors[0].startswith("25 workers stopped during one turn of session 'poison'")
        assert ((await agent.get_state("poison")).status, await agent.recover()) == ("idle", [])
        assert (await agent.resume("poison")).response == "Resumed."


async def test_sessions_that_cannot_be_recovered_do_not_crowd_out_one_that_can(sqlite_store, monkeypatch):
    monkeypatch.setattr(recovery, "RECOVERING_AT_ONCE", 1)
    model = FunctionModel(lambda request: "Recovered.")
    async with (
        Agent(Memory, model=model, store=sqlite_store) as old,
        Agent(Memory, model=model, store=sqlite_store, migrations=[dict]) as new,
    ):
        for number, agent in enumerate([*[new] * 5, old, *[new] * 5]):
            await agent.sessions.create(str(number))
            abandon(agent, id=str(number))

        async def recovered():
            return (await old.get_state("5")).messages[-1].text == "Recovered."

        async with old.lifespan(recover_seconds=0.01):
            await until(recovered)
        assert len((await old.sessions.list(status="running")).items) == 10


async def test_a_damaged_session_does_not_keep_anothers_commits_from_its_watcher(sqlite_store, caplog):
    async with Sessions(store=sqlite_store) as ours, Sessions(store=sqlite_store) as theirs:
        watches = [(await ours.create(id)).watch(after=0) for id in ("damaged", "sound")]
        for watch in watches:
            await anext(watch)
        with closing(sqlite3.connect(sqlite_store)) as db, db:
            db.execute("UPDATE branches SET version = 2 WHERE session = 'damaged'")
        await until(lambda: "of session 'damaged': The log is damaged at version 2" in caplog.text)

        await theirs.open("sound").update(memory={"a": 1})

        assert (await anext(watches[1])).version == 2
        for watch in watches:
            await watch.aclose()
