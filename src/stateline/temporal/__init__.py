"""Runs turns on Temporal workers. Temporal picks the worker for a branch, and the log holds all the state."""

from stateline.state.errors import MissingExtraError, TemporalError

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise MissingExtraError("Running on Temporal", "temporal") from error

from stateline.temporal.client import connect
from stateline.temporal.worker import run_worker

__all__ = ["TemporalError", "connect", "run_worker"]
