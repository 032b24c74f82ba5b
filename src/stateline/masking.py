"""The mask of the work in progress, which spans and Stateline's own log records pass through.

It is made only when something is logged or traced, so a turn that does neither pays nothing for it.
"""

import contextlib
import logging
from collections.abc import Callable
from contextvars import ContextVar

from stateline.state.mask import Mask

Source = Callable[[Mask], object]
"""A function that adds the secrets that it knows to a mask. It must not block."""

_sources: ContextVar[list[Source] | None] = ContextVar("mask_sources", default=None)
_after_error: ContextVar[Mask | None] = ContextVar("mask_after_error", default=None)


class Masking:
    """Within `with`, the current mask learns from this source too."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __enter__(self) -> None:
        self._token = _sources.set([*(_sources.get() or ()), self._source])

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):  # Whoever catches the error may log it.
            _after_error.set(None)
            _after_error.set(current_mask())
        with contextlib.suppress(ValueError):  # The garbage collector may get here in another context.
            _sources.reset(self._token)


def add_source(source: Source) -> None:
    """Add a source to the innermost `Masking`, for all of its tasks."""
    if sources := _sources.get():
        sources.append(source)


def current_mask() -> Mask:
    mask = earlier.copy() if (earlier := _after_error.get()) else Mask()
    for source in list(_sources.get() or ()):
        source(mask)
    return mask


def _mask_record(record: logging.LogRecord) -> bool:
    """A record without a secret stays as it is, so that handlers keep its arguments and its exception."""
    mask, text = current_mask(), record.getMessage()
    if (masked := mask.error(text)) != text:
        record.msg, record.args = masked, ()
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        if (masked := mask.error(trace)) != trace:
            record.exc_info, record.exc_text = None, masked
    return True


logging.getLogger("stateline").addFilter(_mask_record)
