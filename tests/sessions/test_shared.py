"""Shared fields are read and written as any field is, and one write spans its scopes whole or not at all."""

import asyncio
import pickle
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, field_serializer, field_validator, model_validator

from stateline import (
    DELETE,
    Add,
    Agent,
    Append,
    ConflictError,
    Context,
    Event,
    PerApp,
    PerOwner,
    SchemaError,
    SessionNotFoundError,
    Sessions,
    StateValidationError,
    StoreError,
)
from stateline.sessions.check import check, session_ids
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, commits, results
from tests.support.first_methods import FirstMethods


class Profile(BaseModel):
    name: str = ""
    city: str = ""


class Memory(BaseModel):
    cart: Annotated[list[str], Append] = []
    profile: Annotated[Profile, PerOwner] = Profile()
    points: Annotated[int, Add, PerOwner] = Field(0, ge=0)
    likes: Annotated[list[str], Append, PerOwner] = []
    banner: Annotated[str, PerApp] = ""
    visits: Annotated[int, Add, PerApp] = 0


@pytest.fixture(params=["sqlite", "postgres", "first methods"])
def location(request):
    place = request.getfixturevalue("postgres_store" if request.param == "postgres" else "sqlite_store")
    return lambda: FirstMethods(place) if request.param == "first methods" else place


@pytest.fixture
async def sessions(store):
    async with Sessions(Memory, store=store) as sessions:
        yield sessions
        assert [
            f
            for id in session_ids(sessions.store, "default")
            for f in check(sessions.store, "default", id)[1]
        ] == []


async def memory(handle, **options):
    return (await handle.get(**options)).memory


async def pair(sessions):
    return [await sessions.create(id, owner="ann") for id in "ab"]


async def test_an_owners_sessions_share_its_fields_and_all_share_the_apps(location):
    async with Sessions(Memory, store=location()) as one, Sessions(Memory, store=location()) as two:
        a, _ = await pair(one)
        await one.create("c", owner="bob")
        await two.open("b").update(memory={"cart": "ink"})  # It now has a cached head.
        state = await a.update(
            memory={"cart": "pen", "profile": {"name": "Ann"}, "points": 5, "banner": "Sale"}
        )
        assert state.memory == Memory(cart=["pen"], profile=Profile(name="Ann"), points=5, banner="Sale")
        assert (await two.open("b").update(memory={"cart": "nib"})).memory.points == 5
        assert (await two.open("b").update(memory={"points": 2})).memory.points == 7
        assert (await memory(a)).points == 7 and await memory(two.open("c")) == Memory(banner="Sale")
        assert (await memory(two.owner("ann"))).model_dump() == {
            "profile": {"name": "Ann", "city": ""},
            "points": 7,
            "likes": [],
        }
        assert sorted(summary.id for summary in await one.list()) == ["a", "b", "c"]
        assert len((await one.list(owner="ann")).items) == 2 and await a.branches() == ["main"]


async def test_racing_additions_from_many_sessions_are_all_kept(location):
    async with Sessions(Memory, store=location()) as one, Sessions(Memory, store=location()) as two:
        both = [(one, two)[n % 2] for n in range(20)]
        handles = await asyncio.gather(
            *(s.create(f"s{n}", owner="ann", memory={"banner": "Hi"}) for n, s in enumerate(both))
        )
        patch = {"cart": "x", "points": 1, "visits": 1}
        writes = [handle.update(memory=patch) for handle in handles for _ in range(2)]
        await asyncio.gather(*writes, *(s.owner("ann").update(memory={"points": 1}) for s in both))
        assert await memory(handles[0]) == Memory(cart=["x", "x"], points=60, visits=40, banner="Hi")


async def test_a_refused_write_changes_no_scope(sessions):
    a, _ = await pair(sessions)
    with pytest.raises(StateValidationError, match="memory.points"):
        await a.update(memory={"cart": "pen", "banner": "Sale", "points": -1})
    assert await memory(a) == Memory() and len(session_ids(sessions.store, "default")) == 2


