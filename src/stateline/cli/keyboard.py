"""Reads the user's input, typed or piped."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

from stateline.cli import output, render
from stateline.cli.output import Part
from stateline.state.text import decode


class Keyboard:
    def __init__(self) -> None:
        self.typed = sys.stdin.isatty()
        if self.typed:
            with contextlib.suppress(ImportError):  # Importing readline gives `input` editing and history.
                importlib.import_module("readline")

    def read(self, *prompt: Part) -> str | None:
        """Return the next line, or None at the end of the input."""
        if not self.typed:
            return decode(data, "stdin").text.strip() if (data := sys.stdin.buffer.readline()) else None
        try:
            return input(output.prompt(*prompt)).strip()
        except EOFError:
            output.say()
            return None

    def answer(self, *prompt: Part) -> str | None:
        """Read a line, and echo it if it was piped, so that the output looks as if it was typed."""
        line = self.read(*prompt)
        if line is not None and not self.typed:
            output.say(*prompt, line)
        return line

    def messages(self) -> Iterator[str]:
        """Yield the user's messages until the input ends or they type /exit."""
        while (line := self.read(*render.label("you"))) not in (None, "/exit", "/quit"):
            if line:
                if not self.typed:
                    output.row(render.label("you"), line)
                yield line
                output.say()


def is_yes(answer: str | None) -> bool:
    return (answer or "").lower() in ("y", "yes")
