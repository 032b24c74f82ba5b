"""Creating, listing and erasing sessions."""

from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from stateline import SessionExistsError, SessionNotFoundError, Sessions, StateValidationError
from stateline.state.values import new_id
from tests.sessions.helpers import Memory, User, commits, said, texts


async def test_a_session_starts_at_version_one_with_all_it_was_given(sessions):
    session = await sessions.create(
        memory={"user": {"city": "Oslo"}},
        messages=[said("hi")],
        config={"model": "m"},
        metadata={"channel": "web"},
        session_type="voice",
        owner="ann",
    )
    state = await session.get()
    assert (state.session_id, state.branch, state.version) == (session.id, "main", 1)
    assert (state.owner, state.session_type, state.status) == ("ann", "voice", "idle")
    assert (state.memory, texts(state)) == (Memory(user=User(city="Oslo")), ["hi"])
    assert (state.config, state.metadata) == ({"model": "m"}, {"channel": "web"})
    assert (state.goto, state.node, state.pending, state.cdp) == (None, None, [], None)


async def test_creation_bypasses_reducers(sessions):
    session = await sessions.create(memory={"best": -5})
    assert (await session.get()).memory.best == -5


async def test_a_default_factory_runs_once(store):
    class Ticket(BaseModel):
        number: str = Field(default_factory=new_id)

    session = await Sessions(Ticket, store=store).create("s")
    assert await Sessions(Ticket, store=store).open("s").get() == await session.get()


async def test_a_missing_required_field_creates_nothing(store):
    class Ticket(BaseModel):
        number: int

    sessions = Sessions(Ticket, store=store)
    with pytest.raises(StateValidationError, match="memory.number"):
        await sessions.create("s")
    assert (await sessions.list()).items == []


async def test_creating_twice_keeps_the_first(sessions, session):
    with pytest.raises(SessionExistsError):
        await sessions.create("s", memory={"count": 1})
    assert (await session.get()).memory.count == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.get(),
        lambda s: s.update(memory={"count": 1}),
        lambda s: s.set(Memory()),
        lambda s: s.edit().__aenter__(),
        lambda s: s.enable_tools(["a"]),
        lambda s: anext(s.history()),
        lambda s: anext(s.turns()),
    ],
)
async def test_an_unknown_session_is_named_and_not_created(sessions, call):
    with pytest.raises(SessionNotFoundError, match="^Session not found: 'nobody'"):
        await call(sessions.open("nobody"))
    assert (await sessions.list()).items == []


async def test_namespaces_do_not_see_each_other(store):
    a, b = Sessions(store=store, name="a"), Sessions(store=store, name="b")
    await a.create("s", memory={"in": "a"})
    assert (await b.list()).items == []
    await b.create("s", memory={"in": "b"})
    await b.open("s").update(memory={"more": 1})
    await b.delete("s")
    assert (await a.open("s").get()).memory == {"in": "a"}


@pytest.mark.both_databases
async def test_pages_list_each_session_once_with_the_latest_first(sessions):
    for id in "abcde":
        await sessions.create(id)
    await sessions.open("b").update(memory={"count": 1})
    pages = [await sessions.list(limit=2)]
    while pages[-1].next:
        pages.append(await sessions.list(limit=2, after=pages[-1].next))
    assert ["".join(item.id for item in page.items) for page in pages] == ["be", "dc", "a"]
    assert pages[0].items[0].version == 2


@pytest.mark.both_databases
async def test_a_list_filters_by_owner_and_status(sessions):
    await sessions.create("a", owner="ann")
    await sessions.create("b", owner="bob")
    assert [item.id for item in (await sessions.list(owner="ann", status="idle")).items] == ["a"]
    assert (await sessions.list(status="running")).items == []


@pytest.mark.both_databases
async def test_delete_erases_one_session_and_can_be_repeated(sessions, session):
    await sessions.create("other")
    assert [await sessions.delete("s"), await sessions.delete("s")] == [True, False]
    with pytest.raises(SessionNotFoundError):
        await session.get()
    assert [item.id for item in (await sessions.list()).items] == ["other"]


async def test_a_session_created_again_inherits_no_key_or_message(sessions, session):
    await session.update(messages=[said("old", "m")], key="k")
    await sessions.delete("s")
    await sessions.create("s")
    assert texts(await session.update(messages=[said("new", "m")], key="k")) == ["new"]
    assert len(await commits(session)) == 2


async def test_erased_text_is_in_no_sqlite_file(tmp_path: Path):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    async with Sessions(store=tmp_path / "erase.db") as sessions:
        await sessions.create("kept")
        session = await sessions.create("s", memory={"card": "SECRET"})
        for number in range(60):
            await session.update(messages=[said(f"SECRET {number}")])
        await (await session.fork("other")).update(memory={"pin": "SECRET"})
        await sessions.close()  # Reading the files would drop SQLite's locks on them.
        assert b"SECRET" in on_disk()
        await sessions.delete("s")
        assert b"SECRET" not in on_disk()
