"""New code takes a session over while old code has work in flight."""

from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, create_model

from stateline import Add, Agent, Append, Context, PerOwner, SchemaError, ToolResult
from stateline.log.update import Update
from stateline.testing import FunctionModel, ToolCall
from stateline.turns import admission
from tests.agent.helpers import Gate, abandon, commits, results, said, transition


class Old(BaseModel):
    paid: Annotated[int, Add] = 0


class New(Old):
    language: str = "en"


def to_cents(memory):
    return {"paid": memory["paid"] * 100}


async def interrupted_by_a_deploy(store, charge, patch, schemas=(Old, New), migrations=(to_cents,)):
    """Old code's tool returns after new code has written. Gives the turn, and who ran the next tool."""
    gate, ran = Gate(), []

    async def pay(ctx: Context):
        await gate.hold()
        return charge(ctx.memory) or "Charged."

    def mail(ctx: Context) -> str:
        ran.append(type(ctx.memory))
        return "Mailed."

    calls = [ToolCall("pay"), ToolCall("mail")]
    model = FunctionModel(lambda request: calls if request.messages[-1].text == "Pay" else "Ok.")
    settings = {"model": model, "tools": [pay, mail], "store": store}
    async with (
        Agent(schemas[0], **settings) as old,
        Agent(schemas[1], migrations=migrations, **settings) as new,
    ):
        turn = await gate.after_starting(old.run("Pay", session_id="s", owner="ann"))
        await new.update_state("s", memory=patch, metadata={"seen": True})
        gate.opened.set()
        if not migrations:
            return replace(await turn, state=await new.get_state("s")), ran
        with pytest.raises(SchemaError, match="newer code"):
            await turn
        before = await new.get_state("s")
        finished = await new.resume("s")
        assert finished.state.memory == before.memory == (await new.get_state("s")).memory
        return finished, ran


def add_one(memory):
    memory.paid += 1


@pytest.mark.parametrize("charge", [add_one, lambda _: ToolResult("Charged.", memory={"paid": 1})])
@pytest.mark.parametrize(("migrations", "paid", "next_worker"), [([], 6, Old), ([to_cents], 105, New)])
async def test_the_old_workers_change_is_kept_in_the_new_schemas_terms(
    store, charge, migrations, paid, next_worker
):
    turn, ran = await interrupted_by_a_deploy(
        store, charge, {"paid": 5, "language": "nb"}, migrations=migrations
    )
    assert (results(turn), ran, turn.response) == (["Charged.", "Mailed."], [next_worker], "Ok.")
    assert turn.state.memory == New(paid=paid, language="nb")


@pytest.mark.parametrize(
    ("kind", "patch", "why"),
    [(int, {"paid": 5}, "another writer changed paid"), (Annotated[int, PerOwner], {}, "newer code")],
)
async def test_a_change_that_cannot_cross_a_migration_is_reported(store, kind, patch, why):
    schema = create_model("Memory", paid=(kind, 0))
    turn, _ = await interrupted_by_a_deploy(store, add_one, patch, (schema, schema))
    [charged, _] = (message.text for message in turn.state.messages if message.role == "tool")
    assert charged.startswith("Charged.\n[The tool ran, but a change was not saved.") and why in charged
    assert turn.state.memory.paid == patch.get("paid", 0)


async def test_a_change_of_the_sessions_own_field_crosses_a_migration_beside_shared_ones(store):
    schema = create_model("Memory", __base__=Old, points=(Annotated[int, Add, PerOwner], 0))
    turn, _ = await interrupted_by_a_deploy(store, add_one, {"points": 2}, (schema, schema))
    assert turn.state.memory == schema(paid=100, points=2)


class Line(BaseModel):
    sku: str


class GiftLine(Line):
    gift: bool = False


class Cart(Old):
    lines: Annotated[list[Line], Append] = []


class GiftCart(Old):
    lines: Annotated[list[GiftLine], Append] = []
    tips: Annotated[int, Add] = 0
    points: Annotated[int, Add, PerOwner] = 0


@pytest.mark.parametrize("on_busy", ["queue", "steer"])
async def test_old_code_runs_input_that_new_code_queued_and_loses_none_of_its_patch(store, on_busy):
    patch = {"paid": 1, "tips": 2, "points": 3, "lines": GiftLine(sku="a", gift=True)}

    def queue(t):
        update = Update.of(patch, {"role": "user", "content": "More"})
        admission.admit(t, admission.Input("queued", update), on_busy, None)

    settings = {"model": FunctionModel(lambda _: "Ok."), "store": store, "lease_seconds": 0.1}
    async with Agent(Cart, **settings) as old, Agent(GiftCart, **settings) as new:
        session = await new.sessions.create("s", owner="ann", memory=patch | {"lines": [{"sku": "a"}]})
        abandon(new)
        transition(new, queue)
        await old.recover()
        await old.update_state("s", memory={"paid": 1})
        await (await old.session("s").fork("side")).update(memory={"paid": 1})
        lines = [GiftLine(sku="a"), GiftLine(sku="a", gift=True)]
        assert (await session.get()).memory == GiftCart(paid=3, tips=4, points=6, lines=lines)
        await new.session("s", "side").update(memory={"tips": 1})
        state = await session.update(memory={"tips": 1})
        assert state.memory == GiftCart(paid=3, tips=5, points=6, lines=lines)
        assert said(state)[-2:] == [("user", "More"), ("assistant", "Ok.")]


@pytest.mark.parametrize("on_busy", ["queue", "steer"])
async def test_a_queued_patch_is_not_applied_across_a_migration(store, on_busy, caplog):
    def queue(t):
        update = Update.of({"paid": 80}, {"role": "user", "content": "And 80"})
        admission.admit(t, admission.Input("queued", update), on_busy, None)

    settings = {"model": FunctionModel(lambda _: "Ok."), "store": store}
    async with (
        Agent(Old, **settings) as old,
        Agent(New, migrations=[to_cents], lease_seconds=0.5, **settings) as new,
    ):
        session = await old.sessions.create("s", memory={"paid": 20})
        abandon(old)
        transition(old, queue)
        await new.recover()
        state, last = await new.get_state("s"), (await commits(session))[-1]
    assert (state.memory.paid, state.status, said(state)[-1]) == (2000, "idle", ("user", "And 80"))
    assert "migrated" in str(last.note["refused"]) and "queued input no longer fits" in caplog.text


async def test_a_memory_that_stops_fitting_gives_one_error_until_it_is_mended(store):
    full = set()

    class Booking(BaseModel):
        slot: Annotated[int, AfterValidator(lambda slot: int("full") if slot in full else slot)] = 0

    async with Agent(Booking, model=FunctionModel(lambda _: "Ok."), store=store) as agent:
        session = await agent.sessions.create("s", memory={"slot": 9})
        await session.get()
        full.add(9)
        for call in (session.get, lambda: agent.run("Hi", session_id="s")):
            with pytest.raises(SchemaError, match="does not fit the schema"):
                await call()
        assert (await session.update(memory={"slot": 10})).memory.slot == 10
