"""The log gives the state at every version, whoever reads it."""

import asyncio
import json
import random

import pytest

from stateline import DELETE, RemoveMessage, Sessions
from tests.conftest import data_path
from tests.sessions.helpers import Counting, commits, said


async def test_real_dialogues_give_the_right_memory_at_every_version(store):
    lines = data_path("dialogue-state/dialogues.jsonl").read_text().splitlines()
    writer, reader = Sessions(store=store), Sessions(store=store)

    async def check(dialogue):
        session, memory, expected = await writer.create(dialogue["id"]), {}, {}
        for turn in dialogue["turns"]:
            if turn["speaker"] == "user":
                old, memory = memory, memory | turn["state"]
                state = await session.update(memory=difference(old, memory), messages=[said(turn["text"])])
                expected[state.version] = memory
        for version, memory in expected.items():
            assert (await reader.open(session.id).get(at=version, last=0)).memory == memory
        return len(expected)

    counts = await asyncio.gather(*(check(json.loads(line)) for line in lines))
    assert (len(counts), sum(counts)) == (128, 1455)


def difference(old, new):
    """The smallest patch from one object to another."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {key: difference(old.get(key), item) for key, item in new.items() if old.get(key) != item}
    return changed | {key: DELETE for key in old if key not in new}


def any_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return rng.choice([None, True, 1, 1.0, 0, "", "é\0", "x" * rng.randrange(250, 600)])
    items = [any_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {rng.choice("abc"): item for item in items}


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    new = old | {key: merged(old.get(key), item) for key, item in patch.items()}
    return {key: item for key, item in new.items() if item is not DELETE}


def seen(state):
    return json.dumps(state.memory, sort_keys=True), [(m.id, m.content) for m in state.messages]


@pytest.mark.parametrize("seed", range(6))
async def test_replaying_the_log_gives_the_live_state_at_every_version(store, seed):
    rng, counting = random.Random(seed), Counting(store)

    def cold():
        return Sessions(store=counting).open("s")

    writers = [await Sessions(store=counting).create("s"), cold(), cold()]
    memory, messages, live = {}, {}, {}
    for _ in range(120):
        writers[2] = cold() if rng.random() < 0.2 else writers[2]
        session, edits = rng.choice(writers), []
        if rng.random() < 0.1:
            memory = {"a": any_value(rng)}
            state = await session.set(memory)
        else:
            for id in rng.choices([f"m{n}" for n in range(25)], k=rng.randrange(4)):
                if id in messages and rng.random() < 0.4:
                    edits.append(RemoveMessage(id))
                    del messages[id]
                else:
                    messages[id] = rng.randbytes(60).hex()
                    edits.append(said(messages[id], id))
            patch = {rng.choice("abc"): DELETE if rng.random() < 0.1 else any_value(rng)}
            memory = merged(memory, patch)
            state = await session.update(memory=patch, messages=edits)
        live[state.version] = state, json.dumps(memory, sort_keys=True), list(messages.items())
        last = rng.randrange(1, 6)
        assert seen(await rng.choice(writers).get(last=last))[1] == list(messages.items())[-last:]
    assert counting.snapshots >= 3
    assert [commit.version for commit in await commits(cold())] == list(range(1, max(live) + 1))
    for version, (state, *expected) in live.items():
        replayed = await cold().get(at=version)
        assert list(seen(replayed)) == list(seen(state)) == expected
        assert replayed == state
        assert (await cold().get(at=version, last=2)).messages == state.messages[-2:]
