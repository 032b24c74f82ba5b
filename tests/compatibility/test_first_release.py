"""A process of the first release shares a database with today's code, as it does during an upgrade."""

from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import BaseModel

from benchmarks import environments
from benchmarks.contenders import CONTENDERS
from benchmarks.worker import Worker
from stateline import Add, Agent, Event, PerApp, Sessions, Wait, tool
from stateline.testing import FunctionModel
from tests.compatibility.old_process import model
from tests.support import team

OLD = replace(CONTENDERS["first-release"], driver="tests.compatibility.old_process:OldProcess")


@pytest.fixture
def old(store):
    try:
        environments.source(OLD.commit)
    except environments.Unavailable as reason:
        pytest.skip(str(reason))
    with Worker(OLD, store) as worker:
        yield worker


@tool(answer=str)
def seat():
    return Wait("Which?")


def refusal(worker, *command):
    worker.send(*command)
    return worker.receive().traceback


@pytest.mark.both_databases
async def test_the_first_release_refuses_only_the_sessions_that_it_would_misread(store, old):
    for id in ("question", "timer", "other"):
        old.call("run", id, "Hi")  # It has each session in its cache.
    async with Agent(model=FunctionModel(model), tools=[seat], store=store) as agent:
        [call] = (await agent.run("seat", session_id="question")).pending
        await agent.session("timer").schedule("ping", after=0)
        await agent.run("Hi", session_id="other")
        before = [await agent.get_state(id) for id in ("question", "timer")]

        for _ in ("with its cache", "after a restart"):
            assert "damaged" in refusal(old, "approve", "question", call.id)
            for id in ("question", "timer"):
                assert "damaged" in refusal(old, "run", id, "seat")
                assert "damaged" in refusal(old, "update", id, {"count": 1})
            assert (old.call("recover"), old.call("runs")) == (0, 0)
            assert "damaged" in refusal(old, "approvals")
            assert old.call("run", "other", "Hi") == "Done."
            old.call("reopen")  # This works because the database still has the first format.
        assert [await agent.get_state(id) for id in ("question", "timer")] == before

        heard = []
        agent.on(Event.STATE_CHANGED, durable="crm", path="count")(lambda e: heard.append(e.state.memory))
        old.call("update", "other", {"count": 0})
        await agent.deliver()
        old.call("update", "other", {"count": 1})
        assert old.call("run", "other", "seat") == "Done."
        old.call("update", "other", {"count": 2})
        await agent.deliver()
        assert heard == [{"count": 1}, {"count": 2}]
        # This is why docs/upgrade.md says to upgrade every process first.
        await (await agent.sessions.create("expired", ttl=0)).schedule("ping", after=3600)
        assert (await agent.sessions.prune(), old.call("prune")) == (0, 1)
        assert "has format 2" in refusal(old, "reopen")


@pytest.mark.both_databases
async def test_the_first_release_refuses_a_session_once_it_has_shared_fields(store, old):
    class Memory(BaseModel):
        count: Annotated[int, Add, PerApp] = 0

    for id in ("shared", "other"):
        old.call("run", id, "Hi")  # It has each session in its cache.
    async with Sessions(Memory, store=store) as sessions:
        await sessions.open("shared").update(memory={"count": 1})
        await sessions.create("new")
        before = [await sessions.open(id).get() for id in ("shared", "new")]
        for _ in ("with its cache", "after a restart"):
            for id in ("shared", "new"):
                assert "damaged" in refusal(old, "run", id, "Hi")
                assert "damaged" in refusal(old, "update", id, {"count": 5})
            assert old.call("run", "other", "Hi") == "Done."
            old.call("reopen")
        assert [await sessions.open(id).get() for id in ("shared", "new")] == before


async def test_the_first_release_refuses_a_session_with_a_role_a_sub_agent_or_a_blocked_input(store, old):
    for id in ("role", "below", "blocked", "replaced"):
        old.call("run", id, "Hi")
    async with team.make(store) as agent:
        agent.tools["clerk"] = agent.roles["refunds"].tools["clerk"]
        texts = {
            "role": "transfer_to_refunds",
            "below": "clerk/bank/pay",
            "blocked": "A fraud",
            "replaced": "4111",
        }
        turns = {id: await agent.run(text, session_id=id) for id, text in texts.items()}
        [call] = turns["below"].pending
        for id in ("role", "below", "blocked"):
            assert "damaged" in refusal(old, "run", id, "Hi")
        assert "damaged" in refusal(old, "approve", "below", call.id) and old.call("recover") == 0
        assert old.call("run", "replaced", "Hi") == "Done."
        assert (await agent.approve("below", call.id)).status == "done"
