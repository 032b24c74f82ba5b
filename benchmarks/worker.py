"""A handle on a contender in a process of its own, so that one's garbage never taxes another."""

import contextlib
import json
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from benchmarks import environments
from benchmarks.contenders import Entry

K = TypeVar("K")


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
            env=environments.variables(entry.commit),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self._process.pid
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
            if commit := self.entry.commit:
                origin = Path(self.call("origin"))
                if not origin.is_relative_to(environments.source(commit)):
                    raise RuntimeError(f"{self.entry.label} imported {origin}, not the source of {commit}.")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()  # All that it wrote is durable, and some frameworks' threads would keep it alive.
        self._process.stdout.close()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()


@contextlib.contextmanager
def together(workers: Mapping[K, Worker]) -> Iterator[Mapping[K, Worker]]:
    """Enter workers that were all started first, so that their imports overlap."""
    with contextlib.ExitStack() as stack:
        for worker in workers.values():
            stack.push(worker)
        for worker in workers.values():
            worker.__enter__()  # One at a time, since some frameworks race to create their tables.
        yield workers


def call_all(workers: Iterable[Worker], command: str, *arguments: Any) -> list[Any]:
    """Run a command in every worker at once."""
    workers = list(workers)
    for worker in workers:
        worker.send(command, *arguments)
    return [worker.result().value for worker in workers]
