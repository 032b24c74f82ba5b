"""Random sessions, branches, claims and handles, in two processes' caches, agree with a simple model."""

import contextlib
import copy
import random

import pytest

from stateline import ConflictError, Sessions
from stateline.sessions.check import check, session_ids
from stateline.stores import SQLiteStore
from tests.sessions.test_shared import Memory

OWNERS = "ann", "bob"
BLANK = Memory().model_dump()
OF_OWNER, OF_APP = ("profile", "points", "likes"), ("banner", "visits")


def blank(names):
    return {name: copy.deepcopy(BLANK[name]) for name in names}


class Model:
    def __init__(self):
        self.app, self.owners = blank(OF_APP), {owner: blank(OF_OWNER) for owner in OWNERS}
        self.owner_of, self.own, self.past = {}, {}, {}

    def parts(self, place):
        """The dicts that hold a branch's fields. A later one hides an earlier one."""
        return self.own[place], self.owners.get(self.owner_of[place[0]], {}), self.app

    def memory(self, place):
        return copy.deepcopy({name: value for part in self.parts(place) for name, value in part.items()})

    def holder(self, place, name):
        return next(part for part in reversed(self.parts(place)) if name in part)


def add(values, name, value):
    if name == "profile":
        values[name] = values[name] | value
    else:
        values[name] = value if name == "banner" else values[name] + value


def fill(values, name, value):
    if name == "profile":
        values[name] = {key: kept or value.get(key, "") for key, kept in values[name].items()}
    else:
        values[name] = values[name] or value


class Run:
    def __init__(self, seed, processes):
        self.random, self.processes, self.model, self.step = random.Random(seed), processes, Model(), 0

    @property
    def sessions(self):
        return self.random.choice(self.processes)

    def patch(self, names=tuple(BLANK)):
        word, key = f"w{self.step}", self.random.choice(["name", "city"])
        values = {
            "cart": [word],
            "profile": {key: word},
            "points": 1,
            "likes": [word],
            "banner": word,
            "visits": 1,
        }
        return {name: values[name] for name in self.random.sample(names, self.random.randint(1, 2))}

    async def note(self, place, before=0):
        """Remember what the branch's newest version saw, if that version is new."""
        if (version := (await self.sessions.open(*place).get()).version) != before:
            self.model.past.setdefault(place, {})[version] = self.model.memory(place)

    async def create(self, *_):
        place, owner, patch = (f"s{self.step}", "main"), self.random.choice([*OWNERS, None]), self.patch()
        await self.sessions.create(place[0], owner=owner, memory=patch)
        self.model.owner_of[place[0]], self.model.own[place] = owner, blank(["cart", *OF_OWNER])
        for name, value in patch.items():
            fill(self.model.holder(place, name), name, value)
        await self.note(place)

    async def update(self, place, session):
        await session.update(memory=(patch := self.patch()))
        for name, value in patch.items():
            add(self.model.holder(place, name), name, value)

    async def edit(self, place, session):
        async with session.edit() as memory:
            memory.likes, memory.points = memory.likes[1:], memory.points + 1
            await self.handle_of_app()
        values = self.model.holder(place, "likes")
        values.update(likes=values["likes"][1:], points=values["points"] + 1)

    async def handle_of_owner(self, *_):
        owner, patch = self.random.choice(OWNERS), self.patch(OF_OWNER)
        await self.sessions.owner(owner).update(memory=patch)
        for name, value in patch.items():
            add(self.model.owners[owner], name, value)

    async def handle_of_app(self, *_):
        await self.sessions.app().update(memory=(patch := self.patch(OF_APP)))
        for name, value in patch.items():
            add(self.model.app, name, value)

    async def fork(self, place, session):
        past, new = self.model.past[place], (place[0], f"b{self.step}")
        await session.fork(new[1], at=(at := self.random.choice(list(past))))
        self.model.own[new] = copy.deepcopy(past[at])
        self.model.past[new] = {version: memory for version, memory in past.items() if version <= at}

    async def rewind(self, place, session):
        await session.rewind(at := self.random.choice(list(self.model.past[place])))
        self.model.own[place] = copy.deepcopy(self.model.past[place][at])

    async def merge(self, place, session):
        """Other tests say what a merge makes of a branch's own fields. Here it must leave the rest alone."""
        with contextlib.suppress(ConflictError):
            state = await session.merge(self.random.choice(await session.branches()))
            self.model.own[place] = state.memory.model_dump()

    async def claim(self, place, session):
        if self.model.owner_of[place[0]]:
            return
        await session.claim(owner := self.random.choice(OWNERS))
        guest, values = self.model.own[place[0], "main"], self.model.owners[owner]
        self.model.owner_of[place[0]] = owner
        for name in OF_OWNER:
            (fill if name == "profile" else add)(values, name, guest[name])
        for other in self.model.own:
            if other[0] == place[0]:
                await self.note(other)

    async def forget(self, *_):
        owner = self.random.choice(OWNERS)
        gone = [place for place in self.model.own if self.model.owner_of[place[0]] == owner]
        assert await self.sessions.forget(owner) == len({id for id, _ in gone})
        self.model.owners[owner] = blank(OF_OWNER)
        for place in gone:
            del self.model.own[place], self.model.past[place]

    async def advance(self):
        if not self.model.own:
            self.step += 1
            await self.create()
        self.step += 1
        weights = {self.update: 12, self.create: 3, self.fork: 3, self.merge: 3, self.rewind: 3, self.edit: 3}
        weights |= {self.claim: 3, self.handle_of_owner: 3, self.handle_of_app: 2, self.forget: 0.5}
        [action] = self.random.choices(list(weights), list(weights.values()))
        session = self.sessions.open(*(place := self.random.choice(list(self.model.own))))
        before = (await self.sessions.open(*place).get()).version
        await action(place, session)
        if place in self.model.own:
            await self.note(place, before)

    async def compare(self, place, sessions):
        assert as_dict(await sessions.open(*place).get()) == self.model.memory(place), self.step


def as_dict(state):
    return dict(state.memory) if isinstance(state.memory, dict) else state.memory.model_dump()


@pytest.mark.parametrize("seed", range(8))
async def test_shared_memory_agrees_with_a_model(seed):
    store = SQLiteStore(":memory:")
    run = Run(seed, [Sessions(Memory, store=store) for _ in range(2)])
    for _ in range(70):
        await run.advance()
        for place in run.random.sample(list(run.model.own), min(2, len(run.model.own))):
            await run.compare(place, run.sessions)

    fresh, without_schema = Sessions(Memory, store=store), Sessions(store=store)
    for place, past in run.model.past.items():
        await run.compare(place, fresh)
        for version, memory in past.items():
            for sessions in (run.sessions, without_schema):
                assert as_dict(await sessions.open(*place).get(at=version)) == memory
    for owner, values in run.model.owners.items():
        assert as_dict(await fresh.owner(owner).get()) == values
    assert not [fault for id in session_ids(store, "default") for fault in check(store, "default", id)[1]]
