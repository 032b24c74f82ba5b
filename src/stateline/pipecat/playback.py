"""Follows how much of each reply has been played. Text reaches the assistant aggregator as it is spoken."""

import asyncio
import contextlib
import re
from collections import deque
from dataclasses import dataclass

from pipecat.frames.frames import (
    AggregatedTextFrame,
    CancelFrame,
    Frame,
    InterruptionFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
)
from pipecat.processors.frame_processor import FrameProcessor

_STOP_SECONDS = 2
_LETTER = re.compile(r"[^\W_](?:[^\w\s]|_)*")
"""A letter or digit, with the punctuation that follows it."""


@dataclass
class Utterance:
    """The text between one pair of response frames."""

    text: str = ""
    played: str = ""
    finished: bool = False

    @property
    def heard(self) -> str:
        """The beginning of the text. Only letters are counted, since some voices report no punctuation."""
        letters, count = list(_LETTER.finditer(self.text)), len(_LETTER.findall(self.played))
        if self.finished or (count and count >= len(letters)):
            return self.text
        return self.text[: letters[count - 1].end()] if count else ""


class Playback:
    def __init__(self, aggregator: FrameProcessor) -> None:
        self.queue: deque[Utterance] = deque()
        self._playing: Utterance | None = None
        self._last_stop, self._changed = -1, asyncio.Condition()
        aggregator.add_event_handler("on_before_process_frame", self._on_frame)

    async def stopped_by(self, frame: Frame) -> None:
        """Wait until this frame has passed the speaker, since the bot talks on until then."""
        with contextlib.suppress(TimeoutError):  # A processor in between may have swallowed it.
            async with asyncio.timeout(_STOP_SECONDS), self._changed:
                await self._changed.wait_for(lambda: self._last_stop >= frame.id)
        self.queue.clear()
        self._playing = None

    async def _on_frame(self, _: FrameProcessor, frame: Frame) -> None:
        if isinstance(frame, InterruptionFrame | CancelFrame):
            self._playing, self._last_stop = None, max(frame.id, frame.broadcast_sibling_id or 0)
            async with self._changed:
                self._changed.notify_all()
        elif isinstance(frame, LLMFullResponseStartFrame):
            self._playing = self.queue.popleft() if self.queue else None
        elif self._playing and isinstance(frame, LLMFullResponseEndFrame):
            self._playing.finished, self._playing = True, None
        elif (
            self._playing
            and isinstance(frame, AggregatedTextFrame | LLMTextFrame)
            and frame.append_to_context
        ):
            self._playing.played += getattr(frame, "raw_text", None) or frame.text
