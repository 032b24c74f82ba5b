"""Workers share sessions while they are killed and frozen, and Postgres restarts. Then the checker runs.

    uv run python -m tests.durability.chaos {sqlite,postgres} [--kills N] [--unfenced] [--deploy] …

The seed fixes the faults and each worker's choices, but not the scheduler, so counts vary between runs.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

from stateline import Sessions
from stateline.sessions import subsessions
from stateline.stores.encryption.keys import new_key
from tests.durability.audit import audit, family, session_ids
from tests.durability.audit_features import audit_features, unsearchable
from tests.durability.children import Child
from tests.durability.journal import Journal
from tests.durability.shop import shop, summaries
from tests.durability.traffic import LEASE_SECONDS, Job, order_to_die, owner_of, rekey, serve
from tests.support.first_methods import FirstMethods

_STUCK_SECONDS = 60
_FAULTS_PER_SESSION = 5
"""After this many faults a new session takes the oldest one's place, so a long run does not slow down."""

TABLE = {
    "SIGKILLs, SIGSTOPs, database restarts": ("all kills", "freeze", "restart"),
    "Of those kills, during an append of several writes": ("kill in a batch",),
    "Sessions, commits": ("sessions", "commits"),
    "Calls that returned": ("acknowledged",),
    "Tool runs": ("tool runs",),
    "Takeovers": ("takeovers",),
    "Unknown outcomes, idempotent reruns": ("unknown outcomes", "idempotent reruns"),
    "Questions, answers": ("questions", "answers"),
    "Timers": ("timers",),
    "Events, and repeated deliveries": ("events", "repeated events"),
    "Handoffs": ("handoffs",),
    "Sub-sessions, and those resumed": ("sub-sessions", "sub-sessions resumed"),
    "Forks, rewinds": ("forks", "rewinds"),
    "Blocked turns": ("blocked turns",),
    "Writes to owners' memory, and to the app's": ("owner writes", "app writes"),
    "Summaries": ("summaries",),
    "Searches with the index, and without": ("indexed searches", "scans"),
    "Claims, redactions, forgotten owners": ("claims", "redactions", "forgotten owners"),
    "Encryption keys": ("new key",),
    "Problems": ("problems",),
}
"""The rows of the table in docs/guarantees.md, and the counts in each."""


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    workers: int = 4
    sessions: int = 50
    """How many are in use at one time."""
    kills: int = 200
    batch_kills: int = 50
    freezes: int = 20
    restarts: int = 5
    keys: int = 2
    """The first key switches encryption on halfway through the run. Each further one is a rotation."""
    unfenced: bool = False
    scanning: bool = False
    """Use a store that has only the first release's methods. It cannot claim, redact or rekey."""
    deploy: bool = False
    """Replace the workers one by one with code whose schema has more fields, and then roll them back."""
    forgetful: bool = False
    """Make old code drop those fields, to see what the checker then finds."""


async def run(plan, store, journal, cluster=None):
    """The counts of what happened, and the problems found. `cluster` is the Postgres to restart."""
    if plan.scanning:
        store, plan = FirstMethods(store), replace(plan, keys=0)
    release = "new" if plan.deploy else "shared"
    options = {"crm": True, "team": True, "release": release, "compaction": summaries(journal)}
    async with shop(store, journal, **options) as agent:
        await agent.deliver()  # The handlers hear only the commits after this.
    storm = _Storm(plan, store, journal, cluster)
    await storm.run()
    _say("Finishing the open work")
    # The older keys are left out, so whatever a rekey has missed cannot be read.
    async with shop(
        store, journal, lease_seconds=0.1, encryption_keys=storm.keys[:1] or None, **options
    ) as agent:
        try:
            async with asyncio.timeout(_STUCK_SECONDS + storm.sessions.stop):
                await _settle(range(storm.sessions.stop), agent, journal)
        except TimeoutError:
            journal.add("problem", text="stuck: the sessions did not all take another turn")
        _say("Checking")
        problems = [*await audit(agent, journal), *await audit_features(agent, journal)]
        return await _counts(plan, agent, journal), problems


def _say(text):
    print(time.strftime("%X"), text, file=sys.stderr)


