"""Each step uses a new agent, as after a restart."""

import asyncio

import pytest

from stateline import Agent, ConflictError, Context, Sessions, StateValidationError, tool
from stateline.testing import ToolCall
from tests.agent.helpers import Gate, Memory, Strict, commits, results, until


class Shop:
    def __init__(self, store):
        self.store, self.paid, self.options = store, [], {"approval": True}

    def agent(self, *replies, more=()):
        @tool(**self.options)
        def pay(ctx: Context[Memory], amount: int):
            self.paid.append(amount)
            ctx.memory.total += amount
            return f"paid {amount}"

        return Agent(Memory, model=Strict(replies), tools=[pay, *more], store=self.store)

    async def ask(self, *amounts, id="s", **options):
        reply = [ToolCall("pay", {"amount": amount}) for amount in amounts]
        turn = await self.agent(reply).run("Pay", session_id=id, **options)
        assert (turn.status, turn.state.status) == ("waiting", "waiting")
        return [call.id for call in turn.pending]


@pytest.fixture
def shop(store):
    return Shop(store)


async def test_an_approval_runs_the_call_once_and_records_who_decided(shop):
    [call] = await shop.ask(5)
    [pending] = (await shop.agent().get_state("s")).pending
    assert (pending.id, pending.tool, pending.arguments, shop.paid) == (call, "pay", {"amount": 5}, [])

    turn = await shop.agent("Paid.").approve("s", call, by="ann")
    assert (turn.status, turn.response, turn.pending, turn.state.memory.total) == ("done", "Paid.", [], 5)
    [decided] = [c for c in await commits(shop.agent().session("s")) if "decision" in c.note]
    assert (decided.author, decided.note["decision"]["approved"]) == ("ann", True)

    assert await shop.agent().approve("s", call, by="bob") == turn
    for contrary in (shop.agent().deny("s", call), shop.agent().approve("s", call, arguments={"amount": 9})):
        with pytest.raises(ConflictError, match="already decided"):
            await contrary
    assert shop.paid == [5]


async def test_a_rule_sees_what_earlier_calls_wrote_and_the_others_do_not_wait(shop):
    shop.options = {"approval": lambda ctx, arguments: ctx.memory.total + arguments["amount"] > 10}
    [call] = await shop.ask(6, 7, 1)
    assert shop.paid == [6, 1]
    agent = shop.agent("ok")
    await agent.approve("s", call)
    assert (shop.paid, results(agent.model.requests[0])) == ([6, 1, 7], ["paid 6", "paid 7", "paid 1"])


async def test_a_rule_that_raises_runs_nothing(shop):
    shop.options = {"approval": lambda ctx, arguments: 1 / 0}
    turn = await shop.agent(ToolCall("pay", {"amount": 1}), "ok").run("Pay")
    assert "not run" in results(turn)[0] and shop.paid == []


async def test_each_decision_reaches_only_its_call(shop):
    first, second, third = await shop.ask(1, 2, 3)
    with pytest.raises(StateValidationError, match="amount"):
        await shop.agent().approve("s", third, arguments={"amount": "lots"})
    assert (await shop.agent().approve("s", third, arguments={"amount": 30})).status == "waiting"
    assert (await shop.agent().deny("s", second, reason="Too much.")).status == "waiting"
    agent = shop.agent("ok")
    assert (await agent.approve("s", first)).status == "done"
    one, two, three = results(agent.model.requests[0])
    assert (shop.paid, one) == ([30, 1], "paid 1")
    assert "denied" in two and "Too much." in two
    assert 'changed the arguments to {"amount":30}' in three


async def test_new_input_runs_while_a_call_stays_pending(shop):
    [call] = await shop.ask(5)
    agent = shop.agent("Soon.", "Now it is paid.")
    turn = await agent.run("Well?", session_id="s")
    assert (turn.status, [p.id for p in turn.pending]) == ("done", [call])
    assert "awaiting approval" in results(agent.model.requests[0])[0]
    await agent.approve("s", call)
    assert results(agent.model.requests[1]) == ["paid 5"]
    assert "paid 5" in agent.model.requests[1].messages[-1].text


async def test_a_decision_during_another_turn_waits_for_it(shop):
    [call], gate = await shop.ask(5), Gate()
    slow = tool(gate.hold, name="slow")
    running = await gate.after_starting(
        shop.agent(ToolCall("slow"), "ok", more=[slow]).run("Hi", session_id="s")
    )
    approving = asyncio.create_task(shop.agent("Paid.").approve("s", call))

    async def decided():
        return not (await shop.agent().get_state("s")).pending

    await until(decided)
    assert shop.paid == []
    gate.opened.set()
    assert [(await running).response, (await approving).response, shop.paid] == ["ok", "Paid.", [5]]


async def test_cancel_records_a_denial(shop):
    [call] = await shop.ask(5)
    assert await shop.agent().cancel("s")
    with pytest.raises(ConflictError, match="already decided"):
        await shop.agent().approve("s", call)
    assert await shop.agent().resume("s") is None
    assert "denied" in results((await shop.agent("ok").run("Hi", session_id="s")).state)[0]
    assert shop.paid == []


@pytest.mark.parametrize("finder", ["approve", "recover", "run"])
@pytest.mark.both_databases
async def test_expiry_records_a_denial_whoever_finds_it(shop, finder):
    shop.options["approval_ttl"] = 0.05
    [call], agent = await shop.ask(5), shop.agent("ok")
    await asyncio.sleep(0.2)
    if finder == "approve":
        with pytest.raises(ConflictError, match="expired"):
            await agent.approve("s", call)
    else:
        await (agent.recover() if finder == "recover" else agent.run("Hi", session_id="s"))
    state = await agent.get_state("s")
    assert "denied" in results(state)[0] and (state.status, shop.paid) == ("idle", [])
    assert (await agent.sessions.approvals()).items == []


