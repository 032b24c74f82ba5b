"""The newest known head of recently used branches. The store's row decides whether one is current."""

import threading
import weakref
from collections import OrderedDict
from functools import partial

from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.state.errors import DamageError
from stateline.stores import Row, Store


class Cache:
    def __init__(self, store: Store, limit: int) -> None:
        self._store, self._limit, self._weight = store, limit, 0
        self._heads: OrderedDict[int, tuple[Head, int]] = OrderedDict()
        self._lock = threading.Lock()
        # Use a weak reference, so that a dropped `Sessions` closes its connections without a collection.
        self._reweigh = partial(_reweigh, weakref.ref(self))

    def get(self, branch: int) -> Head | None:
        found = self._heads.get(branch)
        return found[0] if found else None

    def current(self, row: Row, cached: Head | None = None) -> Head:
        """The head that the row names. This blocks to read the commits that the cache lacks."""
        cached = cached or self.get(row.branch.id)
        try:
            # `claim` gives a session its owner.
            is_usable = cached and cached.log.branch.owner == row.branch.owner
            head = cached.following(row) if cached and is_usable else self._load(row)
        except DamageError:  # Commits from before and after a redaction may not fit together.
            head = self._load(row)
        self.put(head)
        return head

    def _load(self, row: Row) -> Head:
        return Head.load(Log.of(self._store, row.branch), row.version, row.tip)

    def put(self, head: Head) -> None:
        branch, weight = head.log.branch.id, head.weight
        with self._lock:
            old, old_weight = self._heads.get(branch, (head, 0))
            if old.version > head.version:
                return
            self._heads[branch], head.on_growth = (head, weight), self._reweigh
            self._heads.move_to_end(branch)
            self._weight += weight - old_weight
            # Keep the newest head even if it is over the limit, or each of its steps would load it again.
            while self._weight > self._limit and len(self._heads) > 1:
                self._weight -= self._heads.popitem(last=False)[1][1]

    def drop(self, branch: int) -> None:
        with self._lock:
            self._weight -= self._heads.pop(branch, (None, 0))[1]


def _reweigh(ref: weakref.ref[Cache], head: Head) -> None:
    if (cache := ref()) and cache.get(head.log.branch.id) is head:
        cache.put(head)
