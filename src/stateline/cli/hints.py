"""Commands to suggest, spelt so that they work when pasted into the shell that ran this one."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from stateline.cli.passwords import without_password


def command(*words: str, store: str | None = None, name: str | None = None) -> str:
    line = [*_program(), *words]
    line += (
        []
        if store is None or store == os.environ.get("STATELINE_STORE")
        else ["--store", without_password(store)]
    )
    line += [] if name is None else ["--name", name]
    return subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)


def _program() -> list[str]:
    if "UV" in os.environ:  # uv puts this command on the PATH only for as long as it runs.
        if Path(sys.prefix) == Path.cwd() / ".venv":
            return ["uv" if shutil.which("uv") else os.environ["UV"], "run", "stateline"]
    elif (found := shutil.which("stateline")) and Path(found).resolve() == Path(sys.argv[0]).resolve():
        return ["stateline"]
    return [sys.argv[0]] if Path(sys.argv[0]).name == "stateline" else [sys.executable, "-m", "stateline"]
