"""What the command line says of a turn, beyond its messages."""

import sqlite3
from contextlib import closing

from stateline import Agent, run_sync
from stateline.testing import ScriptedModel


def test_show_tells_a_dead_turn_from_a_live_one(cli):
    agent = Agent(model=ScriptedModel(["Hello."]))
    run_sync(agent.run("Hi", session_id="s"))
    run_sync(agent.close())
    for lease_until, is_dead in ((2**40, False), (0, True)):
        with closing(sqlite3.connect("stateline.db")) as db, db:
            db.execute("UPDATE branches SET holder = 'worker', lease_until = ?", [lease_until])
        assert ("No process is running its turn" in cli("show", "s").err) == is_dead


def test_the_log_describes_each_commit_of_a_timers_turn(cli):
    agent = Agent(model=ScriptedModel(["Hello."]))
    run_sync(run_sync(agent.sessions.create("s")).schedule("nudge", after=0))
    run_sync(agent.recover())
    run_sync(agent.close())
    assert "begins the turn" in cli("log", "s").out


def test_the_full_log_names_each_count_of_a_steps_usage(cli):
    run_sync(Agent(model=ScriptedModel(["Hello."])).run("Hi", session_id="s"))
    assert "usage: requests 1" in cli("log", "s", "--full").out
