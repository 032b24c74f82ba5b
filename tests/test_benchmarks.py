"""The benchmarks still run. Nothing here depends on a time."""

import json
from collections import Counter
from itertools import pairwise

from benchmarks.__main__ import main
from benchmarks.timing import rotated, window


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
    assert printed.count("| met") + printed.count("| missed") == 3
    assert list(tmp_path.iterdir()) == [saved]


def test_each_contender_runs_once_a_round_and_follows_each_other_equally():
    rounds = [rotated("abcdefg", round) for round in range(14)]
    assert all(sorted(order) == list("abcdefg") for order in rounds)
    assert set(Counter(pair for order in rounds for pair in pairwise(order)).values()) == {2}