async def test_approving_a_call_whose_tool_was_disabled_says_so_and_keeps_it_pending(shop):
    [call] = await shop.ask(5)
    await shop.agent().session("s").disable_tools(["pay"])
    with pytest.raises(ConflictError, match="cannot run: the tool 'pay' is not enabled"):
        await shop.agent().approve("s", call)
    assert (shop.paid, [pending.id for pending in (await shop.agent().get_state("s")).pending]) == (
        [],
        [call],
    )
    await shop.agent().session("s").enable_tools(["pay"])
    assert results(await shop.agent("ok").approve("s", call)) == ["paid 5"]


async def test_a_fork_from_before_the_request_asks_again(shop):
    [call] = await shop.ask(5)
    await shop.agent("ok").approve("s", call)
    await shop.agent().session("s").fork("again", at=1)
    [second] = await shop.ask(5, branch="again")
    assert "denied" in results(await shop.agent("ok").deny("s", second, branch="again"))[0]
    assert (results(await shop.agent().get_state("s")), shop.paid) == (["paid 5"], [5])


@pytest.mark.both_databases
async def test_approvals_are_listed_across_sessions_without_the_users_code(shop):
    ids = [
        *await shop.ask(1, id="a", owner="ann"),
        *await shop.ask(2, 3, 4, id="b"),
        *await shop.ask(5, id="c"),
    ]
    sessions, found, after = Sessions(store=shop.store), [], None
    for _ in range(3):
        page = await sessions.approvals(limit=2, after=after)
        found, after = found + page.items, page.next
    assert (sorted(call.id for call in found), after) == (sorted(ids), None)
    assert [call.session_id for call in (await sessions.approvals(owner="ann")).items] == ["a"]
    assert len((await sessions.list(status="waiting")).items) == 3


async def test_an_unknown_call_is_named(shop):
    await shop.ask(5)
    with pytest.raises(ConflictError, match="'nope' does not await a decision"):
        await shop.agent().approve("s", "nope")


async def test_checked_arguments_run_as_they_were_checked(shop):
    [call] = await shop.ask(5)
    await shop.agent("ok").approve("s", call, arguments='{"amount": 3}')
    assert shop.paid == [3]


async def test_an_approvers_browser_is_checked_first_and_lent_to_that_call_alone(store):
    seen = []

    def look(ctx: Context):
        seen.append(ctx.state.cdp and ctx.state.cdp.url)

    tools = [tool(look, name="pay", approval=True), look]
    agent = Agent(model=Strict([ToolCall("pay"), ToolCall("look"), "ok"]), tools=tools, store=store)
    [call] = (await agent.run("Pay", session_id="s")).pending
    with pytest.raises(StateValidationError, match="cdp_url"):
        await agent.approve("s", call.id, cdp_url="ws://[broken")
    await agent.approve("s", call.id, cdp_url="ws://127.0.0.1:9/browser")
    assert seen == ["ws://127.0.0.1:9/browser", None]


async def test_a_pending_call_shows_its_arguments_as_the_tool_would_get_them():
    @tool(approval=True)
    def greet(name: str):
        return name

    agent = Agent(
        model=Strict([ToolCall("greet", r'{"name": "Ann \ud83d"}')]), tools=[greet], store=":memory:"
    )
    [pending] = (await agent.run("Hi")).pending
    assert pending.arguments == {"name": "Ann \ufffd"}


async def test_a_call_that_no_longer_fits_its_tool_stays_pending(shop):
    [call] = await shop.ask(5)

    @tool(approval=True)
    def pay(cents: int):
        shop.paid.append(cents)

    agent = Agent(Memory, model=Strict(["Ok."]), tools=[pay], store=shop.store)
    with pytest.raises(StateValidationError, match="cents"):
        await agent.approve("s", call)
    await agent.approve("s", call, arguments={"cents": 500})
    assert shop.paid == [500]


async def test_a_history_limit_keeps_an_approved_calls_result_for_its_whole_turn(shop):
    first, second = await shop.ask(5, 7)
    agent = shop.agent("Chat.", "Chat.", ToolCall("look"), "Done.", more=[tool(lambda: "seen", name="look")])
    agent.history_limit = 2
    for text in ("Hm", "Well"):
        await agent.run(text, session_id="s")
    await agent.approve("s", first)
    await agent.approve("s", second)
    for request in agent.model.requests[2:]:
        assert {"paid 5", "paid 7"} <= {message.text for message in request.messages}
    assert len(agent.model.requests) == 4


async def test_a_rewind_takes_a_queued_decision_along_with_its_call(shop):
    gate = Gate()
    agent = shop.agent([ToolCall("pay", {"amount": 5}), ToolCall("hold")], more=[gate.hold])
    turn = await gate.after_starting(agent.run("Pay", session_id="s"))
    approved = asyncio.create_task(agent.approve("s", (await agent.get_state("s")).pending[0].id))

    async def queued():
        return not (await agent.get_state("s")).pending

    await until(queued)
    await agent.session("s").rewind(2)
    assert [(await turn).status, (await approved).status, shop.paid] == ["cancelled", "cancelled", []]


async def test_a_rebase_keeps_the_real_result_of_a_call_that_an_earlier_one_closed(shop):
    side = await (await shop.agent().sessions.create("s")).fork("side")
    [call] = await shop.ask(5, branch="side")
    early = await side.rebase("main", name="early")
    await shop.agent("Done.").approve("s", call, branch="side")
    assert results(await (await early.rebase("side", name="late")).get()) == ["paid 5"]
