"""Shared memory across deploys, at size, and through each way of running an agent."""

import asyncio
import logging
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from stateline import (
    Add,
    Agent,
    Append,
    ConflictError,
    Context,
    Edge,
    Event,
    Flow,
    Node,
    PerApp,
    PerOwner,
    SchemaError,
    SessionNotFoundError,
    Sessions,
    StateManager,
    ToolExecutor,
    VoiceSession,
    tool,
)
from stateline.state.schema import ModelSchema
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, commits, results, until
from tests.sessions.test_shared import Memory, memory, pair, shop


class Unshared(BaseModel):
    name: Annotated[str, PerOwner] = ""
    points: Annotated[int, Add] = 0


class Shared(Unshared):
    points: Annotated[int, Add, PerOwner] = 0


async def test_older_code_neither_copies_nor_drops_a_field_that_newer_code_shares(store):
    async with Sessions(Unshared, store=store) as old, Sessions(Shared, store=store) as new:
        await old.create("a", owner="ann", memory={"points": 5})
        await old.create("b", owner="ann")
        await new.open("a").update(metadata={"deployed": True})
        for stale in (old.open("a"), old.open("b"), old.owner("ann")):
            with pytest.raises(SchemaError, match="'points' as PerOwner"):
                await stale.update(memory={"name": "Ann"})
        assert (await new.open("a").update(memory={"points": 1})).memory.points == 6


async def test_a_rewind_without_the_schema_joins_no_value_twice_and_stops_at_a_migration(store):
    async with Sessions(Shared, store=store) as sessions, Sessions(store=store) as plain:
        guest = await sessions.create("g", memory={"points": 5})
        await guest.claim("ann")
        await plain.open("g").reset()
        assert (await guest.update(memory={"points": 1})).memory.points == 6
        async with Sessions(Shared, store=store, migrations=[dict]) as later:
            await later.open("g").update(memory={"points": 1})
        with pytest.raises(SchemaError, match="To rewind that far"):
            await plain.open("g").reset()


async def test_a_default_that_varies_is_drawn_once_for_each_owner():
    class Coded(BaseModel):
        code: Annotated[str, PerOwner] = Field(default_factory=lambda: uuid4().hex)
        points: Annotated[int, Add, PerOwner] = 0

    sessions, codes = Sessions(Coded, store=":memory:"), {}
    for owner in ("ann", "bob"):
        codes[owner] = (await sessions.owner(owner).update(memory={"points": 1})).memory.code
    codes["cy"] = (await memory(await sessions.create(owner="cy"))).code
    codes["di"] = (await (await sessions.create()).claim("di")).memory.code
    assert len(set(codes.values())) == 4
    again = Sessions(Coded, store=sessions.store)
    assert {owner: (await memory(await again.create(owner=owner))).code for owner in codes} == codes


async def test_errors_name_shared_memory_in_words(store):
    class Narrow(BaseModel):
        points: Annotated[int, PerOwner] = Field(0, le=0)

    async with Sessions(Memory, store=store) as sessions, Sessions(Narrow, store=store) as narrow:
        ann = sessions.owner("ann")
        await ann.update(memory={"points": 1})
        with pytest.raises(SessionNotFoundError, match="the app's memory has versions 1 to 1"):
            await sessions.app().get(at=2)
        with pytest.raises(SchemaError, match="The memory of owner 'ann' does not fit"):
            await narrow.owner("ann").get()
        draft = await ann.draft()
        await sessions.forget("ann")
        draft.memory.points = 2
        with pytest.raises(SessionNotFoundError, match="found: the memory of owner 'ann'$"):
            await draft.save()


async def test_a_failed_delivery_of_shared_memory_is_named_and_can_be_retried_or_skipped(caplog):
    agent, errors = shop(":memory:"), []
    deliveries, ann = agent.sessions.deliveries, agent.sessions.owner("ann")
    agent.on(Event.STATE_CHANGED, durable="crm", path="points")(lambda _: 1 / 0)
    agent.on(Event.ERROR)(errors.append)
    await agent.deliver()
    await ann.update(memory={"points": 1})
    with caplog.at_level(logging.WARNING):
        await agent.deliver()
    [stuck] = await deliveries.list(session_id=ann)
    assert (stuck.session_id, stuck.scope, stuck.owner, stuck.version) == ("", "owner", "ann", 2)
    assert [(e.session_id, e.branch) for e in errors] == [("", "owner")]
    assert "The memory of owner 'ann': ZeroDivisionError" in caplog.text
    with pytest.raises(ConflictError, match="of the app's memory"):
        await deliveries.skip("crm", agent.sessions.app())
    assert (await deliveries.retry("crm", ann), await deliveries.skip("crm", ann)) == (1, 2)
    assert await deliveries.list() == []


