"""The sandbox's processes: started on demand, lent to one call at a time, and replaced when they die."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from stateline.state.values import Json

Serve = Callable[[str, str], Json]

_SIZE = 8
_START_SECONDS = 30
_INHERITED = ("SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME", "TZ")  # The child needs these, and no secrets.


class Crashed(Exception):
    """The process ended, or did not start."""


class Process:
    """A child process that runs worker.py, and exchanges lines of JSON with this one."""

    def __init__(self) -> None:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,  # A buffer has a lock, which a fork could copy while it is held.
                env=env | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Keep Ctrl-C from the child, so that the application handles it.
            )
        except OSError as error:
            raise Crashed(f"it could not start: {error}") from error
        assert self._child.stdin and self._child.stdout
        self._input, self._output = self._child.stdin, self._child.stdout
        self.ready = False

    def call(self, request: Json, serve: Serve, seconds: float) -> Json:
        """Send a request and return its reply. `serve` answers each `require` that the code makes."""
        if not self.ready:  # Starting does not count against the code's time.
            with self._deadline(_START_SECONDS):
                self.ready = self._receive()
        with self._deadline(seconds):
            self._send(request)
            while "require" in (reply := self._receive()):
                self._send(serve(*reply["require"]))
        return reply

    @contextlib.contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        # QuickJS has a time limit too, but it forbids the calls to Python that `require` needs.
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (OSError, EOFError):
            if expired.is_set():
                raise TimeoutError from None
            raise Crashed(f"its process ended with code {self.kill()}") from None
        finally:
            timer.cancel()

    def _send(self, message: Json) -> None:
        data = memoryview(json.dumps(message).encode() + b"\n")
        while data:
            data = data[self._input.write(data) :]

    def _receive(self) -> Json:
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (chunk := self._output.read(2**16)):
                raise EOFError
            line += chunk
        return json.loads(line)

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()

    def close(self) -> None:
        """Close the pipes without stopping the process."""
        self._input.close()
        self._output.close()
        self._child.poll()  # After a fork, this tells Popen that the child is not its own.


class Pool:
    def __init__(self) -> None:
        self._all: set[Process] = set()
        self._reset()
        atexit.register(self._kill_all)
        if hasattr(os, "fork"):
            # A worker ends when its input closes, so a fork must not keep a copy of any pipe.
            os.register_at_fork(
                before=lambda: self._lock.acquire(),
                after_in_parent=lambda: self._lock.release(),
                after_in_child=self._reset,
            )

    def _reset(self) -> None:
        self._lock, self._slots = threading.Lock(), threading.Semaphore(_SIZE)
        self._idle: list[Process] = []
        while self._all:
            self._all.pop().close()

    def call(self, request: Json, serve: Serve, seconds: float) -> Json:
        with self._slots:
            while True:
                process = self._take()
                reused = process.ready
                try:
                    reply = process.call(request, serve, seconds)
                except BaseException as error:
                    self._discard(process)
                    if reused and isinstance(error, Crashed):  # It may have died while idle, so retry.
                        continue
                    raise
                with self._lock:
                    self._idle.append(process)
                return reply

    def _take(self) -> Process:
        with self._lock:
            process = self._idle.pop() if self._idle else Process()
            self._all.add(process)
            return process

    def _discard(self, process: Process) -> None:
        process.kill()
        with self._lock:
            self._all.discard(process)
            process.close()

    def _kill_all(self) -> None:
        for process in list(self._all):
            process.kill()


POOL = Pool()
