"""Input that arrives while a turn runs. Two agents on one store stand for two workers."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from stateline import (
    DELETE,
    Agent,
    ConflictError,
    Context,
    ModelError,
    RemoveMessage,
    SessionBusyError,
    SessionNotFoundError,
    StateValidationError,
    TextDelta,
    tool,
)
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, Memory, Strict, commits, results, said, unhurried, until


class Busy:
    """A session whose first turn is held inside a tool, and a second worker."""

    def __init__(self, store, first, second, **options):
        self.gate = Gate()

        async def slow(ctx: Context[Memory]):
            await self.gate.hold()
            ctx.memory.count = 1
            return "booked"

        def whoami(ctx: Context):
            return ctx.deps

        options = {"tools": [slow, whoami], "store": store, **options}
        self.a = Agent(Memory, model=Strict([ToolCall("slow"), *first]), **options)
        self.b = Agent(Memory, model=Strict(second), **options)

    def unhurried(self):
        self.a, self.b = unhurried(self.a), unhurried(self.b)
        return self

    async def start(self):
        self.first = await self.gate.after_starting(self.a.run("one", session_id="s"))
        return self

    async def send(self, text, **options):
        """Start a call on the second worker, and return once its input is committed."""
        version = (await self.b.get_state("s")).version
        task = asyncio.create_task(self.b.run(text, session_id="s", **options))

        async def accepted():
            return task.done() or (await self.b.get_state("s")).version > version

        await until(accepted)
        return task


def row(agent):
    return agent.sessions.store.row("default", "s", "main")


def lapse(agent):
    """Skip to the moment when the lease runs out."""
    held = row(agent)
    agent.sessions.store.renew({(held.branch.id, held.holder): 0})


@pytest.mark.both_databases
async def test_queued_input_applies_in_order_when_its_own_turn_starts(store):
    busy = await Busy(store, ["1"], [ToolCall("whoami"), '{"value": 2}', "3"]).unhurried().start()
    second = await busy.send("two", memory={"items": "b", "count": DELETE}, deps="mine", output=int)
    third = await busy.send("three", memory={"items": "c"})
    assert (await busy.b.get_state("s")).memory == Memory()
    busy.gate.opened.set()
    turns = await asyncio.gather(busy.first, second, third)
    assert [(t.state.memory.items, t.state.memory.count) for t in turns] == [
        ([], 1),
        (["b"], 0),
        (["b", "c"], 0),
    ]
    assert (results(turns[1]), turns[1].output, turns[2].state.status) == (["mine"], 2, "idle")
    assert [t.input async for t in busy.b.session("s").turns()] == ["one", "two", "three"]


async def test_one_loops_inputs_keep_their_order(store):
    agent = Agent(model=FunctionModel(lambda request: request.messages[-1].text), store=store)
    turns = await asyncio.gather(*(agent.run(str(n), session_id="s") for n in range(20)))
    assert [m.text for m in turns[-1].state.messages] == [str(n) for n in range(20) for _ in "ab"]


async def test_queued_input_is_validated_on_entry_and_again_at_its_start(store):
    busy = await Busy(store, ["1"], ["3"]).unhurried().start()
    with pytest.raises(StateValidationError):
        await busy.b.run("bad", session_id="s", memory={"count": -1})
    await busy.b.update_state("s", messages={"role": "user", "content": "x", "id": "x"})
    stale = await busy.send([RemoveMessage("x"), {"role": "user", "content": "two"}])
    third = await busy.send("three")
    await busy.b.update_state("s", messages=RemoveMessage("x"))
    busy.gate.opened.set()
    with pytest.raises(StateValidationError):
        await stale
    assert [m.text for m in (await third).state.messages if m.role == "user"] == ["one", "two", "three"]


async def test_reject_stores_nothing(store):
    busy = await Busy(store, ["1"], [], on_busy="reject").start()
    before = await busy.b.get_state("s")
    with pytest.raises(SessionBusyError):
        await busy.b.run("two", session_id="s")
    assert await busy.b.get_state("s") == before
    busy.gate.opened.set()
    assert (await busy.first).status == "done"


async def test_interrupt_ends_the_turn_and_loses_no_message(store):
    busy = await Busy(store, [], ["3"]).start()
    queued = await busy.send("two")
    turn = await busy.b.run("three", session_id="s", on_busy="interrupt")
    assert [(await busy.first).status, (await queued).status, turn.status] == [
        "cancelled",
        "cancelled",
        "done",
    ]
    assert "outcome unknown" in results(turn.state)[0]
    assert [m.text for m in turn.state.messages if m.role == "user"] == ["one", "two", "three"]


async def test_an_interrupt_as_a_booking_finishes_keeps_the_booking(store):
    busy = await Busy(store, [], ["2"]).unhurried().start()
    second = await busy.send("two", on_busy="interrupt")
    busy.gate.opened.set()
    state = (await second).state
    assert (results(state), state.memory.count) == (["booked"], 1)
    assert (await busy.first).status == "cancelled"


async def test_steering_joins_the_running_turn(store):
    busy = await Busy(store, ["both"], []).start()
    second = await busy.send("two", on_busy="steer", memory={"total": 1}, key="k")
    busy.gate.opened.set()
    first = await busy.first
    assert first == await second == await busy.b.run("two", session_id="s", memory={"total": 1}, key="k")
    assert said(busy.a.model.requests[1])[-2:] == [("tool", "booked"), ("user", "two")]
    assert (first.response, first.state.memory.total) == ("both", 1)


async def test_steering_during_the_last_reply_is_answered(store):
    gate = Gate()

    async def answer(request):
        await gate.hold()
        return f"re {request.messages[-1].text}"

    agent = Agent(model=FunctionModel(answer), store=store, on_busy="steer")
    first = await gate.after_starting(agent.run("one", session_id="s"))
    second = asyncio.create_task(agent.run("two", session_id="s"))
    await anext(agent.session("s").watch(after=2))
    gate.opened.set()
    assert [m.text for m in (await first).messages] == ["one", "re one", "two", "re two"]
    assert (await second).id == (await first).id


async def test_a_function_picks_the_policy_only_when_busy(store):
    seen = []

    async def policy(state, input):
        seen.append((state.status, input))
        return "reject"

    busy = await Busy(store, ["1"], [], on_busy=policy).start()
    with pytest.raises(SessionBusyError):
        await busy.b.run("two", session_id="s")
    busy.gate.opened.set()
    await busy.first
    assert seen == [("running", "two")]


@pytest.mark.both_databases
async def test_a_resent_input_runs_once_whenever_it_comes(store):
    busy = await Busy(store, ["1"], ["2"]).unhurried().start()
    second = await busy.send("two", key="k")
    resent = asyncio.create_task(busy.b.run("two", session_id="s", key="k", on_busy="reject"))
    busy.gate.opened.set()
    turn = await second
    await busy.b.update_state("s", memory={"total": 9})
    assert turn == await resent == await busy.a.run("two", session_id="s", key="k")
    with pytest.raises(ConflictError):
        await busy.a.run("other", session_id="s", key="k")


async def test_queued_input_outlives_a_failed_turn_and_its_own_caller(store):
    busy = await Busy(store, [ModelError("down")], ["2", "3"]).start()
    (await busy.send("two")).cancel()
    third = await busy.send("three")
    busy.gate.opened.set()
    with pytest.raises(ModelError):
        await busy.first
    lapse(busy.a)  # It was being kept for the caller that left.
    assert [m.text for m in (await third).state.messages[-4:]] == ["two", "2", "three", "3"]


@pytest.mark.both_databases
async def test_cancel_from_another_worker_keeps_the_streamed_text(store):
    class Stalls:
        name = "stalls"

        async def stream(self, request):
            yield "So far"
            await asyncio.Event().wait()

    other = Agent(model=Strict(["next"]), store=store)
    async for event in Agent(model=Stalls(), store=store).stream("Hi", session_id="s"):
        if isinstance(event, TextDelta):
            assert not await other.cancel("s", turn="another")
            assert await other.cancel("s")
            assert (await other.get_state("s")).status == "idle"
    assert (event.status, event.response, event.messages[-1].interrupted) == ("cancelled", "So far", True)
    assert not await other.cancel("s")
    assert (await other.run("More", session_id="s")).response == "next"


async def test_cancelling_a_queued_turn_leaves_the_running_one(store):
    busy = await Busy(store, ["1"], []).start()
    second = await busy.send("two")
    assert await busy.a.cancel("s", turn=(await commits(busy.a.session("s")))[-1].note["queued"])
    busy.gate.opened.set()
    assert [(await busy.first).status, (await second).status] == ["done", "cancelled"]


@pytest.mark.both_databases
async def test_a_live_worker_keeps_its_lease_while_its_loop_is_blocked(store, monkeypatch):
    other, clock = Agent(model=Strict([]), store=store), SimpleNamespace(now=0, sleep=time.sleep)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr("stateline.log.leases.time", clock)

    @tool
    async def block():
        for _ in range(5):  # Each time that half of the lease has passed, it must be renewed.
            lapse(other)
            clock.now += agent.lease_seconds / 2
            while row(other).lapsed:
                time.sleep(0.01)
        return str(await other.recover())

    agent = Agent(model=Strict([ToolCall("block"), "ok"]), tools=[block], store=store)
    assert results(await agent.run("Go", session_id="s")) == ["[]"]


async def test_a_rewind_ends_the_running_turn_and_nothing_more_of_it_lands(store):
    busy = await Busy(store, [], ["2"]).start()
    await busy.b.session("s").reset()
    assert (await busy.first).status == "cancelled"
    assert said((await busy.b.run("two", session_id="s")).state) == [("user", "two"), ("assistant", "2")]


@pytest.mark.both_databases
async def test_erasing_a_session_stops_its_turn_and_its_waiters(store):
    busy = await Busy(store, [], []).start()
    second = await busy.send("two")
    await busy.b.sessions.delete("s")
    for task in (busy.first, second):
        with pytest.raises(SessionNotFoundError):
            await task
    assert (await busy.b.sessions.list()).items == []


@pytest.mark.both_databases
async def test_prune_spares_a_running_turn_a_pending_approval_and_a_live_branch(store):
    busy = await Busy(store, ["1"], [], ttl=0).start()
    pay = tool(lambda: "paid", name="pay", approval=True)
    agent = Agent(Memory, model=Strict([ToolCall("pay"), "ok"]), tools=[pay], store=store, ttl=0)
    waiting = await agent.run("Pay", session_id="waiting")
    await agent.sessions.create("old", ttl=0)
    await (await agent.sessions.create("branched", ttl=3600)).fork("b")

    assert await agent.sessions.prune() == 1
    busy.gate.opened.set()
    assert results(await busy.first) == ["booked"]
    assert results(await agent.approve("waiting", waiting.pending[0].id)) == ["paid"]
    assert (await agent.get_state("branched", branch="b")).version == 1
