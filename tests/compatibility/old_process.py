"""An agent that runs on the first release's source, under `benchmarks.host`. Its methods are commands."""

from stateline import Agent
from stateline.stores import PostgresStore
from stateline.testing import FunctionModel, ToolCall


def model(request):
    return ToolCall("seat") if request.messages[-1].text == "seat" else "Done."


class OldProcess:
    def __init__(self, location):
        def seat():
            self._runs += 1

        # With one connection, it is already connected for all that follows.
        store = PostgresStore(location, pool_size=1) if location.startswith("postgres") else location
        self._agent, self._runs = Agent(model=FunctionModel(model), tools=[seat], store=store), 0

    async def open(self):
        await self._agent.sessions.list()

    async def close(self):
        await self._agent.close()

    async def runs(self):
        return self._runs

    async def run(self, id, text):
        return (await self._agent.run(text, session_id=id)).response

    async def update(self, id, memory):
        await self._agent.update_state(id, memory=memory)

    async def approve(self, id, call):
        await self._agent.approve(id, call)

    async def approvals(self):
        return [call.session_id for call in (await self._agent.sessions.approvals()).items]

    async def prune(self):
        return await self._agent.sessions.prune()

    async def recover(self):
        return len(await self._agent.recover())
