import asyncio

from stateline.server import create_app
from tests.fleet.site import Gate, idle
from tests.server.conftest import SSE, client_of
from tests.support.serving import serving


async def test_a_server_that_stops_leaves_a_streamed_turn_to_its_worker(site):
    gate, agent = Gate("mail"), await site.caller()
    site.worker(site.agent(pause=gate))
    async with (
        serving(create_app(agent, drain_seconds=0)) as url,
        client_of(url) as http,
        http.stream("POST", "/sessions/s/turns", json={"input": "a: mail"}, headers=SSE),
    ):
        await asyncio.wait_for(gate.reached.wait(), 60)
    gate.open.set()
    assert [message.text for message in (await idle(agent, "s")).messages[-2:]] == ["ok a.mail", "Done."]
