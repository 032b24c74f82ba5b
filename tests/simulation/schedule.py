"""One schedule: requests and faults in the order that the seed gives, then recovery, then the checks."""

from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.log.update import Update
from stateline.state.messages import Message
from stateline.stores import Branch, Query, Row
from stateline.turns.admission import Input
from stateline.turns.waits import Decision
from tests.simulation import checker, shop
from tests.simulation.client import CANCEL_WAIT, Client
from tests.simulation.journal import Broken, Sent
from tests.simulation.traffic import MAIN, Traffic
from tests.simulation.world import LEASE, Process, World

MAX_STEPS = 20_000
MAX_RECOVERY_ROUNDS = 50


class Failure(Exception):
    """A schedule broke a promise, or the code raised an error that no caller expects."""

    def __init__(self, seed, problem, trace):
        lines = [f"{now:6.0f}  {who:10} {event} {detail}" for now, who, event, detail in trace[-500:]]
        super().__init__("\n".join([*lines, f"Seed {seed}: {problem}"]))
        self.problem = problem


def simulate(seed):
    """Run one schedule. Return how often each event happened, or raise `Failure`."""
    world = World(seed)
    try:
        Schedule(world).run()
        checker.check(world)
    except Exception as error:
        raise Failure(seed, str(error) if isinstance(error, Broken) else repr(error), world.trace) from error
    return world.counts


class Schedule:
    def __init__(self, world):
        self.world, self.random, self.traffic = world, world.random, Traffic(world)
        self._steps, self._task = 0, None

    def run(self):
        self._create_session()
        # Most schedules are short, so that there can be many. A few are long enough to pile work up.
        self._disturb(requests=30 if self.random.random() < 0.005 else self.random.choice((1, 1, 2, 2, 3, 4)))
        self._stop_faults()
        self._recover()
        for branch in self.world.newest:
            self._next_turn(branch)

    def _create_session(self):
        world, branch = self.world, Branch(MAIN, "shop", "session", "main")
        known, rate, world.fault_rate = (
            (Row(branch, 0, 0), Head(Log(world.store, [branch]))),
            world.fault_rate,
            0,
        )
        list(world.processes[0].write(MAIN, "create", lambda t: t.tx.create({}), known=known, create=True))
        world.fault_rate = rate

    def _disturb(self, requests):
        """Interleave requests, faults and the tasks' steps, until all is sent and no task can go on."""
        world, random = self.world, self.random
        eagerness = random.choice((0.03, 0.1, 0.25))
        tools_kill = random.random() < 0.1  # Few calls would reach their third run otherwise.
        self.traffic.send(MAIN)
        while (task := self._pick()) or requests:
            if not task:
                self.world.advance(random.choice((1, LEASE + 1)))
            if requests and (not task or random.random() < eagerness):
                requests -= 1
                self.traffic.request()
            elif tools_kill and task.at == "after an effect" and random.random() < 0.8:
                self._crash(task)
                self._outlast_lease()
            elif world.fails():
                random.choice((self._crash, self._freeze, self._delay))(task)
            else:
                task.step()
            for process in world.processes:
                if process.frozen and random.random() < 0.05:
                    process.frozen = False
                    world.note(process.name, "late wake")

    def _pick(self):
        """Choose a task that can go on. It is often the last one, or nearly every write would lose a race."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise Broken("never stuck: the tasks go on for ever")
        task, tasks = self._task, self.world.tasks
        if not (task in tasks and self.random.random() < 0.6 and task.is_ready()):
            ready = [task for task in tasks if task.is_ready()]
            self._task = task = self.random.choice(ready) if ready else None
        return task

    def _crash(self, task):
        world, process = self.world, task.process
        world.note(process.name, f"crash {task.at if isinstance(task.at, str) else 'elsewhere'}")
        world.tasks = [task for task in world.tasks if task.process is not process]
        world.processes[world.processes.index(process)] = Process(world)
        if self.random.random() < 0.5:
            self._outlast_lease()

    def _freeze(self, task):
        if sum(not process.frozen for process in self.world.processes) > 1:
            task.process.frozen = True
            self.world.note(task.process.name, "freeze past the lease")
            self._outlast_lease()

    def _delay(self, _):
        self.world.advance(CANCEL_WAIT + 1)

    def _outlast_lease(self):
        self.world.advance(LEASE + 1)
        if self.random.random() < 0.7:
            self._recover_due()

    def _recover_due(self):
        due = {row.branch.id for row in self.world.store.rows(Query("shop", due=True))}
        for branch in self.world.newest:  # The store breaks ties by a fork's id, which the seed does not fix.
            if branch in due:
                self.traffic.recover(branch)

    def _stop_faults(self):
        self.world.fault_rate = 0
        self.world.note("", "schedule", "has no more faults")
        for process in self.world.processes:
            if process.frozen:
                process.frozen = False
                self.world.note(process.name, "late wake")

    def _run_tasks(self):
        while task := self._pick():
            task.step()

    def _recover(self):
        """Recover what the store says is due, and deny the calls that never expire, until nothing is left."""
        world = self.world
        for _ in range(MAX_RECOVERY_ROUNDS):
            self._run_tasks()
            if not world.tasks and all(w.status == "idle" and not w.timers for w in world.newest.values()):
                return
            self.world.advance(shop.APPROVAL_TTL)
            self._recover_due()
            for branch, work in world.newest.items():
                for key in [key for key, call in work.waiting.items() if not call.expires]:
                    self.traffic.start(branch, "denial", Client.decide, Decision(key, False, "ann"))
        raise Broken("never stuck: recovery leaves work open")

    def _next_turn(self, branch):
        world, id = self.world, self.world.new_id("turn")
        world.journal.sent[id] = Sent(branch, "user", in_message=True, in_memory=False)
        input = Input(id, Update(messages=[Message("user", id, id=world.new_id("message"))], fresh=True))
        self.traffic.start(branch, "last turn", Client.send, input, "reject", id)
        self._run_tasks()
        head = world.processes[0].read(branch)[1]
        last = head.log.entry(head.version)
        endings = ("done", "waiting", "step_limit") if world.graph.nodes else ("done",)
        if last.turn != id or last.note.get("ended") not in endings:
            raise Broken(f"never stuck: the next turn did not work on {head.log.branch.name}")