class Item(BaseModel):
    text: str


class Large(BaseModel):
    items: Annotated[list[Item], Append, PerOwner] = []
    visits: Annotated[int, Add, PerApp] = 0


async def test_a_large_shared_value_costs_a_turn_only_what_changes(monkeypatch):
    def edit(ctx: Context[Large]) -> str:
        ctx.memory.items[7].text += "!"
        return ctx.memory.items[7].text

    model = FunctionModel(
        lambda request: ToolCall("edit") if request.messages[-1].role == "user" else "Done."
    )
    agent = Agent(Large, model=model, tools=[edit], store=":memory:")
    await agent.sessions.owner("ann").update(memory={"items": [{"text": "x" * 50}] * 4000})
    for id in "ab":
        await agent.run("Go", session_id=id, owner="ann")

    sizes, validate = [], ModelSchema._validate
    monkeypatch.setattr(
        ModelSchema, "_validate", lambda self, text: sizes.append(len(text)) or validate(self, text)
    )
    for id in "abab":
        await agent.sessions.app().update(memory={"visits": 1})
        turn = await agent.run("Go", session_id=id)
    assert results(turn) == ["x" * 50 + "!" * 6] and max(sizes) < 10_000
    assert [item.text for item in turn.state.memory.items[6:9]] == ["x" * 50, *results(turn), "x" * 50]


async def test_a_shared_value_is_blamed_on_its_turn():
    agent = shop(":memory:")
    turn = await agent.run("earn", session_id="s", owner="ann")
    commit = await agent.session("s").blame("points")
    assert (commit.scope, commit.session_id, commit.turn, commit.author) == (
        "owner",
        "s",
        turn.id,
        "tool:earn",
    )
    assert {commit.scope for commit in await commits(agent.session("s"))} == {None}


async def test_the_model_is_told_what_a_handler_has_just_written_to_the_owners_memory():
    agent = shop(":memory:")

    @agent.on(Event.INIT)
    async def load(event):
        await agent.sessions.owner(event.state.owner).update(memory={"points": 9})

    agent.model = FunctionModel(lambda request: request.instructions)
    assert (await agent.run("Hi", session_id="s", owner="ann")).response == "9 points."


async def test_queued_input_adds_to_the_values_of_its_start(store):
    gate = Gate()
    async with shop(store, gate) as agent:
        running = await gate.after_starting(agent.run("earn", session_id="s", owner="ann"))
        queued = asyncio.ensure_future(agent.run("earn", session_id="s", memory={"points": 10}))

        async def is_queued():
            return any("queued" in commit.note for commit in await commits(agent.session("s")))

        await until(is_queued)
        assert (await agent.sessions.owner("ann").update(memory={"points": 100})).memory.points == 100
        gate.opened.set()
        assert [(await turn).response for turn in (running, queued)] == ["101 points.", "112 points."]


async def test_a_flow_reads_what_another_session_wrote():
    nodes = [
        Node("start", "trigger"),
        Node("low", "prompt", prompt="Low."),
        Node("high", "prompt", prompt="{memory.points}!"),
    ]
    flow = Flow("f", nodes, [Edge("start", "high", condition="memory.points > 1"), Edge("start", "low")])
    agent = Agent(
        Memory, model=FunctionModel(lambda request: request.instructions), flows=[flow], store=":memory:"
    )
    a, b = await pair(agent.sessions)
    await a.update(memory={"points": 2})
    assert "2!" in (await agent.run("Hi", session_id=b.id)).response


async def test_the_executor_and_voice_write_shared_fields():
    @tool(allow_execution_requests=True)
    def like(ctx: Context[Memory], what: str) -> int:
        ctx.memory.likes.append(what)
        return ctx.memory.points

    agent = shop(":memory:")
    (executor := ToolExecutor(agent)).register_tools([like])
    await pair(agent.sessions)
    await VoiceSession(agent, "call").hear("earn", message_id="m", owner="ann")
    await VoiceSession(agent, "call").correct("m", "earn earn", respond=False, memory={"points": 10})
    for id in "aba":
        response = await executor.execute_tool("like", {"what": id}, session_id=id, request_id="r")
    assert (response.result, (await memory(agent.sessions.owner("ann"))).likes) == (11, ["a", "b"])


async def test_a_state_manager_keeps_its_edits_across_a_claim():
    sessions = Sessions(Memory, store=":memory:")
    manager = StateManager(sessions, "implicit")
    await sessions.owner("ann").update(memory={"points": 10})
    guest = await sessions.create("g", memory={"points": 1})
    (await manager.load_thread_context("g")).state.points += 100
    await guest.claim("ann")
    await manager.load_thread_context("g")
    assert await manager.save_state_if_modified("g")
    assert (await memory(sessions.owner("ann"))).points == 111
