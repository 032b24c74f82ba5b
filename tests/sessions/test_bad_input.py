"""Bad input is named, and nothing is stored or lost."""

import contextlib
import json
import sqlite3

import pytest

from stateline import RemoveMessage, Sessions, StateValidationError, StoreError
from stateline.log import writer
from stateline.state import limits
from tests.sessions.helpers import Memory, said, texts
from tests.support import processes


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"memory": {"active": False, "count": "many"}}, "memory.count"),
        ({"memory": {"active": False, "user": {"nmae": "Jane"}}}, "memory.user.nmae.*'name'"),
        ({"memory": {"active": False, "count": 5, "cap": 4}}, "memory: .*count is over cap"),
        ({"memory": {"count": "many", "user": {"city": 1}}}, "memory.user.city.*memory.count"),
        ({"memory": {"total": "many"}}, "memory.total"),
        ({"memory": {"seen": [1]}}, "memory.seen.0"),
        ({"memory": {"notes": {"x": float("nan")}}}, "memory.notes.x"),
        ({"memory": {"notes": {"x": object()}}}, "memory.notes.x"),
        ({"memory": Memory()}, "memory: .*`set`"),
        ({"memory": {"notes": {"x": "x" * limits.MEMORY_BYTES}}}, "memory: .*16 MiB"),
        ({"memory": {"notes": nested(limits.DEPTH)}}, "memory.notes.*64 levels"),
        ({"memory": {"count": 10**limits.NUMBER_DIGITS}}, "memory.count.*digits"),
        ({"messages": [said("x" * limits.MESSAGE_BYTES)]}, "messages.0.*16 MiB"),
        ({"messages": "hello"}, "messages"),
        ({"messages": [said("a"), {"role": "usr", "content": "b"}]}, "messages.1.role"),
        ({"messages": [said("a"), RemoveMessage("nothing")]}, "messages.1.*'nothing'"),
        ({"config": {"enabled_tools": "search"}}, "config.enabled_tools"),
        ({"config": {"history_limit": -1}}, "config.history_limit"),
        ({"config": {"model": 5}}, "config.model"),
        ({"metadata": {"x": "x" * limits.SETTINGS_BYTES}}, "metadata.*1 MiB"),
        ({"goto": 5}, "goto"),
        ({"expect": "1"}, "expect"),
        ({"key": ""}, "key"),
        ({"author": None}, "author"),
    ],
)
async def test_a_bad_part_refuses_the_whole_write(session, bad, named):
    good = {"memory": {"active": False}, "messages": [said("hi")], "config": {"a": 1}}
    before = await session.get()
    with pytest.raises(StateValidationError, match=f"^Validation failed: {named}"):
        await session.update(**good | bad)
    assert await session.get() == before
    assert texts(await session.update(**good)) == ["hi"]


@pytest.mark.parametrize(
    ("call", "path"),
    [
        (lambda s: s.create(""), "session_id"),
        (lambda s: s.create("x" * (limits.ID_LENGTH + 1)), "session_id"),
        (lambda s: s.create("a\0b"), "session_id"),
        (lambda s: s.create("\ud800"), "session_id"),
        (lambda s: s.create(memory=[]), "memory"),
        (lambda s: s.create(owner=7), "owner"),
        (lambda s: s.create(ttl=-1), "ttl"),
        (lambda s: s.create(session_type=None), "session_type"),
        (lambda s: s.delete(None), "session_id"),
        (lambda s: s.list(limit=0), "limit"),
        (lambda s: s.list(status="done"), "status"),
        (lambda s: s.list(after="nonsense"), "after"),
        (lambda s: s.open("s").get(last=-1), "last"),
        (lambda s: s.open("s").get(at="1"), "version"),
        (lambda s: s.open("s").set(None), "memory"),
        (lambda s: s.open("s").set(lambda old: None), "memory"),
        (lambda s: s.open("s").set(Memory().model_copy(update={"count": "many"})), "memory.count"),
        (lambda s: s.open("s").enable_tools("search"), "names"),
    ],
)
async def test_a_bad_argument_is_named(sessions, session, call, path):
    with pytest.raises(StateValidationError) as caught:
        await call(sessions)
    assert caught.value.paths == [path]
    assert [(item.id, item.version) for item in (await sessions.list()).items] == [("s", 1)]


