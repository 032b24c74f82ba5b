"""Reads the user's input, typed or piped."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable, Iterator

from stateline.cli import output, render
from stateline.cli.output import Part
from stateline.state.text import decode

LEAVING = (None, "/exit", "/quit")
_CHORE_SECONDS = 0.25


class Keyboard:
    def __init__(self, chore: Callable[[], None] | None = None) -> None:
        """The `chore` is done before each line is read, and again on a thread while the line is awaited."""
        self.typed, self._chore = sys.stdin.isatty(), chore
        self._prompt: tuple[Part, ...] = ()
        if self.typed:
            with contextlib.suppress(ImportError):  # Importing readline gives `input` editing and history.
                importlib.import_module("readline")

    def read(self, *prompt: Part) -> str | None:
        """Return the next line, or None at the end of the input."""
        if not (chore := self._chore):
            return self._read(*prompt)

        def repeat() -> None:
            while not read.wait(_CHORE_SECONDS):
                chore()

        chore()
        read, thread = threading.Event(), threading.Thread(target=repeat, name="stateline-chat", daemon=True)
        self._prompt = prompt if self.typed else ()
        thread.start()
        try:
            return self._read(*prompt)
        finally:
            self._prompt = ()
            read.set()
            thread.join()

    @contextlib.contextmanager
    def above_prompt(self) -> Iterator[None]:
        """Let a chore print, and then show the prompt again with what has been typed so far."""
        if self._prompt:
            output.erase_line()
        yield
        if prompt := self._prompt:  # The line may have been entered meanwhile.
            readline = sys.modules.get("readline")
            # Until a key is pressed, some versions of readline still hold the last line.
            typed = readline.get_line_buffer() if readline else ""
            output.say(*prompt, "" if typed.endswith("\n") else typed, end="")

    def _read(self, *prompt: Part) -> str | None:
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
        while (line := self.read(*render.label("you"))) not in LEAVING:
            if line:
                if not self.typed:
                    output.row(render.label("you"), line)
                yield line
                output.say()


def is_yes(answer: str | None) -> bool:
    return (answer or "").lower() in ("y", "yes")
