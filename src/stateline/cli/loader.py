"""Loads the user's agent from `module:attribute` or `file.py:attribute`."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from stateline.agent.agent import Agent
from stateline.blocking import run_sync
from stateline.sessions.sessions import Sessions, move
from stateline.state.errors import StatelineError

AgentSpec = Annotated[str, typer.Argument(metavar="AGENT", help="module:attribute or file.py:attribute.")]


def load_agent(spec: str, store: str | None = None, name: str | None = None) -> Agent[Any]:
    """Import the agent, and point it at `store` and `name` if they are given."""
    source, _, attribute = spec.rpartition(":")
    if not source or not attribute.isidentifier():
        raise StatelineError(f"AGENT is module:attribute or file.py:attribute, not {spec!r}.")
    module = _module(source)
    agent = getattr(module, attribute, None)
    if not isinstance(agent, Agent):
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        hint = f" Its agents: {', '.join(agents)}." if agents else ""
        raise StatelineError(f"{source} has no Agent named {attribute!r}.{hint}")
    if store is not None or name is not None:
        agent.name = agent.name if name is None else name
        move(agent.sessions, agent.sessions.store if store is None else store, agent.name)
    return agent


@contextlib.contextmanager
def stored_agent(spec: str, store: str | None, name: str | None) -> Iterator[Agent[Any]]:
    """Load an agent to work on existing sessions. A mistyped store is an error, and not a new empty one."""
    agent = load_agent(spec, store, name)
    getattr(agent.sessions.store, "require_existing", lambda: None)()
    try:
        yield agent
    finally:
        run_sync(agent.close())


@contextlib.contextmanager
def agents_sessions(spec: str, store: str | None, name: str | None) -> Iterator[Sessions[Any]]:
    """Open the agent's sessions with its schema."""
    with stored_agent(spec, store, name) as agent:
        yield agent.sessions


def _module(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not os.path.isfile(source):
        raise StatelineError(f"There is no file {source}.")
    if not is_file and (source.startswith(".") or {"/", "\\", ":"} & set(source)):
        hint = f" (did you mean {source}.py?)" if os.path.isfile(f"{source}.py") else ""
        raise StatelineError(f"{source!r} is neither a module's name nor a .py file{hint}.")
    sys.path.insert(0, os.getcwd())  # `python -m` puts this on the path, but an installed command does not.
    try:
        return _run_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except Exception as error:
        raise StatelineError(
            f"Could not load {source}: {type(error).__name__}: {error}{_where(error)}"
        ) from error


def _run_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))  # Let the file import its neighbours, as a script can.
    # Pydantic needs the module in `sys.modules`, but a file such as types.py must not replace Python's.
    name = f"_agent_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _where(error: Exception) -> str:
    """Name the line of the user's module that failed. A syntax error's text already includes its line."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
