"""A server that runs as a child process."""

import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio
from mcp import StdioServerParameters, stdio_client

from stateline.mcp import options
from stateline.mcp.connection import Endpoint, Streams
from stateline.mcp.secrets import Secrets, url_passwords
from stateline.mcp.server import Server
from stateline.state.errors import SchemaError

logger = logging.getLogger("stateline")
Argument = str | os.PathLike[str]


class StdioServer(Server):
    """An MCP server that runs as a child process.

    Args:
        command: The program and its arguments, which are run with no shell.
        env: The child's environment variables. It inherits only basic ones, such as `PATH` and `HOME`.
        cwd: Where the child runs. By default, the current folder.
        name: What errors call the server. By default, the program's name.
        connect_timeout: The seconds that the server may take to start, and again to list its tools.
        legacy: Greet the server with `initialize` at once, for an older one that fails on `server/discover`.
        elicitation: Tell the server that it may ask questions during a call.
    """

    def __init__(
        self,
        command: Sequence[Argument],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Argument | None = None,
        name: str | None = None,
        connect_timeout: float = 60,
        legacy: bool = False,
        elicitation: bool = True,
    ) -> None:
        listed = command if isinstance(command, list | tuple) else ()
        if not listed or not all(isinstance(argument, str | os.PathLike) for argument in listed):
            raise SchemaError('`command` is a list of a program and its arguments: ["python", "server.py"].')
        if not isinstance(cwd, str | os.PathLike | None):
            raise SchemaError(f"`cwd` must be a path, not {type(cwd).__name__}.")
        program, *args = [os.fspath(argument) for argument in command]
        env = options.strings(env, "env")
        # Resolve the directory now, so that a restart finds the same files.
        launch = StdioServerParameters(command=program, args=args, env=env, cwd=os.path.abspath(cwd or "."))
        secrets = Secrets([*env.values(), *url_passwords(" ".join(args))])
        name = name or os.path.basename(program)
        opener = partial(_open, launch, name, secrets)
        super().__init__(Endpoint(name, opener, secrets, connect_timeout, legacy, elicitation))


@asynccontextmanager
async def _open(
    launch: StdioServerParameters, name: str, secrets: Secrets, tail: deque[str]
) -> AsyncIterator[Streams]:
    source, sink = os.pipe()

    def read_stderr() -> None:
        with open(source, encoding="utf-8", errors="replace") as stderr:
            while line := stderr.readline(2**16):
                if line := secrets.hide(line.rstrip())[:300]:
                    tail.append(line)
                    logger.info("MCP server %r: %s", name, line)

    reader = threading.Thread(target=read_stderr, name="stateline-mcp-stderr", daemon=True)
    reader.start()
    try:
        with open(sink, "w") as errlog:
            async with stdio_client(launch, errlog) as streams:
                yield streams
    finally:
        # Wait for the end of stderr, which explains a crash. A grandchild may never close the pipe.
        with anyio.move_on_after(1, shield=True):
            while reader.is_alive():
                await anyio.sleep(0.005)
