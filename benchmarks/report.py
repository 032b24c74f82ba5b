"""A run's results as Markdown."""

from collections.abc import Iterator, Sequence

from benchmarks.contenders import CONTENDERS
from benchmarks.targets import Target, targets
from benchmarks.workload import Json


def markdown(results: Json) -> str:
    return "\n\n".join(_blocks(results))


def _blocks(results: Json) -> Iterator[str]:
    yield ", ".join(f"{name} {value}" for name, value in results["machine"].items())
    for database, run in results.get("turns", {}).items():
        yield f"## The support turn ({database})"
        yield f"{run['turns']} turns carry {_number(run['payload'] / 1e6)} MB."
        yield _table([_turn_row(name, row, run["payload"]) for name, row in run["contenders"].items()])
    if imports := results.get("imports"):
        yield "## Import"
        yield _table([{"": _label(name), "ms": _number(ms)} for name, ms in imports.items()])
    for database, runs in results.get("safety", {}).items():
        yield from _safety(database, runs)
    for database, pairs in results.get("scale", {}).items():
        yield f"## Stateline at scale ({database})"
        yield _table([_scale_row(pair) for pair in pairs])
    if rows := [_target_row(target) for target in targets(results)]:
        yield "## Targets"
        yield _table(rows)
    yield "## Settings"
    yield "\n".join(f"- **{_label(name)}**: {CONTENDERS[name].note}" for name in results["contenders"])


def _turn_row(name: str, row: Json, payload: int) -> dict[str, str]:
    return {
        "": _label(name),
        **{f"Turn {turn}, ms": _number(ms) for turn, ms in row["turn_ms"].items()},
        "MB": _number(row["bytes"] / 1e6),
        "× payload": _number(row["bytes"] / payload),
        "Cold read, ms": _number(row["cold_read_ms"]),
        "Fork, ms": _number(row["fork_ms"]),
        "Sync": row["sync"],
    }


def _safety(database: str, runs: Json) -> Iterator[str]:
    for test, title, row in (
        ("race", "Racing updates", _race_row),
        ("meet", "Two turns at once", _meet_row),
        ("kill", "A kill during a tool", _kill_row),
    ):
        if rows := [{"": _label(name)} | row(run[test]) for name, run in runs.items() if run[test]]:
            yield f"## {title} ({database})"
            yield _table(rows)
    yield (
        "In a transcript, Q is a question, R a tool's result and A an answer, with the turn's number. "
        "A notice is the framework's own text."
    )


def _race_row(race: Json) -> dict[str, str]:
    counts = {"Sent": race["sent"], "Counted": race["counted"], "Lost silently": race["lost"]}
    return {name: str(count) for name, count in counts.items()} | {"Errors": _errors(race["errors"])}


def _meet_row(meet: Json) -> dict[str, str]:
    return {
        "Messages kept": f"{meet['messages']} of 8",
        "Turns in one piece": f"{meet['whole_turns']} of 2",
        "Memory changes kept": "not stored" if meet["changes"] is None else f"{meet['changes']} of 2",
        "Errors": _errors(meet["errors"]),
        "Transcript": meet["transcript"],
    }


def _kill_row(kill: Json) -> dict[str, str]:
    return {
        "Input kept": "yes" if kill["input_kept"] else "no",
        "Runs of the tool": str(kill["tool_runs"]),
        "Answered": "yes" if kill["answered"] else kill["error"] or "no",
        "Transcript": kill["transcript"],
    }


def _errors(errors: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in errors.items()) or "0"


def _scale_row(pair: Json) -> dict[str, str]:
    small, large, unit = pair["small"], pair["large"], pair["unit"]
    return {
        "": pair["name"],
        "Large": f"{_number(large)} {unit}",
        "Small": f"{_number(small)} {unit}",
        "Ratio": f"{_number(large / small)}×" if small else "",
    }


def _target_row(target: Target) -> dict[str, str]:
    sign = "≥" if target.at_least else "≤"
    return {
        "": target.name,
        "Measured": _number(target.value) + target.unit,
        "Must": f"{sign} {target.must:g}{target.unit}",
        "Aim": f"{sign} {target.aim:g}{target.unit}" if target.aim else "",
        "Verdict": target.verdict,
    }


def _label(name: str) -> str:
    return CONTENDERS[name].label if name in CONTENDERS else name


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(rows: Sequence[dict[str, str]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
