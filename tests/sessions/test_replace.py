import pytest
from pydantic import BaseModel

from stateline import ConflictError, Message, Sessions, StateValidationError


class Memory(BaseModel):
    count: int = 0


def said(*ids):
    return [Message("user", id, id=id) for id in ids]


async def test_replace_commits_only_what_differs_with_the_callers_note(store):
    session = await Sessions(store=store).create("s", memory={"a": 1, "b": 2}, messages=said("1", "2"))
    held = (await session.get()).messages
    await session.replace(memory={"a": 1}, messages=[*held, *said("3")], note={"usage": 7}, author="crm")
    [commit] = await session.commits(limit=1)
    assert (commit.changes, commit.messages) == ([("remove", ("memory", "b"), None)], said("3"))
    assert (commit.author, commit.note, commit.usage) == ("crm", {"app": {"usage": 7}}, None)
    assert (await session.replace(memory={"a": 1}, messages=said("1", "2", "3"))).version == commit.version


async def test_replace_keeps_the_order_of_messages_and_of_keys(store):
    session = await Sessions(store=store).create(
        "s", memory={"top": {"a": 1, "b": 2}}, messages=said("1", "2")
    )
    await session.replace(memory={"top": {"b": 2, "a": 1}}, messages=said("0", "2", "1"))
    state = await Sessions(store=store).open("s").get()
    assert (list(state.memory["top"]), state.messages) == (["b", "a"], said("0", "2", "1"))


async def test_a_replace_that_is_refused_stores_nothing(store):
    session = await Sessions(Memory, store=store).create("s", messages=said("1"))
    held = (await session.get()).messages
    for wrong in (
        {"memory": {"count": "many"}},
        {"messages": [*held, *said("1")]},
        {"messages": said("2", "2")},
        {"messages": [{"role": "nobody"}]},
        {"messages": "Hi"},
        {"note": "text"},
    ):
        with pytest.raises(StateValidationError, match=r"count|messages|note"):
            await session.replace(**{"note": {"a": 1}} | wrong)
    await Sessions(Memory, store=store).open("s").update(memory={"count": 1})
    with pytest.raises(ConflictError):
        await session.replace(memory=Memory(count=5), expect=1)
    assert (await session.replace(memory=Memory(count=5), expect=2)).memory.count == 5


async def test_commits_pages_back_through_a_fork_into_its_parent(store):
    session = await Sessions(store=store).create("s")
    await session.update(memory={"n": 1})
    fork = await session.fork("f")
    await fork.update(memory={"n": 2})
    pages = [await fork.commits(limit=2, before=before) for before in (None, 99, 2, 1)]
    assert [[commit.version for commit in page] for page in pages] == [[3, 2], [3, 2], [1], []]
