"""Databases that releases wrote open whole, and their open work goes on."""

import json
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest

from stateline.cli import main
from tests.compatibility.samples import FOLDER, SCHEMA, agents, contents


@pytest.fixture(params=sorted(file.name for file in FOLDER.glob("*.sql*")))
def released(request, tmp_path):
    """A copy of the database, and what it read as when it was written."""
    file = FOLDER / request.param
    if file.suffix == ".sqlite":
        store, kind = str(shutil.copy(file, tmp_path)), "sqlite"
    else:
        store, kind = request.getfixturevalue("postgres_store"), "postgres"
        [schema] = parse_qs(urlsplit(store).query)["schema"]
        with request.getfixturevalue("postgres").connect() as db:
            db.execute(file.read_text("utf-8").replace(SCHEMA, schema))
    return store, json.loads((FOLDER / f"{file.stem}-{kind}.json").read_text("utf-8"))


async def test_every_branch_reads_as_it_did(released):
    store, expected = released
    agent, flows = agents(store)
    async with agent, flows:
        found = await contents(agent, flows)
    assert len(expected) == 7 and found.keys() == expected.keys()
    for branch, parts in expected.items():
        for part, items in parts.items():
            for old, new in zip(items, found[branch][part], strict=True):
                assert old == {key: new[key] for key in old}  # A later release may add fields.


def test_every_log_and_snapshot_checks_out(released):
    assert main(["check", "--store", released[0], "--name", "default", "--name", "flows"]) == 0


async def test_keys_ids_and_open_work_go_on(released):
    agent, flows = agents(released[0])
    async with agent, flows:
        edited = agent.session("edited")
        again = await edited.update(memory={"name": "Zoë\0", "extra": {"x": 1.5, "y": None}}, key="k")
        assert (again.version, (await edited.blame("name")).author) == (2, "crm")
        state = await edited.update(messages={"id": "m1", "role": "user", "content": "Tea"})
        assert [message.text for message in state.messages] == ["Tea", "Hm"]
        assert (await edited.merge("side")).memory.notes == state.memory.notes

        assert (await agent.run("charge", session_id="waiting", key="first")).state.version == 5
        [call] = await agent.sessions.approvals()
        assert (await agent.approve("waiting", call.id)).state.memory.paid == 0

        lost, queued = await agent.recover()
        assert "outcome unknown" in lost.messages[2].text
        assert (queued.state.memory.name, queued.state.memory.paid) == ("Queued", 0)

        assert (await agent.run("More", session_id="long")).response.endswith("They chatted.")
        assert (await flows.run("Order 7", session_id="paused")).state.memory.paid == 3
