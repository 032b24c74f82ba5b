"""New code takes a session over while old code has work in flight."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from stateline import Add, Agent, Context, SchemaError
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


@pytest.mark.parametrize("migrations", [[], [to_cents]], ids=["a new field", "a migration"])
async def test_the_old_worker_records_its_result_and_leaves_the_rest(store, migrations):
    gate, ran = Gate(), []

    async def charge(ctx: Context) -> str:
        await gate.hold()
        ctx.memory.paid += 1
        return "Charged."

    def mail(ctx: Context) -> str:
        ran.append(type(ctx.memory))
        return "Mailed."

    calls = [ToolCall("charge"), ToolCall("mail")]
    model = FunctionModel(lambda request: calls if request.messages[-1].text == "Pay" else "Ok.")
    settings = {"model": model, "tools": [charge, mail], "store": store}
    async with Agent(Old, **settings) as old, Agent(New, migrations=migrations, **settings) as new:
        turn = await gate.after_starting(old.run("Pay", session_id="s"))
        await new.update_state("s", metadata={"seen": True})
        gate.opened.set()
        with pytest.raises(SchemaError, match="newer code"):
            await turn
        finished = await new.resume("s")
    charged, mailed = results(finished)
    assert charged.startswith("Charged.\n[The tool ran, but a change was not saved.")
    assert (mailed, ran, finished.response, finished.state.memory) == ("Mailed.", [New], "Ok.", New())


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
