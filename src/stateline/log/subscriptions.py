"""One thread that renews leases and notices other processes' commits, even if the event loop blocks."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass
from functools import partial

from stateline.log.head import Head
from stateline.state.errors import StatelineError
from stateline.stores import Branch, Store

logger = logging.getLogger("stateline")

Listener = Callable[[Head | None], object]
"""Gets each newer head, on any thread, and None once the branch is erased. It must not block."""

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 1
_IDLE_SECONDS = 5
_RELEASE_TRIES = 120


@dataclass
class _Watched:
    branch: Branch
    version: int
    listeners: tuple[Listener, ...] = ()
    retry_at: float = 0


class Monitor:
    def __init__(self, store: Store, fetch: Callable[[Branch], Head | None]) -> None:
        self._store, self._fetch = store, fetch
        self._watched: dict[int, _Watched] = {}
        self._leases: dict[
            tuple[int, str, object], tuple[float, float]
        ] = {}  # Its seconds, and when it is due.
        self._lost: dict[tuple[int, str], int] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._busy = threading.Lock()

    @contextlib.contextmanager
    def listening(self, head: Head, listener: Listener) -> Iterator[None]:
        branch = head.log.branch
        with self._lock:
            watched = self._watched.setdefault(branch.id, _Watched(branch, head.version))
            watched.version = min(watched.version, head.version)
            watched.listeners += (listener,)
            self._start()
        try:
            yield
        finally:
            with self._lock:
                watched.listeners = tuple(other for other in watched.listeners if other is not listener)
                if not watched.listeners:
                    del self._watched[branch.id]

    @contextlib.contextmanager
    def renewing(self, branch: int, holder: str, seconds: float) -> Iterator[None]:
        key = branch, holder, object()
        with self._lock:
            self._leases[key] = seconds, time.monotonic() + seconds / 3
            self._start()
        try:
            yield
        finally:
            with self._lock:
                del self._leases[key]

    def release(self, branch: int, holder: str) -> None:
        """Let a lease lapse as soon as the store answers, for a turn that could not be closed."""
        with self._lock:
            self._lost[branch, holder] = _RELEASE_TRIES
            self._start()

    def publish(self, branch: int, head: Head | None) -> None:
        if watched := self._watched.get(branch):
            watched.version = head.version if head else watched.version
            for listener in watched.listeners:
                listener(head)

    def settle(self) -> None:
        """Wait for the store call in progress, so that it does not reopen a store that is being closed."""
        self._lost.clear()
        with self._busy:
            pass

    def _start(self) -> None:
        if not self._thread:
            run = partial(Context().run, self._run)  # Some Pythons would give it its starter's context.
            self._thread = threading.Thread(target=run, name="stateline-monitor", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        last_used = time.monotonic()
        while True:
            with self._lock:
                if idle := not (self._watched or self._leases or self._lost):
                    if time.monotonic() > last_used + _IDLE_SECONDS:
                        self._thread = None
                        return
                else:
                    last_used = time.monotonic()
            try:
                time.sleep(_POLL_SECONDS) if idle else self._tick()
            except StatelineError as error:
                logger.warning("Could not renew leases or check for commits: %s", error)
                time.sleep(0.25)
            except Exception:  # A store of the user's; leases must outlive its bugs.
                logger.exception("Could not renew leases or check for commits")
                time.sleep(0.25)

    def _tick(self) -> None:
        with self._busy:
            self._renew()
            watched = dict(self._watched)
            versions = self._store.poll(list(watched), _POLL_SECONDS)
            for id, one in watched.items():
                if id in self._watched and versions.get(id, one.version + 1) > one.version:
                    self._catch_up(one)
        time.sleep(0)  # Locks are not fair: let `settle` in.

    def _catch_up(self, watched: _Watched) -> None:
        """A branch that cannot be read must not keep the others waiting."""
        if time.monotonic() < watched.retry_at:
            return
        try:
            self.publish(watched.branch.id, self._fetch(watched.branch))
        except StatelineError as error:
            logger.warning("Could not read new commits of session %r: %s", watched.branch.session, error)
            watched.retry_at = time.monotonic() + _RETRY_SECONDS

    def _renew(self) -> None:
        now = time.monotonic()
        with self._lock:
            due = {key: seconds for key, (seconds, when) in self._leases.items() if when <= now}
            self._lost = {key: tries - 1 for key, tries in self._lost.items() if tries}
            lost = list(self._lost)
        if due or lost:
            self._store.renew({key[:2]: seconds for key, seconds in due.items()} | dict.fromkeys(lost, 0.0))
        with self._lock:
            self._leases |= {key: (s, now + s / 3) for key, s in due.items() if key in self._leases}
            self._lost = {key: tries for key, tries in self._lost.items() if key not in lost}
