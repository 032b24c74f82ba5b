"""`check --agent` tries the code that is to be deployed on what is stored."""

from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel

from stateline import PerOwner, Sessions, run_sync

AGENT = """
from typing import Annotated
from pydantic import BaseModel
from stateline import Agent, PerOwner
from stateline.testing import ScriptedModel

class Memory(BaseModel):
    price: int = 0
    city: Annotated[str, PerOwner] = ""

def to_number(memory):
    return memory | {"price": int(memory["price"])}

agent = Agent(Memory, model=ScriptedModel([]), name="shop", store="shop.db", migrations=[to_number])
"""


class Old(BaseModel):
    price: str = "0"
    name: str = ""
    city: Annotated[str, PerOwner] = ""
    points: Annotated[int, PerOwner] = 0


def store(**prices):
    async def write():
        async with Sessions(Old, store="shop.db", name="shop") as sessions:
            await sessions.create("t")
            session = await sessions.create("s", owner="ann", memory={"points": 1})
            for branch, price in prices.items():
                await (await session.fork(branch)).update(memory={"price": price})

    run_sync(write())


@pytest.fixture(autouse=True)
def code(folder):
    Path("next_release.py").write_text(AGENT)


def test_it_reports_unknown_fields_and_writes_nothing(cli):
    store(side="7")
    before = Path("shop.db").read_bytes()
    assert cli("check", "--agent", "next_release.py:agent", "--json").json["unknown"] == [
        {"path": "memory.name", "sessions": ["t", "s"], "shared": []},
        {"path": "memory.points", "sessions": ["t"], "shared": [{"scope": "owner", "owner": "ann"}]},
    ]
    result = cli("check", "--agent", "next_release.py:agent")
    assert (
        "memory.name: the schema lacks this field, which is stored in session 't' and 1 more." in result.out
    )
    assert (result.status, result.err, Path("shop.db").read_bytes()) == (0, "", before)


def test_a_migration_that_fails_on_any_branch_is_a_fault(cli):
    store(side="free")
    result = cli("check", "--agent", "next_release.py:agent")
    assert result.status == 1 and "1 fault" in result.out
    assert "session 's', branch 'side', version 2: Migration to_number" in result.out


def test_a_missing_database_is_an_error_and_is_not_created(cli):
    assert "shop.db" in cli("check", "--agent", "next_release.py:agent").error
    assert not Path("shop.db").exists()
