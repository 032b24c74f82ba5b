"""A handle on a contender in a process of its own, so that one's garbage never taxes another."""

import contextlib
import json
import subprocess
from dataclasses import dataclass
from typing import Any, Self

from benchmarks import environments
from benchmarks.contenders import Entry


@dataclass(frozen=True)
class Answer:
    value: Any = None
    ms: float = 0
    """Timed in the worker, so the pipe is not counted."""
    error: str | None = None
    traceback: str = ""


class Worker:
    def __init__(self, entry: Entry, location: str, **options: Any) -> None:
        self.entry, self.location = entry, location
        self._process = subprocess.Popen(
            [environments.python(entry.peer), "-m", "benchmarks.host"],
            cwd=environments.ROOT,
            env=environments.variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._write([entry.driver, location, entry.options | options])

    def send(self, command: str, *arguments: Any) -> None:
        self._write([command, arguments])

    def receive(self) -> Answer:
        if line := self._process.stdout.readline():
            return Answer(**json.loads(line))
        raise RuntimeError(f"The process of {self.entry.label} died.")

    def result(self) -> Answer:
        answer = self.receive()
        if answer.error:
            raise RuntimeError(f"{self.entry.label} failed:\n{answer.traceback}")
        return answer

    def call(self, command: str, *arguments: Any) -> Any:
        self.send(command, *arguments)
        return self.result().value

    def time(self, command: str, *arguments: Any) -> float:
        self.send(command, *arguments)
        return self.result().ms

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _write(self, line: object) -> None:
        print(json.dumps(line), file=self._process.stdin, flush=True)

    def __enter__(self) -> Self:
        try:
            self.call("reopen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()  # All that it wrote is durable, and some frameworks' threads would keep it alive.
        self._process.stdout.close()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
