"""Writes `recorded/`. Run it against the source of the first release, da6b9c8, and never against later code.

    git worktree add ../first-release da6b9c8
    PYTHONPATH=../first-release/src python -m tests.golden.record [SCENARIO ...]

It is needed only when a scenario is added or changed. Newer code lists what it adds in `additions.py`.
"""

import logging
import sys
import tempfile

import stateline
from tests.golden.recording import RECORDED, record
from tests.golden.scenarios import SCENARIOS

if __name__ == "__main__":
    print(f"Recording {stateline.__path__[0]}")
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or SCENARIOS:
            (RECORDED / f"{name}.txt").write_text(record(SCENARIOS[name], folder), encoding="utf-8")
