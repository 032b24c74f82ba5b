import re
from pathlib import Path

from tests.durability.chaos import report

ROOT = Path(__file__).parents[2]


def test_every_test_that_the_guarantees_name_exists():
    page = (ROOT / "docs" / "guarantees.md").read_text("utf-8")
    named = re.findall(r"\[`(test_\w+)`\]\(\.\./(tests/[\w/]+\.py)\)", page)
    assert len(named) == page.count("`test_") > 0
    assert [name for name, file in named if f"def {name}(" not in (ROOT / file).read_text("utf-8")] == []


def test_the_chaos_run_prints_the_rows_of_the_table_in_the_guarantees():
    page = (ROOT / "docs" / "guarantees.md").read_text("utf-8")
    table = page.partition("| | Postgres | SQLite |\n|---|---|---|\n")[2].partition("\n\n")[0]
    printed = report({}, [])
    assert re.findall(r"(?m)^\| (.+?) \|", table) == re.findall(r"(?m)^\| (.+?) \|", printed) != []
