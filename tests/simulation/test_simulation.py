"""A short run of the simulation, and proof that it objects to a state machine that has a fault."""

import time
from dataclasses import replace

import pytest

from stateline.log.transaction import Transaction
from stateline.state.results import Result
from stateline.testing import StoreContract
from stateline.turns import admission, calls, machine, timers, waits
from stateline.turns.machine import LeaseLost
from stateline.turns.records import Ready, Running
from stateline.turns.work import OpenWorkRules, Work
from tests.simulation.__main__ import main, run
from tests.simulation.schedule import Failure, simulate
from tests.simulation.store import MemoryStore

EVENTS = {
    *("crash before an append", "crash after an append", "freeze past the lease", "late wake", "lost race"),
    *("store error, commit stored", "store error, commit not stored", "worker fenced out", "model error"),
    *(f"input, {policy}" for policy in ("queue", "reject", "interrupt", "steer")),
    *(f"outside write, {kind}" for kind in ("memory", "config", "goto")),
    *("cancel", "resent key", "approval", "denial", "expiry", "rewind", "fork"),
    *("crash after an effect", "unknown outcome", "idempotent rerun", "tool's change dropped"),
    *("question", "answer", "early answer", "timer fired"),
}


class TestMemoryStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore(time.monotonic)


def test_a_short_simulation_injects_each_fault_and_breaks_no_promise():
    counts, report = run(range(300))
    assert report is None, report
    assert EVENTS - (+counts).keys() == set()


def test_a_seed_gives_the_same_schedule_each_time():
    assert run(range(20)) == run(range(20))


def test_a_failure_prints_its_seed_and_its_schedule(monkeypatch, capsys):
    monkeypatch.setattr(machine, "next_steps", lambda *_: 1 / 0)
    assert main(["--seeds", "5", "--first", "7", "--processes", "1"]) == 1
    printed = capsys.readouterr().out
    assert "Seed 7: ZeroDivisionError" in printed and "commit ('main', 1, 'create'" in printed


def finds(problem):
    """Whether some schedule fails with this problem. One fault may cause other problems too."""
    for seed in range(3000):
        try:
            simulate(seed)
        except Failure as failure:
            if failure.problem.startswith(problem):
                return True
    return False


def test_without_fencing_the_simulation_fails(monkeypatch):
    def apply_as_the_holder(t, outcome, rules, worker, apply=machine.apply):
        if not t.turn_id:
            raise LeaseLost
        apply(t, outcome, rules, replace(worker, token=t.tx.row.holder))

    monkeypatch.setattr(machine, "apply", apply_as_the_holder)
    assert finds("explained: a call that ran is stored as not run")


def rerun_any_call(t, rules):
    for key, call in t.turn_calls.items():
        if isinstance(call, Running):
            t.move_call(key, Ready)


def skip_approval_rules(t, rules, checked=None, advance=calls.advance):
    advance(t, rules, dict.fromkeys(t.calls, False))


def forget_steps(t, turn, worker, take_over=admission._take_over):
    take_over(t, replace(turn, steps=0), worker)


def drop_stopped_input(t, id, reason, stop=admission.stop):
    if id in t.queue and len(t.queue) > 1 and id != t.next_up:
        return bool(t.take_queued(id))
    return stop(t, id, reason)


def read_the_whole_log(t, expire=waits.expire):
    t.tx.head.log.entries(0, t.tx.head.version)
    expire(t)


def drop_every_timer(tx, unwanted, drop=timers.drop):
    drop(tx, lambda timer: True)


def skip_validation(tx, memory):
    return {"memory": {"balance": 10, "tags": []} | memory}


FAULTS = {
    "valid": (Transaction, "_validated", skip_validation),
    "nothing lost": (admission, "stop", drop_stopped_input),
    "never stuck": (OpenWorkRules, "attention", lambda _, doc: (bool(Work(doc).waiting), None)),
    "no silent repeats: a call ran twice": (calls, "inherit", rerun_any_call),
    "no silent repeats: an idempotent call ran four times": (calls, "MAX_ATTEMPTS", 4),
    "no silent repeats: a call ran without approval": (calls, "advance", skip_approval_rules),
    "no silent repeats: a key was used twice": (Transaction, "repeats", lambda *_: None),
    "explained: a call that ran is stored as not run": (calls, "abandoned", lambda *_: Result("not_run", "")),
    "explained: a call that never ran is stored as ok": (
        calls,
        "abandoned",
        lambda *_: Result("ok", "", None, ""),
    ),
    "explained: a turn has too many steps": (admission, "_take_over", forget_steps),
    "nothing lost: a timer went without firing": (timers, "drop", drop_every_timer),
    "nothing lost: an answer": (waits, "keep_early_answer", lambda *_: None),
    "flat cost: send": (waits, "expire", read_the_whole_log),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_the_simulation_finds_a_fault_that_is_put_into_the_machine(problem, monkeypatch):
    monkeypatch.setattr(*FAULTS[problem])
    assert finds(problem)
