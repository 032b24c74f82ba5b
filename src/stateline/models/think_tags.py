"""Separates the reasoning that some servers leave at the start of the text, between tags."""

from collections.abc import Iterator

from stateline.models.base import Reasoning

_TAGS = ("<think>", "<thought>")  # The second is Gemini's.


class ThinkTags:
    """A tag may be split across pieces. One that does not open the text is part of the answer."""

    def __init__(self) -> None:
        self.tag = ""
        self.thoughts: list[str] = []
        self.is_open = False
        self._held = ""
        self._answering = False
        self.has_answer = False

    def add(self, text: str) -> Iterator[str | Reasoning]:
        if self._answering:
            self.has_answer |= not text.isspace()
            yield text
            return
        self._held += text
        if not self.tag:
            start = self._held.lstrip()
            self.tag = next(filter(start.startswith, _TAGS), "")
            if not self.tag:
                if not any(tag.startswith(start) for tag in _TAGS):
                    yield from self.flush()
                return
            self._held, self.is_open = start.removeprefix(self.tag), True
        if self.is_open:
            yield from self._think()
        if not self.is_open:
            self._held = self._held.lstrip()
            yield from self.flush()

    def flush(self) -> Iterator[str | Reasoning]:
        """Give up the text that was held back because it might have become a tag."""
        held, self._held = self._held, ""
        if held:
            self._answering = not self.is_open
            self.has_answer = self._answering and not held.isspace()
            yield Reasoning(held) if self.is_open else held

    def _think(self) -> Iterator[Reasoning]:
        closing = self.tag.replace("<", "</")
        thought, closed, self._held = self._held.partition(closing)
        if not closed and (start := thought.rfind("<")) >= 0 and closing.startswith(thought[start:]):
            thought, self._held = thought[:start], thought[start:]
        self.is_open = not closed
        self.thoughts.append(thought)
        yield Reasoning(thought)
