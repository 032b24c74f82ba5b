"""The current code finishes the work that the first release left open, and repeats no effect.

`write_left_open.py` shows how each session was left.
"""

import json
import shutil
from collections import Counter

import pytest

from tests.golden.scenarios.executor import requester
from tests.golden.shop import checkout, refunds
from tests.golden.world import World, command
from tests.golden.write_left_open import DATABASE, EFFECTS, SESSIONS, TOOLS

UNKNOWN = (
    "Error: outcome unknown, because its worker stopped. The call had started, and may have taken effect."
)
NOT_RUN = "The call was not run, because its worker stopped."
CHARGED, FETCHED = "The total is now 5.", "Fetched."
EDITED = '[The approver changed the arguments to {"amount":2}]\nRefunded 2.'


@pytest.fixture
async def w(store, tmp_path):
    """A world on a copy of the database. Postgres gets the sessions through an export."""
    if store.startswith("postgres"):
        copy, log = shutil.copy(DATABASE, tmp_path / "copy.db"), tmp_path / "log.jsonl"
        log.write_text(command("export", "--format", "log", "--store", copy), encoding="utf-8")
        command("import", log, "--store", store)
    else:
        shutil.copy(DATABASE, store)
    async with World(store) as world:
        yield world


async def check(w, agent, id, texts, total, runs):
    """Check a finished session. `runs` counts each tool's runs, with those in the first release."""
    state = await agent.get_state(id)
    assert ([message.text for message in state.messages if message.text], state.memory.total) == (
        texts,
        total,
    )
    assert [row.status for row in w.rows(session=id)] == ["idle"]
    assert await agent.resume(id) is None
    effects, w.effects = json.loads(EFFECTS.read_text(encoding="utf-8"))[id] + w.effects, []
    assert Counter(name for name, _ in effects) == runs
    # An idempotent tool may run twice, but with one key, so that its effect still happens once.
    assert len({tuple(effect) for effect in effects}) == len(runs)
    assert state.memory.notes == (["fetched"] if "fetch" in runs else [])


DEAD = {
    "in-model": (["One", CHARGED, "Done."], 5, {"charge": 1}),
    "in-plain-tool": (["One", UNKNOWN, "Done."], 0, {"charge": 1}),
    "in-idempotent-tool": (["One", FETCHED, "Done."], 0, {"fetch": 2}),
    "call-held-back": (["One", UNKNOWN, FETCHED, "Done."], 0, {"charge": 1, "fetch": 1}),
    "approved": (["One", EDITED, "Done."], -2, {"refund": 1}),
    "flow-in-idempotent-tool": (["One", FETCHED, CHARGED, "Done."], 5, {"fetch": 2, "charge": 1}),
    "flow-in-plain-tool": (["One", FETCHED, UNKNOWN, "Done."], 0, {"fetch": 1, "charge": 1}),
}
QUEUE = ["One", CHARGED, "Three", "Done.", "Two", "Done."], 325, {"charge": 1}


def survivor(w, id, *replies):
    return w.survivor(*replies, **(checkout() if id.startswith("flow") else {"tools": TOOLS}))


async def test_resume_finishes_each_dead_turn(w):
    for id, expected in DEAD.items():
        agent = survivor(w, id, "Done.")
        turn = await agent.resume(id)
        assert (turn.status, turn.response) == ("done", "Done."), id
        await check(w, agent, id, *expected)


async def test_the_same_key_finishes_a_dead_or_failed_turn(w):
    failed = ["One", CHARGED, "It is", "Done."], 5, {"charge": 1}
    for id, expected in {"call-held-back": DEAD["call-held-back"], "failed": failed}.items():
        agent = survivor(w, id, "Done.")
        turn = await agent.run("One", session_id=id, key="k")
        assert (turn.status, turn.response) == ("done", "Done."), id
        assert await agent.run("One", session_id=id, key="k") == turn
        await check(w, agent, id, *expected)


async def test_resume_takes_up_a_failed_turn(w):
    agent = survivor(w, "failed", "Done.")
    assert (await agent.resume("failed")).status == "done"
    await check(w, agent, "failed", ["One", CHARGED, "It is", "Done."], 5, {"charge": 1})


async def test_a_resumed_turn_asks_for_its_stored_output_type(w):
    agent = survivor(w, "in-typed-reply", "Yes!", '{"happy": true}')
    assert (await agent.resume("in-typed-reply")).status == "done"
    assert [list(request.output["properties"]) for request in w.requests] == [["happy"]] * 2
    await check(w, agent, "in-typed-reply", ["One", '{"happy": true}'], 0, {})


async def test_recover_runs_the_input_behind_a_dead_worker(w):
    assert {row.branch.session for row in w.rows(due=True)} == {*DEAD, "in-typed-reply", "queue"}
    agent = survivor(w, "queue", "Done.", "Done.")
    for id in SESSIONS.keys() - {"queue"}:
        await agent.cancel(id)
    assert [turn.status for turn in await agent.recover()] == ["done", "done"]
    assert {row.status for row in w.rows()} == {"idle"}
    await check(w, agent, "queue", *QUEUE)


async def test_a_new_message_ends_each_dead_turn_and_begins_no_call(w):
    expected = {
        "in-model": (["One", CHARGED, "Hi", "Here."], 5, {"charge": 1}),
        "in-idempotent-tool": (["One", FETCHED, "Hi", "Here."], 0, {"fetch": 2}),
        "call-held-back": (["One", UNKNOWN, NOT_RUN, "Hi", "Here."], 0, {"charge": 1}),
        "approved": (["One", EDITED, "Hi", "Here."], -2, {"refund": 1}),
        "flow-in-plain-tool": (["One", FETCHED, UNKNOWN, "Hi", "Here."], 0, {"fetch": 1, "charge": 1}),
    }
    for id in expected:
        agent = survivor(w, id, "Here.")
        assert (await agent.run("Hi", session_id=id)).status == "done", id
        await check(w, agent, id, *expected[id])


async def test_each_pending_call_can_be_approved_once(w):
    agents = {
        "awaiting": w.agent("Done.", tools=TOOLS),
        "awaiting-executor": w.agent(),
        "awaiting-flow": w.agent("Done.", **refunds()),
    }
    expected = {
        "awaiting": (["One", CHARGED, "Refunded 3.", "Done."], 2, {"charge": 1, "refund": 1}),
        "awaiting-executor": (["Refunded 3."], -3, {"refund": 1}),
        "awaiting-flow": (["One", "Refunded 3.", "Done."], -3, {"refund": 1}),
    }
    request = requester(w, agents["awaiting-executor"], "awaiting-executor")
    pending = {call.session_id: call.id for call in (await agents["awaiting"].sessions.approvals()).items}
    assert pending.keys() == agents.keys()
    assert (await request("refund", "r1")).pending == pending["awaiting-executor"]
    for id, agent in agents.items():
        turn = await agent.approve(id, pending[id])
        assert (turn.status, turn.state.node) == ("done", None), id
        assert await agent.approve(id, pending[id]) == turn
        await check(w, agent, id, *expected[id])
    assert ((await request("refund", "r1")).result, w.effects) == ("Refunded 3.", [])