async def test_a_write_touches_only_the_scopes_that_it_changes_and_a_no_op_commits_nothing(sessions):
    a, b = await pair(sessions)
    await sessions.app().update(memory={"banner": "Sale"})
    await a.update(memory={"points": 1})
    assert (await b.update(memory={"banner": "Sale"})).version == 1
    assert [(await each.get()).version for each in (a, sessions.owner("ann"), sessions.app())] == [2, 2, 2]


async def test_a_key_is_held_by_the_session(sessions):
    a, _ = await pair(sessions)
    for _ in range(2):
        assert (await a.update(memory={"points": 1}, key="k")).memory.points == 1


async def test_the_handles_need_no_session(sessions):
    ann = sessions.owner("ann")
    blank = await ann.get()
    assert (blank.version, blank.owner, blank.memory.points) == (1, "ann", 0)
    assert await commits(ann) == [] and await ann.blame("points") is None
    watching = asyncio.ensure_future(anext(ann.watch(after=1)))
    await ann.update(memory={"points": 1}, expect=blank.version, author="crm")
    async with ann.edit() as edited:
        edited.profile.name = "Ann"
    await ann.set(lambda old: old.model_copy(update={"likes": ["tea"]}))
    with pytest.raises(StateValidationError, match="memory.cart: is not a field"):
        await ann.update(memory={"cart": "pen"})
    with pytest.raises(ConflictError):
        await ann.update(memory={"points": 1}, expect=1)
    assert (await watching).author == (await ann.blame("points")).author == "crm"
    assert (await memory(ann, at=2)).likes == []
    assert await memory(await sessions.create(owner="ann")) == Memory(
        points=1, profile=Profile(name="Ann"), likes=["tea"]
    )


async def test_blame_and_history_name_the_session_that_wrote(sessions):
    a, b = await pair(sessions)
    await a.update(memory={"profile": {"name": "Ann"}, "cart": "pen"}, author="form")
    commit = await b.blame("profile.name")
    assert (commit.session_id, commit.author) == ("a", "form") and commit == (
        await commits(sessions.owner("ann"))
    )[-1]
    assert [change.path[1] for change in (await commits(a))[-1].changes] == ["cart", "profile"]
    assert (await a.blame("cart")).session_id is None and await b.blame("profile.name", at=1) is None


async def test_an_old_version_shows_what_it_saw_and_rewind_and_merge_leave_shared_values_alone(sessions):
    a, b = await pair(sessions)
    await a.update(memory={"cart": "pen", "points": 1})
    await b.update(memory={"points": 10})
    await a.update(memory={"cart": "ink"})
    await b.update(memory={"points": 100})
    assert [(await memory(a, at=version)).points for version in (1, 2, 3, None)] == [0, 1, 11, 111]
    assert await a.diff(2, 3) == [
        {"op": "add", "path": "/cart/-", "value": "ink"},
        {"op": "replace", "path": "/points", "value": 11},
    ]

    fork = await a.fork("side", at=2)
    assert (await fork.update(memory={"cart": "nib", "points": 1000})).memory.points == 1111
    assert (await a.merge(fork)).memory == Memory(cart=["pen", "ink", "nib"], points=1111)
    assert (await a.reset()).memory == Memory(points=1111)


async def test_drafts_merge_by_todays_rules(sessions):
    a, b = await pair(sessions)
    first, second, third = await a.draft(), await b.draft(), await b.draft()
    first.memory.points, first.memory.profile.name = 1, "Ann"
    second.memory.points, second.memory.profile.city = 2, "Oslo"
    third.memory.profile.name = "Anne"
    await first.save()
    await second.save()
    assert second.memory == Memory(points=3, profile=Profile(name="Ann", city="Oslo"))
    with pytest.raises(ConflictError, match="profile.name"):
        await third.save()


