"""Merges between branches: nothing is lost, and nothing is counted twice."""

import pytest

from stateline import ConflictError, StateValidationError


async def add(session, item):
    await session.update(memory={"seen": item, "total": 1})
    return session


async def holds(session, items):
    memory = (await session.get()).memory
    return (sorted(memory.seen), memory.total) == (sorted(items), len(items))


async def test_merging_back_and_forth_counts_each_change_once(session):
    branch, items = await session.fork("b"), ""
    for _ in range(4):
        await add(session, "m")
        await add(branch, "b")
        await session.merge("b")
        await add(branch, "x")
        await branch.merge("main")
        items += "mbx"
        assert await holds(branch, items)
    version = (await session.merge(branch)).version
    assert await holds(session, items)
    assert (await session.merge(branch)).version == (await session.merge("main")).version == version


async def test_criss_cross_merges_count_each_change_once(session):
    branch = await session.fork("b")
    for n in range(1, 5):
        await add(session, "m")
        await add(branch, "b")
        await session.fork(f"before{n}")
        await session.merge("b")
        await branch.merge(f"before{n}")
        assert await holds(session, "mb" * n)
        assert await holds(branch, "mb" * n)


async def test_a_clash_that_two_branches_settled_differently_clashes_again(session):
    forks = [await session.fork(name) for name in "abc"]
    for fork, count in zip(forks, (1, 2), strict=False):
        await fork.update(memory={"count": count})
    for target, first, second, count in ((session, "a", "b", 2), (forks[2], "b", "a", 1)):
        await target.merge(first)
        await target.update(memory={"count": count})
        await target.merge(second)
    with pytest.raises(ConflictError) as caught:
        await session.merge("c")
    assert caught.value.paths == ["count"]


async def test_a_deleted_branch_that_both_sides_merged_counts_once(session):
    other, gone = await session.fork("other"), await add(await session.fork("gone"), "g")
    await (await add(session, "m")).merge("gone")
    await add(gone, "h")
    await (await add(other, "o")).merge("gone")
    await session.delete_branch("gone")
    await session.merge("other")
    assert await holds(session, "ghmo")


async def test_a_base_that_is_lost_with_its_branch_is_a_clash_and_no_guess(session):
    other, gone = await session.fork("other"), await add(await session.fork("gone"), "g")
    for target, name in ((session, "x"), (other, "y")):
        await add(await gone.fork(name), name)
        await target.merge(name)
        await session.delete_branch(name)
    await session.delete_branch("gone")
    with pytest.raises(ConflictError, match=r"deleted branch.*seen"):
        await session.merge("other")
    await other.set((await session.get()).memory)
    await session.merge("other")
    await session.merge(await add(other, "z"))
    assert await holds(session, "gxz")


async def test_a_rewind_is_a_change_like_any_other_to_a_later_merge(session):
    branch = await add(await session.fork("b"), "a")
    await session.merge("b")
    await session.reset()
    await session.merge(await add(branch, "b"))
    assert await holds(session, "b")
    await branch.merge("main")
    assert await holds(branch, "b")


async def test_a_clash_names_its_paths_and_changes_nothing(session):
    await session.update(memory={"seen": ["b", "a"]})
    branch = await session.fork("b")
    await branch.update(memory={"user": {"name": "B", "city": "Oslo"}, "count": 2, "total": 1})
    async with branch.edit() as memory:
        memory.seen.sort()
    async with session.edit() as memory:
        memory.seen.remove("b")
    before = await session.update(memory={"user": {"name": "A", "city": "Oslo"}, "count": 1, "seen": "c"})
    for call in (session.merge("b"), branch.rebase("main", name="r")):
        with pytest.raises(ConflictError, match=r"user\.name") as caught:
            await call
        assert sorted(caught.value.paths) == ["count", "seen", "user.name"]
    assert (await session.get(), await session.branches()) == (before, ["main", "b"])


async def test_two_valid_sides_that_add_up_to_an_invalid_memory_are_refused(session):
    await (await session.fork("b")).update(memory={"cap": 5})
    before = await session.update(memory={"count": 9})
    with pytest.raises(StateValidationError, match="over cap"):
        await session.merge("b")
    assert await session.get() == before


async def test_a_merge_takes_memory_only(session):
    branch = await session.fork("b")
    await branch.update(memory={"count": 1}, messages=[{"role": "user", "content": "x"}], config={"a": 1})
    state = await session.merge("b", author="ops")
    assert (state.memory.count, state.messages, state.config) == (1, [], {})
    commit = await session.blame("count")
    assert (commit.author, commit.note) == ("ops", {"merged": {"branch": "b", "version": 2}})
