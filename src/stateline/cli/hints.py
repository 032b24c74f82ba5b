"""Spells the commands that we suggest, so that they work when pasted into the user's shell."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from stateline.cli.output import without_password
from stateline.state.errors import MissingExtraError


def command(
    *words: str,
    branch: str = "main",
    store: str | None = None,
    name: str | None = None,
    extra: str | None = None,
) -> str:
    """Spell one of our commands. In a clone that uv runs, the command also installs `extra`."""
    line = [*_program(extra), *words]
    if branch != "main":
        line += ["--branch", branch]
    if store is not None and store != os.environ.get("STATELINE_STORE"):
        line += ["--store", without_password(store)]
    if name is not None:
        line += ["--name", name]
    return _join(line)


def with_installer(error: Exception) -> str:
    """Return an error's text. In a clone that uv runs there is no pip, so advise uv for a missing extra."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, MissingExtraError):  # A failure to load an agent quotes its cause.
        cause = cause.__cause__
    if not (isinstance(cause, MissingExtraError) and _uv_runs_clone()):
        return str(error)
    install = _join([_uv(), "sync", "--inexact", "--no-dev", "--extra", cause.extra])
    return str(error).replace(cause.command, install)


def _program(extra: str | None) -> list[str]:
    if _uv_runs_clone():  # Without --no-dev, uv would first install everything that the tests need.
        return [_uv(), "run", "--no-dev", *(["--extra", extra] if extra else []), "stateline"]
    if _uv_project():
        return [_uv(), "run", "stateline"]
    if Path(sys.argv[0]).name == "stateline":
        return [_shortest(sys.argv[0])]
    return [_shortest(sys.executable), "-m", "stateline"]


def _uv_project() -> Path | None:
    """Return the project's folder, if uv started this process and would find that project again from here."""
    environment = Path(sys.prefix)
    if "UV" in os.environ and environment.name == ".venv" and Path.cwd().is_relative_to(environment.parent):
        return environment.parent
    return None


def _uv_runs_clone() -> bool:
    project = _uv_project()
    return project is not None and (project / "src" / "stateline").is_dir()


def _uv() -> str:
    return "uv" if shutil.which("uv") else _relative(os.environ["UV"])


def _shortest(program: str) -> str:
    """Return the program's bare name if the user's shell finds it by that, and otherwise a path to it."""
    name = Path(program).name
    found = shutil.which(name)
    # uv adds the environment to the PATH only for as long as it runs. Links are not followed, since every
    # environment's Python is a link to the same file.
    if found and "UV" not in os.environ and os.path.abspath(found) == os.path.abspath(program):
        return name
    return _relative(program)


def _relative(program: str) -> str:
    """Return the path from the current folder, if that is shorter than the absolute one."""
    absolute = os.path.abspath(program)
    if Path(absolute).drive != Path.cwd().drive:
        return absolute
    folder, name = os.path.split(os.path.relpath(absolute))
    return min(absolute, os.path.join(folder or os.curdir, name), key=len)


def _join(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
