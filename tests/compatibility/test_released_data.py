"""Databases that releases wrote open whole, and their open work goes on."""

import json
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from langgraph.types import Command

from stateline import EncryptionKeyError, Sessions
from stateline.cli import main
from stateline.stores.encryption.keys import VARIABLE, new_key
from tests.compatibility import format_2
from tests.compatibility.format_1 import agents
from tests.compatibility.samples import FOLDER, SCHEMA, contents
from tests.privacy.helpers import at_rest, sql


def restored(request, name):
    """A copy of the database, and what it read as when it was written."""
    file = FOLDER / name
    if file.suffix == ".sqlite":
        store, kind = str(shutil.copy(file, request.getfixturevalue("tmp_path"))), "sqlite"
    else:
        store, kind = request.getfixturevalue("postgres_store"), "postgres"
        [schema] = parse_qs(urlsplit(store).query)["schema"]
        with request.getfixturevalue("postgres").connect() as db:
            db.execute(file.read_text("utf-8").replace(SCHEMA, schema))
    return store, json.loads((FOLDER / f"{file.stem}-{kind}.json").read_text("utf-8"))


def files(*names):
    return [f"{name}.{suffix}" for name in names for suffix in ("sql", "sqlite")]


@pytest.fixture(params=files("format-1"))
def released(request):
    return restored(request, request.param)


@pytest.fixture(params=files("format-2", "format-2-encrypted"))
def second(request, monkeypatch):
    if "encrypted" in request.param:
        monkeypatch.setenv(VARIABLE, format_2.KEY)
    return restored(request, request.param)


def assert_same(expected, found):
    assert found.keys() == expected.keys()
    for branch, parts in expected.items():
        for part, items in parts.items():
            for old, new in zip(items, found[branch][part], strict=True):
                assert old == {key: new[key] for key in old}  # A later release may add fields.


async def test_every_branch_reads_as_it_did(released):
    store, expected = released
    agent, flows = agents(store)
    async with agent, flows:
        assert_same(expected, await contents(agent, flows))
    assert len(expected) == 7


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


async def test_all_of_format_2_reads_as_it_did(second):
    store, expected = second
    async with format_2.desk(store) as agent:
        assert_same(expected, await format_2.everything(agent, store))
    assert len(expected) == 18
    assert main(["check", "--store", store]) == 0


async def test_the_open_work_of_format_2_goes_on(second):
    store, heard = second[0], []
    async with format_2.desk(store, heard=heard) as agent:
        before = (await agent.sessions.app().get()).memory.sold
        turns = {(turn.state.session_id, turn.response) for turn in await agent.recover()}
        assert turns == {
            ("killed", "Re: Re: Sold."),  # The sub-agent's idempotent call has run again.
            ("killed", "Re: Queued"),
            ("timers", 'Re: [Trigger nudge] {"n":1}'),
        }
        assert [timer.id for timer in (await agent.get_state("timers")).timers] == ["weekly"]

        waits = {call.session_id: call for call in await agent.sessions.approvals()}
        assert waits.keys() == {"approval", "question", "below"}
        assert (await agent.answer("question", waits["question"].id, "aisle")).response == "Re: Seat aisle."
        turn = await agent.approve("approval", waits["approval"].id)
        assert (turn.response, turn.state.role) == ("Re: Refunded.", "refunds")
        assert (await agent.approve("below", waits["below"].id)).response == "Re: Re: Refunded."

        assert (await agent.run("sell", session_id="shared", key="first")).response == "Re: Sold."
        assert (await agent.sessions.app().get()).memory.sold == before + 1
        assert (await agent.sessions.owner("ann").get()).memory.points == 13

        assert (await agent.run("What came first?", session_id="long")).response.endswith("They chatted.")
        assert await agent.session("private").redact(format_2.CARD) == 0
        assert [hit.session_id for hit in await agent.sessions.search("kettle")] == ["unindexed", "private"]

        [failed] = [each for each in await agent.sessions.deliveries.list() if each.error]
        assert (failed.session_id, failed.error) == ("events", "ValueError: The CRM is down.")
        await agent.sessions.deliveries.retry("crm")
        await agent.deliver()
        assert heard == ["refused", "after it"] and await agent.sessions.deliveries.list() == []

    async with format_2.graph(store) as graph:
        state = await graph.ainvoke(Command(resume="yes"), format_2.THREAD)
    assert [message.content for message in state["messages"]] == ["Hi", "Hello.", "They said yes."]
    assert main(["check", "--store", store]) == 0


@pytest.mark.parametrize("name", files("format-2"))
def test_the_samples_of_format_2_have_a_search_index(request, name):
    store, _ = restored(request, name)
    assert sql(store, "SELECT 1 FROM {s}entries") and format_2.CARD.encode() not in at_rest(store)


@pytest.mark.parametrize("name", files("format-2-encrypted"))
async def test_an_encrypted_sample_needs_its_key_and_takes_a_new_one(request, name):
    (store, expected), key = restored(request, name), new_key()
    assert b"kettle" not in at_rest(store)
    async with Sessions(store=store) as sessions:
        with pytest.raises(EncryptionKeyError):
            await sessions.open("private").get()
    async with Sessions(store=store, encryption_keys=[key, format_2.KEY]) as sessions:
        await sessions.rekey()
    request.getfixturevalue("monkeypatch").setenv(VARIABLE, key)
    async with format_2.desk(store) as agent:
        assert_same(expected, await format_2.everything(agent, store))
