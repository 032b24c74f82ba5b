"""A durable handler hears every process's commits, at least once and in order within a branch."""

import asyncio

import pytest

from stateline import (
    Agent,
    ConflictError,
    Context,
    Event,
    SchemaError,
    Sessions,
    StateValidationError,
    ToolExecutor,
    tool,
)
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, Memory, until, with_clock
from tests.support.first_methods import FirstMethods


@pytest.fixture(params=["sqlite", "postgres", "first methods"])
async def make(request):
    location = request.getfixturevalue("postgres_store" if request.param == "postgres" else "sqlite_store")
    agents = []

    def make(**settings):
        store = FirstMethods(location) if request.param == "first methods" else location
        agents.append(with_clock(new_agent(store, **settings), delivery_retry=3600))
        return agents[-1]

    yield make
    for agent in agents:
        await agent.close()


@tool(allow_execution_requests=True)
def bump(ctx: Context[Memory]) -> str:
    ctx.memory.count += 1
    return "Bumped."


def new_agent(store=":memory:", **settings):
    model = FunctionModel(
        lambda request: ToolCall("bump") if request.messages[-1].role == "user" else "Done."
    )
    return Agent(Memory, model=model, tools=[bump], store=store, **settings)


class Crm:
    def __init__(self, agent, name="crm"):
        self.heard, self.keys, self.broken, self.gate = [], [], set(), None
        agent.on(Event.STATE_CHANGED, durable=name, path="count")(self.put)

    async def put(self, event):
        self.keys.append(event.key)
        if self.gate:
            await self.gate.hold()
        if (event.session_id, event.state.memory.count) in self.broken:
            raise ValueError("The CRM said no.")
        self.heard.append((event.session_id, event.state.memory.count))


async def count(agent, id, *values, branch="main"):
    if not agent.sessions.store.row("default", id, "main"):
        await agent.sessions.create(id)
    for value in values:
        await agent.update_state(id, memory={"count": value}, branch=branch)


async def test_it_hears_other_processes_commits_in_order_with_the_state_of_each(make):
    writer, agent = make(), make()
    crm = Crm(agent)
    await count(writer, "s", 1)
    assert await agent.deliver() == 0  # A new name hears only what comes after this.
    await count(writer, "s", 2, 3)
    await writer.update_state("s", memory={"total": 5})
    await writer.run("Go", session_id="s")
    assert crm.heard == [] and await agent.deliver() == 3 and await agent.deliver() == 0
    assert crm.heard == [("s", 2), ("s", 3), ("s", 4)] and len(set(crm.keys)) == 3
    assert await agent.sessions.deliveries.list() == []


async def test_a_fork_is_heard_from_its_own_first_commit(make):
    agent = make()
    await count(agent, "s", 1)
    crm = Crm(agent)
    await agent.deliver()
    await agent.session("s").fork("side")
    await count(agent, "s", 2, branch="side")
    await agent.deliver()
    assert crm.heard == [("s", 2)]


async def test_a_failure_holds_back_only_its_own_handler_on_its_own_branch(make):
    agent, errors = make(), []
    crm, other, deliveries = Crm(agent), Crm(agent, "audit"), agent.sessions.deliveries
    agent.on(Event.ERROR)(errors.append)
    crm.broken = {("bad", 2)}
    await agent.deliver()
    await count(agent, "bad", 1, 2, 3)
    await agent.deliver()
    await count(agent, "good", 1)
    await agent.deliver()
    assert crm.heard == [("bad", 1), ("good", 1)] and len(other.heard) == 4 and len(errors) == 1
    [stuck] = await deliveries.list()
    assert (stuck.name, stuck.session_id, stuck.version, stuck.behind) == ("crm", "bad", 3, 2)
    assert (stuck.attempts, stuck.error, stuck.running) == (1, "ValueError: The CRM said no.", False)

    assert await deliveries.retry("crm") == 1 and await agent.deliver() == 0
    assert (await deliveries.list("crm", session_id="bad"))[0].attempts == 2
    assert crm.keys[1] == crm.keys[3]

    assert await deliveries.skip("crm", "bad", version=3) == 3
    with pytest.raises(ConflictError, match="not stuck"):
        await deliveries.skip("crm", "bad")
    await agent.deliver()
    assert crm.heard[-1] == ("bad", 3) and await deliveries.list() == []


async def test_a_handler_that_raised_is_tried_again_in_the_background(make):
    agent = with_clock(make(), delivery_retry=0.01)
    crm = Crm(agent)
    crm.broken = {("s", 1)}
    async with agent.lifespan(recover_seconds=0.01):
        await count(agent, "s", 1, 2)
        await until(lambda: asyncio.sleep(0, len(crm.keys) > 2))
        crm.broken = set()
        await until(lambda: asyncio.sleep(0, len(crm.heard) == 2))
    assert crm.heard == [("s", 1), ("s", 2)]


async def test_one_process_at_a_time_delivers_a_branch_however_slow_its_handler_is(make):
    first, second = make(lease_seconds=0.6), make()
    slow, idle = Crm(first), Crm(second)
    slow.gate = Gate()
    await first.deliver()
    await count(second, "s", 1)
    delivering = await slow.gate.after_starting(first.deliver())
    await count(second, "s", 2)
    await asyncio.sleep(0.8)
    assert await second.deliver() == 0 and (await second.sessions.deliveries.list())[0].running
    slow.gate.opened.set()
    await delivering
    await second.deliver()
    assert (slow.heard, idle.heard) == ([("s", 1)], [("s", 2)])


