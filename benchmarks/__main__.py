"""Run the benchmarks, and print the results as Markdown."""

import argparse
import json
import os
import platform
import signal
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks import databases, environments, imports, report, safety, scale, turns
from benchmarks.contenders import CONTENDERS
from benchmarks.databases import Database
from benchmarks.workload import Json

DATABASES = ("sqlite", "postgres")
SECTIONS = ("turns", "imports", "safety", "scale", *scale.SECTIONS)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)
    if options.load:
        print(report.markdown(json.loads(options.load.read_text())))
    else:
        _run(options)
    if options.chart:
        saved = options.load or options.json
        environments.run(True, "-m", "benchmarks.chart", str(saved.absolute()), str(options.chart.absolute()))


def _run(options: argparse.Namespace) -> None:
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "Python": platform.python_version()}
    results: Json = {"machine": machine, "contenders": options.only}
    with ExitStack() as stack:
        opened = [
            databases.SQLite(options.folder)
            if name == "sqlite"
            else stack.enter_context(databases.postgres(options.postgres))
            for name in options.databases
        ]
        machine |= {database.name: database.version for database in opened}
        try:
            for section in options.sections:
                _measure(section, opened, options, results)
        finally:  # A late failure keeps what took minutes to measure.
            options.json.write_text(json.dumps(results, indent=1) + "\n")
            print(report.markdown(results))


def _measure(section: str, opened: list[Database], options: argparse.Namespace, results: Json) -> None:
    print(f"Measuring {section}", file=sys.stderr)
    entries = {name: CONTENDERS[name] for name in options.only}
    if section == "turns":
        for database in opened:
            results.setdefault("turns", {})[database.name] = turns.measure(
                entries, database, options.turns, options.rounds
            )
    elif section == "imports":
        results["imports"] = imports.measure(entries)
    elif section == "safety":
        entries.pop("floor", None)  # It has no loop to test.
        for database in opened:
            results.setdefault("safety", {})[database.name] = {
                name: safety.measure(entry, database, options.processes, options.increments)
                for name, entry in entries.items()
            }
    else:
        pairs = scale.measure(section, opened[0], options.shrink, options.rounds)
        results.setdefault("scale", {}).setdefault(opened[0].name, []).extend(pairs)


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
        help=f"{', '.join(SECTIONS[:4])}, or parts of scale: {', '.join(scale.SECTIONS)}. "
        "The default is all, or turns and imports for some of the contenders",
    )
    add("--turns", type=_at_least(1), default=500, metavar="N", help="the conversation's length (500)")
    add("--processes", type=_at_least(2), default=4, metavar="N", help="how many race to update (4)")
    add("--increments", type=_at_least(1), default=50, metavar="N", help="the updates of each (50)")
    add("--shrink", type=_at_least(1), default=1, metavar="N", help="divide the sizes of scale by N")
    add("--rounds", type=_at_least(1), default=15, metavar="N", help="the samples behind a median (15)")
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
    add("--load", type=Path, metavar="PATH", help="print and draw saved results, and measure nothing")
    options = parser.parse_args(arguments)

    chosen = options.sections or (SECTIONS if len(options.only) == len(CONTENDERS) else SECTIONS[:2])
    chosen = {*chosen, *(scale.SECTIONS if "scale" in chosen else ())} - {"scale"}
    options.sections = [section for section in SECTIONS if section in chosen]
    if options.chart and "turns" not in chosen:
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
