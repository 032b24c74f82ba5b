"""A listing by value keeps the sessions whose stored memory or metadata contains the values."""

from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel

from stateline import DELETE, Agent, ModelError, PerApp, PerOwner, Sessions, StateValidationError
from stateline.testing import ScriptedModel
from tests.finding.helpers import ids

MEMORIES = {
    "late": {"order": {"status": "late", "total": 5}, "tags": ["vip", "new"], "paid": True, "note": None},
    "sent": {"order": {"status": "sent", "total": 5.0}, "tags": [], "paid": 1},
    "items": {"items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}], "status": "late", "a.b": "é"},
}


class Status(Enum):
    LATE = "late"


async def test_what_it_means_to_contain_a_value(sessions):
    for id, memory in MEMORIES.items():
        await sessions.create(id, memory=memory, metadata={"channel": "sms" if id == "late" else "web"})
    for memory, expected in [
        ({"order": {"status": "late"}}, ["late"]),
        ({"order": {"status": Status.LATE}}, ["late"]),
        ({"order": {"status": "Late"}}, []),
        ({"order": {"total": 5}}, ["late", "sent"]),
        ({"order": {"total": "5"}}, []),
        ({"order": {"total": 5.0}, "tags": "vip"}, ["late"]),
        ({"tags": ["new", "vip"]}, ["late"]),
        ({"tags": ["new", "old"]}, []),
        ({"tags": []}, ["sent"]),
        ({"paid": True}, ["late"]),
        ({"paid": 1}, ["sent"]),
        ({"note": None}, ["late"]),
        ({"items": {"sku": "b", "n": 2}}, ["items"]),
        ({"items": {"sku": "b", "n": 1}}, []),
        ({"items": [{"sku": "b"}, {"n": 1}]}, ["items"]),
        ({"a.b": "é"}, ["items"]),
        ({"channel": "sms"}, []),
        ({}, ["items", "late", "sent"]),
    ]:
        assert await ids(sessions, memory=memory) == expected, memory
    assert await ids(sessions, metadata={"channel": "web"}, memory={"order": {"total": 5}}) == ["sent"]
    for bad in ("late", [1], {"a": float("nan")}, {"a": DELETE}):
        with pytest.raises(StateValidationError, match="memory"):
            await sessions.list(memory=bad)


async def test_it_follows_main_through_each_change(sessions):
    session = await sessions.create("s", memory={"status": "new"})
    assert await ids(sessions, memory={"status": "new"}) == ["s"]
    await session.update(memory={"status": "late"})
    await session.fork("f")
    await sessions.open("s", "f").update(memory={"status": "forked"})
    assert [await ids(sessions, memory={"status": s}) for s in ("new", "late", "forked")] == [[], ["s"], []]
    await session.update(metadata={"channel": "sms"})
    assert await ids(sessions, metadata={"channel": "sms"}, status="idle") == ["s"]
    assert await ids(sessions, metadata={"channel": "sms"}, status="waiting") == []
    await sessions.delete("s")
    assert await ids(sessions, memory={"status": "late"}) == []


async def test_it_pages_past_candidates_that_do_not_match(sessions):
    for n in range(14):
        items = [{"a": 1, "b": 2}] if n % 3 == 0 else [{"a": 1}, {"b": 2}]
        await sessions.create(f"s{n}", memory={"items": items}, owner="ann" if n else "bob")
    wanted, pages = {"items": {"a": 1, "b": 2}}, []
    while not pages or pages[-1].next:
        pages.append(await sessions.list(memory=wanted, limit=2, after=pages[-1].next if pages else None))
    assert [[summary.id for summary in page] for page in pages] == [["s12", "s9"], ["s6", "s3"], ["s0"]]
    assert await ids(sessions, memory=wanted, owner="bob") == ["s0"]


class Memory(BaseModel):
    cart: list[str] = []
    tier: Annotated[str, PerOwner] = "basic"
    banner: Annotated[str, PerApp] = ""


async def test_shared_values_match_through_the_owner_or_the_app_without_the_schema(any_store):
    async with Sessions(Memory, store=any_store) as sessions, Sessions(store=any_store) as bare:
        for id, owner in {"a1": "ann", "a2": "ann", "b": "bob", "guest": None}.items():
            await sessions.create(id, owner=owner, memory={"cart": [id]})
        assert await ids(bare, memory={"tier": "basic", "banner": ""}) == ["a1", "a2", "b", "guest"]

        await sessions.owner("ann").update(memory={"tier": "gold"})
        await sessions.open("guest").update(memory={"tier": "gold"})
        assert await ids(bare, memory={"tier": "gold"}) == ["a1", "a2", "guest"]
        assert await ids(bare, memory={"tier": "basic"}) == ["b"]
        assert await ids(bare, memory={"tier": "gold", "cart": "a2"}, owner="ann") == ["a2"]

        await sessions.app().update(memory={"banner": "Sale"})
        assert await ids(bare, memory={"banner": ""}) == []
        assert await ids(bare, memory={"banner": "Sale"}) == ["a1", "a2", "b", "guest"]
        assert await ids(bare, memory={"banner": "Sale", "cart": "b"}) == ["b"]

        if isinstance(any_store, str):
            await sessions.open("guest").claim("bob")
            assert await ids(bare, memory={"tier": "gold"}, owner="bob") == ["b", "guest"]
            assert await ids(bare, memory={"cart": "guest"}, owner="bob") == ["guest"]


async def test_a_session_is_listed_as_failed_until_its_turn_is_resumed_or_another_begins(any_store):
    down = ModelError("Down.")
    async with Agent(model=ScriptedModel(["Hi", down, down, down, "Hi", "Hi"]), store=any_store) as agent:

        async def failed(**filters):
            return sorted(summary.id for summary in await agent.sessions.list(failed=True, **filters))

        await agent.run("Hi", session_id="fine", owner="ann")
        assert await failed() == []
        for id, owner in ("a", "ann"), ("b", "bob"), ("c", "bob"):
            with pytest.raises(ModelError) as raised:
                await agent.run("Hi", session_id=id, owner=owner, memory={"name": id})
            assert raised.value.session_id == id
        assert await failed() == ["a", "b", "c"]
        assert await failed(owner="ann") == ["a"] and await failed(memory={"name": "b"}) == ["b"]
        await agent.resume("a")
        await agent.run("Again", session_id="b")
        assert await failed() == ["c"]
