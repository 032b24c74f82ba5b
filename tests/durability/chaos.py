"""Workers share sessions while they are killed and frozen, and Postgres restarts. Then the checker runs.

    uv run python -m tests.durability.chaos {sqlite,postgres} [--kills N] [--unfenced] [--deploy] …

The seed fixes the faults and each worker's choices, but not the scheduler, so counts vary between runs.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

from stateline.sessions import subsessions
from tests.durability.audit import audit, family
from tests.durability.children import Child
from tests.durability.journal import Journal
from tests.durability.shop import shop
from tests.durability.traffic import LEASE_SECONDS, order_to_die, serve
from tests.support.first_methods import FirstMethods

_STUCK_SECONDS = 60


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    workers: int = 4
    sessions: int = 50
    kills: int = 200
    batch_kills: int = 50
    freezes: int = 20
    restarts: int = 5
    unfenced: bool = False
    scanning: bool = False
    """Use a store that has only the first release's methods."""
    deploy: bool = False
    """Replace the workers one by one with code whose schema has more fields, and then roll them back."""
    forgetful: bool = False
    """Make old code drop those fields, to see what the checker then finds."""


async def run(plan, store, journal, cluster=None):
    """The counts of what happened, and the problems found. `cluster` is the Postgres to restart."""
    store = FirstMethods(store) if plan.scanning else store
    release = "new" if plan.deploy else None
    async with shop(store, journal, crm=True, team=True, release=release, lease_seconds=0.1) as agent:
        await agent.deliver()  # The handler hears only the commits after this.
        await _storm(plan, store, journal, cluster)
        try:
            async with asyncio.timeout(_STUCK_SECONDS):
                await _settle(plan, agent, journal)
        except TimeoutError:
            journal.add("problem", text="stuck: the sessions did not all take another turn")
        return await _counts(plan, agent, journal), await audit(agent, journal)


async def _storm(plan, store, journal, cluster):
    rng, births = random.Random(plan.seed), itertools.count()
    faults = ["kill"] * plan.kills + ["freeze"] * plan.freezes + ["restart"] * plan.restarts * bool(cluster)
    faults += ["kill in a batch"] * plan.batch_kills
    rng.shuffle(faults)
    releases = ["old" if plan.deploy else None] * plan.workers
    steps = (["deploy"] * plan.workers + ["rollback"] * plan.workers) * plan.deploy
    spacing = len(faults) / (len(steps) + 1)
    for number, step in enumerate(steps):
        faults.insert(int((number + 1) * spacing) + number, step)

    def hire(slot):
        seed = f"{plan.seed}-{next(births)}"
        return Child(
            serve, store, journal, slot, seed, plan.sessions, plan.unfenced, releases[slot], plan.forgetful
        )

    workers = [hire(slot) for slot in range(plan.workers)]
    try:
        for fault in faults:
            await _progress(journal, rng.randrange(2000, 8000))
            slot = rng.randrange(plan.workers)
            if not workers[slot].alive:
                journal.add("problem", text="a worker died by itself: see its stderr")
            if fault == "kill":
                workers[slot].kill()
                workers[slot] = hire(slot)
            elif fault == "kill in a batch":
                order_to_die(journal, slot).touch()
                async with asyncio.timeout(_STUCK_SECONDS):
                    await workers[slot].result()
                workers[slot] = hire(slot)
            elif fault in ("deploy", "rollback"):
                slot = releases.index("old" if fault == "deploy" else "new")
                workers[slot].kill()
                releases[slot] = "new" if fault == "deploy" else "old"
                workers[slot] = hire(slot)
            elif fault == "freeze":
                workers[slot].freeze()
                await asyncio.sleep(LEASE_SECONDS * rng.uniform(1.2, 3))
                workers[slot].wake()
            else:
                cluster.restart(crash=rng.random() < 0.7)
            journal.add("fault", fault=fault)
    finally:
        for worker in workers:
            worker.kill()


async def _progress(journal, size):
    """Wait for work between faults, however slow the machine is."""
    goal, deadline = journal.path.stat().st_size + size, time.monotonic() + _STUCK_SECONDS
    while journal.path.stat().st_size < goal:
        assert time.monotonic() < deadline, "stuck: the workers make no progress"
        await asyncio.sleep(0.005)


async def _settle(plan, agent, journal):
    """`recover` alone must finish what the dead left. Then each session must take a turn and be heard."""
    await _recover(agent)
    while calls := (await agent.sessions.approvals(limit=1000)).items:  # A sub-agent may go on to wait again.
        for call in calls:
            decide = partial(agent.answer, answer="last") if call.kind == "answer" else agent.approve
            await decide(call.session_id, call.id)
        await _recover(agent)
    for number in range(plan.sessions):
        turn = await agent.run(f"last{number}: book", session_id=f"s{number}")
        if turn.state.memory.done[-1:] != [f"last{number}.book"]:
            journal.add("problem", text=f"stuck: session s{number} did not run its last turn")
        # A worker may have died between closing a sub-agent's call and closing its sub-session.
        await subsessions.close_abandoned(agent.sessions.ledger, f"s{number}")
    while await agent.sessions.deliveries.list():
        await agent.deliver()
        await asyncio.sleep(0.05)


async def _recover(agent):
    """Recover until no session is running or has a timer."""
    while True:
        await agent.recover()
        states = [await agent.get_state(s.session_id, last=0) for s in await agent.sessions.list(limit=1000)]
        if not any(state.status == "running" or state.timers for state in states):
            return
        await asyncio.sleep(0.05)


async def _counts(plan, agent, journal):
    counts, effects = Counter(fault["fault"] for fault in journal["fault"]), journal.effects()
    counts["acknowledged"], counts["store errors"] = len(journal["ack"]), len(journal["outage"])
    counts["tool runs"], counts["idempotent reruns"] = len(effects), len(effects) - len(set(effects))
    keys = [event["key"] for event in journal["heard"]]
    counts["events"], counts["repeated events"] = len(set(keys)), len(keys) - len(set(keys))
    counts["handler errors"] = len(journal["refusal"])
    for number in range(plan.sessions):
        asked, members = set(), await family(agent.session(f"s{number}"))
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
            if plan.deploy:
                counts["patches left to new code"] += commit.author == "deploy"
            counts["takeovers"] += "resumed" in commit.note
            counts["unknown outcomes"] += sum("outcome unknown" in m.text for m in commit.messages)
    return counts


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
    print(*(f"{count:8} {name}" for name, count in counts.items()), sep="\n")
    print(f"{len(problems):8} problems", *problems, sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
