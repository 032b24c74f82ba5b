"""Fork, rewind, rebase and copy."""

import pytest

from stateline import (
    ConflictError,
    RemoveMessage,
    SchemaError,
    SessionExistsError,
    SessionNotFoundError,
    Sessions,
    StateValidationError,
)
from tests.sessions.helpers import Counting, Memory, commits, said, texts


async def count_to(session, numbers):
    for n in numbers:
        await session.update(memory={"count": n}, messages=[said(str(n), str(n))])


async def test_forks_of_forks_share_the_past_and_nothing_after(session, store):
    await count_to(session, [2, 3, 4])
    child = await session.fork("child")
    await count_to(child, [15, 16])
    grandchild = await child.fork("grandchild", at=5)
    early = await grandchild.fork("early", at=2)  # Before its parent's own base.
    for branch, n in ((session, 5), (grandchild, 26), (early, 33)):
        await count_to(branch, [n])
    cold = Sessions(Memory, store=store)
    expected = {"main": "2 3 4 5", "child": "2 3 4 15 16", "early": "2 33", "grandchild": "2 3 4 15 26"}
    assert await early.branches() == list(expected)
    for name, text in expected.items():
        branch = cold.open("s", name)
        assert texts(await branch.get()) == text.split()
        assert [c.messages[0].content for c in await commits(branch, after=1)] == text.split()
    assert (await early.blame("count", at=2)).version == 2


@pytest.mark.parametrize("length", [1, 1000])
@pytest.mark.both_databases
async def test_a_fork_writes_under_2_kb_at_any_length(store, length):
    counting = Counting(store)
    messages = [said(f"{n} " * 50) for n in range(length)]
    session = await Sessions(store=counting).create(memory={"n": list(range(length))}, messages=messages)
    before = counting.written
    fork = await session.fork("b")
    assert counting.written - before < 2000
    assert len((await fork.get()).messages) == length


@pytest.mark.both_databases
async def test_only_a_branch_that_no_other_grew_from_is_deleted(session):
    child = await session.fork("child")
    await count_to(await child.fork("grandchild"), [7])
    with pytest.raises(SessionExistsError):
        await session.fork("child")
    for name, hint in (("child", "grandchild"), ("main", "sessions.delete")):
        with pytest.raises(ConflictError, match=hint):
            await session.delete_branch(name)
    await session.delete_branch("grandchild")
    assert await session.branches() == ["main", "child"]
    assert texts(await (await child.fork("grandchild")).get()) == []


@pytest.mark.both_databases
async def test_the_unread_messages_of_an_erased_fork_are_not_taken_from_its_parent(store):
    session = await Sessions(store=store).create("s", messages=[said("removed", "m")])
    fork = await session.fork("b")
    await fork.update(messages=[RemoveMessage("m")])
    await fork.update(memory={"text": "x" * 5000})  # A snapshot, so that a load reads nothing earlier.
    state = await Sessions(store=store).open("s", "b").update(memory={"count": 1})
    await session.delete_branch("b")
    with pytest.raises(SessionNotFoundError, match="branch 'b'"):
        texts(state)


async def test_a_rewind_restores_replaced_and_removed_messages_as_a_watcher_replays_them(session, store):
    await count_to(session, [2, 3, 4])
    await session.update(messages=[said("changed", "2"), RemoveMessage("3")])
    await session.update(messages=[said("again", "3"), said("new", "9")])
    states = {version: await session.get(at=version) for version in range(1, 7)}
    for version in (4, 6, 1, 5, 4):
        await session.rewind(version)
        cold = await Sessions(Memory, store=store).open("s").get()
        assert (cold.memory, cold.messages) == (states[version].memory, states[version].messages)
        replayed = {}
        for message in (m for commit in await commits(session) for m in commit.messages):
            if isinstance(message, RemoveMessage):
                del replayed[message.id]
            else:
                replayed[message.id] = message
        assert list(replayed.values()) == cold.messages
    assert texts(await session.update(messages=[said("edit", "3")])) == ["2", "edit", "4"]


async def test_a_reset_returns_to_creation_but_restores_no_revoked_tool(sessions):
    session = await sessions.create(memory={"total": 3}, messages=[said("first")])
    await session.update(memory={"total": 4}, messages=[said("second")], metadata={"a": 1})
    await session.disable_tools(["refund"])
    state = await session.reset()
    assert (state.version, state.memory.total, texts(state)) == (4, 3, ["first"])
    assert (state.config["disabled_tools"], state.metadata) == (["refund"], {"a": 1})
    assert (await session.reset()).version == 4


async def test_a_rebase_adds_memory_and_own_messages_in_one_commit(session):
    await count_to(session, [2, 3])
    branch = await session.fork("b")
    await branch.update(memory={"total": 1}, messages=[said("b"), RemoveMessage("2")])
    await branch.update(messages=[said("three", "3")])
    main = await session.update(memory={"total": 10}, messages=[said("main")])
    state = await (await branch.rebase("main", name="r")).get()
    assert (state.version, state.memory.total, texts(state)) == (main.version + 1, 11, ["three", "main", "b"])
    assert (await session.merge("r")).memory.total == (await session.merge("b")).memory.total == 11


async def test_a_copy_is_a_new_session_with_this_state(sessions, store):
    session = await sessions.create("s", owner="u", config={"model": "m"}, session_type="voice")
    await count_to(session, [2, 3])
    elsewhere = Sessions(Memory, store=store, name="evaluation")
    state = await (await session.copy(elsewhere, at=2)).get()
    assert (state.session_id, state.version, state.memory.count, texts(state)) == ("s", 1, 2, ["2"])
    assert (state.owner, state.config, state.session_type) == ("u", {"model": "m"}, "voice")
    with pytest.raises(SessionExistsError):
        await session.copy(elsewhere)
    assert (await session.copy(sessions)).id != "s"
    with pytest.raises(ConflictError, match="not a branch"):
        await session.merge(elsewhere.open("s"))


async def test_without_its_schema_a_session_is_read_forked_and_rewound_but_not_updated(session, store):
    await count_to(session, [2, 3])
    bare = Sessions(store=store).open("s")
    fork = await bare.fork("b")
    assert (await fork.rewind(2)).memory["count"] == 2
    assert await bare.diff(2, 3) == [{"op": "replace", "path": "/count", "value": 3}]
    for write in (fork.update(memory={"count": 1}), fork.set({}), bare.merge("b")):
        with pytest.raises(SchemaError, match="under a schema"):
            await write
    assert (await session.merge("b")).memory == Memory(count=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.diff(None, 1),
        lambda s: s.diff(1, "2"),
        lambda s: s.blame(["user"]),
        lambda s: s.fork(7),
        lambda s: s.fork("b", at=True),
        lambda s: s.rewind(None),
        lambda s: s.merge(None),
        lambda s: s.rebase("main", name=""),
        lambda s: s.delete_branch(s),
        lambda s: s.copy("other.db"),
        lambda s: s.copy(s),
        lambda s: anext(s.watch(after="1")),
    ],
)
async def test_a_wrong_argument_is_refused_clearly(session, call):
    with pytest.raises(StateValidationError, match="must"):
        await call(session)
    assert await session.branches() == ["main"]


async def test_an_unknown_version_or_branch_is_named(session):
    for call in (session.fork("b", at=9), session.rewind(9), session.diff(1, 9)):
        with pytest.raises(SessionNotFoundError, match="versions 1 to 1, not 9"):
            await call
    for call in (session.merge("x"), session.rebase("x", name="r"), session.delete_branch("x")):
        with pytest.raises(SessionNotFoundError, match="branch 'x'"):
            await call
