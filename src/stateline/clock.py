"""The time, and how long the runtime waits for things. Each ledger has a clock, which a test may replace."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class Clock:
    """All durations are in seconds."""

    now: Callable[[], float] = time.time
    handover: float = 2
    """How long the lease is reserved for the caller of the next queued input."""
    lapse_check: float = 0.2
    """How often a waiting caller checks whether the lease has lapsed, which no commit announces."""
    outage_grace: float = 2
    """How long live workers get to renew their leases after a database outage, before any is taken over."""
    cancel_wait: float = 5
    """How long `cancel` waits for a worker to stop, before it closes the turn itself."""
    tool_grace: float = 1
    """How long the running tools of an interrupted turn get to finish."""
    tool_cleanup: float = 2
    """How long a cancelled tool gets to clean up."""
    handler_grace: float = 3
    """How long the running handlers of a stopped turn get to finish."""
    reader_grace: float = 1
    """How long a turn waits for the reader of its stream to catch up."""
    early_answer: float = 2
    """How long `answer` waits for a tool that is still running, before it returns without the turn's end."""
    delivery_retry: float = 1
    """The first pause before a durable handler that raised is tried again. It doubles, up to ten minutes."""
    result_retry: float = 3600
    """How long a process keeps trying to store a tool's result while the database fails."""
