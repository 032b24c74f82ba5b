"""The leases that this process holds. A thread renews them, so that a blocked event loop loses none."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from stateline.state.errors import StoreError
from stateline.stores import Backlog, Row, Store
from stateline.threads import POLL_SECONDS, Chore

T = TypeVar("T")

_RELEASE_TRIES = 120
_STALL_SECONDS = 1


@dataclass(eq=False, repr=False)
class _Held:
    """A lease that this process renews."""

    seconds: float
    renew_at: float
    users: int = 0


class Leases(Chore):
    def __init__(self, store: Store | Backlog) -> None:
        super().__init__("stateline-leases", "renew leases", POLL_SECONDS)
        self._store = store
        self._held: dict[tuple[int, str], _Held] = {}
        self._releasing: dict[tuple[int, str], int] = {}
        """The number of tries that are left for each lease that is to be released."""
        self._is_down, self._back_since = False, -math.inf
        self._reads: dict[object, float] = {}
        """When each read in progress began."""

    @contextlib.contextmanager
    def renewing(self, branch: int, holder: str, seconds: float) -> Iterator[None]:
        """Renew a lease, unless `seconds` is infinite, and keep this process from taking it over."""
        with self._lock:
            held = self._held.setdefault((branch, holder), _Held(seconds, time.monotonic() + seconds / 3))
            held.users += 1
            self._ensure_running()
        try:
            yield
        finally:
            with self._lock:
                held.users -= 1
                if not held.users:
                    del self._held[branch, holder]

    def release(self, branch: int, holder: str) -> None:
        """Make a lease lapse as soon as the store answers. This is for a turn that could not be closed."""
        with self._lock:
            self._releasing[branch, holder] = _RELEASE_TRIES
            self._ensure_running()

    def note_outage(self, read: Callable[..., T], *args: Any) -> T:
        """Call `read`, and remember when the store came back if it had been failing or stalling."""
        token, began = object(), time.monotonic()
        self._reads[token] = began
        try:
            found = read(*args)
        except StoreError:
            self._is_down = True
            raise
        finally:
            self._reads.pop(token, None)
        # A new read can succeed while an older one still waits to retry, so the older one counts too.
        oldest = min([began, *self._reads.copy().values()])
        if self._is_down or time.monotonic() - oldest > _STALL_SECONDS:
            self._is_down, self._back_since = False, time.monotonic()
            self._reads.clear()  # A read that hangs must not put off takeovers for good.
        return found

    def may_be_alive(self, row: Row, outage_grace: float) -> bool:
        """Whether a lapsed lease is this process's own, or may have lapsed only because of an outage."""
        return (row.branch.id, row.holder) in self._held or time.monotonic() < self._back_since + outage_grace

    def settle(self) -> None:
        self._releasing.clear()
        super().settle()

    def _has_work(self) -> bool:
        return bool(self._held or self._releasing)

    def _tick(self) -> None:
        now = time.monotonic()
        with self._lock:
            due = {lease: held for lease, held in self._held.items() if held.renew_at <= now}
            self._releasing = {lease: tries - 1 for lease, tries in self._releasing.items() if tries}
            released = dict.fromkeys(self._releasing, 0.0)
        if due or released:
            self._store.renew({lease: held.seconds for lease, held in due.items()} | released)
        with self._lock:
            for held in due.values():
                held.renew_at = now + held.seconds / 3
            for lease in released:
                self._releasing.pop(lease, None)
