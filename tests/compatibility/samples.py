"""Writes a small database of each kind, with what it must read as.

    uv run python -m tests.compatibility.samples format-3 [--encrypted]

Do this for a new format only, with a module `format_3` that has `fill`. Never write an old sample again.
"""

import asyncio
import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from stateline.stores.encryption.keys import VARIABLE
from tests.support.postgres import Cluster, with_params

FOLDER = Path(__file__).with_name("released")
SCHEMA = "released_sample"


async def contents(*agents):
    """Every branch's commits, and its state now and at three earlier versions."""
    found = {}
    for agent in agents:
        for summary in await agent.sessions.list():
            for branch in await agent.session(summary.id).branches():
                found[f"{agent.name}/{summary.id}/{branch}"] = await history(
                    agent.session(summary.id, branch)
                )
    return found


async def history(session):
    commits = [commit.to_json() async for commit in session.history()]
    versions = sorted({1, 2, len(commits) // 2 + 1, len(commits)})
    return {"commits": commits, "states": [(await session.get(at=version)).to_json() for version in versions]}


def main(name, *options):
    program = import_module(f"tests.compatibility.{name.replace('-', '_')}")
    if "--encrypted" in options:
        name, os.environ[VARIABLE] = f"{name}-encrypted", program.KEY

    def write(store, kind):
        text = json.dumps(asyncio.run(program.fill(store)), ensure_ascii=False, separators=(",", ":"))
        (FOLDER / f"{name}-{kind}.json").write_text(text + "\n", encoding="utf-8")

    write(str(FOLDER / f"{name}.sqlite"), "sqlite")
    with Cluster() as cluster:
        write(with_params(cluster.url, schema=SCHEMA), "postgres")
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", cluster.url], text=True)
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (FOLDER / f"{name}.sql").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