async def test_expect_refuses_only_a_shared_path_that_changed_since_the_read(sessions):
    a, b = await pair(sessions)
    await b.update(memory={"profile": {"city": "Oslo"}})
    read = pickle.loads(pickle.dumps(await a.get()))
    await b.update(memory={"profile": {"name": "Ann"}})
    with pytest.raises(ConflictError) as refused:
        await a.update(memory={"profile": {"name": "Anne"}}, expect=read.version)
    assert refused.value.paths == ["profile.name"]
    with pytest.raises(ConflictError):
        await a.set(read.memory, expect=read.version)
    state = await a.update(memory={"profile": {"city": "Rome"}}, expect=read.version)
    assert state.memory.profile == Profile(name="Ann", city="Rome")


async def test_a_bare_version_number_is_refused_once_and_a_new_read_gets_through(sessions):
    a, b = await pair(sessions)
    await b.update(memory={"points": 1})
    with pytest.raises(ConflictError):
        await a.update(memory={"points": 1}, expect=1)
    assert (await a.update(memory={"points": 1}, expect=int((await a.get()).version))).memory.points == 2


async def test_initial_values_and_copies_only_fill_what_is_unset(sessions):
    a = await sessions.create(owner="ann", memory={"profile": {"name": "Ann"}, "points": 10})
    b = await sessions.create(
        owner="ann", memory={"profile": {"name": "Other", "city": "Oslo"}, "points": 10}
    )
    expected = Memory(profile=Profile(name="Ann", city="Oslo"), points=10)
    assert await memory(b) == await memory(await a.copy(sessions, at=1)) == expected
    async with Sessions(Memory, store=":memory:") as scratch:
        await (await a.copy(scratch)).update(memory={"points": 1})
        assert [(await memory(s.owner("ann"))).points for s in (scratch, sessions)] == [11, 10]


async def test_deleting_a_shared_value_restores_its_default(sessions):
    a, b = await pair(sessions)
    await a.update(memory={"banner": "Sale"})
    await b.update(memory={"banner": DELETE})
    assert await memory(a) == Memory()


@pytest.mark.both_databases
async def test_a_guest_keeps_its_values_until_it_is_claimed(sessions, store):
    await sessions.owner("ann").update(memory={"profile": {"name": "Ann"}, "points": 5, "likes": "tea"})
    guest, other = await sessions.create("g"), await sessions.create("other")
    async with Sessions(Memory, store=store) as elsewhere:
        mine = {"profile": {"name": "Guest", "city": "Oslo"}, "points": 2, "likes": "jam", "banner": "Hi"}
        await elsewhere.open("g").update(memory=mine)
        fork = await guest.fork("side")
        assert await memory(other) == Memory(banner="Hi")

        for _ in range(2):
            state = await guest.claim("ann")
            assert state.owner == "ann" and state.memory == await memory(fork)
            assert state.memory == Memory(
                profile=Profile(name="Ann", city="Oslo"), points=7, likes=["tea", "jam"], banner="Hi"
            )
        await elsewhere.open("g").update(memory={"points": 1})
    assert (await memory(guest, at=2)).points == 2 and (await guest.rewind(2)).memory.points == 8
    assert (await memory(sessions.owner("ann"))).points == 8 and [
        s.id for s in await sessions.list(owner="ann")
    ] == ["g"]
    with pytest.raises(ConflictError, match="another owner"):
        await guest.claim("bob")


async def test_a_store_without_the_capability_refuses_a_claim(store):
    async with Sessions(Memory, store=FirstMethods(store)) as sessions:
        with pytest.raises(StoreError, match="set_owner"):
            await (await sessions.create()).claim("ann")


