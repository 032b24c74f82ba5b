"""A timer sends its trigger once, and is set, moved and removed by commits."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from stateline import Agent, Context, Event, StateValidationError, Timer
from stateline.agent.entry import client
from stateline.runtime.recovery import recover
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import FakeTime, Gate, Memory, results, until

every_store = pytest.mark.parametrize("store_kind", ["sqlite", "postgres", "plain_sqlite"])


def nudge(ctx: Context[Memory], fail: bool = False, many: int = 1) -> str:
    for number in range(many):
        ctx.schedule("follow_up", {"order": 7}, after=timedelta(hours=24), id=f"n{number}", unless_input=True)
    if fail:
        raise ValueError("No.")
    return "Set."


def forget(ctx: Context[Memory]) -> str:
    ctx.unschedule("n0")
    return "Gone."


def make(store=":memory:", gate=None, **settings):
    async def model(request):
        text = request.messages[-1].text
        if text == "hold":
            await gate.hold()
        name, _, arguments = text.partition(" ")
        return ToolCall(name, arguments or "{}") if name in ("nudge", "forget") else f"Re: {text}"

    return Agent(Memory, model=FunctionModel(model), tools=[nudge, forget], store=store, **settings)


async def fired(agent, id="s"):
    """What `recover` does for a branch that the database finds due, which a fake clock cannot bring about."""
    return [turn.response for turn in await recover(client(agent, id))]


async def timers(agent, branch="main"):
    return [timer.id for timer in (await agent.get_state("s", branch=branch)).timers]


@every_store
async def test_a_timer_fires_once_as_a_trigger_in_whichever_process_recovers(store):
    async with make(store) as first, make(store) as second:
        session, heard = await first.sessions.create("s"), []
        second.on(Event.TRIGGER)(lambda event: heard.append((event.trigger_name, event.body)))
        await session.schedule("later", after=3600, id="far")
        assert await second.recover() == []
        await session.schedule("ping", {"n": 1}, after=0)
        [turn] = await second.recover()
        assert turn.response == 'Re: [Trigger ping] {"n":1}' and heard == [("ping", {"n": 1})]
        assert await first.recover() == [] and await timers(first) == ["far"]


async def test_a_tools_timer_is_committed_with_its_result_or_not_at_all():
    agent = make()
    clock = FakeTime(agent)
    assert (await agent.run('nudge {"fail": true}', session_id="s")).state.timers == []
    turn = await agent.run("nudge", session_id="s")
    at = datetime.fromtimestamp(clock.now + 86400, UTC)
    assert turn.state.timers == [Timer("n0", "follow_up", {"order": 7}, at, None, True)]
    [commit] = [
        c async for c in agent.session("s").history() if any(p[0] == "timers" for _, p, _ in c.changes)
    ]
    assert commit.messages[0].text == "Set."

    clock.now += 86399
    assert await fired(agent) == []
    clock.now += 1
    assert await fired(agent) == ['Re: [Trigger follow_up] {"order":7}'] and await timers(agent) == []


async def test_only_the_users_message_removes_a_timer_that_is_unless_input():
    agent = make()
    await agent.run("nudge", session_id="s")
    await agent.session("s").schedule("digest", every=60, id="kept")
    await agent.invoke("webhook", session_id="s")
    await agent.run(None, session_id="s")
    assert await timers(agent) == ["kept", "n0"]
    version = (await agent.get_state("s")).version
    await agent.run("Here I am", session_id="s")
    assert [timer.id for timer in (await agent.get_state("s", at=version + 1)).timers] == ["kept"]


async def test_the_same_id_replaces_a_timer_and_unschedule_removes_it():
    agent = make()
    session = await agent.sessions.create("s")
    for name in ("a", "b"):
        assert await session.schedule(name, after=60, id="n0") == "n0"
    assert [timer.name for timer in (await session.get()).timers] == ["b"]
    await agent.run("forget", session_id="s")
    assert await timers(agent) == []
    id = await session.schedule("c", after=60)
    assert [await session.unschedule(id), await session.unschedule(id)] == [True, False]


async def test_missed_times_fire_once_and_the_period_keeps_its_phase():
    agent = make()
    clock, session = FakeTime(agent), await agent.sessions.create("s")
    start = datetime.fromtimestamp(int(clock.now) + 10, UTC)
    await session.schedule("digest", at=start, every=timedelta(days=7))
    clock.now += timedelta(days=30).total_seconds()
    assert len(await fired(agent)) == 1 and await fired(agent) == []
    assert (await session.get()).timers[0].at == start + timedelta(days=35)


async def test_timers_that_are_due_together_fire_in_order():
    agent = make()
    clock, session = FakeTime(agent), await agent.sessions.create("s")
    for name, after in (("c", 3), ("a", 1), ("b", 2)):
        await session.schedule(name, "x", after=after)
    clock.now += 5
    assert await fired(agent) == [f"Re: [Trigger {name}] x" for name in "abc"]


@pytest.mark.parametrize("on_busy", ["reject", "interrupt", "steer"])
async def test_a_timer_queues_behind_a_running_turn_and_a_repeating_one_only_once(on_busy):
    gate = Gate()
    agent = make(gate=gate, on_busy=on_busy)
    clock = FakeTime(agent)
    running = await gate.after_starting(agent.run("hold", session_id="s"))
    await agent.session("s").schedule("tick", "x", every=1)
    for _ in range(3):
        clock.now += 1
        assert await fired(agent) == []
    gate.opened.set()
    assert (await running).response == "Re: hold"
    assert [turn.response for turn in await agent.recover()] == ["Re: [Trigger tick] x"]


async def test_forks_and_copies_have_no_timers_and_a_rewind_revives_none():
    agent = make()
    session = await agent.sessions.create("s")
    for id in ("kept", "removed"):
        await session.schedule("t", after=60, id=id)
    version = (await session.get()).version
    await session.unschedule("removed")
    await session.schedule("t", after=60, id="new")
    fork, copy = await session.fork("side"), await session.copy(agent.sessions)
    rebased = await fork.rebase("main", name="again")
    assert [(await other.get()).timers for other in (fork, copy, rebased)] == [[]] * 3
    assert [timer.id for timer in (await session.rewind(version)).timers] == ["kept"]


async def test_lifespan_fires_the_timers_of_every_branch():
    agent = make()
    fork = await (await agent.sessions.create("s")).fork("side")
    async with agent.lifespan(recover_seconds=0.01):
        await fork.schedule("ping", "x", after=0.03)

        async def answered():
            return (await fork.get()).messages[1:]

        assert (await until(answered))[0].text == "Re: [Trigger ping] x"


@every_store
async def test_prune_spares_a_session_only_for_a_timer_that_does_not_repeat(store):
    async with make(store, ttl=0) as agent:
        await (await agent.sessions.create("once")).schedule("t", after=60)
        await (await agent.sessions.create("repeats")).schedule("t", every=60)
        assert await agent.sessions.prune() == 1
        assert [session.id for session in await agent.sessions.list()] == ["once"]


async def test_a_repeating_timer_does_not_keep_its_session_from_expiring():
    agent = make(ttl=100)
    clock, session = FakeTime(agent), await agent.sessions.create("s")
    await session.schedule("tick", every=30)
    counts = []
    for step in range(7):
        clock.now += 30
        if step == 1:
            await session.update(memory={"count": 1})  # At 60 seconds, so the session lives until 160.
        counts.append(len(await fired(agent)))
    assert counts == [1, 1, 1, 1, 1, 0, 0]


async def test_prune_erases_a_session_that_only_its_repeating_timer_has_written_to():
    agent = make(ttl=1000)
    clock, session = FakeTime(agent), await agent.sessions.create("s")
    await session.schedule("tick", after=0, every=1)
    clock.now += 0.99
    assert len(await agent.recover()) == 1
    await asyncio.sleep(0.02)  # The row is due now, and was written just before.
    assert await agent.sessions.prune() == 0
    clock.now += 1000
    assert await agent.sessions.prune() == 1


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "after: is missing"),
        ({"after": -1}, "after: must be a number"),
        ({"after": float("nan")}, "after: must be a number"),
        ({"every": 0.5}, "every: must be 1 second or more"),
        ({"at": datetime(2030, 1, 1)}, "at: must be a datetime with a time zone"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "at: must be between"),
        ({"at": datetime.now(UTC), "after": 1}, "at: cannot be given together"),
        ({"after": 1, "id": ""}, "id: must have"),
        ({"after": 1, "body": object()}, "body"),
        ({"after": 1, "body": "x" * 2**20}, "timers: is larger than"),
    ],
)
async def test_a_bad_timer_is_refused(arguments, problem):
    session = await make().sessions.create("s")
    with pytest.raises(StateValidationError, match=problem):
        await session.schedule("t", **arguments)
    assert (await session.get()).version == 1


async def test_a_session_has_at_most_a_hundred_timers():
    agent = make()
    turn = await agent.run('nudge {"many": 101}', session_id="s")
    assert "may have 100 timers" in results(turn)[0] and turn.state.timers == []
    await agent.run('nudge {"many": 100}', session_id="s")
    await agent.session("s").schedule("t", after=1, id="n0")
    with pytest.raises(StateValidationError, match="may have 100 timers"):
        await agent.session("s").schedule("t", after=1)


async def test_a_turn_names_its_timer_and_a_user_cannot_imitate_that():
    async with make() as agent:
        heard = []
        agent.on(Event.TURN_END, durable="sms")(lambda event: heard.append(event.turn.trigger))
        await agent.deliver()
        assert (await agent.run("[Trigger follow_up] null", session_id="s")).trigger is None
        await agent.session("s").schedule("follow_up", after=0)
        [turn] = await agent.recover()
        assert turn.trigger == turn.to_json()["trigger"] == "follow_up"
        await agent.deliver()
        assert heard == [None, "follow_up"]
