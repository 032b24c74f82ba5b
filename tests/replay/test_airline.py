import json

from stateline import Agent, Sessions, tool
from stateline.cli.shapes import conversation
from stateline.sessions import archive
from stateline.testing import ScriptedModel, ToolCall, replay
from tests.support.airline import Replay, conversations


def replies(recording):
    return [
        [m["content"] or "", *(ToolCall(**call["function"]) for call in m.get("tool_calls") or ())]
        for m in recording["messages"]
        if m["role"] == "assistant"
    ]


def agent_for(recording, model, **options):
    def never(**_):
        raise AssertionError("No tool may run.")

    tools = [tool(never, name=name, parameters={"type": "object"}) for name in Replay([recording]).names]
    return Agent(model=model, tools=tools, max_steps=100, **options)


async def test_each_imported_conversation_replays_as_the_same(some):
    async with Sessions(store=":memory:") as sessions:
        for recording in some(conversations(), 34):
            await archive.add(sessions, conversation(recording))
            model = ScriptedModel(replies(recording))
            report = await replay(agent_for(recording, model), recording["id"], source=sessions.store)
            assert report.same and all(turn.same_reply for turn in report.turns), report
            assert len(report.turns) == sum(m["role"] == "user" for m in recording["messages"])
            assert len(model.requests) == len(replies(recording))


async def test_a_changed_reply_is_reported_at_its_turn(store):
    recording = conversations()[0]
    source = Replay([recording])

    class Recorded:
        name = "recorded"

        def stream(self, request):
            return ScriptedModel(replies({"messages": [source.reply()]})).stream(request)

    await source.through(Recorded(), store)
    changed = json.loads(json.dumps(recording))
    messages = changed["messages"]
    called = [index for index, m in enumerate(messages) if m.get("tool_calls")][2]
    messages[called]["tool_calls"][0]["function"]["arguments"] = '{"wrong": true}'
    messages[2]["content"] = "Other words."
    number = sum(m["role"] == "user" for m in messages[:called])

    agent = agent_for(recording, ScriptedModel([*replies(changed), ""]), store=store)
    async with agent:
        report = await replay(agent, recording["id"])
    assert [turn.number for turn in report.turns if not turn.same] == [number] != [1]
    assert [turn.number for turn in report.turns if not turn.same_reply] == [1]
    assert f"differs at turn {number} of" in str(report)