async def test_forget_erases_one_owner_and_nothing_else(location):
    async with Sessions(Memory, store=location()) as sessions:
        a, _ = await pair(sessions)
        await a.fork("side")
        bob = await sessions.create("c", owner="bob", memory={"points": 2})
        await a.update(memory={"points": 1, "banner": "Sale"})
        assert [await sessions.forget("ann"), await sessions.forget("ann")] == [2, 0]
        assert [s.id for s in await sessions.list()] == ["c"] and await commits(sessions.owner("ann")) == []
        assert await memory(bob) == Memory(points=2, banner="Sale")
        assert (await memory(await sessions.create("a", owner="ann"))).points == 0


async def test_code_without_the_schema_reads_the_whole_memory(sessions, store):
    a, b = await pair(sessions)
    await b.update(memory={"points": 3})
    async with Sessions(store=store) as plain:
        assert await memory(plain.open("a")) == (await memory(a)).model_dump()
        assert (await memory(plain.owner("ann")))["points"] == 3
        await plain.open("b").reset()
        with pytest.raises(SchemaError):
            await plain.owner("ann").update(memory={"points": 1})
    assert (await memory(b)).points == 3


async def test_a_field_that_becomes_shared_joins_as_in_a_claim(store):
    class Before(BaseModel):
        cart: list[str] = []
        points: int = 0
        banner: str = ""

    async with Sessions(Before, store=store) as old:
        for id, points in (("a", 1), ("b", 10)):
            await (await old.create(id, owner="ann", memory={"points": points, "banner": id})).fork("side")
    async with Sessions(Memory, store=store) as new:
        assert (await memory(new.open("b"))).points == 10
        for id, branch in [("a", "side"), ("a", "main"), ("b", "main"), ("b", "side"), ("a", "main")]:
            state = await new.open(id, branch).update(memory={"cart": "x"})
        assert (state.memory.points, state.memory.banner) == (11, "a")


async def test_a_migration_runs_once_on_a_scope_however_many_sessions_it_has(sessions, store):
    class Later(BaseModel):
        basket: Annotated[list[str], Append] = []
        profile: Annotated[Profile, PerOwner] = Profile()
        cents: Annotated[int, Add, PerOwner] = 0
        likes: list[str] = []  # No longer shared.
        banner: Annotated[str, PerApp] = ""
        visits: Annotated[int, Add, PerApp] = 0

    def to_cents(memory):
        memory["basket"], memory["cents"] = memory.pop("cart"), memory.pop("points") * 100
        return memory

    a, b = await pair(sessions)
    await a.update(memory={"cart": "pen", "points": 2, "likes": "tea"})
    await b.update(memory={"cart": "ink"})
    async with Sessions(Later, store=store, migrations=[to_cents]) as new:
        assert (await memory(new.owner("ann"))).cents == 200
        assert (await new.open("a").update(memory={"basket": "nib"})).memory.cents == 200
        await new.open("a").update(memory={"cents": 1})
        assert (await new.open("b").update(memory={"cents": 1})).memory == Later(
            basket=["ink"], cents=202, likes=["tea"]
        )
        assert [(await memory(new.open("a"), at=v)).cents for v in (1, 2, 4, 5)] == [0, 200, 200, 201]
    with pytest.raises(SchemaError, match="Deploy the newer code"):
        await sessions.create("c", owner="ann")


async def test_a_write_that_mends_a_session_keeps_the_shared_values(sessions, store):
    class Stricter(Memory):
        cart: list[str] = Field([], max_length=0)

    a, _ = await pair(sessions)
    await a.update(memory={"cart": "pen", "points": 2})
    async with Sessions(Stricter, store=store) as new:
        with pytest.raises(SchemaError):
            await new.open("a").update(metadata={"x": 1})
        assert (await new.open("a").update(memory={"cart": []})).memory.points == 2


async def test_a_handle_runs_the_validators_of_its_fields():
    class Checked(BaseModel):
        note: str
        code: Annotated[str, PerApp] = "A"

        @field_validator("code", "note")
        @classmethod
        def upper(cls, value):
            return value.upper()

        @field_serializer("code")
        def stripped(self, value):
            return value.strip()

    sessions = Sessions(Checked, store=":memory:")
    assert (await sessions.app().update(memory={"code": " b "})).memory.code == "B"


