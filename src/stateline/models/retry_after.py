"""Bounds how long a provider's `Retry-After` can hold a turn."""

import time
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from httpx2 import Response

_LONGEST_WAIT = 120


async def refuse_long_waits(response: "Response") -> None:
    """Stop the SDK from retrying if any of the headers asks for a long wait."""
    headers = response.headers
    for name, per_second in ("retry-after", 1), ("retry-after-ms", 1000):
        if name in headers and _wait(headers[name]) / per_second > _LONGEST_WAIT:
            headers["x-should-retry"] = "false"


def _wait(value: str) -> float:
    """Read a number, or the seconds until a date."""
    try:
        return float(value)
    except ValueError:
        date = parsedate_tz(value)
    try:
        return mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):  # The year is beyond the calendar.
        return float("inf")
