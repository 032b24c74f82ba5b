"""The interpreters that children run on: this one, or one that has the peers."""

import functools
import os
import subprocess
import sys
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
}
# Without cached bytecode an import would time the compiler. No child may find a provider's key or address.
_DROPPED = ("PYTHONDONTWRITEBYTECODE", "OPENAI_", "GOOGLE_", "GEMINI_", "LANGSMITH_", "LANGCHAIN_")


def variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)} | _OFFLINE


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


def run(peer: bool, *arguments: str) -> str:
    """What Python prints when it is run with these arguments."""
    command = [python(peer), *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=variables(), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
