"""Writes `left_open.sqlite`, whose sessions all have unfinished work, and `left_open.json`, with the tools
that had begun in each. Like `record.py`, it is to be run against the source of da6b9c8:

    PYTHONPATH=../first-release/src python -m tests.golden.write_left_open
"""

import asyncio
import contextlib
import json
import logging
import sqlite3
import tempfile
import time
from pathlib import Path

from stateline import ModelError
from stateline.testing import ToolCall
from tests.golden.scenarios.executor import requester
from tests.golden.shop import Mood, checkout, refunds
from tests.golden.world import PAUSE, World

DATABASE = Path(__file__).with_name("left_open.sqlite")
EFFECTS = DATABASE.with_suffix(".json")
TOOLS = "charge fetch refund"


async def killed_in(w, id, checkpoint, *replies, output=None, **options):
    agent = w.agent(*replies, **{"tools": TOOLS} | options)
    await w.start(agent, agent.run("One", session_id=id, key="k", output=output), until=checkpoint)
    await w.kill(agent)


async def killed_with_a_queue(w, id):
    agent = w.agent(ToolCall("charge"), [PAUSE], tools=TOOLS)
    await w.start(agent, agent.run("One", session_id=id, key="k"), until="model")
    await w.send(agent, agent.run("Two", session_id=id, memory={"total": 20}), id)
    await w.send(agent, agent.run("Three", session_id=id, memory={"total": 300}, on_busy="steer"), id)
    await w.kill(agent)


async def failed(w, id):
    agent = w.agent(ToolCall("charge"), ["It is", ModelError("Down.")], tools=TOOLS)
    await w.see(agent.run("One", session_id=id, key="k"))


async def awaiting(w, id, *replies, **options):
    return await w.agent(*replies, **{"tools": TOOLS} | options).run("One", session_id=id)


async def awaiting_for_an_executor(w, id):
    agent = w.agent()
    await agent.sessions.create(id)
    await requester(w, agent, id)("refund", "r1")


async def killed_after_approval(w, id):
    turn, agent = await awaiting(w, id, ToolCall("refund")), w.agent(tools=TOOLS)
    approval = agent.approve(id, turn.pending[0].id, arguments={"amount": 2})
    await w.kill_after(turn.state.version + 1, agent, approval)


SESSIONS = {
    "in-model": lambda w, id: killed_in(w, id, "model", ToolCall("charge"), ["It is", PAUSE]),
    "in-typed-reply": lambda w, id: killed_in(w, id, "model", [PAUSE], output=Mood),
    "in-plain-tool": lambda w, id: killed_in(w, id, "charge", ToolCall("charge")),
    "in-idempotent-tool": lambda w, id: killed_in(w, id, "fetch", ToolCall("fetch")),
    "call-held-back": lambda w, id: killed_in(w, id, "charge", [ToolCall("charge"), ToolCall("fetch")]),
    "queue": killed_with_a_queue,
    "failed": failed,
    "awaiting": lambda w, id: awaiting(w, id, [ToolCall("charge"), ToolCall("refund")]),
    "awaiting-executor": awaiting_for_an_executor,
    "awaiting-flow": lambda w, id: awaiting(w, id, **refunds()),
    "approved": killed_after_approval,
    "flow-in-idempotent-tool": lambda w, id: killed_in(w, id, "fetch", **checkout()),
    "flow-in-plain-tool": lambda w, id: killed_in(w, id, "charge", **checkout()),
}


async def write(location):
    effects = {}
    async with World(location) as w:
        for id, leave_open in SESSIONS.items():
            await leave_open(w, id)
            effects[id], w.effects = w.effects, []
        w.lapse_leases(-time.time())  # The leases end in 1970, so they have lapsed on any reader's clock.
    return effects


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        effects = asyncio.run(write(f"{folder}/left_open.db"))
        DATABASE.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(f"{folder}/left_open.db")) as db:
            db.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512")  # For a small file.
            db.execute("VACUUM INTO ?", [str(DATABASE)])
    lines = ",\n".join(f"  {json.dumps(id)}: {json.dumps(ran)}" for id, ran in effects.items())
    EFFECTS.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
