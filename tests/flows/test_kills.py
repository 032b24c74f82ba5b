"""A flow whose process is really killed."""

import os
import signal

import pytest

from stateline import Agent, Flow, tool
from stateline.testing import FunctionModel
from tests.agent.helpers import results
from tests.durability.children import Child

pytestmark = pytest.mark.both_databases

FLOW = """
nodes:
  - {name: start, type: trigger}
  - {name: reserve, type: tool, tool_name: reserve}
  - {name: charge, type: tool, tool_name: charge}
  - {name: check, type: prompt, prompt: check}
  - {name: confirm, type: prompt, prompt: "confirm {tools.reserve.seat} for {trigger.guest}"}
edges:
  - {source: start, target: reserve}
  - {source: reserve, target: charge}
  - {source: charge, target: check, condition: has(tools.charge.error)}
  - {source: charge, target: confirm, prompt: All is well.}
"""


def booking(store, journal, *, idempotent, dies_in=None):
    def do(step):
        with open(journal, "a") as file:
            print(step, file=file)
        if step == dies_in:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"seat": "4A"}

    def answer(request):
        do("choose" if request.output else request.instructions.split()[0])
        return '{"next": "confirm"}' if request.output else request.instructions

    tools = [
        tool(lambda: do("reserve"), name="reserve"),
        tool(lambda: do("charge"), name="charge", idempotent=idempotent),
    ]
    return Agent(
        model=FunctionModel(answer), tools=tools, flows=Flow.from_yaml(FLOW), store=store, lease_seconds=0.3
    )


async def book(store, journal, idempotent, dies_in):
    agent = booking(store, journal, idempotent=idempotent, dies_in=dies_in)
    return (await agent.invoke("start", {"sessionId": "s", "guest": "Jane"})).status


@pytest.mark.parametrize(
    ("dies_in", "idempotent", "node", "steps"),
    [
        ("charge", False, "charge", "reserve charge check"),
        ("charge", True, "charge", "reserve charge charge choose confirm"),
        ("choose", False, "charge", "reserve charge choose choose confirm"),
        ("confirm", False, "confirm", "reserve charge choose confirm confirm"),
    ],
    ids=["in a tool", "in an idempotent tool", "in an edge choice", "in a prompt"],
)
async def test_a_killed_flow_resumes_at_its_node(store, tmp_path, dies_in, idempotent, node, steps):
    journal = tmp_path / "journal"
    assert await Child(book, store, journal, idempotent, dies_in).result() is None  # It was killed.

    async with booking(store, journal, idempotent=idempotent) as agent:
        left = await agent.get_state("s")
        turn = await agent.resume("s")
    assert (left.status, left.node) == ("running", node)
    assert (turn.status, turn.state.node, journal.read_text().split()) == ("done", None, steps.split())
    if steps.endswith("check"):
        assert "outcome unknown" in results(turn)[1]
    else:
        assert turn.response == "confirm 4A for Jane"