class _Storm:
    """The workers, and the faults that befall them."""

    def __init__(self, plan, store, journal, cluster):
        self.plan, self.store, self.journal, self.cluster = plan, store, journal, cluster
        self.rng, self.births = random.Random(plan.seed), itertools.count()
        self.releases = ["old" if plan.deploy else "shared"] * plan.workers
        self.sessions, self.keys = range(plan.sessions), []
        self.workers, self.rekey = {}, None

    async def run(self):
        faults = self.faults()
        try:
            for slot in range(self.plan.workers):
                self.hire(slot)
            for number, fault in enumerate(faults, 1):
                await self.progress(self.rng.randrange(2000, 8000))
                if not all(worker.alive for worker in self.workers.values()):
                    self.journal.add("problem", text="a worker died by itself: see its stderr")
                await self.inject(fault, self.rng.randrange(self.plan.workers))
                self.journal.add("fault", fault=fault)
                if number % _FAULTS_PER_SESSION == 0:
                    self.sessions = range(self.sessions.start + 1, self.sessions.stop + 1)
                if number % 100 == 0:
                    _say(f"{number} of {len(faults)} faults")
            await self.finish_rekey()
        finally:
            for child in filter(None, [*self.workers.values(), self.rekey]):
                child.kill()

    def faults(self):
        plan = self.plan
        faults = ["kill"] * plan.kills + ["kill in a batch"] * plan.batch_kills + ["freeze"] * plan.freezes
        faults += ["restart"] * plan.restarts * bool(self.cluster)
        self.rng.shuffle(faults)
        steps = (["deploy"] * plan.workers + ["rollback"] * plan.workers) * plan.deploy
        spacing = len(faults) / (len(steps) + 1)
        for number, step in enumerate(steps):
            faults.insert(int((number + 1) * spacing) + number, step)
        # An encrypted store keeps no search index, so the first half of the run has the index and no key.
        count = len(faults)
        for number in reversed(range(plan.keys)):
            faults.insert(count * (plan.keys + number) // (2 * plan.keys), "new key")
        return faults

    async def inject(self, fault, slot):
        if fault == "kill":
            self.hire(slot)
        elif fault == "kill in a batch":
            order_to_die(self.journal, slot).touch()
            async with asyncio.timeout(_STUCK_SECONDS):
                await self.workers[slot].result()
            self.hire(slot)
        elif fault in ("deploy", "rollback"):
            slot = self.releases.index("old" if fault == "deploy" else "new")
            self.releases[slot] = "new" if fault == "deploy" else "old"
            self.hire(slot)
        elif fault == "freeze":
            self.workers[slot].freeze()
            await asyncio.sleep(LEASE_SECONDS * self.rng.uniform(1.2, 3))
            self.workers[slot].wake()
        elif fault == "restart":
            self.cluster.restart(crash=self.rng.random() < 0.7)
        else:
            await self.change_key()

    def hire(self, slot):
        """Kill the slot's worker, if it has one, and start another."""
        if slot in self.workers:
            self.workers[slot].kill()
        plan, release, keys = self.plan, self.releases[slot], self.keys or None
        seed = f"{plan.seed}-{next(self.births)}"
        job = Job(slot, seed, self.sessions, release, keys, plan.unfenced, plan.forgetful)
        self.workers[slot] = Child(serve, self.store, self.journal, job)

    async def change_key(self):
        """Restart all workers with a new first key. A rekey runs beside them, and is killed once."""
        await self.finish_rekey()
        for worker in self.workers.values():
            worker.kill()
        if not self.keys:  # This is the last chance to check the index.
            async with Sessions(store=self.store) as sessions:
                for problem in await unsearchable(sessions):
                    self.journal.add("problem", text=problem)
        self.keys = [new_key(), *self.keys]
        self.journal.add("key", key=self.keys[0])  # Whoever looks into a failed run needs it.
        for slot in self.workers:
            self.hire(slot)
        self.rekey = Child(rekey, self.store, self.keys)
        await self.progress(self.rng.randrange(2000, 8000))
        self.rekey.kill()
        self.rekey = Child(rekey, self.store, self.keys)

    async def finish_rekey(self):
        if self.rekey:
            async with asyncio.timeout(_STUCK_SECONDS + self.sessions.stop):
                await self.rekey.result()
            self.rekey = None

    async def progress(self, size):
        """Wait for work between faults, however slow the machine is."""
        goal, deadline = self.journal.size + size, time.monotonic() + _STUCK_SECONDS
        while self.journal.size < goal:
            assert time.monotonic() < deadline, "stuck: the workers make no progress"
            await asyncio.sleep(0.005)


async def _settle(numbers, agent, journal):
    """`recover` alone must finish what the dead left. Then each session must take a turn and be heard."""
    await _recover(agent)
    while calls := (await agent.sessions.approvals(limit=1000)).items:  # A sub-agent may go on to wait again.
        for call in calls:
            decide = partial(agent.answer, answer="last") if call.kind == "answer" else agent.approve
            await decide(call.session_id, call.id)
        await _recover(agent)
    for claim in journal["claim"]:
        await agent.session(claim["session"]).claim(claim["owner"])
    for number in numbers:
        id = f"s{number}"
        turn = await agent.run(f"last{number}: book", session_id=id, owner=owner_of(id))
        if turn.state.memory.done[-1:] != [f"last{number}.book"]:
            journal.add("problem", text=f"stuck: session {id} did not run its last turn")
        # A worker may have died between closing a sub-agent's call and closing its sub-session.
        await subsessions.close_abandoned(agent.sessions.ledger, id)
    while await agent.sessions.deliveries.list():
        await agent.deliver()
        await asyncio.sleep(0.05)


async def _recover(agent):
    """Recover until no branch is running or has a timer."""
    while True:
        states = [
            await agent.get_state(id, branch=name, last=0)
            for id in await session_ids(agent.sessions)
            for name in await agent.session(id).branches()
        ]
        unfinished = {state.branch for state in states if state.status == "running" or state.timers}
        for branch in unfinished:
            await agent.recover(branch)
        if not unfinished:
            return
        await asyncio.sleep(0.05)


async def _counts(plan, agent, journal):
    counts, effects = Counter(fault["fault"] for fault in journal["fault"]), journal.effects()
    counts["acknowledged"], counts["store errors"] = len(journal["ack"]), len(journal["outage"])
    counts["tool runs"], counts["idempotent reruns"] = len(effects), len(effects) - len(set(effects))
    keys = [event["key"] for event in journal["heard"]]
    counts["events"], counts["repeated events"] = len(set(keys)), len(keys) - len(set(keys))
    counts["handler errors"] = len(journal["refusal"])
    counts["all kills"] = sum(counts[fault] for fault in ("kill", "kill in a batch", "deploy", "rollback"))
    counts.update("indexed searches" if search["is_indexed"] else "scans" for search in journal["search"])
    counts["claims"], counts["redactions"] = len(journal["claim"]), len(journal["redacted"])
    counts["forks"], counts["rewinds"] = len(journal["forked"]), len(journal["rewound"])
    counts["forgotten owners"], owners = len(journal["forgotten"]), set()
    for id in await session_ids(agent.sessions):
        asked, members = set(), await family(agent.session(id))
        owners.add(members[0][0].owner)
        counts["sessions"] += 1
        counts["sub-sessions"] += len(members) - 1
        counts["sub-sessions resumed"] += sum(
            any("resumed" in c.note for c in log) for _, log, _ in members[1:]
        )
        for state, commit in ((state, commit) for state, log, _ in members for commit in log):
            counts["handoffs"] += any(change.path == ("role",) for change in commit.changes)
            counts["verdicts"] += len(commit.note.get("guardrails", ()))
            counts["blocked turns"] += commit.note.get("ended") == "blocked"
            if (question := commit.note.get("asked")) and "usage_below" not in commit.note:
                asked.add(question["call"])
                counts["questions"] += 1
                counts["questions left by the dead"] += not question["question"]
            # An answer to a sub-agent is in its parent's log too, and counts only below.
            decision = commit.note.get("decision", {})
            if "answer" in decision and any(message.id == decision["call"] for message in state.messages):
                counts["answers"] += 1
                counts["early answers"] += decision["call"] not in asked
            counts["timers"] += "timer" in commit.note
            counts["commits"] += 1
            counts["summaries"] += commit.author == "compaction"
            if plan.deploy:
                counts["patches left to new code"] += commit.author == "deploy"
            counts["takeovers"] += "resumed" in commit.note
            counts["unknown outcomes"] += sum("outcome unknown" in m.text for m in commit.messages)
    for owner in owners - {None}:  # The first version of a shared memory has only its defaults.
        counts["owner writes"] += (await agent.sessions.owner(owner).get()).version - 1
    counts["app writes"] = (await agent.sessions.app().get()).version - 1
    return counts


def report(counts, problems):
    """The problems, the counts that the table leaves out, and then the table's rows."""
    counts = Counter(counts, problems=len(problems))
    shown = {name for names in TABLE.values() for name in names}
    others = [f"{count:8} {name}" for name, count in counts.items() if name not in shown]
    rows = [f"| {row} | {', '.join(f'{counts[name]:,}' for name in names)} |" for row, names in TABLE.items()]
    return "\n".join([*problems, *others, "", *rows])


def _keep(folder, cluster):
    kept = tempfile.mkdtemp(prefix="stateline-chaos-")
    shutil.copytree(folder, kept, dirs_exist_ok=True)
    if cluster:
        cluster.stop()
        shutil.copytree(cluster.folder, Path(kept, "postgres"))
    return kept


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("database", choices=["sqlite", "postgres"])
    for field in fields(Plan):
        kind = {"action": "store_true"} if field.type is bool else {"type": int, "default": field.default}
        parser.add_argument(f"--{field.name}", **kind)
    options = vars(parser.parse_args())
    with contextlib.ExitStack() as stack:
        folder, cluster = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if options.pop("database") == "postgres":
            from tests.support.postgres import Cluster  # It needs the postgres extra.

            cluster = stack.enter_context(Cluster(fsync="on"))
        store = cluster.url if cluster else str(folder / "chaos.db")
        counts, problems = asyncio.run(run(Plan(**options), store, Journal(folder / "journal"), cluster))
        print(report(counts, problems))
        if problems:
            _say(f"The journal and the database are kept in {_keep(folder, cluster)}")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
