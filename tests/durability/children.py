"""Real processes that start in milliseconds, by forking from a server that has done the imports."""

import asyncio
import multiprocessing
import os
import signal

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *("pytest", "tests.durability.world", "tests.durability.traffic"),
        # These load on first use, which would cost each child several times what its work does.
        *(f"stateline.stores.postgres{part}" for part in ("", ".notify", ".pool", ".url")),
        *("stateline.temporal", "stateline.sessions.redaction", "snowballstemmer"),
        *(f"cryptography.hazmat.primitives.{part}" for part in ("ciphers.aead", "kdf.hkdf")),
    ]
)


class Child:
    """Runs `await main(*args)` in a new process."""

    def __init__(self, main, *args):
        self._outcome, sender = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run, args=(sender, main, args), daemon=True)
        self._process.start()
        sender.close()

    @property
    def alive(self):
        return self._process.is_alive()

    async def result(self):
        """What `main` returned or raised. None if the process was killed."""
        while not self._outcome.poll():
            await asyncio.sleep(0.005)
        try:
            outcome = self._outcome.recv()
        except EOFError:
            self._process.join()
            assert self._process.exitcode == -signal.SIGKILL, "a child failed: see its stderr"
            return None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def freeze(self):
        os.kill(self._process.pid, signal.SIGSTOP)

    def wake(self):
        os.kill(self._process.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()


def _run(sender, main, args):
    try:
        outcome = asyncio.run(main(*args))
    except Exception as error:
        outcome = error
    sender.send(outcome)
