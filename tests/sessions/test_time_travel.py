"""History beside an agent's open work: not everything travels in time."""

import pytest

from stateline import Agent, ConflictError, Sessions, tool
from stateline.testing import ToolCall
from tests.agent.helpers import Gate, Memory, Strict, results
from tests.support.openai_server import complaint


@pytest.fixture
async def shop(store):
    """An agent whose first reply calls `pay`, which needs approval and then waits at a gate."""
    gate, runs = Gate(), []

    @tool(approval=True)
    async def pay() -> str:
        runs.append(1)
        await gate.hold()
        return "paid"

    model = Strict([ToolCall("pay", {}), *["ok"] * 5])
    async with Agent(Memory, model=model, tools=[pay], store=store) as agent:
        turn = await agent.run("Pay.", session_id="s")
        yield agent, agent.session("s"), turn.pending[0].id, turn.state.version, gate, runs


async def settled(session):
    """The results, once it is checked that no work is open and that every call has one."""
    state = await session.get()
    assert (state.status, state.pending) == ("idle", [])
    assert not (state.messages and complaint([message.to_openai() for message in state.messages]))
    return results(state)


async def test_the_model_sees_the_rewound_conversation(store):
    model = Strict(["1", "2", "3"])
    async with Agent(model=model, store=store) as agent:
        first = await agent.run("a", session_id="s")
        await agent.run("b", session_id="s")
        await agent.session("s").rewind(first.state.version)
        await agent.run("c", session_id="s")
    assert [message.text for message in model.requests[-1].messages] == ["a", "1", "c"]


async def test_a_rewind_brings_back_no_spent_approval_and_keeps_the_real_result(shop):
    agent, session, call, asked, gate, runs = shop
    gate.opened.set()
    await agent.approve("s", call)
    version = (await session.rewind(asked)).version
    assert await settled(session) == ["paid"]
    assert (await session.rewind(asked)).version == version
    await session.reset()
    await session.rewind(asked)
    assert await settled(session) == ["paid"]
    await agent.approve("s", call)
    assert (await agent.run("Well?", session_id="s")).status == "done"
    assert runs == [1]


async def test_an_open_approval_survives_a_rewind_that_keeps_its_call(shop):
    agent, session, call, asked, gate, _ = shop
    await agent.run("Still there?", session_id="s")
    assert [pending.id for pending in (await session.rewind(asked)).pending] == [call]
    gate.opened.set()
    await agent.approve("s", call)
    assert await settled(session) == ["paid"]


async def test_a_rewind_to_before_a_call_withdraws_its_approval_for_good(shop):
    agent, session, call, asked, _, runs = shop
    await session.reset()
    assert (await settled(session), (await agent.sessions.approvals()).items) == ([], [])
    await session.rewind(asked)
    assert len(await settled(session)) == 1
    with pytest.raises(ConflictError):
        await agent.approve("s", call)
    assert runs == []


@pytest.mark.parametrize("keeps_call", [True, False])
async def test_a_rewind_mid_turn_cancels_the_turn_and_the_next_one_works(shop, keeps_call):
    agent, session, call, asked, gate, runs = shop
    running = await gate.after_starting(agent.approve("s", call))
    await session.rewind(asked if keeps_call else 1)
    assert (await running).status == "cancelled"
    assert ["outcome unknown" in text for text in await settled(session)] == [True] * keeps_call
    assert ((await agent.run("Hello?", session_id="s")).response, runs) == ("ok", [1])


@pytest.mark.parametrize("mid_turn", [True, False])
async def test_a_fork_or_copy_closes_open_calls_and_leaves_the_original_alone(shop, store, mid_turn):
    agent, session, call, _, gate, runs = shop
    running = await gate.after_starting(agent.approve("s", call)) if mid_turn else agent.approve("s", call)
    for twin in (await session.fork("b"), await session.copy(Sessions(Memory, store=store), id="copy")):
        [result] = await settled(twin)
        assert ("outcome unknown" if mid_turn else "not run") in result
        assert (await agent.run("Hello?", session_id=twin.id, branch=twin.branch)).status == "done"
    gate.opened.set()
    assert ((await running).status, await settled(session), runs) == ("done", ["paid"], [1])


async def test_a_rebase_keeps_the_real_result_of_a_call_that_a_fork_closed(shop):
    agent, session, call, _, gate, _ = shop
    fork = await session.fork("b")
    gate.opened.set()
    await agent.approve("s", call)
    assert await settled(await fork.rebase("main", name="r1")) == ["paid"]
    assert await settled(await session.rebase("b", name="r2")) == ["paid"]
