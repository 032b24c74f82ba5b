import runpy

import pytest

from stateline import run_sync

SHOP = """
from typing import Annotated
from pydantic import BaseModel
from stateline import Add, Agent, Context, PerOwner
from stateline.testing import FunctionModel, ToolCall

class Memory(BaseModel):
    points: Annotated[int, Add, PerOwner] = 0

def earn(ctx: Context[Memory], points: int) -> str:
    ctx.memory.points += points
    return "Earned."

def shop(points):
    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else ToolCall("earn", {"points": points})
    return Agent(Memory, model=FunctionModel(reply), tools=[earn])

agent, changed = shop(1), shop(2)
"""


@pytest.fixture(autouse=True)
def recorded(folder):
    (folder / "shop.py").write_text(SHOP)
    agent = runpy.run_path("shop.py")["agent"]
    for id in "ab":
        run_sync(agent.run("Earn\x1b[2J", session_id=id, owner="ann"))
    run_sync(agent.close())


def test_the_same_exits_with_0_and_a_difference_with_1(cli):
    result = cli("replay", "shop.py:agent", "a", "b")
    assert (result.status, result.out) == (
        0,
        "a: same in 1 turn.\nb: same in 1 turn.\n2 same, 0 different.\n",
    )
    result = cli("replay", "shop.py:changed", "b")
    assert result.status == 1
    assert result.out.splitlines() == [
        "b: differs at turn 1 of 1.",
        '  Turn 1, version 2: "Earn\\u001b[2J"',
        '    - call earn {"points": 1} → "Earned."',
        '    + call earn {"points": 2} → no result',
        "    - memory.points = 2",
        "    + memory.points = 1",
    ]


def test_an_exported_log_needs_no_database(cli, folder):
    (folder / "b.jsonl").write_text(cli("export", "b", "--format", "log").out)
    (folder / "stateline.db").unlink()
    [report] = cli("replay", "shop.py:changed", "b", "--store", "b.jsonl", "--live", "tools", "--json").json
    assert report["same"] and report["turns"][0]["after"]["memory"] == {"points": 2}
    assert not (folder / "stateline.db").exists()


def test_a_wrong_id_or_a_missing_database_stops_it_before_any_replay(cli, folder):
    assert "'c'" in cli("replay", "shop.py:agent", "a", "c").error
    (folder / "stateline.db").unlink()
    assert "stateline.db" in cli("replay", "shop.py:agent", "a").error
    assert not (folder / "stateline.db").exists()
