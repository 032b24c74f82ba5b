"""Spells the commands that we suggest, so that they work when pasted into the user's shell."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from stateline.cli.output import without_password


def command(*words: str, store: str | None = None, name: str | None = None) -> str:
    line = [*_program(), *words]
    if store is not None and store != os.environ.get("STATELINE_STORE"):
        line += ["--store", without_password(store)]
    if name is not None:
        line += ["--name", name]
    return subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)


def _program() -> list[str]:
    if "UV" in os.environ:  # uv puts this command on the PATH only for as long as it runs.
        if Path(sys.prefix) == Path.cwd() / ".venv":
            return ["uv" if shutil.which("uv") else os.environ["UV"], "run", "stateline"]
    elif (found := shutil.which("stateline")) and Path(found).resolve() == Path(sys.argv[0]).resolve():
        return ["stateline"]
    return [sys.argv[0]] if Path(sys.argv[0]).name == "stateline" else [sys.executable, "-m", "stateline"]