async def test_a_delivery_that_is_cancelled_is_free_for_another_at_once(make):
    agent = make()
    crm = Crm(agent)
    crm.gate = Gate()
    await agent.deliver()
    await count(agent, "s", 1)
    delivering = await crm.gate.after_starting(agent.deliver())
    delivering.cancel()
    await asyncio.wait([delivering])
    crm.gate = None
    await until(agent.deliver)
    assert crm.heard == [("s", 1)] and crm.keys[0] == crm.keys[1]


async def test_prune_spares_what_is_undelivered_and_delete_does_not(make):
    agent = make(ttl=0)
    crm = Crm(agent)
    await agent.deliver()
    for id in ("kept", "deleted"):
        await count(agent, id, 1)
    await agent.sessions.delete("deleted")
    assert await agent.sessions.prune() == 0
    await agent.deliver()
    assert crm.heard == [("kept", 1)] and await agent.sessions.prune() == 1


async def test_a_handler_that_is_dropped_no_longer_keeps_sessions(make):
    old, agent = make(), make(ttl=0)
    Crm(old)
    await old.deliver()
    await count(agent, "s", 1)
    with pytest.raises(StateValidationError, match="did you mean 'crm'"):
        await agent.sessions.deliveries.drop("crn")
    await agent.sessions.deliveries.drop("crm")
    assert await agent.sessions.deliveries.names() == [] and await agent.sessions.prune() == 1


async def test_each_kind_of_event_is_heard_as_an_ordinary_handler_hears_it():
    agent, ordinary, durable = new_agent(), [], []
    for kind in (Event.INIT, Event.STATE_CHANGED, Event.AI_MESSAGE, Event.TOOL_RESULT, Event.TURN_END):
        agent.on(kind)(ordinary.append)
        agent.on(kind, durable="all")(durable.append)
    await agent.deliver()
    await agent.run("Go", session_id="s")
    executor = ToolExecutor(agent)
    executor.register_tools([bump])
    await executor.execute_tool("bump", session_id="s", request_id="r")
    await agent.deliver()

    def facts(event):
        return type(event), {
            name: value for name, value in vars(event).items() if name not in ("key", "state")
        }

    assert [*map(facts, durable)] == [*map(facts, ordinary)] and len({event.key for event in durable}) == 10
    assert durable[0].state.version == 1


@pytest.mark.parametrize("durable", [None, "crm"])
async def test_a_path_is_heard_only_when_its_value_changes(durable):
    agent, heard = Agent(model=FunctionModel(str), store=":memory:"), []
    for path in ("order.status", "items.1"):
        agent.on(Event.STATE_CHANGED, durable=durable, path=path)(
            lambda e, p=path: heard.append((p, e.commit.version))
        )
    await agent.deliver()
    session = await agent.sessions.create("s", memory={"items": ["a"]})
    for patch in (
        {"order": {"id": 1}},  # 2
        {"order": {"status": "paid"}},
        {"order": {"status_note": "x"}},
        {"order": None},  # 5
        {"order": {"status": "new"}},
        {"items": ["a", "b"]},
        {"items": ["z", "b"]},  # 8
        {"order": {"status": {"code": 1}}},
        {"order": {"status": {"code": 2}}},
    ):
        await session.update(memory=patch)
    await agent.deliver()
    assert [version for path, version in heard if path == "order.status"] == [3, 5, 6, 9, 10]
    assert [version for path, version in heard if path == "items.1"] == [7]


@pytest.mark.parametrize(
    ("event", "options", "problem"),
    [
        (Event.TRIGGER, {"durable": "crm"}, "cannot be durable"),
        (Event.INIT, {"durable": True}, "`durable` is a name"),
        (Event.INIT, {"path": "count"}, "narrows STATE_CHANGED"),
        (Event.STATE_CHANGED, {"path": "user.nmae"}, "did you mean 'name'"),
    ],
)
def test_a_handler_that_could_never_run_is_refused(event, options, problem):
    with pytest.raises(SchemaError, match=problem):
        new_agent().on(event, **options)(print)


@pytest.mark.both_databases
async def test_a_database_keeps_its_first_format_until_something_follows_it(store):
    def format(sessions):
        return sessions.store._query("SELECT format FROM {s}stateline", ())[0][0]

    async with new_agent(store, ttl=0) as agent, Sessions(store=store) as connected:
        await agent.run("Go", session_id="s")
        await agent.deliver()
        assert await agent.sessions.prune() == 1 and await connected.deliveries.list() == []
        assert format(connected) == 1
        Crm(agent)
        await agent.deliver()
        await connected.create("new")
        assert format(connected) == 2 and len(await connected.deliveries.list()) == 1


async def test_a_cron_job_that_recovers_and_then_delivers_misses_not_even_its_first_timer(make):
    agent, ended = make(), []
    agent.on(Event.TURN_END, durable="sms")(lambda event: ended.append(event.turn.trigger))
    await (await agent.sessions.create("s")).schedule("reminder", after=0)
    await agent.recover()
    await agent.deliver()
    assert ended == ["reminder"]
