"""One worker of a chaos run: random calls on random sessions. It journals each call that returns."""

import asyncio
import itertools
import logging
import random

from stateline import ConflictError, SessionBusyError, SessionNotFoundError, StoreError
from tests.durability import faults
from tests.durability.shop import TOOLS, note, shop

LEASE_SECONDS = 0.5
_CLIENTS = 4
_POLICIES = ["queue"] * 4 + ["reject", "interrupt", "steer"]


def order_to_die(journal, slot):
    return journal.path.with_name(f"die-{slot}")


async def serve(store, journal, slot, seed, sessions, unfenced):
    logging.getLogger("stateline").setLevel(logging.ERROR)
    if unfenced:
        faults.switch_off_fencing()
    rng = random.Random(seed)
    store = faults.dying_in_a_batch(store, order_to_die(journal, slot), rng)
    agent = shop(
        store, journal, pause=lambda place: asyncio.sleep(rng.uniform(0, 0.05)), lease_seconds=LEASE_SECONDS
    )
    # Two clients send again what this slot's last worker may have died with.
    orphans = [sent for sent in journal["sent"] if sent["slot"] == slot][-2:]
    clients = [Client(agent, journal, slot, f"{seed}-{number}", sessions) for number in range(_CLIENTS)]
    await asyncio.gather(*(client.work(orphans[n : n + 1]) for n, client in enumerate(clients)))


class Client:
    def __init__(self, agent, journal, slot, name, sessions):
        self.agent, self.journal, self.slot, self.name, self.sessions = agent, journal, slot, name, sessions
        self.rng = random.Random(name)

    async def work(self, orphans):
        for sent in orphans:
            await self.attempt(self.send(sent["session"], sent["key"], sent["text"]))
        actions = {self.say: 10, self.update: 6, self.decide: 4, self.cancel: 1, self.recover: 1}
        for number in itertools.count():
            [action] = self.rng.choices(list(actions), list(actions.values()))
            await self.attempt(action(f"s{self.rng.randrange(self.sessions)}", f"{self.name}-{number}"))

    async def attempt(self, action):
        try:
            await action
        except (SessionBusyError, SessionNotFoundError):
            pass  # An acknowledged session that is missing is the checker's to find.
        except StoreError:
            self.journal.add("outage")
            await asyncio.sleep(0.1)
        except Exception as error:
            # A decision may lose its race, and a caller hears of a turn that an outage failed elsewhere.
            lost = isinstance(error, ConflictError) and "already decided" in str(error)
            if not lost and "The turn failed: StoreError" not in str(error):
                self.journal.add("problem", text=f"{action.__name__} raised {error!r}")

    async def say(self, session, key):
        text = f"{key}: {' '.join(self.rng.sample(TOOLS, self.rng.randint(1, 3)))}"
        self.journal.add("sent", slot=self.slot, session=session, key=key, text=text)
        await self.send(session, key, text)

    async def send(self, session, key, text):
        policy = self.rng.choice(_POLICIES)
        turn = await self.agent.run(text, session_id=session, memory=note(key), key=key, on_busy=policy)
        self.acknowledge(session, turn, notes=[key], said=[text])

    async def update(self, session, key):
        await self.agent.update_state(session, memory=note(key))
        self.journal.add("ack", session=session, notes=[key])

    async def decide(self, session, key):
        for call in (await self.agent.get_state(session, last=0)).pending:
            decide = self.rng.choice([self.agent.approve, self.agent.approve, self.agent.deny])
            turn = await decide(session, call.id)
            self.acknowledge(session, turn, denied=[call.arguments["tag"]] * (decide == self.agent.deny))

    async def cancel(self, session, key):
        await self.agent.cancel(session)

    async def recover(self, session, key):
        for turn in await self.agent.recover():
            self.acknowledge(turn.state.session_id, turn)

    def acknowledge(self, session, turn, **more):
        self.journal.add("ack", session=session, messages={m.id: m.text for m in turn.messages}, **more)
