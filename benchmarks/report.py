"""A run's results as Markdown."""

import re
from collections.abc import Iterator, Sequence

from benchmarks.big_memory import ACTIONS, SHAPES
from benchmarks.contenders import CONTENDERS
from benchmarks.targets import Target, kilobytes, limit, targets
from benchmarks.workload import Json

TITLES = {"sqlite": "SQLite", "postgres": "Postgres"}


def markdown(results: Json) -> str:
    return "\n\n".join(_blocks(results))


def _blocks(results: Json) -> Iterator[str]:
    yield from (_run_line(number, run) for number, run in enumerate(results["runs"], 1))
    for database, run in results.get("turns", {}).items():
        yield f"## The support turn ({TITLES[database]})"
        yield f"Times are in milliseconds. {run['turns']} turns carry {_number(run['payload'] / 1e6)} MB."
        yield _table([_turn_row(name, row, run) for name, row in run["contenders"].items()])
    for run in results.get("saver", {}).values():
        yield "## One LangGraph graph on two savers"
        yield _table([_turn_row(name, row, run) for name, row in run["contenders"].items()])
    if imports := results.get("imports"):
        yield "## Import"
        yield _table([{"": _label(name), "ms": _number(ms)} for name, ms in imports.items()])
    for section, title in (("crowd", "Many sessions at once"), ("processes", "Several processes")):
        if runs := results.get(section):
            yield f"## {title}"
            yield _table([_rate_row(db, *side) for db, run in runs.items() for side in run.items()])
    if runs := results.get("server"):
        yield "## The server under load"
        columns = {
            f"{_label(name)}, {TITLES[db]}": _served(row) for db in runs for name, row in runs[db].items()
        }
        measures = next(iter(columns.values()))
        yield _table([{"": key} | {name: cells[key] for name, cells in columns.items()} for key in measures])
    for database, run in results.get("big-memory", {}).items():
        yield f"## A large memory ({TITLES[database]})"
        rows = sorted(run["rows"], key=lambda row: ACTIONS.index(row["action"]))
        yield _table([_memory_row(row, run["bytes"]) for row in rows])
    if runs := results.get("background"):
        for part, title, row in (
            ("timers", "Timers", _timer_row),
            ("deliveries", "Deliveries", _delivery_row),
        ):
            yield f"## {title}"
            yield _table([{"": TITLES[db]} | row(each) for db, run in runs.items() for each in run[part]])
    for database, runs in results.get("safety", {}).items():
        yield from _safety(TITLES[database], runs)
    for database, pairs in results.get("scale", {}).items():
        yield f"## Stateline at scale ({TITLES[database]})"
        yield _table([_scale_row(pair) for pair in pairs])
    if rows := _target_rows(results):
        yield "## Targets"
        yield _table(rows)
    if skipped := results["skipped"]:
        yield "## Skipped"
        yield _table([{"Contender": who, "Reason": reason} for who, reason in skipped.items()])
    measured = {name for run in results.get("turns", {}).values() for name in run["contenders"]}
    measured.update(*results.get("safety", {}).values())
    if rows := [
        {"Contender": e.label, "Setting": e.note} for name, e in CONTENDERS.items() if name in measured
    ]:
        yield "## Settings"
        yield _table(rows)


def _run_line(number: int, run: Json) -> str:
    machine = ", ".join(f"{name} {value}" for name, value in run["machine"].items())
    sections = ", ".join(f"{section} {seconds} s" for section, seconds in run["seconds"].items())
    minutes = sum(run["seconds"].values()) / 60
    return f"Run {number}, at commit {run['commit']}: {machine}. It took {minutes:.1f} minutes ({sections})."


def _turn_row(name: str, row: Json, run: Json) -> dict[str, str]:
    mixed = len({other.get("run") for other in run["contenders"].values()}) > 1
    return {
        "": (_label(name) if name in CONTENDERS else name) + (f" (run {row['run']})" if mixed else ""),
        **{f"Turn {turn}": _number(ms) for turn, ms in row["turn_ms"].items()},
        "MB": _number(row["bytes"] / 1e6),
        "× payload": _number(row["bytes"] / run["payload"]),
        "Cold read": _number(row["cold_read_ms"]),
        "Fork": _number(row["fork_ms"]),
        "Sync": row["sync"],
    }


def _rate_row(database: str, name: str, row: Json) -> dict[str, str]:
    return {
        "": f"{_label(name if name in CONTENDERS else 'stateline')}, {TITLES[database]}",
        "Processes": str(row["processes"]),
        "Sessions": str(row["sessions"]),
    } | _rate(row, "Stateline", "Postgres")


