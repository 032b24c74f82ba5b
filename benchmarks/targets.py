"""The targets, and where a run stands against each. Every figure is a ratio within that run."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.contenders import CONTENDERS
from benchmarks.workload import Json


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    must: float
    aim: float | None = None
    at_least: bool = False
    unit: str = "×"

    def reaches(self, bound: float) -> bool:
        return self.value >= bound if self.at_least else self.value <= bound

    @property
    def verdict(self) -> str:
        if not self.reaches(self.must):
            return "missed"
        return "met, aim too" if self.aim and self.reaches(self.aim) else "met"


def targets(results: Json) -> Iterator[Target]:
    """Those that the run has the figures for."""
    for database, run in results.get("turns", {}).items():
        if "stateline" in run["contenders"]:
            yield from _side_by_side(database, run)
    for database, pairs in results.get("scale", {}).items():
        for pair in pairs:
            yield from _at_scale(f"{pair['name']} ({database})", pair)
    if "stateline" in (imports := results.get("imports", {})):
        yield Target("Import, against pydantic and one model", imports["stateline"] / imports["pydantic"], 2)


def _at_scale(name: str, pair: Json) -> Iterator[Target]:
    small, large = pair["small"], pair["large"]
    match pair["key"]:
        case "late turn":
            yield Target(name, large / small, 1.5, 1.1)
        case "first turn":
            yield Target(name, large / small, 2, 1.2)
        case "fork bytes":
            yield Target(name.replace(" against ", " or "), max(small, large), 2000, unit=" B")
        case "crowd":
            yield Target(name, large / small, 1, 2, at_least=True)
        case "levelling":  # The cache is full by half way, so only the allocator's slack may follow.
            yield Target(name, large / small, 1.1)


def _side_by_side(database: str, run: Json) -> Iterator[Target]:
    rows, last = run["contenders"], str(run["turns"])
    ours, peers = rows["stateline"], [name for name in rows if CONTENDERS[name].peer]
    if floor := rows.get("floor"):
        ratio = ours["turn_ms"][last] / floor["turn_ms"][last]
        yield Target(f"Turn {last}, against the floor ({database})", ratio, 2.5, 1.5)
        ratio = ours["cold_read_ms"] / floor["cold_read_ms"]
        yield Target(f"Cold read of {last} turns, against the floor's ({database})", ratio, 1.5, 1)
    for turn, must, aim in ((last, 20, 50), ("10", 2, 5)):
        if peers and turn in ours["turn_ms"]:
            ms, peer = min((rows[name]["turn_ms"][turn], CONTENDERS[name].label) for name in peers)
            name = f"Turn {turn}, times faster than the fastest peer, {peer} ({database})"
            yield Target(name, ms / ours["turn_ms"][turn], must, aim, at_least=True)
    yield Target(f"Bytes on disk, against the payload ({database})", ours["bytes"] / run["payload"], 1.5, 1)
