"""A large memory's objects are used again, and no tool may be able to tell."""

import contextlib
import random
from collections import Counter

import pytest
from pydantic import BaseModel

from stateline import Agent, Context, StatelineError
from stateline.state.schema import ModelSchema, Schema
from stateline.state.values import same
from stateline.state.working_copy import WorkingCopy
from stateline.testing import FunctionModel, ToolCall
from tests.state import schemas
from tests.state.test_parts import Desk, Ticket, outcome


def meddle(draw, value):
    """Make one random change in place, as a tool might. Return the object that was reached."""
    inner = vars(value) if isinstance(value, BaseModel) else value
    if not isinstance(inner, dict | list) or not inner:
        with contextlib.suppress(AttributeError):
            value.add(9) if isinstance(value, set) else value.append(9)
        return value
    steps = list(inner) if isinstance(inner, dict) else range(len(inner))
    step, other, choice = draw.choice(steps), draw.choice(steps), draw.random()
    if choice < 0.7 and isinstance(inner[step], BaseModel | dict | list | set):
        return meddle(draw, inner[step])
    if choice < 0.75 and inner is value:
        del inner[step]
    elif choice < 0.8 and inner is value:
        inner[step], inner[other] = inner[other], inner[step]
    elif choice < 0.85 and isinstance(value, list):
        inner.insert(step, inner[other])
    else:
        old = inner[step]
        inner[step] = {int: float, bool: int, str: lambda s: s + "a"}.get(type(old), lambda v: v)(old)
    return value


def compare(seed):
    draw, seen, kept = random.Random(seed), Counter(), []
    root = schemas.model(draw, 4)
    schema = ModelSchema(root.annotation) if seed % 5 else Schema()
    memory, copy = outcome(schema.check, root.make(draw)), WorkingCopy(schema, chunk_size=draw.choice([1, 2]))
    for _ in range(15 if isinstance(memory, dict) else 0):
        reused, fresh, edits = copy.load(memory), schema.load(memory), draw.random()
        for old in kept:  # An earlier tool left code running, which still changes its objects.
            meddle(draw, old)
        assert reused == fresh and same(schema.dump(reused), schema.dump(fresh))
        for value in (fresh, reused):
            alike = random.Random(edits)
            reached = [meddle(alike, value) for _ in range(alike.randint(0, 2))]
        kept = reached if draw.random() < 0.3 else []
        got, wanted = outcome(copy.dump, reused), outcome(schema.dump, fresh)
        assert same(got, wanted)
        seen["kept"] += copy.weight > 0
        with contextlib.suppress(StatelineError):
            memory = schema.check_change(memory, got, 2**20)[0] if draw.random() < 0.7 else memory
        del reused, value, reached
    return seen


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_working_copy_loads_and_dumps_as_the_schema_does():
    assert sum(map(compare, range(120)), Counter())["kept"] > 300


@pytest.fixture
async def desk():
    """Run a function of the memory as a tool, in a session with 2,000 tickets."""
    tools = []

    async def act(ctx: Context[Desk]) -> str:
        return str(tools.pop()(ctx.memory))

    model = FunctionModel(lambda request: ToolCall("act") if request.messages[-1].role == "user" else "Done.")
    async with Agent(Desk, model=model, tools=[act], store=":memory:") as agent:
        await agent.sessions.create("s", memory={"tickets": {f"t{n}": {} for n in range(2000)}})

        async def run(tool):
            tools.append(tool)
            return await agent.run("Go", session_id="s")

        yield run


async def test_a_tool_pays_for_the_part_of_a_large_memory_that_changed(desk, monkeypatch):
    await desk(lambda memory: len(memory.tickets))
    sizes, validate = [], ModelSchema._validate
    monkeypatch.setattr(
        ModelSchema, "_validate", lambda s, text: sizes.append(len(text)) or validate(s, text)
    )
    await desk(lambda memory: setattr(memory.tickets["t5"], "status", 2))
    turn = await desk(lambda memory: memory.tickets["t5"].status)
    assert turn.messages[2].text == "2"
    assert max(sizes) < 10_000  # The memory has 260,000.


async def test_an_object_that_a_tool_kept_cannot_change_a_later_tools_memory(desk):
    kept = []
    await desk(lambda memory: kept.append(memory.tickets["t5"]))

    def later(memory):
        kept[0].status = 9
        return memory.tickets["t5"].status

    turn = await desk(later)
    assert turn.messages[2].text == "0" and turn.state.memory.tickets["t5"] == Ticket()


async def test_an_edit_that_was_refused_is_not_seen_by_the_next_tool(desk):
    await desk(lambda memory: setattr(memory.tickets["t5"], "status", "open"))
    assert (await desk(lambda memory: memory.tickets["t5"].status)).messages[2].text == "0"
