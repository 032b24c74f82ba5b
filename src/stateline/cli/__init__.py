"""The command line. `app.py` lists the commands, and `main` runs one and prints any failure as one line."""

import contextlib
import os
import sys
from collections.abc import Sequence

import typer

from stateline.cli import hints, output
from stateline.cli.app import app
from stateline.state.errors import StatelineError


def main(args: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        with output.prepared():
            status = app(args, prog_name="stateline", standalone_mode=False)
        return status or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except typer.TyperException as error:
        output.error(f"{error.format_message().rstrip('.')} (see --help)")
        return error.exit_code
    except StatelineError as error:
        output.error(hints.with_installer(error))
    except OSError as error:
        _discard_stdout()
        if not isinstance(error, BrokenPipeError):
            output.error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    return 1


def _discard_stdout() -> None:
    """Discard output that cannot be written, or Python would flush it at exit and print a second error."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
