"""The targets, and where a run stands against each."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.big_memory import ACTIONS, SHAPES
from benchmarks.contenders import CONTENDERS
from benchmarks.workload import Json

BUSY = 0.85
"""A core that works for this share of the time counts as saturated."""


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    must: float | None
    """Without one, the figure is only reported."""
    aim: float | None = None
    at_least: bool = False
    unit: str = "×"
    aim_text: str = ""
    """Shown in place of an aim whose number depends on the run."""
    detail: str = ""

    def reaches(self, bound: float) -> bool:
        return self.value >= bound if self.at_least else self.value <= bound

    @property
    def verdict(self) -> str:
        if self.must is not None and not self.reaches(self.must):
            return "missed"
        verdict = "reported" if self.must is None else "met"
        return f"{verdict}, aim too" if self.aim and self.reaches(self.aim) else verdict


def targets(results: Json) -> Iterator[tuple[str | None, Target]]:
    """Each target that the run has the figures for, with its database."""
    for section, judge in _JUDGES.items():
        for database, run in results.get(section, {}).items():
            yield from ((database, target) for target in judge(run))
    if "stateline" in (imports := results.get("imports", {})):
        ratio = imports["stateline"] / imports["pydantic"]
        yield None, Target("Import, against pydantic with one model", ratio, 2)


def _turns(run: Json) -> Iterator[Target]:
    rows, last = run["contenders"], str(run["turns"])
    if not (ours := rows.get("stateline")):
        return

    def named(other: str) -> str:
        """Name a peer, and say if its figure is from another run, which makes the ratio less certain."""
        words = [CONTENDERS[other].label] if CONTENDERS[other].peer else []
        return ", ".join(words + ["across runs"] * (rows[other]["run"] != ours["run"]))

    def speedup(other: str, turn: str) -> float:
        return rows[other]["turn_ms"][turn] / ours["turn_ms"][turn]

    if "first-release" in rows:
        must, aim = (1.8, 3) if run["database"] == "sqlite" else (None, None)
        name = f"Turn {last}, times faster than the first release" + ("" if must else ", on Postgres")
        yield Target(
            name, speedup("first-release", last), must, aim, at_least=True, detail=named("first-release")
        )
    if floor := rows.get("floor"):
        yield Target(
            f"Turn {last}, against the floor", 1 / speedup("floor", last), 2.5, 1.5, detail=named("floor")
        )
    if "encrypted" in rows:
        name = f"Turn {last}, encrypted against plain"
        yield Target(name, speedup("encrypted", last), 1.15, detail=named("encrypted"))
    peers = [name for name in rows if CONTENDERS[name].peer]
    for turn, (must, aim) in {last: (15, 50), "10": (2, 5)}.items():
        if peers and turn in ours["turn_ms"]:
            ratio, peer = min((speedup(name, turn), name) for name in peers)
            name = f"Turn {turn}, times faster than the fastest peer"
            yield Target(name, ratio, must, aim, at_least=True, detail=named(peer))
    if floor:
        ratio = ours["cold_read_ms"] / floor["cold_read_ms"]
        yield Target(f"Cold read of {last} turns, against the floor's", ratio, 1.8, 1, detail=named("floor"))
        ratio, aim = ours["bytes"] / floor["bytes"], run["payload"] / floor["bytes"]
        detail = f"{ours['bytes'] / run['payload']:.2f}× the payload"
        yield Target(
            "Bytes, against the floor's", ratio, 1.2, aim, aim_text="under the payload", detail=detail
        )


def _saver(run: Json) -> Iterator[Target]:
    ours, theirs, last = (
        run["contenders"]["StatelineSaver"],
        run["contenders"]["SqliteSaver"],
        str(run["turns"]),
    )
    name = f"A graph's {last} turns, times fewer bytes than on SqliteSaver"
    yield Target(name, theirs["bytes"] / ours["bytes"], 50, at_least=True)
    name = f"A graph's turn {last}, times faster than on SqliteSaver"
    yield Target(name, theirs["turn_ms"][last] / ours["turn_ms"][last], 3, at_least=True)


def _crowd(run: Json) -> Iterator[Target]:
    if first := run.get("first-release"):
        name = f"Turns a second with {first['sessions']} sessions at once, against the first release"
        yield Target(name, run["stateline"]["rate"] / first["rate"], 2.5, 5, at_least=True)


def _server(run: Json) -> Iterator[Target]:
    ours = run["stateline"]
    if first := run.get("first-release"):
        name = "Turns a second through the server, against the first release"
        detail = f"the model waits {ours['model_seconds']:g} s" if ours["model_seconds"] else ""
        yield Target(name, ours["rate"] / first["rate"], 2, 4, at_least=True, detail=detail)
    yield Target("The server's errors, and events lost or out of order", faults(ours), 0, unit="")


def faults(served: Json) -> int:
    return served["errors"] + served["lost"] + served["misplaced"]


def _big_memory(run: Json) -> Iterator[Target]:
    small, large = (kilobytes(run["bytes"][side]) for side in ("small", "large"))
    for action in ACTIONS:
        rows = [row for row in run["rows"] if row["action"] == action]
        ratio, shape = max((row["large"] / row["small"], row["shape"]) for row in rows)
        must, aim = (1.5, 1.1) if action == "patches" else (4, 1.5)
        name = f"A turn whose tool {action} a memory of {large}, against {small}"
        yield Target(name, ratio, must, aim, detail=SHAPES[shape])


def kilobytes(size: int) -> str:
    return f"{size / 1e6:g} MB" if size >= 1e6 else f"{size / 1e3:g} KB"


def _processes(run: Json) -> Iterator[Target]:
    one, several = run["one"], run["several"]
    yield Target(
        f"Turns a second of {several['processes']} processes, against one",
        several["rate"] / one["rate"],
        None,
        min(several["processes"], several["machine_cores"]),
        at_least=True,
        aim_text="linear in cores",
        detail=f"limited by {limit(several)}",
    )


def limit(reading: Json) -> str:
    """What held the rate down, judged by which cores were busy."""
    busy = reading["cores"]
    if sum(busy.values()) >= BUSY * reading["machine_cores"]:
        return f"the machine's {reading['machine_cores']} cores"
    if "Stateline" not in busy:
        return "something that is not measured"
    if busy["Stateline"] >= BUSY * reading.get("processes", 1):
        return "one core for each process"
    if reading["idle_cores"] < (1 - BUSY) * reading["machine_cores"]:
        return "other work on the machine"
    return "waits for the disk, the network or locks"


def _scale(pairs: list[Json]) -> Iterator[Target]:
    for pair in pairs:
        name, small, large = pair["name"], pair["small"], pair["large"]
        match pair["key"]:
            case "late turn":
                yield Target(name, large / small, 1.5, 1.1)
            case "first turn":
                yield Target(name, large / small, 2, 1.2)
            case "search" | "owner search" | "by value":
                yield Target(name, large / small, 3)
            case "shared turn":
                yield Target(name, large / small, 1.2)
            case "fork bytes":
                yield Target(name.replace(" against ", " or "), max(small, large), 2000, unit=" B")
            case "levelling":  # The cache is full by half way, so only the allocator's slack may follow.
                yield Target(name, large / small, 1.1)


_JUDGES = {
    "turns": _turns,
    "saver": _saver,
    "crowd": _crowd,
    "server": _server,
    "big-memory": _big_memory,
    "processes": _processes,
    "scale": _scale,
}
