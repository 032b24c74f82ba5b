"""One JavaScript expression, with the limits and modules that the environment gave it."""

import importlib.util
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from stateline.flowise.sandbox.modules import Modules
from stateline.flowise.sandbox.pool import POOL, Crashed
from stateline.state import limits
from stateline.state.errors import MissingExtraError, SchemaError
from stateline.state.values import Json

MEMORY_BYTES = 256 * 2**20
# QuickJS gives all code one file name, so offset the user's line numbers to tell them from modules' lines.
_SKIPPED_LINES = 50_000


class ScriptError(Exception):
    """The code threw, broke a limit, or returned something that is not JSON."""


class Script:
    """Each `run` evaluates the expression anew in an empty context, so no call sees what another left."""

    def __init__(self, source: str, names: Mapping[str, Json]) -> None:
        if not importlib.util.find_spec("quickjs"):
            raise MissingExtraError("State declared in JavaScript", "js")
        self._source, self._names, self._milliseconds = source, names, _timeout()
        lists = [os.environ.get(f"TOOL_FUNCTION_{kind}_DEP", "") for kind in ("BUILTIN", "EXTERNAL")]
        self._allowed = {name.strip().removeprefix("node:") for name in ",".join(lists).split(",")} - {""}
        self._folder = Path.cwd()
        self._node_path = [Path(p).resolve() for p in os.environ.get("NODE_PATH", "").split(os.pathsep) if p]

    def run(self, action: str, *arguments: Json) -> Json:
        """Run one of the actions in runtime.js, and return its result."""
        job = {"source": self._source, "skip": _SKIPPED_LINES, "names": self._names}
        job |= {"action": action, "args": arguments, "longest": limits.MEMORY_BYTES}
        request = {"job": json.dumps(job), "memory": MEMORY_BYTES}
        modules = Modules(self._allowed, self._folder, self._node_path)
        try:
            reply = POOL.call(request, modules.serve, self._milliseconds / 1000)
        except TimeoutError:
            limit = f"the time limit is {self._milliseconds} ms (SANDBOX_TIMEOUT)"
            raise ScriptError(f"it timed out: {limit}") from None
        except Crashed as error:
            raise ScriptError(f"the sandbox stopped: {error}") from None
        if "error" in reply:
            raise ScriptError(self._explain(reply["error"]))
        try:
            return json.loads(reply["result"])
        except RecursionError:
            raise ScriptError(f"its result is nested more than {limits.DEPTH} levels deep") from None

    def _explain(self, error: str) -> str:
        message = error.partition("\n    at ")[0].strip().removesuffix("\nundefined")
        if message in ("null", "InternalError: out of memory"):  # QuickJS throws null if no error fits.
            message = f"it ran out of memory: the limit is {MEMORY_BYTES // 2**20} MiB"
        lines = [int(line) - _SKIPPED_LINES for line in re.findall(r"<input>:(\d{1,9})", error)]
        last = self._source.count("\n") + 1
        line = next((min(line, last) for line in lines if 0 < line <= last + 1), None)
        return f"line {line}: {message[:500]}" if line else message[:500]


def _timeout() -> int:
    text = os.environ.get("SANDBOX_TIMEOUT", "").strip() or "5000"
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise SchemaError(f"SANDBOX_TIMEOUT is a whole number of milliseconds above 0, not {text!r:.40}.")
    return int(text)
