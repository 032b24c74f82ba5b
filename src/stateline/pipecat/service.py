"""The service runs a turn for what is new in Pipecat's context, and cuts its replies to what was played."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field, fields
from itertools import dropwhile
from typing import Any, Unpack

from pipecat.frames.frames import (
    CancelFrame,
    Frame,
    InterruptionFrame,
    LLMContextFrame,
    LLMContextUserTurnFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
)
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup
from pipecat.services.llm_service import LLMService
from pipecat.services.settings import LLMSettings

from stateline.agent.inputs import RunOptions, check_options
from stateline.agent.voice import VoiceSession
from stateline.log.commit import Commit
from stateline.pipecat.playback import Playback, Utterance
from stateline.runtime.turn import TextDelta, Turn
from stateline.state.errors import SchemaError


@dataclass
class _Answer:
    """One turn, on its way to the speaker."""

    turn: str | None = None
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    utterances: list[Utterance] = field(default_factory=list)
    ended: bool = False
    talked_over: bool = False

    @property
    def is_played(self) -> bool:
        return self.ended and all(utterance.finished for utterance in self.utterances)


class StatelineLLMService(LLMService[Any]):
    """Takes the place of the LLM. `options`, such as `owner` and `deps`, go to each turn.

    The event `on_turn_ended` gets the service and each `Turn`.
    """

    def __init__(self, voice_session: VoiceSession[Any], **options: Unpack[RunOptions]) -> None:
        if not isinstance(voice_session, VoiceSession):
            raise SchemaError("StatelineLLMService takes a VoiceSession(agent, session_id).")
        check_options(options)
        # The agent has the model's settings, and Pipecat wants None for each one that a service lacks.
        unused: dict[str, Any] = {each.name: None for each in fields(LLMSettings) if each.name != "extra"}
        super().__init__(settings=LLMSettings(**unused))
        self._register_event_handler("on_turn_ended")
        self.voice_session, self._options = voice_session, options
        self._answers: list[_Answer] = []
        self._work: set[asyncio.Task[Any]] = set()
        self._seen: list[Any] | None = None
        self._speculated = self._caller_spoke = False

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        later = dropwhile(lambda each: each is not self, _flattened(self.pipeline_worker.pipeline))
        aggregator = next((each for each in later if isinstance(each, LLMAssistantAggregator)), None)
        if not aggregator:
            raise SchemaError(
                "StatelineLLMService learns what was played from the assistant aggregator."
                " Put that in the pipeline, after the transport's output."
            )
        self._aggregator, self._playback = aggregator, Playback(aggregator)

    async def cleanup(self) -> None:
        if self._work:
            await asyncio.wait(self._work)
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, InterruptionFrame | CancelFrame) and self._answers:
            answers, self._answers = self._answers, []
            for answer in answers:
                answer.talked_over = True
            self._spawn(self._cut(answers, frame))
        await super().process_frame(frame, direction)
        if not isinstance(frame, LLMContextFrame):
            await self.push_frame(frame, direction)
            if isinstance(frame, LLMContextUserTurnFrame) and not frame.speculation:
                self._caller_spoke = True
                # Pipecat sends no second context when a guess is confirmed, so these words start the turn.
                if self._speculated:
                    await self._respond(self._aggregator.context)
        elif frame.speculation:
            self._speculated = True
        else:
            await self._respond(frame.context)

    async def _respond(self, context: LLMContext) -> None:
        seen, self._seen = self._seen, list(context.messages)
        said = _new_input(self._seen, seen, caller_spoke=self._caller_spoke)
        self._speculated = self._caller_spoke = False
        if said or seen is None:  # With no input at the start of a call, the agent speaks first.
            answer = _Answer()
            self._answers = [*(each for each in self._answers if not each.is_played), answer]
            # An interruption cancels this method. The turn has a task of its own, so a tool can finish.
            await asyncio.wait([self._spawn(self._run(answer, said, set(self._work)))])

    async def _run(self, answer: _Answer, said: list[Any], earlier: set[asyncio.Task[Any]]) -> None:
        """Stream a turn, once the earlier ones are cut, so that the model sees only what was played."""
        utterance: Utterance | None = None

        async def speak(frame: Frame) -> None:
            if not answer.talked_over:
                await self.push_frame(frame)

        try:
            if earlier:
                await asyncio.wait(earlier)
            async with contextlib.aclosing(
                self.voice_session.stream(said or None, **self._options)
            ) as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        if not utterance:
                            answer.utterances.append(utterance := Utterance())
                            self._playback.queue.extend([] if answer.talked_over else [utterance])
                            await speak(LLMFullResponseStartFrame())
                        utterance.text += event.text
                        await speak(LLMTextFrame(event.text))
                    elif utterance:
                        # Synthesis holds back the last sentence until the end, so end before a tool runs.
                        utterance = None
                        await speak(LLMFullResponseEndFrame())
                    if isinstance(event, Commit) and event.turn:
                        answer.turn = event.turn
                        answer.begun.set()
                    elif isinstance(event, Turn):
                        await self._call_event_handler("on_turn_ended", event)
        finally:
            answer.ended = True
            answer.begun.set()
            if utterance:
                await speak(LLMFullResponseEndFrame())

    async def _cut(self, answers: list[_Answer], frame: Frame) -> None:
        await self._playback.stopped_by(frame)
        for answer in answers:
            await answer.begun.wait()
            if answer.turn and not answer.is_played:
                heard = " ".join(utterance.heard for utterance in answer.utterances)
                await self.voice_session.interrupted(answer.turn, heard.rstrip())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[Any]:
        async def reported() -> None:
            try:
                await work
            except Exception as error:
                await self.push_error(f"{type(error).__name__}: {error}", error)

        self._work.add(task := self.create_task(reported()))
        task.add_done_callback(self._work.discard)
        return task


def _new_input(messages: list[Any], seen: list[Any] | None, *, caller_spoke: bool) -> list[Any]:
    """What the caller and the app have added to the context. The log already has the agent's own replies."""
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    old = [at for at, message in enumerate(messages) if seen and message is seen[-1]]
    if not old:  # The app has filled or replaced the context. What was answered before must not run again.
        old = [at for at, role in enumerate(roles) if role == "assistant"]
        old += [at for at, message in enumerate(messages[:-1]) if message in (seen or ())]
        # The last message may repeat earlier words. It is a copy if it ended the context, and nobody spoke.
        if seen and not caller_spoke and roles[-1:] == ["user"] and (last := messages[-1]) == seen[-1]:
            old += [len(messages) - 1] if messages.count(last) <= seen.count(last) else []
    new = range(max(old, default=-1) + 1, len(messages))
    return [messages[at] for at in new if roles[at] in ("user", "developer", "system")]


def _flattened(processor: FrameProcessor) -> Iterator[FrameProcessor]:
    yield processor
    for inner in processor.processors:
        yield from _flattened(inner)
