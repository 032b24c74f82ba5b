import pytest

from stateline import RemoveMessage, Sessions
from tests.sessions.helpers import said, texts


@pytest.fixture(params=["warm", "cold"])
async def chat(request, store):
    """Messages 0 to 4, by those ids. Cold, they lie behind a snapshot and are not in the cache."""
    session = await Sessions(store=store).create("s", messages=[said(str(n), str(n)) for n in range(5)])
    await session.update(memory={"padding": "x" * 10_000})
    return session if request.param == "warm" else Sessions(store=store).open("s")


async def test_a_known_id_replaces_in_place_and_history_keeps_the_old(chat):
    assert texts(await chat.update(messages=[said("one", "1")])) == ["0", "one", "2", "3", "4"]
    assert texts(await chat.get(at=1)) == list("01234")


async def test_last_counts_only_messages_that_remain(chat):
    await chat.update(messages=[RemoveMessage("4"), RemoveMessage("2")])
    assert [texts(await chat.get(last=n)) for n in (0, 1, 2, 2**61)] == [[], ["3"], ["1", "3"], list("013")]


async def test_a_removed_id_comes_back_at_the_end(chat):
    await chat.update(messages=[RemoveMessage("0")])
    await chat.update(messages=[said("0", "0"), RemoveMessage("1"), said("1", "1")])
    assert texts(await chat.update(messages=[said("one", "1")])) == [*"2340", "one"]


async def test_a_resent_transcript_stores_each_message_once(chat):
    transcript = [said(str(n), str(n)) for n in range(6)]
    first, second = await chat.update(messages=transcript), await chat.update(messages=transcript)
    assert (texts(second), second.version) == (list("012345"), first.version)


async def test_openai_dicts_read_back_unchanged(store):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a":  1'}}
    chat = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}], "name": "ann"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "", "tool_call_id": "c"},
    ]
    await Sessions(store=store).create("s", messages=chat)
    assert [m.to_openai() for m in (await Sessions(store=store).open("s").get()).messages] == chat