def _rate(row: Json, *groups: str) -> dict[str, str]:
    busy = row["cores"]
    own_ms = busy["Stateline"] / row["rate"] * 1000 if "Stateline" in busy and row["rate"] else None
    return {
        "Turns a second": _number(row["rate"]),
        **{f"Cores busy: {group}": _number(busy[group]) if group in busy else "" for group in groups},
        "Stateline's CPU a turn, ms": _number(own_ms),
        "Limited by": limit(row),
    }


def _served(row: Json) -> dict[str, str]:
    def numbers(key: str) -> str:
        return " / ".join(map(_number, row[key]))

    return {
        "Conversations / subscribers": f"{row['sessions']:,} / {row['subscribers']:,}",
        "The model's wait in a turn, s": f"{row['model_seconds']:g}",
        **_rate(row, "Stateline", "Postgres", "Clients"),
        "Turn, median / 95th percentile, ms": numbers("turn_ms"),
        "Commit to subscriber, median / 95th percentile, ms": numbers("event_ms"),
        "Memory idle / subscribed / after the turns, MB": numbers("mb"),
        "Errors": str(row["errors"]),
        "Events due / lost / out of order": f"{row['events']:,} / {row['lost']:,} / {row['misplaced']:,}",
    }


def _memory_row(row: Json, sizes: dict[str, int]) -> dict[str, str]:
    return {
        "The tool": row["action"],
        "Shape": SHAPES[row["shape"]],
        f"Large ({kilobytes(sizes['large'])}), ms": _number(row["large"]),
        f"Small ({kilobytes(sizes['small'])}), ms": _number(row["small"]),
        "Ratio": f"{_number(row['large'] / row['small'])}×",
        "Ratio of means": f"{_number(row['ratio_of_means'])}×",
    }


def _timer_row(row: Json) -> dict[str, str]:
    return {
        "Timers": f"{row['timers']:,}",
        "Due": row["due"],
        "Fired by each process": " / ".join(f"{share:,}" for share in row["shares"]),
        "Late: median / 95th percentile / most, ms": " / ".join(map(_number, row["late_ms"])),
    }


def _delivery_row(row: Json) -> dict[str, str]:
    return {
        "Sessions": f"{row['sessions']:,}",
        "Events of each": str(row["each"]),
        "Events a second": _number(row["rate"]),
    }


def _safety(database: str, runs: Json) -> Iterator[str]:
    for test, title, row in (
        ("race", "Racing updates", _race_row),
        ("shared", "Racing updates of shared state, from different sessions", _race_row),
        ("meet", "Two turns at once", _meet_row),
        ("kill", "A kill during a tool", _kill_row),
    ):
        if rows := [{"": _label(name)} | row(run[test]) for name, run in runs.items() if run.get(test)]:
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


def _target_rows(results: Json) -> list[dict[str, str]]:
    """Each database has a column. A target that needs no database uses the first."""
    judged = list(targets(results))
    columns = [title for name, title in TITLES.items() if name in dict(judged)] or ["Measured"]
    rows: dict[str, dict[str, str]] = {}
    for database, target in judged:
        bounds = {"Must": _bound(target, target.must), "Aim": target.aim_text or _bound(target, target.aim)}
        row = rows.setdefault(target.name, {"": target.name} | bounds | dict.fromkeys(columns, ""))
        value = f"{target.value:,}" if isinstance(target.value, int) else _number(target.value)
        verdict = "**missed**" if target.verdict == "missed" else target.verdict
        detail = f" ({target.detail})" if target.detail else ""
        row[TITLES.get(database, columns[0])] = f"{value}{target.unit}{detail}, {verdict}"
    return list(rows.values())


def _bound(target: Target, bound: float | None) -> str:
    return "" if bound is None else f"{'≥' if target.at_least else '≤'} {bound:,g}{target.unit}"


def _label(name: str) -> str:
    return CONTENDERS[name].label if name in CONTENDERS else "pydantic with one model"


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(rows: Sequence[dict[str, str]]) -> str:
    """Columns of numbers are aligned to the right."""
    lines = [list(rows[0]), *([cell.replace("|", r"\|") for cell in row.values()] for row in rows)]
    columns = []
    for heading, *cells in zip(*lines, strict=True):
        width = max(3, len(heading), *map(len, cells))
        numeric = all(re.fullmatch(r"([\d.,]+(×| \w+)?|none)?", cell) for cell in cells)
        rule, pad = ("-" * (width - 1) + ":", str.rjust) if numeric else ("-" * width, str.ljust)
        columns.append([pad(cell, width) for cell in (heading, rule, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
