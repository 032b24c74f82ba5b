"""An approved call runs, or its approver is told that it did not."""

import asyncio

import pytest

from stateline import Agent, ConflictError, Context, Edge, Flow, Node, StatelineError, tool
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, results, until


def respond(request):
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("/"):
        return [ToolCall(name) for name in last.text[1:].split()]
    return request.instructions or "Done."


FLOW = Flow(
    "shop",
    [Node("start", "trigger"), Node("pay", "tool", tool_name="pay")]
    + [Node(name, "prompt", prompt=name) for name in ("sorry", "thanks")],
    [Edge("start", "pay"), Edge("pay", "sorry", condition="failed"), Edge("pay", "thanks")],
)


class Shop:
    def __init__(self, store=":memory:", **options):
        self.paid, self.vault_is_down, self.gate = 0, False, Gate()

        @tool(approval=True)
        async def pay(ctx: Context):
            self.paid += 1
            return "paid"

        async def wait():
            await self.gate.hold()

        self.agent = Agent(
            model=FunctionModel(respond), tools=[pay, wait], deps=self.deps, store=store, **options
        )

    async def deps(self, state):
        if self.vault_is_down:
            raise OSError("The vault is down.")

    async def ask(self, text="/pay"):
        return (await self.agent.run(text, session_id="s")).pending[0].id

    async def approve_while_down(self, call):
        self.vault_is_down = True
        with pytest.raises(OSError, match="vault"):
            await self.agent.approve("s", call)
        self.vault_is_down = False


@pytest.mark.parametrize("flows", [(), FLOW], ids=["chat", "flow"])
@pytest.mark.parametrize("retry", ["approve", "resume"])
async def test_an_error_in_deps_does_not_spend_an_approval(flows, retry):
    shop = Shop(flows=flows)
    call = await shop.ask()
    await shop.approve_while_down(call)
    await shop.approve_while_down(call)
    turn = await (shop.agent.approve("s", call) if retry == "approve" else shop.agent.resume("s"))
    assert (turn.status, results(turn.state), shop.paid) == ("done", ["paid"], 1)
    assert turn.response == ("thanks" if flows else "Done.")
    assert (await shop.agent.approve("s", call)).id == turn.id and shop.paid == 1


@pytest.mark.parametrize("flows", [(), FLOW], ids=["chat", "flow"])
@pytest.mark.parametrize("cancel", [False, True])
async def test_new_input_or_a_cancel_closes_an_approved_call_whose_turn_failed(flows, cancel):
    shop = Shop(flows=flows)
    await shop.approve_while_down(await shop.ask())
    if cancel:
        assert await shop.agent.cancel("s")
    turn = await shop.agent.run("Hello?", session_id="s")
    why = "the turn was cancelled" if cancel else "its turn failed"
    assert (results(turn.state), shop.paid) == ([f"The call was not run, because {why}."], 0)
    assert turn.response == ("sorry" if flows else "Done.")
    assert await shop.agent.resume("s") is None


async def test_approving_again_after_new_input_raises_and_runs_nothing():
    shop = Shop()
    await shop.approve_while_down(call := await shop.ask())
    await shop.agent.run("Hello?", session_id="s")
    with pytest.raises(StatelineError):
        await shop.agent.approve("s", call)
    assert shop.paid == 0


async def test_approving_a_disabled_call_raises_and_leaves_it_pending():
    shop = Shop()
    call, session = await shop.ask(), shop.agent.session("s")
    version = (await session.disable_tools(["pay"])).version
    with pytest.raises(ConflictError, match="not enabled"):
        await shop.agent.approve("s", call)
    state = await session.get()
    assert (state.version, [pending.id for pending in state.pending]) == (version, [call])
    await session.enable_tools(["pay"])
    assert results(await shop.agent.approve("s", call)) == ["paid"]


async def test_a_call_whose_tool_was_removed_can_be_denied_but_not_approved(store):
    async with Agent(model=FunctionModel(respond), store=store) as without, (shop := Shop(store)).agent:
        call = await shop.ask()
        with pytest.raises(ConflictError, match="no tool 'pay'"):
            await without.approve("s", call)
        assert results(await without.deny("s", call)) == ["The call was denied and not run."]


async def test_an_approver_is_told_if_the_tool_was_disabled_while_the_decision_was_queued():
    shop = Shop()
    agent, call = shop.agent, await shop.ask()

    async def is_queued():
        return not (await agent.get_state("s")).pending

    busy = await shop.gate.after_starting(agent.run("/wait", session_id="s"))
    approving = asyncio.create_task(agent.approve("s", call))
    await until(is_queued)
    await agent.session("s").disable_tools(["pay"])
    shop.gate.opened.set()
    with pytest.raises(ConflictError, match="disabled before it could run"):
        await approving
    assert ((await busy).status, shop.paid) == ("done", 0)


async def test_approving_again_after_a_cancel_does_not_report_done():
    shop = Shop()
    await shop.approve_while_down(call := await shop.ask())
    await shop.agent.cancel("s")
    with pytest.raises(StatelineError):
        await shop.agent.approve("s", call)
    assert shop.paid == 0


async def test_deciding_a_sibling_does_not_spend_an_approval():
    shop = Shop()
    first, second = (await shop.agent.run("/pay pay", session_id="s")).pending
    await shop.approve_while_down(first.id)
    await shop.agent.approve("s", second.id)
    await shop.agent.approve("s", first.id)
    assert shop.paid == 2
