"""After an outage, a process gives live workers time to renew their leases before it takes a turn over."""

from types import SimpleNamespace

import pytest

from stateline.log import leases as module
from stateline.log.leases import Leases

GRACE = 5
LAPSED = SimpleNamespace(branch=SimpleNamespace(id=1), holder="another worker")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize(("waited", "is_outage"), [(0.1, False), (30, True)])
def test_a_read_that_overtakes_a_stalled_one_notices_the_outage(clock, waited, is_outage):
    leases = Leases(None)

    def older_read():
        clock.now += waited
        leases.note_outage(list)  # The database is back, and a new read succeeds at once.
        return leases.may_be_alive(LAPSED, GRACE)

    assert leases.note_outage(older_read) == is_outage


def test_a_read_that_hangs_puts_takeovers_off_only_once(clock):
    leases = Leases(None)

    def hanging_read():
        for _ in range(3):
            clock.now += GRACE + 1
            leases.note_outage(list)
            yield leases.may_be_alive(LAPSED, GRACE)

    assert leases.note_outage(list, hanging_read()) == [True, False, False]
