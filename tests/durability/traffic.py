"""One worker of a chaos run: random calls on random sessions. It journals each call that returns."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import random
from dataclasses import dataclass

from stateline import ConflictError, SessionBusyError, SessionNotFoundError, Sessions, StoreError
from stateline.state.unknown import Split
from stateline.stores import Claimable, Rewritable
from tests.agent.helpers import with_clock
from tests.durability import faults
from tests.durability.shop import FRAUD, LATER_TOOLS, SECRET, TOOLS, note, shop, summaries

LEASE_SECONDS = 0.5
_CLIENTS = 4
_POLICIES = ["queue"] * 4 + ["reject", "interrupt", "steer"]
_ORDERS = (*TOOLS, *LATER_TOOLS, "swap", "sub", "quiz", "again")


def order_to_die(journal, slot):
    return journal.path.with_name(f"die-{slot}")


def owner_of(session):
    """Two sessions share each owner."""
    return f"o{int(session[1:]) // 2}"


@dataclass(frozen=True)
class Job:
    """What one worker is started with."""

    slot: int
    seed: str
    sessions: range
    release: str
    keys: list[str] | None
    unfenced: bool
    forgetful: bool


async def rekey(store, keys):
    """Seal the store under the first key, however often the database is away."""
    logging.getLogger("stateline").setLevel(logging.ERROR)
    async with Sessions(store=store, encryption_keys=keys) as sessions:
        while True:
            with contextlib.suppress(StoreError):
                return await sessions.rekey()
            await asyncio.sleep(0.1)


async def serve(store, journal, job):
    logging.getLogger("stateline").setLevel(logging.ERROR)
    if job.unfenced:
        faults.switch_off_fencing()
    if job.forgetful:
        Split.onto = faults.without_unknown_fields
    rng, slot, release = random.Random(job.seed), job.slot, job.release
    store = faults.dying_in_a_batch(store, order_to_die(journal, slot), rng)

    async def pause(place):
        await asyncio.sleep(rng.uniform(0, 0.05))
        if place == "crm" and rng.random() < 0.05:
            journal.add("refusal")
            raise ValueError("The CRM is down.")

    async def service(ctx, tag):
        """Half of the questions go to a service, which answers at about the time that the tool returns."""
        if rng.random() < 0.5:
            answer = clients[0].answer(ctx.state.session_id, ctx.call_id)
            answer = clients[0].attempt(answer, below=ctx.state.branch != "main")
            answering.add(task := asyncio.create_task(answer, context=contextvars.Context()))
            task.add_done_callback(answering.discard)
            await asyncio.sleep(rng.uniform(0, 0.02))

    agent = shop(
        store,
        journal,
        pause=pause,
        service=service,
        crm=True,
        team=True,
        release=release,
        compaction=summaries(journal),
        encryption_keys=job.keys,
        lease_seconds=LEASE_SECONDS,
    )
    agent, answering = with_clock(agent, delivery_retry=0.05), set()
    # Two clients send again what this slot's last worker may have died with.
    recent = journal.since(journal.size - 200_000, "sent")
    orphans = [sent for sent in recent if (sent["slot"], sent["release"]) == (slot, release)][-2:]
    clients = [Client(agent, journal, job, f"{job.seed}-{number}") for number in range(_CLIENTS)]
    # Half of the workers have their upkeep in the background. The others' clients do it now and then.
    async with agent.lifespan(recover_seconds=0.2) if slot % 2 else contextlib.nullcontext():
        await asyncio.gather(*(client.work(orphans[n : n + 1]) for n, client in enumerate(clients)))


class Client:
    def __init__(self, agent, journal, job, name):
        self.agent, self.journal, self.job, self.name = agent, journal, job, name
        self.rng, self.release = random.Random(name), job.release

    async def work(self, orphans):
        for sent in orphans:
            await self.attempt(self.send(sent["session"], sent["key"], sent["text"]))
        actions = {self.say: 10, self.update: 6, self.decide: 4, self.cancel: 1, self.recover: 1}
        actions |= {self.schedule: 2, self.deliver: 1, self.reward: 1, self.explore: 0.6}
        store = self.agent.sessions.store  # A store of the first release can neither claim nor redact.
        actions |= {self.claim: 0.3 * isinstance(store, Claimable), self.forget: 0.2}
        actions |= {self.redact: 0.3 * isinstance(store, Rewritable)}
        for number in itertools.count():
            [action] = self.rng.choices(list(actions), list(actions.values()))
            await self.attempt(action(f"s{self.rng.choice(self.job.sessions)}", f"{self.name}-{number}"))

    async def attempt(self, action, below=False):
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
            # A parent has no result by which to tell how a call of its sub-agent ended.
            lost = lost or (below and isinstance(error, ConflictError) and "does not await" in str(error))
            if not lost and "The turn failed: StoreError" not in str(error):
                self.journal.add("problem", text=f"{action.__name__} raised {error!r}")

    async def say(self, session, key):
        text = f"{key}: {' '.join(self.rng.sample(_ORDERS, self.rng.randint(1, 3)))}"
        text += self.rng.choices(["", SECRET, FRAUD], [5, 4, 1])[0]
        self.journal.add(
            "sent", slot=self.job.slot, release=self.release, session=session, key=key, text=text
        )
        await self.send(session, key, text)

    async def send(self, session, key, text):
        policy, owner, said = self.rng.choice(_POLICIES), owner_of(session), text.replace(SECRET, "")
        turn = await self.agent.run(
            text, session_id=session, owner=owner, memory=note(key, self.release), key=key, on_busy=policy
        )
        if FRAUD in text:
            self.acknowledge(session, turn, denied=[f"{key}.{name}" for name in _ORDERS])
            return
        self.acknowledge(session, turn, notes=[key], release=self.release, said=[said])
        if self.rng.random() < 0.25:
            hits = await self.agent.sessions.search(key, owner=owner, limit=100)
            self.journal.add("search", is_indexed=not self.job.keys)
            if said not in [hit.message.text for hit in hits]:
                self.journal.add("problem", text=f"missed message: {said!r}, just after it was sent")

    async def update(self, session, key):
        await self.agent.update_state(session, memory=note(key, self.release))
        self.journal.add("ack", session=session, notes=[key], release=self.release)

    async def reward(self, session, key):
        """Write to an owner's memory without a session."""
        owner, reward = owner_of(session), f"reward {key}"
        await self.agent.sessions.owner(owner).update(memory={"seen": reward, "points": 1})
        self.journal.add("rewarded", owner=owner, reward=reward)

    async def explore(self, session, key):
        """Fork a session in the middle of whatever it is doing, and rewind the fork during a turn."""
        fork = await self.agent.session(session).fork(key)
        start = (await fork.get(last=0)).version
        self.journal.add("forked", session=session, branch=key)

        async def rewind():
            await asyncio.sleep(self.rng.uniform(0, 0.2))
            version = (await fork.rewind(start)).version
            self.journal.add("rewound", session=session, branch=key, to=start, version=version)

        turn = self.agent.run(f"{key}: mail", session_id=session, branch=key)
        await asyncio.gather(self.attempt(turn), self.attempt(rewind()))

    async def claim(self, session, key):
        """A guest signs in. The end of the run repeats each claim, as the manual asks after a crash."""
        guest = await self.agent.sessions.create(f"guest-{key}")
        self.journal.add("claim", session=guest.id, owner=owner_of(session))
        await self.update(guest.id, key)
        await guest.claim(owner_of(session))

    async def redact(self, session, key):
        card = f"<card {key}>"
        await self.agent.update_state(session, metadata={"card": card})
        await self.agent.session(session).redact(card)
        self.journal.add("redacted", session=session, text=card)

    async def forget(self, session, key):
        visitor, sessions = f"visitor-{key}", self.agent.sessions
        await sessions.create(visitor, owner=visitor, messages={"role": "user", "content": "Forget me."})
        await sessions.owner(visitor).update(memory={"seen": f"reward {key}", "points": 1})
        await sessions.search("forget", owner=visitor)  # This puts the message into the index.
        await sessions.forget(visitor)
        self.journal.add("forgotten", owner=visitor)

    async def decide(self, session, key):
        for call in (await self.agent.get_state(session, last=0)).pending:
            await self.attempt(self.decide_one(session, call), below=bool(call.via))

    async def decide_one(self, session, call):
        is_question = call.kind == "answer"
        if self.rng.random() < 1 / 3:
            effect = call.arguments["tag"] + ".answered" * is_question
            self.acknowledge(session, await self.agent.deny(session, call.id), denied=[effect])
        elif is_question:
            await self.answer(session, call.id)
        else:
            self.acknowledge(session, await self.agent.approve(session, call.id))

    async def answer(self, session, call):
        answer = f"by-{self.name}"
        self.acknowledge(session, await self.agent.answer(session, call, answer), answers={call: answer})

    async def schedule(self, session, key):
        await self.agent.session(session).schedule(
            "due", f"{key}: book", after=self.rng.uniform(0, 1), id=key
        )
        self.journal.add("ack", session=session, timers=[key])

    async def deliver(self, session, key):
        await self.agent.deliver()

    async def cancel(self, session, key):
        await self.agent.cancel(session)

    async def recover(self, session, key):
        for turn in await self.agent.recover():
            self.acknowledge(turn.state.session_id, turn)

    def acknowledge(self, session, turn, **more):
        self.journal.add("ack", session=session, messages={m.id: m.text for m in turn.messages}, **more)
