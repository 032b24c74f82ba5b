"""One test's database, journal and worker processes. All of them work on the session "s"."""

import asyncio

from stateline import Turn
from tests.agent.helpers import until
from tests.durability import faults
from tests.durability.audit import audit
from tests.durability.children import Child
from tests.durability.shop import shop

FOREVER = 3600
"""A lease that never lapses by itself and is never renewed, so no test depends on the machine's speed."""


class World:
    def __init__(self, store, journal):
        self.store, self.journal, self._children = store, journal, []
        # Its short lease only shortens the wait for a dead caller to claim its queued input.
        self.agent = shop(store, journal, lease_seconds=0.1)

    def spawn(self, main, *args):
        self._children.append(Child(main, self.store, self.journal, *args))
        return self._children[-1]

    def start(self, method, *args, hold=None, unfenced=False, settings=(), **options):
        """Call a method of the agent in a new process. It waits at the place `hold` until `release`."""
        args, options = (args, options | {"session_id": "s"}) if method == "run" else (args, options)
        return self.spawn(_call, method, args, options, hold, unfenced, dict(settings))

    async def call(self, method, *args, **options):
        return await self.start(method, *args, **options).result()

    async def held(self, method, *args, hold, **options):
        """`start`, and wait until the process has reached `hold`."""
        before = len(self.journal["held"])
        child = self.start(method, *args, hold=hold, **options)
        await self.until(lambda: len(self.journal["held"]) > before or not child.alive)
        assert child.alive, await child.result()
        return child

    async def queued(self, method, *args, **options):
        """`start`, and wait until the process has committed its input."""
        version = (await self.state()).version
        child = self.start(method, *args, **options)
        await anext(self.agent.session("s").watch(after=version))
        return child

    def release(self, place):
        self.journal.add("released", place=place)

    def lapse(self):
        """Skip to the moment when the lease runs out."""
        row = self.row()
        self.agent.sessions.store.renew({(row.branch.id, row.holder): 0})

    def bury(self, *children):
        for child in children:
            child.kill()
        self.lapse()

    def row(self):
        return self.agent.sessions.store.row("default", "s", "main")

    async def state(self):
        return await self.agent.get_state("s")

    async def inputs(self):
        return [message.text for message in (await self.state()).messages if message.role == "user"]

    async def has_settled(self):
        """Recover, and say whether that has left no turn running."""
        await self.agent.recover()
        return not (await self.agent.sessions.list(status="running")).items

    async def problems(self):
        return await audit(self.agent, self.journal)

    @staticmethod
    async def until(check):
        await until(lambda: asyncio.sleep(0, check()))

    async def close(self):
        for child in self._children:
            child.kill()
        await self.agent.close()


async def _call(store, journal, method, args, options, hold, unfenced, settings):
    async def pause(place):
        if place == hold:
            journal.add("held", place=place)
            try:
                await World.until(lambda: {"place": place} in journal["released"])
            finally:
                journal.add("left", place=place)

    if unfenced:
        faults.switch_off_fencing()
    async with shop(store, journal, pause=pause, **{"lease_seconds": FOREVER} | settings) as agent:
        outcome = await getattr(agent, method)(*args, **options)
        return [_plain(turn) for turn in outcome] if isinstance(outcome, list) else _plain(outcome)


def _plain(outcome):
    return outcome.to_json() if isinstance(outcome, Turn) else outcome