async def test_an_invalid_edit_is_refused(session):
    with pytest.raises(StateValidationError, match="memory.user.tags.0"):
        async with session.edit() as memory:
            memory.user.tags.append(5)
    assert (await session.get()).version == 1


@pytest.mark.both_databases
async def test_values_at_the_limits_and_odd_text_read_back(store):
    id = "é" * limits.ID_LENGTH
    memory = nested(limits.DEPTH) | {"big": 10**limits.NUMBER_DIGITS - 1, "a.b\0": "\0😀", "": ""}
    await Sessions(store=store).create(id, memory=memory)
    assert (await Sessions(store=store).open(id).get()).memory == memory


async def test_a_lone_surrogate_is_replaced_on_entry(session):
    def parts(text):
        return {"memory": {"notes": {text: text}}, "messages": [said(text)], "metadata": {text: text}}

    state = await session.update(**parts("\ud83d\ude00 \ud83d"), key="k")
    clean = "😀 \ufffd"
    assert (state.memory.notes, state.metadata, texts(state)) == ({clean: clean}, {clean: clean}, [clean])


async def test_a_file_that_is_not_ours_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database" * 100)
    with pytest.raises(StoreError, match="notes.txt"):
        await Sessions(store=path).create()
    assert path.read_text() == "not a database" * 100


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE stateline SET format = 999", "format 999"),
        ("UPDATE commits SET body = x'00' WHERE version = 2", "damaged at version 2"),
        ("DELETE FROM commits WHERE version = 2", "damaged at version 2"),
    ],
)
async def test_a_newer_or_damaged_sqlite_file_is_reported(tmp_path, damage, named):
    async with Sessions(store=tmp_path / "a.db") as sessions:
        await (await sessions.create("s")).update(memory={"a": 1})
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as db, db:
        db.execute(damage)
    with pytest.raises(StoreError, match=named):
        await Sessions(store=tmp_path / "a.db").open("s").get()


def test_a_write_to_a_full_disk_is_neither_stored_nor_cached(tmp_path):
    code = """
        import os, resource
        session = await Sessions(store=path).create("s", memory={"a": 1})
        write = {"memory": {"big": os.urandom(2**20).hex()}, "messages": {"role": "user", "content": "hi"}}
        roomy = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, roomy[1]))
        try:
            await session.update(**write, key="k")
        except StoreError as error:
            result = ["full" in str(error), (await session.get()).memory]
        resource.setrlimit(resource.RLIMIT_FSIZE, roomy)
        state = await session.update(**write, key="k")
        result += [state.version, len(state.messages)]
    """
    assert processes.run(code, path=str(tmp_path / "full.db")) == [True, {"a": 1}, 2, 1]


@pytest.mark.parametrize("value", [10**5000, json.loads("[" * 220 + "]" * 220)], ids=["long", "deep"])
async def test_a_commit_that_could_not_be_read_back_is_refused(sqlite_store, value):
    sessions = Sessions(store=sqlite_store)
    await sessions.create("s")
    with pytest.raises(StateValidationError, match="could not be read back"):
        await writer.write(sessions.open("s").ref, lambda tx: tx.note.update(usage=value))
    assert (await Sessions(store=sqlite_store).open("s").get()).version == 1


@pytest.mark.parametrize("name", [".", ".."])
async def test_no_session_or_branch_gets_a_name_that_a_url_would_resolve(name):
    sessions = Sessions(store=":memory:")
    session = await sessions.create("s")
    for make in (sessions.create(name), session.fork(name), session.rebase("main", name=name)):
        with pytest.raises(StateValidationError, match="no URL can name"):
            await make
    assert [item.session_id for item in (await sessions.list()).items] == ["s"]
    assert len(await session.branches()) == 1
