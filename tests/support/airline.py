"""Replays recorded airline conversations through an agent."""

import json

from stateline import Agent, tool
from tests.conftest import data_path


def conversations():
    with data_path("airline/conversations.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


class Replay:
    """`reply()` gives a provider's next answer; the agent's tools give the recorded results."""

    def __init__(self, recordings):
        self.recordings = recordings
        messages = [message for recording in recordings for message in recording["messages"]]
        self.names = {call["function"]["name"] for m in messages for call in m.get("tool_calls") or ()}

    def reply(self):
        # A recording may end before the model has answered.
        return next(self._replies, {"role": "assistant", "content": ""})

    async def through(self, model, store):
        async def recorded(**_):
            return next(self._results)

        tools = [tool(recorded, name=name, parameters={"type": "object"}) for name in sorted(self.names)]
        async with Agent(model=model, tools=tools, store=store, max_steps=100) as agent:
            for recording in self.recordings:
                system, *messages = recording["messages"]
                self._replies = (m for m in messages if m["role"] == "assistant")
                self._results = (m["content"] for m in messages if m["role"] == "tool")
                await agent.sessions.create(recording["id"], messages=[system])
                for message in messages:
                    if message["role"] == "user":
                        turn = await agent.run(message["content"], session_id=recording["id"])
                        assert turn.status == "done"
