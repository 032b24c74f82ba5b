"""Run the benchmarks, and print the results as Markdown."""

import argparse
import json
import platform
import signal
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks import (
    background,
    big_memory,
    databases,
    environments,
    imports,
    report,
    safety,
    saver,
    scale,
    server_load,
    throughput,
    turns,
    usage,
)
from benchmarks.contenders import CONTENDERS, Entry
from benchmarks.databases import Database
from benchmarks.environments import Unavailable
from benchmarks.results import record
from benchmarks.targets import faults
from benchmarks.worker import Worker
from benchmarks.workload import Json

DATABASES = ("sqlite", "postgres")
MAIN_SECTIONS = (
    "turns",
    "imports",
    "crowd",
    "server",
    "big-memory",
    "processes",
    "background",
    "safety",
    "saver",
    "scale",
)
SECTIONS = (*MAIN_SECTIONS, *scale.SECTIONS)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)
    results = json.loads(options.load.read_text()) if options.load else {"runs": [], "skipped": {}}
    if options.sections:
        _run(options, results)
    else:
        print(report.markdown(results))
    if options.chart:
        if "turns" not in results:
            sys.exit("There is no chart, since the results have no turns section.")
        saved = options.json if options.sections else options.load
        environments.run(True, "-m", "benchmarks.chart", str(saved.absolute()), str(options.chart.absolute()))
    if any(faults(row) for run in results.get("server", {}).values() for row in run.values()):
        sys.exit("A server failed a turn, or lost or reordered an event.")


def _run(options: argparse.Namespace, results: Json) -> None:
    machine = {"system": platform.platform(), "cores": usage.cores(), "Python": platform.python_version()}
    run = {"commit": environments.revision(), "machine": machine, "seconds": {}}
    results["runs"].append(run)
    with ExitStack() as stack:
        opened = [
            databases.SQLite(options.folder)
            if name == "sqlite"
            else stack.enter_context(databases.postgres(options.postgres))
            for name in options.databases
        ]
        machine |= {database.name: database.version for database in opened}
        try:
            entrants = {
                database: _entrants(options.only, database, results["skipped"]) for database in opened
            }
            for section in options.sections:
                print(f"Measuring {section}", file=sys.stderr)
                start = time.monotonic()
                _measure(section, entrants, options, results)
                run["seconds"][section] = round(time.monotonic() - start)
        finally:  # A late failure keeps what took minutes to measure.
            options.json.write_text(json.dumps(results, indent=1) + "\n")
            print(report.markdown(results))


def _entrants(names: Sequence[str], database: Database, skipped: dict[str, str]) -> dict[str, Entry]:
    """The contenders that can run on this database. Each of the others gets a reason in `skipped`."""
    entries = {}
    for name in names:
        entry = CONTENDERS[name]
        where = f"{entry.label} on {report.TITLES[database.name]}"
        try:
            _try(entry, database)
        except Unavailable as reason:
            skipped[where] = str(reason)
        else:
            entries[name] = entry
            skipped.pop(where, None)
    return entries


def _try(entry: Entry, database: Database) -> None:
    if entry.commit:
        environments.source(entry.commit)
    if entry.experimental:
        try:
            with database.fresh() as place, Worker(entry, place) as worker:
                worker.call("create", "trial")
                worker.call("advance", "trial", 1, 2)
        except RuntimeError as error:
            raise Unavailable(str(error).strip().splitlines()[-1]) from None


def _measure(
    section: str, entrants: dict[Database, dict[str, Entry]], options: argparse.Namespace, results: Json
) -> None:
    first, sizes = next(iter(entrants)), (options.shrink, options.rounds)
    if section == "imports":
        results["imports"] = results.get("imports", {}) | imports.measure(entrants[first], options.rounds)
        return
    if section in scale.SECTIONS:
        record(results, "scale", first.name, scale.measure(section, first, *sizes))
        return
    for database, entries in entrants.items():
        releases = {"stateline": CONTENDERS["stateline"]} | {
            name: e for name, e in entries.items() if e.commit
        }
        match section:
            case "turns" if entries:
                figures = turns.measure(entries, database, options.turns, options.rounds)
            case "crowd":
                figures = throughput.crowd(releases, database, *sizes)
            case "server":
                figures = server_load.measure(releases, database, *sizes, options.model_seconds)
            case "big-memory":
                figures = big_memory.measure(database, *sizes)
            case "processes" if database.name == "postgres":
                figures = throughput.processes(database, options.processes, *sizes)
            case "background":
                figures = background.measure(database, options.processes, options.shrink)
            case "saver" if database.name == "sqlite":
                figures = saver.measure(database, *sizes)
            case "safety":
                figures = {
                    name: safety.measure(entry, database, options.processes, options.increments)
                    for name, entry in entries.items()
                    if entry.peer or name == "stateline"
                }
            case _:
                continue
        record(results, section, database.name, figures)


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        type=_some_of(CONTENDERS),
        default=list(CONTENDERS),
        metavar="A,B",
        help=", ".join(CONTENDERS),
    )
    add(
        "--databases",
        type=_some_of(DATABASES),
        default=list(DATABASES),
        metavar="A,B",
        help="sqlite, postgres; scale runs on the first",
    )
    add(
        "--sections",
        type=_some_of(SECTIONS),
        metavar="A,B",
        help=f"{', '.join(MAIN_SECTIONS)}, or parts of scale: {', '.join(scale.SECTIONS)}. "
        "The default is all, or turns and imports for some of the contenders",
    )
    add("--turns", type=_at_least(1), default=500, metavar="N", help="the conversation's length (500)")
    add("--processes", type=_at_least(2), default=4, metavar="N", help="how many race, or share work (4)")
    add("--increments", type=_at_least(1), default=50, metavar="N", help="the updates of each (50)")
    add("--shrink", type=_at_least(1), default=1, metavar="N", help="divide the sizes by N, except --turns")
    add("--rounds", type=_at_least(1), default=15, metavar="N", help="the samples behind a median (15)")
    add("--model-seconds", type=float, default=0, metavar="S", help="the model's wait in a served turn (0)")
    add("--postgres", metavar="URL", help="a server to make databases on, in place of a throw-away one")
    add("--folder", type=Path, help="where the SQLite files go, in place of the temporary folder")
    add(
        "--json",
        type=Path,
        default=Path(__file__).with_name("results.json"),
        metavar="PATH",
        help="where to save the results (benchmarks/results.json)",
    )
    add("--chart", type=Path, metavar="PATH", help="draw the turns section, as .svg or .png")
    add("--load", type=Path, metavar="PATH", help="start from saved results, and measure only --sections")
    options = parser.parse_args(arguments)

    default = SECTIONS if len(options.only) == len(CONTENDERS) else SECTIONS[:2]
    chosen = options.sections or (() if options.load else default)
    chosen = {*chosen, *(scale.SECTIONS if "scale" in chosen else ())} - {"scale"}
    options.sections = [section for section in SECTIONS if section in chosen]
    if options.load and not options.load.is_file():
        parser.error(f"there is no file {options.load}")
    if options.chart and not options.load and "turns" not in chosen:
        parser.error("--chart needs the turns section")
    for folder in (options.json.parent, options.chart and options.chart.parent, options.folder):
        if folder and not folder.is_dir():
            parser.error(f"there is no folder {folder}")
    return options


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in chosen if name not in names]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return chosen

    return parse


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number, {least} or more")
        return int(text)

    return parse


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the databases are removed then too.
    main()
