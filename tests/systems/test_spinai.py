"""SpinAI's split between state and parameters, and the faults of it that Stateline does not share."""

import json

import pytest

from stateline import Context, tool
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Memory, commits, results

BOXES = {
    "type": "object",
    "properties": {
        "boxes": {"type": "integer", "description": "How many to send"},
        "note": {"type": "string"},
    },
    "required": ["boxes"],
}


@tool(name="ship", description="Send boxes.", parameters=BOXES)
def send(ctx: Context, boxes, note=""):
    ctx.memory["shipped"] = boxes
    return {"parcel": f"P{boxes}"}


def locate(ctx: Context):
    ctx.memory["depot"] = f"depot-of-{ctx.memory.get('customer')}"
    return "located"


def route(ctx: Context):
    ctx.memory["route"] = [ctx.memory["depot"]]
    return "routed"


@pytest.fixture
def actions(scripted):
    return lambda *replies, **options: scripted(*replies, schema=None, tools=[send, locate, route], **options)


@pytest.mark.parametrize("together", [True, False])
async def test_state_is_passed_in_shared_by_tools_and_returned(actions, together):
    calls = [ToolCall("locate", {}), ToolCall("route", {})]
    turn = await actions(*([calls] if together else calls), "done").run("go", initial={"customer": "c9"})
    assert turn.response == "done"
    assert turn.state.memory == {"customer": "c9", "depot": "depot-of-c9", "route": ["depot-of-c9"]}


async def test_state_lasts_into_the_next_call(actions):
    await actions(ToolCall("locate", {}), "done").run("go", session_id="s", memory={"customer": "c9"})
    turn = await actions(ToolCall("route", {}), "done").run("on", session_id="s")
    assert turn.state.memory["route"] == ["depot-of-c9"]


async def test_state_is_in_no_message_and_no_request(actions):
    agent = actions(ToolCall("locate", {}), "done")
    turn = await agent.run("go", memory={"customer": "secret"})
    assert turn.state.memory["depot"] == "depot-of-secret"
    assert "located" in repr(agent.model.requests)
    assert "secret" not in repr([agent.model.requests, turn.state.messages])


async def test_tools_and_the_application_change_state_but_never_the_model(actions):
    agent = actions(ToolCall("locate", {"ctx": {"memory": {"a": 1}}}), ToolCall("locate", {}), '{"a": 1}')
    await agent.run("go", session_id="s")
    state = await agent.update_state("s", memory={"customer": "c9"})
    writers = [
        commit.author
        for commit in (await commits(agent.session("s")))[1:]
        if any(path[0] == "memory" for _, path, *_ in commit.changes)
    ]
    assert writers == ["tool:locate", "api"] and "a" not in state.memory


async def test_the_model_is_shown_the_schema_and_chooses_the_parameters(actions):
    agent = actions(ToolCall("ship", {"boxes": 3}), "done")
    turn = await agent.run("go")
    offered = agent.model.requests[0].tools[0]
    assert (offered.name, offered.description, offered.parameters) == ("ship", "Send boxes.", BOXES)
    assert turn.state.memory == {"shipped": 3}


async def test_a_return_value_goes_to_the_history_and_can_become_a_parameter(scripted):
    def track(parcel: str):
        return f"{parcel} is at sea"

    def reply(request):
        last = request.messages[-1]
        if last.role == "user":
            return ToolCall("ship", {"boxes": 2})
        return ToolCall("track", json.loads(last.text)) if last.text.startswith("{") else last.text

    turn = await scripted(schema=None, model=FunctionModel(reply), tools=[send, track]).run("go")
    assert json.loads(results(turn.state)[0]) == {"parcel": "P2"}
    assert (turn.response, turn.state.memory) == ("P2 is at sea", {"shipped": 2})


async def test_state_informs_parameters_when_the_instructions_show_it(actions):
    model = FunctionModel(
        lambda request: "done" if results(request) else ToolCall("ship", {"boxes": int(request.instructions)})
    )
    agent = actions(model=model, instructions=lambda state: str(state.memory["ordered"]))
    assert (await agent.run("go", memory={"ordered": 4})).state.memory["shipped"] == 4


async def test_a_write_works_with_no_state_passed(actions):
    turn = await actions(ToolCall("locate", {}), "done").run("go")
    assert turn.state.memory == {"depot": "depot-of-None"}


@pytest.mark.parametrize("option", ["initial", "memory"])
async def test_the_callers_object_is_left_alone(scripted, option):
    def pack(ctx: Context):
        ctx.memory["cart"]["items"].append("tea")

    mine = {"cart": {"items": []}}
    turn = await scripted(ToolCall("pack", {}), "done", schema=None, tools=[pack]).run("go", **{option: mine})
    assert (mine, turn.state.memory) == ({"cart": {"items": []}}, {"cart": {"items": ["tea"]}})


@pytest.mark.parametrize("arguments", [{}, {"boxes": "three"}, {"note": "fragile"}])
async def test_parameters_are_validated_before_the_tool_runs(actions, arguments):
    turn = await actions(ToolCall("ship", arguments), "sorry").run("go")
    [result] = results(turn)
    assert result.startswith("Error") and "boxes" in result and turn.state.memory == {}


async def test_a_failed_tools_writes_are_dropped(scripted):
    def charge(ctx: Context[Memory]):
        ctx.memory.total += 5
        raise RuntimeError("card declined")

    turn = await scripted(ToolCall("charge", {}), "sorry", tools=[charge]).run("go")
    assert "card declined" in results(turn)[0] and turn.state.memory == Memory()


async def test_an_unknown_tool_gets_a_result(actions):
    turn = await actions(ToolCall("shipp", {}), "sorry").run("go")
    assert "unknown tool 'shipp'" in results(turn)[0] and turn.status == "done"


async def test_the_step_limit_is_reported(actions):
    turn = await actions(ToolCall("locate", {}), ToolCall("locate", {}), max_steps=2).run("go")
    assert (turn.status, results(turn)) == ("step_limit", ["located", "located"])
