"""Questions, timers and deliveries on the command line."""

import sys

import pytest

from stateline import Agent, Event, Sessions, run_sync
from stateline.testing import ScriptedModel
from tests.cli.conftest import spawn

DESK = """
from typing import Literal
from stateline import Agent, Context, Event, Wait, tool
from stateline.testing import FunctionModel, ToolCall

@tool(answer=Literal["window", "aisle"])
def seat():
    return Wait("Which seat?", from_user=True)

@tool(answer=int)
def bags():
    return Wait("How many\\x1b[2J bags?")

def remind(ctx: Context, after: float):
    ctx.schedule("nudge", {"order": 7}, after=after, id="n")
    ctx.memory["reminded"] = True

def obey(request):
    last = request.messages[-1]
    name, _, after = last.text.partition(" ")
    if last.role == "user" and name in agent.tools:
        return ToolCall(name, {"after": float(after)} if after else {})
    return f"Heard {last.text}"

agent = Agent(model=FunctionModel(obey), tools=[seat, bags, remind])

@agent.on(Event.STATE_CHANGED, durable="crm", path="reminded")
def to_crm(event):
    print("CRM", event.session_id, flush=True)
"""


@pytest.fixture
def chat(cli, folder):
    (folder / "desk_bot.py").write_text(DESK)

    def chat(stdin, *args, session="s"):
        result = cli("chat", "desk_bot.py:agent", "--session", session, *args, stdin=stdin)
        sys.modules.pop("desk_bot")
        assert result.status == 0, result.err
        return result

    return chat


def test_the_next_line_answers_a_question_for_the_user_also_in_a_later_chat(chat):
    asked = "agent     Which seat?"
    assert asked in chat("seat\n").out
    lines = chat("Aisle\n").out.splitlines()
    assert lines[:4] == [asked, "          [window or aisle]", "you       Aisle", "          ← aisle"]


def test_another_question_is_asked_until_it_fits_and_may_be_declined_or_left(chat, cli):
    out = chat("bags\nmany\n2\nbags\n/decline No bags.\nbags\n\nHello\n").out
    assert (
        out.count(r"How many\x1b[2J bags?") == 3 and out.count("does not fit. It takes a whole number") == 1
    )
    assert "Heard 2" in out and "declined. Reason: No bags." in out and "Heard Hello" in out
    assert "still awaits an answer" in chat("/exit\n").err
    for shown in (cli("approvals").out, cli("show", "s").out):
        assert r"asks: How many\x1b[2J bags?" in shown and "awaits a whole number" in shown
    assert "Awaiting approval" not in cli("show", "s").out
    assert "asked: How many" in (log := cli("log", "s").out) and "answered by user: 2" in log


def test_a_chat_fires_its_own_timers_and_runs_its_durable_handlers(chat, cli):
    run_sync(run_sync(Sessions().create("other")).schedule("due", after=0))
    out = chat("remind 0\n").out
    assert 'trigger   nudge\nagent     Heard [Trigger nudge] {"order":7}\n' in out and out.count("CRM s") == 1
    assert [timer["session_id"] for timer in cli("timers", "--json").json] == ["other"]
    log = cli("log", "s").out
    assert 'timer nudge {"order": 7}  at 20' in log and "timer n fired" in log


def test_a_timer_fires_while_the_chat_awaits_a_line(chat):
    with spawn(
        "chat", "desk_bot.py:agent", "--session", "s", text=True, env={"PYTHONUNBUFFERED": "1"}
    ) as child:
        child.stdin.write("remind 0.5\n")
        child.stdin.flush()
        assert any("Heard [Trigger nudge]" in line for line in child.stdout)
        assert "Heard Bye" in child.communicate("Bye\n")[0]


