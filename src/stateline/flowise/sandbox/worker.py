"""The sandbox's process. It runs as a script and imports nothing of Stateline, so that it starts quickly."""

import json
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import quickjs  # type: ignore[import-untyped]

_RUNTIME = Path(__file__).with_name("runtime.js").read_text("utf-8")
_inbox: SimpleQueue[bytes] = SimpleQueue()


def _listen() -> None:
    """Read requests on a separate thread, so that this process exits with its parent even mid-loop."""
    try:
        for line in sys.stdin.buffer:
            _inbox.put(line)
    finally:
        os._exit(0)


def _send(message: object) -> None:
    print(json.dumps(message), flush=True)


def _load(name: str, importer: str) -> str:
    """Ask the parent for a module. This is the only call that leaves the sandbox."""
    _send({"require": [json.loads(name), json.loads(importer)]})
    return _inbox.get().decode()


def _run(request: dict[str, Any]) -> dict[str, str]:
    context = quickjs.Context()
    context.set_memory_limit(request["memory"])
    context.add_callable("load", _load)
    try:
        return {"result": context.eval(_RUNTIME)(request["job"])}
    except quickjs.JSException as error:
        return {"error": str(error)}


if __name__ == "__main__":
    threading.Thread(target=_listen, daemon=True).start()
    _send(True)
    while True:
        _send(_run(json.loads(_inbox.get())))