def test_schemas_that_cannot_be_shared_are_refused():
    class Ruled(Memory):
        @model_validator(mode="after")
        def rule(self):
            return self

    class Nested(BaseModel):
        inner: Memory = Memory()

    class Required(BaseModel):
        name: Annotated[str, PerOwner]

    class Both(BaseModel):
        name: Annotated[str, PerOwner, PerApp] = ""

    for schema, problem in (
        (Ruled, "nested model"),
        (Nested, "cannot be shared"),
        (Required, "needs a default"),
        (Both, "not both"),
    ):
        with pytest.raises(SchemaError, match=problem):
            Sessions(schema, store=":memory:")


def shop(store, gate=None, **options):
    async def earn(ctx: Context[Memory]) -> int:
        ctx.memory.points += 1
        if gate:
            await gate.hold()
        return ctx.memory.points

    async def sign_in(ctx: Context[Memory]) -> str:
        await ctx.session.claim("ann")
        return "Welcome."

    def model(request):
        last = request.messages[-1]
        return [ToolCall(word) for word in last.text.split()] if last.role == "user" else request.instructions

    options |= {"tools": [earn, sign_in], "instructions": lambda state: f"{state.memory.points} points."}
    return Agent(Memory, model=FunctionModel(model), store=store, **options)


async def test_a_turn_sees_and_merges_with_other_processes_writes(location):
    gate = Gate()
    async with shop(location(), gate) as agent, Sessions(Memory, store=location()) as other:
        gate.opened.set()
        await agent.run("earn", session_id="s", owner="ann")
        await other.owner("ann").update(memory={"points": 10})
        gate.opened.clear()
        gate.reached.clear()
        running = await gate.after_starting(agent.run("earn", session_id="s"))
        await other.owner("ann").update(memory={"points": 100})
        gate.opened.set()
        turn = await running
        assert (results(turn), turn.response, turn.state.memory.points) == (["12"], "112 points.", 112)


async def test_a_tool_signs_its_guest_in_during_the_turn(store):
    async with shop(store) as agent:
        await agent.sessions.owner("ann").update(memory={"points": 10})
        turn = await agent.run("earn sign_in earn", session_id="s")
        assert (results(turn), turn.state.owner) == (["1", "Welcome.", "12"], "ann")
        assert (await memory(agent.sessions.owner("ann"))).points == 12


async def test_an_owners_turn_in_a_guests_session_advises_a_claim_only_in_its_traceback():
    async with shop(":memory:") as agent:
        await agent.sessions.create("g")
        with pytest.raises(SessionNotFoundError) as raised:
            await agent.run("earn", session_id="g", owner="ann")
        assert str(raised.value) == "Session not found: 'g'"
        assert "`claim` it" in raised.value.__notes__[0]


async def test_a_late_webhook_revives_no_one():
    agent = shop(":memory:")
    with pytest.raises(SessionNotFoundError):
        await agent.invoke("paid", session_id="gone", create=False)
    assert (await agent.sessions.list()).items == []


@pytest.mark.parametrize("durable", [None, "crm"])
async def test_a_handler_hears_each_shared_change_once(durable):
    agent, by_path, everything = shop(":memory:"), [], []
    agent.on(Event.STATE_CHANGED, durable=durable, path="points")(by_path.append)
    agent.on(Event.STATE_CHANGED, durable=durable)(everything.append)
    await agent.deliver()
    a, b = await pair(agent.sessions)
    await a.update(memory={"points": 1})
    await agent.sessions.owner("ann").update(memory={"points": 1})
    await b.update(memory={"points": 1, "cart": "pen"})
    await agent.deliver()

    def facts(events):
        return [(event.state.memory.points, event.session_id, event.state.owner) for event in events]

    assert facts(by_path) == sorted(facts(everything)) == [(1, "a", "ann"), (2, "", "ann"), (3, "b", "ann")]
