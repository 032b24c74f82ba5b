"""Long sessions, many sessions, expiry and erasure."""

import asyncio
import random
from dataclasses import replace

import pytest

from stateline import SessionNotFoundError, Sessions
from tests.sessions.helpers import Counting, said, texts


async def test_2000_turns_do_not_store_an_unchanged_1_mb_field_again(store):
    counting, field = Counting(store), random.Random(0).randbytes(2**19).hex()
    session, sizes = await Sessions(store=counting).create("s", memory={"field": field}), []
    for n in range(2000):
        if n % 1000 == 0:
            sizes.append(counting.written)
        reply = {"role": "assistant", "content": f"Answer {n}."}
        await session.update(memory=None if n % 10 else {"n": n}, messages=[said(f"Question {n}?"), reply])
    first, second = sizes[1] - sizes[0], counting.written - sizes[1]
    assert first + second < 2000 * 400
    assert second < first * 1.1
    state = await Sessions(store=store).open("s").get()
    assert (state.memory, len(state.messages)) == ({"field": field, "n": 1990}, 4000)


async def fill(sessions, count):
    """The sessions "0", "1" and so on. Most are copies of the first one's write, a hundred to an append."""
    append, writes = sessions.store.append, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sessions.store, "append", lambda some: writes.extend(some) or append(some))
        await sessions.create("0")
    [first] = writes
    copies = [replace(first, branch=first.branch._replace(id=n, session=str(n))) for n in range(1, count)]
    for start in range(0, len(copies), 100):
        assert append(copies[start : start + 100])


@pytest.mark.both_databases
async def test_paging_10000_sessions_misses_and_repeats_none_while_others_are_written(store):
    async with Sessions(store=store) as sessions:
        await fill(sessions, 10_000)
        seen, written, after, dice = [], set(), None, random.Random(0)
        while after or not seen:
            written.add(id := str(dice.randrange(10_000)))
            page, *_ = await asyncio.gather(
                sessions.list(limit=200, after=after),
                sessions.open(id).update(messages=[said("x")]),
                sessions.create(f"new{len(seen)}"),
            )
            seen, after = seen + page.items, page.next
    ids = [item.id for item in seen]
    assert len(ids) == len(set(ids))
    assert set(ids) >= set(map(str, range(10_000))) - written
    assert [item.updated for item in seen] == sorted((item.updated for item in seen), reverse=True)


@pytest.mark.both_databases
async def test_prune_erases_expired_sessions_with_their_branches_and_no_others(sessions):
    for id, ttl in (("expired", 0), ("fresh", 3600), ("forever", None)):
        session = await sessions.create(id, ttl=ttl, messages=[said(id)])
        await (await session.fork("b")).update(memory={"count": 1})
    assert (await sessions.prune(), await sessions.prune()) == (1, 0)
    for branch in ("main", "b"):
        assert [texts(await sessions.open(id, branch).get()) for id in ("fresh", "forever")] == [
            ["fresh"],
            ["forever"],
        ]
        with pytest.raises(SessionNotFoundError):
            await sessions.open("expired", branch).get()


@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_erased_text_is_in_no_sqlite_file_despite_snapshots_and_branches(tmp_path, how):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    counting = Counting(str(tmp_path / "erase.db"))
    async with Sessions(store=counting) as sessions:
        kept, session = await sessions.create("kept"), await sessions.create("SECRET", owner="SECRET", ttl=0)
        for name in ("SECRET-a", "SECRET-b", "SECRET-c"):
            for n in range(30):
                await session.update(memory={"a": f"SECRET {n}"}, messages=[said("SECRET")], key=f"SECRET{n}")
                await kept.update(messages=[said("stays " * 50)])
            session = await session.fork(name)
        await sessions.open("SECRET").merge(session)
        assert counting.snapshots > 3
        assert b"SECRET" in on_disk()
        assert await (sessions.delete("SECRET") if how == "delete" else sessions.prune())
        assert b"SECRET" not in on_disk()
    assert len((await Sessions(store=counting).open("kept").get()).messages) == 90
