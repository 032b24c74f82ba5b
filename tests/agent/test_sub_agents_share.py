"""A sub-agent shares its parent's `PerOwner` and `PerApp` fields by name."""

from typing import Annotated

import pytest
from pydantic import BaseModel, create_model

from stateline import Add, Agent, Context, Event, PerApp, PerOwner, SchemaError, Sessions, tool
from stateline.sessions.check import check
from stateline.stores import Query
from stateline.testing import FunctionModel
from tests.agent.helpers import results
from tests.agent.test_sub_agents import model


class Shop(BaseModel):
    cart: list[str] = []
    points: Annotated[int, Add, PerOwner] = 0
    city: Annotated[str, PerOwner] = ""
    banner: Annotated[str, PerApp] = ""


class Clerk(BaseModel):
    points: Annotated[int, Add, PerOwner] = 100
    city: int = 3
    """Its own field, although the parent shares one of this name."""


def earn(ctx: Context[Clerk]):
    ctx.memory.points += 1
    ctx.memory.city += 1
    return ctx.memory.points


async def sign_in(ctx: Context[Clerk]):
    await ctx.session.claim("ann")


async def meddle(ctx: Context[Clerk]):
    await ctx.agent.update_state(ctx.state.session_id, metadata={"a": 1})


def shop(store=":memory:", schema=Shop, **settings):
    tools = [earn, tool(earn, name="ask", approval=True), sign_in, meddle]
    inner = Agent(Clerk, model=FunctionModel(model), tools=tools, migrations=[lambda memory: 1 / 0] * 3)
    middle = Agent(Clerk, model=FunctionModel(model), tools=[*tools, inner.as_tool("inner", "")])
    return Agent(
        schema, model=FunctionModel(model), tools=[middle.as_tool("mid", "")], store=store, **settings
    )


@pytest.mark.both_databases
@pytest.mark.parametrize("owner", ["ann", None])
async def test_sub_agents_read_and_write_the_fields_that_they_mark(store, owner):
    async with shop(store) as agent, Sessions(store=store) as plain:
        memory = {"points": 10, "city": "Oslo", "banner": "Sale"}
        turn = await agent.run("mid/inner/earn+ask", session_id="s", owner=owner, memory=memory)
        assert turn.state.memory.points == 11
        await agent.update_state("s", memory={"points": 5})
        await agent.approve("s", turn.pending[0].id)
        turn = await agent.run("mid/earn mid/earn", session_id="s")
        assert turn.state.memory == Shop(points=19, city="Oslo", banner="Sale")
        for sessions in (agent.sessions, plain):
            [inner] = await (await sessions.open("s").children())[0].children()
            assert dict((await inner.get()).memory) == {"points": 19 if owner else 12, "city": 5}
            assert dict((await inner.get(at=1)).memory) == {"points": 10, "city": 3}
        assert check(agent.sessions.store, "default", "s")[1] == []


async def test_a_sub_agent_uses_its_parents_migrations_and_sets_none_of_its_own_defaults(store):
    async with shop(store) as agent:
        await agent.sessions.owner("ann").update(memory={"points": 2})
        assert (await agent.run("mid/earn", owner="bob")).state.memory.points == 1
    async with shop(store, migrations=[lambda old: old | {"points": old["points"] * 10}]) as agent:
        assert (await agent.run("mid/inner/earn", owner="ann")).response == "<<<21>>>"
        assert (await agent.sessions.owner("ann").get()).memory.points == 21


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        ({"point": (Annotated[int, PerOwner], 0)}, r"'point' as PerOwner, and its parent does not \(did you"),
        ({"points": (Annotated[int, PerApp], 0)}, "as PerApp, and its parent does not"),
        ({"cart": (Annotated[list[str], PerOwner], [])}, "its parent does not"),
        ({"points": (Annotated[float, PerOwner], 0)}, "another type"),
    ],
)
def test_a_field_that_the_parent_does_not_share_is_refused(field, problem):
    below = Agent(create_model("Below", **field), model=FunctionModel(model)).as_tool("below", "")
    with pytest.raises(SchemaError, match=f"The sub-agent 'below' .*{problem}"):
        Agent(Shop, model=FunctionModel(model), tools=[below])


@pytest.mark.parametrize("owner", ["ann", None])
async def test_a_durable_handler_hears_a_sub_agents_change_once(store, owner):
    async with shop(store) as agent:
        heard = {None: [], "points": []}
        for path, events in heard.items():
            agent.on(Event.STATE_CHANGED, durable="crm", path=path)(events.append)
        await agent.deliver()
        await agent.run("mid/inner/earn", session_id="s", owner=owner)
        assert "\\x1f" not in repr(await agent.sessions.deliveries.list())
        await agent.deliver()
        for events in heard.values():
            [event] = [e for e in events if any(c.path == ("memory", "points") for c in e.commit.changes)]
            assert (event.session_id, event.state.memory.points) == ("s", 1) and event.branch.isprintable()
        assert await agent.sessions.deliveries.list() == []


@pytest.mark.parametrize("by_tool", [False, True])
async def test_a_claim_reaches_the_sub_sessions_and_forget_erases_them(store, by_tool):
    async with shop(store) as agent:
        await agent.sessions.owner("ann").update(memory={"points": 20})
        turn = await agent.run("mid/inner/earn+" + "sign_in+" * by_tool + "ask", session_id="s")
        if not by_tool:
            await agent.session("s").claim("ann")
        assert (await agent.approve("s", turn.pending[0].id)).state.memory.points == 22
        [inner] = await (await agent.session("s").children())[0].children()
        assert ((state := await inner.get()).owner, state.memory) == ("ann", Clerk(points=22, city=5))
        assert await agent.sessions.forget("ann") == 1 and agent.sessions.store.rows(Query("default")) == []


async def test_a_sub_agent_cannot_put_its_parents_session_under_its_own_schema():
    turn = await shop().run("mid/meddle", memory={"cart": ["pen"]})
    assert "`ctx.session`" in results(turn)[0] and turn.state.memory.cart == ["pen"]
