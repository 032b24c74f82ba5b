"""A real, throw-away Temporal server on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.conftest import unavailable
from tests.support.ports import reserve_port

# No test may take a developer's own namespace, key or certificates from the shell.
for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]

_QUIET = {"TEMPORAL_VERSION_CHECK_DISABLED": "true", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}


class Temporal:
    """`temporal server start-dev` at `address`, for the length of a `with` block.

    It keeps its workflows in memory, so a restart loses them all.
    """

    def __init__(self):
        self._program = shutil.which("temporal") or unavailable("needs the program temporal")
        self._port = reserve_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="stateline-temporal-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"--headless --ip 127.0.0.1 --port {self._port} --namespace other --log-level error"
        log = self._folder / "log"
        with log.open("w") as out:
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", *options.split()],
                env=_QUIET | {"HOME": str(self._folder)},
                stdout=out,
                stderr=out,
            )
        while self.address not in log.read_text().replace("localhost", "127.0.0.1") or not self._listens():
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.02)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
