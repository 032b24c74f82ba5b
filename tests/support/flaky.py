"""Makes an agent's appends fail, while its reads and the renewals of its leases go on."""

import math

from stateline import StoreError


class Flaky:
    def __init__(self, agent):
        store = agent.sessions.store
        self._append, store.append = store.append, self
        self.failures = 0
        self.mend()

    def fail(self, times=math.inf, *, after=0, landing=False):
        """Fail that many appends, once `after` more have passed. With `landing`, they are stored even so."""
        self._left, self._passing, self._landing = times, after, landing

    def mend(self):
        self.fail(0)

    async def has_failed(self, times):
        return self.failures >= times

    def __call__(self, writes):
        self._passing -= 1
        if self._passing >= 0 or not self._left:
            return self._append(writes)
        self._left -= 1
        if self._landing:
            self._append(writes)
        self.failures += 1
        raise StoreError("The disk is full.")
