"""What each contender does when updates race, when two turns meet, and when a process dies in a tool."""

import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import workload
from benchmarks.contenders import Entry
from benchmarks.databases import Database
from benchmarks.worker import Worker, together
from benchmarks.workload import Json

OVERLAP_SECONDS = 1
PATIENCE_SECONDS = 60


def measure(entry: Entry, database: Database, processes: int, increments: int) -> Json:
    with ExitStack() as stack:
        place = stack.enter_context(database.fresh())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        started = {n: Worker(entry, place, **entry.crash_options) for n in range(processes)}
        workers = list(stack.enter_context(together(started)).values())
        for session in ("race", "meet", "kill"):
            workers[0].call("create", session)
            workers[0].call("turn", session, 1)
        return {
            "race": _race(workers, ["race"] * processes, increments) if entry.stores_memory else None,
            "shared": _shared_race(entry, database, processes, increments) if entry.shared_driver else None,
            "meet": _meet(workers[:2], "meet", folder / "meet"),
            "kill": _kill(*workers[:2], "kill", folder / "kill"),
        }


def _shared_race(entry: Entry, database: Database, processes: int, increments: int) -> Json:
    """Each process adds to one user's count from a session of its own."""
    entry, sessions = replace(entry, driver=entry.shared_driver), [f"race-{n}" for n in range(processes)]
    with database.fresh() as place, together({id: Worker(entry, place) for id in sessions}) as workers:
        for session, worker in workers.items():
            worker.call("create", session)
        return _race(list(workers.values()), sessions, increments)


def _race(workers: Sequence[Worker], sessions: Sequence[str], increments: int) -> Json:
    """An update that raises is an error. One that returns and is not in the count is lost."""
    for worker, session in zip(workers, sessions, strict=True):
        worker.send("increments", session, increments)
    errors = Counter(error for worker in workers for error in worker.result().value)
    sent, counted = len(workers) * increments, _stored(workers[0], sessions[0])["memory"]["count"]
    return {
        "sent": sent,
        "counted": counted,
        "lost": max(sent - errors.total() - counted, 0),
        "errors": errors,
    }


def _meet(workers: Sequence[Worker], session: str, log: Path) -> Json:
    """Two processes each send a message at once, and a slow tool makes sure that the turns overlap."""
    turns = 2, 3
    for worker in workers:
        worker.call("watch_tool", str(log), OVERLAP_SECONDS)
    for worker, turn in zip(workers, turns, strict=True):
        worker.send("turn", session, turn)
    errors = Counter(error for worker in workers if (error := worker.receive().error))
    stored = _stored(workers[0], session)
    return {
        "errors": errors,
        "transcript": _outline(stored["texts"]),
        "messages": len(stored["texts"]) - len(workload.texts(1)),
        "whole_turns": sum(_holds(stored["texts"], turn) for turn in turns),
        "changes": stored["memory"] and sum(_changed(stored["memory"], turn) for turn in turns),
    }


def _kill(victim: Worker, heir: Worker, session: str, log: Path) -> Json:
    """SIGKILL after the tool's side effect and before its result. Another process then finishes the turn."""
    log.touch()
    victim.call("watch_tool", str(log), PATIENCE_SECONDS)
    victim.send("turn", session, 2)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not log.read_text():
        if time.monotonic() > deadline:
            raise RuntimeError(f"{victim.entry.label} never ran its tool.")
        time.sleep(0.01)
    time.sleep(0.3)  # A write in the background gets the time to land.
    victim.kill()

    survived = _stored(heir, session)["texts"]
    heir.call("watch_tool", str(log), 0)
    heir.send("resume", session, 2)
    error = heir.receive().error
    texts = _stored(heir, session)["texts"]
    return {
        "input_kept": workload.question(2) in survived,
        "tool_runs": len(log.read_text().splitlines()),
        "answered": texts[-1] == workload.reply(2),
        "transcript": _outline(texts),
        "error": error,
    }


def _stored(worker: Worker, session: str) -> Json:
    worker.call("reopen")
    return worker.call("stored", session)


def _holds(texts: list[str], turn: int) -> bool:
    """Whether the turn's messages are all there, with none between them."""
    wanted = workload.texts(turn)
    return any(texts[start : start + len(wanted)] == wanted for start in range(len(texts)))


def _changed(memory: Json, turn: int) -> bool:
    ticket, status = workload.change(turn)
    return memory["tickets"][ticket]["status"] == status


def _outline(texts: list[str]) -> str:
    """The messages after the first turn, such as "Q2 call R2 A2"."""
    kinds = {"Q": workload.question, "R": workload.result, "A": workload.reply}
    names = {text(turn): f"{kind}{turn}" for kind, text in kinds.items() for turn in (2, 3)} | {"": "call"}
    return " ".join(names.get(text, "notice") for text in texts[len(workload.texts(1)) :])
