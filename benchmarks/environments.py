"""The interpreters that children run on: this one, or one that has the peers. Also old releases' source."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks" / "peers"

_OFFLINE = {
    "BURR_TELEMETRY_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "NO_PROXY": "127.0.0.1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
# Without cached bytecode an import would time the compiler. No child may find a provider's key or address.
_DROPPED = (
    "PYTHONDONTWRITEBYTECODE",
    "OPENAI_",
    "GOOGLE_",
    "GEMINI_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "LOGFIRE_",
    "PYDANTIC_AI_",
    "STATELINE_",
)


class Unavailable(Exception):
    """A contender cannot run here, for the reason in the message."""


def variables(commit: str | None = None) -> dict[str, str]:
    """With a commit, a child imports Stateline from that commit's source."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    return kept | _OFFLINE | ({"PYTHONPATH": str(source(commit))} if commit else {})


@functools.cache
def source(commit: str) -> Path:
    """Unpack the commit's `src` into a folder that lasts until this process ends."""
    try:
        archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"`git archive {commit}` failed. It needs a clone with the full history.") from None
    folder = Path(tempfile.mkdtemp(prefix="stateline-release-"))
    atexit.register(shutil.rmtree, folder)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"


def revision() -> str:
    """The working tree's commit, with "-dirty" if it has changes."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


@functools.cache
def python(peer: bool) -> str:
    """The peers' environment is made on first use, on the same Python as Stateline's."""
    if not peer:
        return sys.executable
    venv = PEERS / ".venv"
    subprocess.run(
        ["uv", "sync", "--quiet", "--project", PEERS, "--python", sys.executable],
        env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(venv), "VIRTUAL_ENV": str(venv)},
        check=True,
    )
    return str(venv / "bin" / "python")


def run(peer: bool, *arguments: str, commit: str | None = None) -> str:
    """What Python prints when it is run with these arguments."""
    command = [python(peer), *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=variables(commit), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