def test_open_questions_and_timers_survive_a_backup(chat, cli):
    chat("remind 3600\nbags\n")
    before, new = cli("show", "s", "--json").json, ("--store", "new.db")
    assert cli("import", "-", *new, stdin=cli("export", "--format", "log").out).status == 0
    assert cli("show", "s", "--json", *new).json == before and before["timers"] and before["pending"]
    assert cli("check", "--json", *new).json["faults"] == cli("check", "--json").json["faults"] == []
    assert cli("approvals", "--json", *new).json == before["pending"]
    assert "Heard 3" in chat("3\n", *new).out


def test_a_restored_timer_fires(cli):
    run_sync(run_sync(Sessions().create("s")).schedule("due", after=0))
    cli("import", "-", "--store", "new.db", stdin=cli("export", "--format", "log").out)
    agent = Agent(model=ScriptedModel(["Fired."]), store="new.db")
    assert [turn.response for turn in run_sync(agent.recover())] == ["Fired."]


def test_timers_are_listed_soonest_first_and_removed(cli):
    sessions = Sessions()
    a, b = (run_sync(sessions.create(id)) for id in "ab")
    run_sync(a.schedule("digest", every=7200, id="d"))
    run_sync(b.schedule("nudge", "\x1b[2J", after=3600, id="n", unless_input=True))
    run_sync(run_sync(a.fork("side")).schedule("test", after=9000, id="t"))
    nudge, digest, side = cli("timers").out.splitlines()
    assert nudge.startswith(r'b  nudge "\u001b[2J"  at 20') and nudge.endswith(
        "unless the user writes · id n"
    )
    assert digest.endswith("every 2:00:00 · id d") and side.startswith("a / side  test")
    assert digest[3:] in cli("show", "a").out
    assert [timer["id"] for timer in cli("timers", "a", "--json").json] == ["d", "t"]
    assert cli("timers", "a", "--remove", "t", "--branch", "side", "--json").json == {"removed": "t"}
    assert "no timer 't'" in cli("timers", "a", "--remove", "t").error
    assert "Removed" in cli("timers", "a", "--remove", "d").out and "no timers" in cli("timers", "a").out
    assert "timer d removed" in cli("log", "a").out
    assert "not found" in cli("timers", "c").error and cli("timers", "--remove", "n").status == 2


def test_a_stuck_delivery_is_explained_retried_skipped_and_dropped(cli):
    agent = Agent(model=ScriptedModel([]))
    session = run_sync(agent.sessions.create("s"))
    assert "No durable handler" in cli("deliveries").out

    @agent.on(Event.STATE_CHANGED, durable="crm")
    def to_crm(event):
        if event.state.memory["n"] == 1:
            raise ConnectionError("The CRM is down.")

    run_sync(agent.deliver())
    for n in (1, 2):
        run_sync(session.update(memory={"n": n}))
    assert "awaits a worker" in cli("deliveries").out
    run_sync(agent.deliver())
    assert cli("deliveries").out.splitlines() == [
        "crm  s  branch main · at version 2 · 2 commits behind · failed 1 time",
        "  ConnectionError: The CRM is down.",
    ]
    assert cli("deliveries", "crm", "--retry", "--json").json == {"retried": 1}
    run_sync(agent.deliver())
    assert cli("deliveries", "crm", "--session", "s", "--json").json[0]["attempts"] == 2
    assert "not stuck at version 3" in cli("deliveries", "crm", "--session", "s", "--skip", "3").error
    assert "Skipped version 2" in cli("deliveries", "crm", "--session", "s", "--skip", "2").out
    assert run_sync(agent.deliver()) == 1 and "Nothing is behind for crm" in cli("deliveries").out
    for wrong in ("--retry", "crm --skip 2", "crm --retry --drop", "crm --drop --session s"):
        assert cli("deliveries", *wrong.split()).status == 2
    assert "did you mean 'crm'" in cli("deliveries", "crn", "--drop").error
    assert cli("deliveries", "crm", "--drop", stdin="n\n", terminal=True).status == 1
    assert cli("deliveries", "crm", "--drop", "--json").json == {"dropped": "crm"}
    assert "No durable handler" in cli("deliveries").out
