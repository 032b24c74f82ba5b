"""The benchmarks still run. Nothing here depends on a time."""

import json
from collections import Counter
from itertools import pairwise

import pytest

from benchmarks import environments
from benchmarks.__main__ import main
from benchmarks.results import record
from benchmarks.targets import targets
from benchmarks.timing import marks, points, rotated, timed_turns, window


def test_a_tiny_run_reports_its_rows_and_leaves_no_database(tmp_path, capsys):
    saved = tmp_path / "results.json"
    flags = "--only stateline,floor --databases sqlite --sections turns,deep-fork"
    sizes = "--turns 4 --shrink 50 --rounds 1"
    main([*flags.split(), *sizes.split(), "--folder", str(tmp_path), "--json", str(saved)])

    results = json.loads(saved.read_text())
    run = results["turns"]["sqlite"]
    assert list(run["contenders"]) == ["stateline", "floor"]
    for row in run["contenders"].values():
        assert (list(row["turn_ms"]), len(row["each_turn_ms"])) == (["4"], window(4)[-1])
        assert row["sync"] == "FULL, wal"
        assert row["bytes"] > 0
    assert [pair["key"] for pair in results["scale"]["sqlite"]] == ["deep turn", "deep read"]

    printed = capsys.readouterr().out
    assert printed.count(", met") + printed.count(", **missed**") == 3
    assert list(tmp_path.iterdir()) == [saved]


def test_the_background_section_reports_lateness_and_deliveries(tmp_path, capsys):
    flags = "--only stateline --databases sqlite --sections background --shrink 1000 --processes 2"
    main([*flags.split(), "--json", str(saved := tmp_path / "results.json")])
    run = json.loads(saved.read_text())["background"]["sqlite"]
    assert [(row["timers"], sum(row["shares"])) for row in run["timers"]] == [(2, 2), (10, 10)]
    assert [row["each"] for row in run["deliveries"] if row["rate"] > 0] == [1, 20]
    assert "Events a second" in capsys.readouterr().out


def test_the_saver_is_judged_against_sqlite_saver():
    figures = conversation(StatelineSaver=20, SqliteSaver=50)
    figures["contenders"]["SqliteSaver"]["bytes"] *= 60
    judged = verdicts({"saver": {"sqlite": figures}})
    assert list(judged.values()) == [(60, "met", ""), (2.5, "missed", "")]


def test_each_contender_runs_once_a_round_and_follows_each_other_equally():
    rounds = [rotated("abcdefg", round) for round in range(14)]
    assert all(sorted(order) == list("abcdefg") for order in rounds)
    assert set(Counter(pair for order in rounds for pair in pairwise(order)).values()) == {2}


def test_every_turn_that_the_table_or_the_chart_needs_is_timed():
    timed = timed_turns(500)
    assert all(set(window(mark)) <= timed for mark in marks(500))
    assert all(len(set(window(point)) & timed) >= 5 for point in points(500))
    assert len(timed) < 100


def test_a_commit_that_is_not_there_gives_a_reason():
    with pytest.raises(environments.Unavailable, match="git archive 0000000"):
        environments.source("0000000")


def conversation(**ms):
    rows = {
        name: {"turn_ms": {"10": each, "500": each}, "bytes": 1000, "cold_read_ms": each}
        for name, each in ms.items()
    }
    return {"turns": 500, "payload": 900, "contenders": rows}


def verdicts(results):
    return {target.name: (target.value, target.verdict, target.detail) for _, target in targets(results)}


def test_the_first_release_is_not_a_peer():
    results = {"runs": [{}]}
    record(results, "turns", "sqlite", conversation(stateline=2, burr=40, adk=90, **{"first-release": 3}))
    assert verdicts(results) == {
        "Turn 500, times faster than the first release": (1.5, "missed", ""),
        "Turn 500, times faster than the fastest peer": (20, "met", "Burr"),
        "Turn 10, times faster than the fastest peer": (20, "met, aim too", "Burr"),
    }


def test_a_later_run_replaces_what_it_measured_and_a_ratio_across_runs_says_so():
    results = {"runs": [{}]}
    record(results, "turns", "sqlite", conversation(stateline=8, floor=2, burr=40))
    results["runs"].append({})
    record(results, "turns", "sqlite", conversation(stateline=2, floor=1))
    judged = verdicts(results)
    assert judged["Turn 500, against the floor"] == (2, "met", "")
    assert judged["Turn 500, times faster than the fastest peer"] == (20, "met", "Burr, across runs")


def test_a_large_memory_is_judged_by_its_worst_shape():
    rows = [
        {"action": action, "shape": shape, "small": 1, "large": large}
        for action in ("patches", "reads", "edits")
        for shape, large in (("dict", 1), ("list", 3), ("texts", 1.2))
    ]
    run = {"bytes": {"small": 5000, "large": 1_000_000}, "rows": rows}
    assert list(verdicts({"big-memory": {"sqlite": run}}).values()) == [
        (3, verdict, "a list of small models") for verdict in ("missed", "met", "met")
    ]
