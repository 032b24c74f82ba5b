"""A `State` is a plain, private value, although a write's is filled in on demand."""

import copy
import dataclasses
import pickle

import pytest
from pydantic_core import to_jsonable_python

from stateline import RemoveMessage, SessionNotFoundError, Sessions
from tests.sessions.helpers import Memory, commits, said, texts


@pytest.fixture
async def cold(session, store):
    """A handle that has read nothing, on a session whose messages lie behind a snapshot."""
    await session.update(messages=[said("a", "a"), said([{"type": "text", "text": "b"}], "b")])
    await session.update(metadata={"padding": "x" * 10_000})
    return Sessions(Memory, store=store).open("s")


@pytest.mark.parametrize(
    "view",
    [
        lambda state: state,
        lambda state: pickle.loads(pickle.dumps(state)),
        copy.copy,
        copy.deepcopy,
        dataclasses.asdict,
        dataclasses.replace,
        repr,
        to_jsonable_python,
        lambda state: state.to_json(),
    ],
)
async def test_the_state_from_a_write_behaves_like_one_from_get(session, cold, view):
    written = await cold.update(memory={"seen": "x"}, config={"a": 1})
    assert view(written) == view(await session.get())


async def test_the_state_from_get_is_a_plain_dataclass(session):
    state = await session.get()
    assert list(vars(state)) == [field.name for field in dataclasses.fields(state)]


@pytest.mark.parametrize("warm", [True, False])
async def test_a_state_first_read_after_later_writes_shows_its_own_version(session, cold, warm):
    writer = session if warm else cold
    state = await writer.update(memory={"seen": "x"}, messages=[said("c")])
    await writer.update(messages=[said("d")])
    await writer.update(memory={"seen": "y"}, messages=[said("A", "a"), RemoveMessage("b")], config={"a": 1})
    assert state == await session.get(at=state.version)
    assert ([m.text for m in state.messages], state.memory.seen, state.config) == (list("abc"), ["x"], {})


async def test_a_state_can_be_read_after_close(cold, store):
    async with Sessions(Memory, store=store) as sessions:
        state = await sessions.open("s").update(messages=[said("c")])
    assert len(state.messages) == 3


@pytest.mark.both_databases
async def test_unread_messages_of_an_erased_session_are_not_found_rather_than_wrong(sessions, cold):
    state = await cold.update(memory={"count": 1})
    await sessions.delete("s")
    await sessions.create("s", messages=[said("other")])
    assert state.memory.count == 1
    with pytest.raises(SessionNotFoundError):
        texts(state)


@pytest.mark.parametrize("schema", [Memory, None])
async def test_changing_what_was_passed_or_returned_changes_nothing(store, schema):
    def notes(memory):
        return memory.notes if schema else memory["notes"]

    items, part = [1], {"type": "text", "text": "hi"}
    session = await Sessions(schema, store=store).create("s", memory={"notes": {"created": items}})
    async with session.edit() as edited:
        notes(edited)["edited"] = items
    await session.set(lambda old: {"notes": notes(old) | {"set": items}})
    written = await session.update(
        memory={"notes": {"items": items}}, config={"a": items}, metadata={"a": items}, messages=said([part])
    )
    items.append(2)
    part["text"] = "changed"
    notes(edited)["created"].append(2)
    for state in (written, await session.get()):
        for held in (*notes(state.memory).values(), state.config["a"], state.metadata["a"]):
            held.append(3)
        state.messages[0].to_openai()["content"].clear()
        with pytest.raises(TypeError, match="immutable"):
            state.messages[0].content[0]["text"] = "changed"
        state.messages.clear()
    for change in (await commits(session))[-1].changes:
        change.value.append(4)
    state = await session.get()
    assert notes(state.memory) == {"created": [1], "edited": [1], "set": [1], "items": [1]}
    assert state == await Sessions(schema, store=store).open("s").get()


async def test_a_change_to_a_snapshot_stays_on_it(session):
    state = await session.update(memory={"count": 1})
    state.memory.count = 2
    assert state.memory.count == copy.deepcopy(state).memory.count == 2
