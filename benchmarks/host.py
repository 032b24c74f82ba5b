"""The process that one contender lives in. It answers each line of JSON with a result and its time."""

import asyncio
import functools
import json
import os
import pkgutil
import sys
import time
import traceback
from typing import Any

from benchmarks import durability, workload
from benchmarks.contenders.base import Contender
from benchmarks.workload import Json


class Host:
    """Its own methods are commands, and so are the contender's."""

    def __init__(self, driver: str, location: str, options: Json) -> None:
        self.make = functools.partial(pkgutil.resolve_name(driver), location, **options)
        self.contender: Contender | None = None

    async def reopen(self) -> None:
        """A new contender, with nothing cached."""
        if self.contender:
            await self.contender.close()
        self.contender = self.make()
        await self.contender.open()

    async def advance(self, session: str, first: int, last: int) -> None:
        """Play turns that are not timed. The last is an ordinary one, so that the next finds caches warm."""
        for turn in range(first, last):
            await self.contender.untimed_turn(session, turn)
        await self.contender.turn(session, last)

    async def origin(self) -> str:
        return sys.modules["stateline"].__file__

    async def load(self, *where: str) -> int:
        messages, _ = await self.contender.read(*where)
        return len(messages)

    async def stored(self, session: str) -> Json:
        messages, memory = await self.contender.read(session)
        return {"texts": list(map(self.contender.text, messages)), "memory": self.contender.plain(memory)}

    async def handed(self) -> int | None:
        return self.contender.handed

    async def sqlite_settings(self, session: str) -> list[tuple[str, int]]:
        """The journal mode and `synchronous` of each connection that a turn uses."""
        with durability.watch_sqlite() as settings:
            await self.reopen()
            await self.contender.create(session)
            await self.contender.turn(session, 1)
        return sorted(settings)

    async def increments(self, session: str, count: int) -> list[str]:
        """Returns the errors. None is retried, so that each shows."""
        answers = [await self.answer("increment", [session]) for _ in range(count)]
        return [answer["error"] for answer in answers if "error" in answer]

    async def watch_tool(self, log: str, seconds: float) -> None:
        """From now on each run of the tool adds a line to the file, and then takes this long."""

        def hook() -> None:
            with open(log, "a") as file:
                file.write("ran\n")
            time.sleep(seconds)

        workload.tool_hooks[:] = [hook]

    async def answer(self, command: str, arguments: list[Any]) -> Json:
        method = getattr(self, command, None) or getattr(self.contender, command)
        start = time.perf_counter()
        try:
            value = await method(*arguments)
        except Exception as error:
            return {"error": type(error).__name__, "traceback": traceback.format_exc()}
        return {"value": value, "ms": (time.perf_counter() - start) * 1000}


async def serve(host: Host) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a framework prints must not pass for an answer.
    for line in sys.stdin:
        print(json.dumps(await host.answer(*json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    asyncio.run(serve(Host(*json.loads(sys.stdin.readline()))))
