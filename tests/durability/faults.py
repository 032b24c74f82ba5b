"""Faults that are put in from the outside: the product has no switch for any of them."""

import os
import signal
import threading
from dataclasses import replace
from functools import partial

from stateline import StoreError
from stateline.runtime.driver import Driver
from stateline.stores import Store, open_store


class Faulty:
    """A store that calls `fault` at one point: 0 is before its first commit, 1 after it, and so on.

    A move of its backlog counts as a commit.
    """

    def __init__(self, location, point, fault):
        store, self._left, self._fault = open_store(location), point, fault
        self._lock, self.checks_tips = threading.Lock(), getattr(store, "checks_tips", False)
        for name in (name for name in vars(Store) if not name.startswith("_")):
            setattr(self, name, getattr(store, name))
        self.append = partial(self._commit, store.append)
        if backlog := getattr(store, "backlog", None):
            self.backlog, backlog.move = backlog, partial(self._commit, backlog.move)

    def _commit(self, write, *args):
        with self._lock:
            self._pass()
            landed = write(*args)
            self._pass()
            return landed

    def _pass(self):
        self._left -= 1
        if self._left < 0:
            self._fault(first=self._left == -1)


def die(first):
    os.kill(os.getpid(), signal.SIGKILL)


def dying_in_a_batch(location, order, rng):
    """A store that, once the file `order` exists, dies during its next append of several writes."""
    store = open_store(location)
    append = store.append

    def doomed_append(writes):
        if len(writes) < 2 or not order.exists():
            return append(writes)
        order.unlink()
        threading.Timer(rng.uniform(0, 0.002), die, [True]).start()
        try:
            append(writes)
        finally:
            die(True)  # The batch may be stored by now, but none of its writers has been told.

    store.append = doomed_append
    return store


def fail_once(first):
    if first:
        raise StoreError("The connection was lost.")


def stay_down(first):
    raise StoreError("The database is down.")


def switch_off_fencing():
    """From now on, a worker in this process that has lost its lease writes as if it still had it."""
    fenced = Driver._commit

    async def commit(self, outcome, **options):
        row = await self._turn.job.ref.row()
        self._worker = replace(self._worker, token=row.holder or self._worker.token)
        return await fenced(self, outcome, **options)

    Driver._commit, Driver._catch_up = commit, lambda self: self._turn.work


def without_unknown_fields(split, new, *_):
    """In place of `Split.onto`, this makes old code drop the fields that it does not know."""
    return split.of(new)
