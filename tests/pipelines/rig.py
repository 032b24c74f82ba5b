"""A real Pipecat pipeline, with the example's silent voice and speaker. It needs no model and no network."""

import asyncio
import contextlib
import re

from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.turns.user_turn_strategies import EagerUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from examples.pipecat_call import SilentVoice, Speaker, say
from stateline import VoiceSession
from stateline.pipecat import StatelineLLMService

logger.disable("pipecat")


class WordByWord(FrameProcessor):
    """Reports speech as some voices do: each word by itself, in lower case and with no punctuation."""

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if not isinstance(frame, frames.TTSTextFrame):
            await self.push_frame(frame, direction)
            return
        for word in re.findall(r"\w+", frame.text.lower()):
            await self.push_frame(frames.TTSTextFrame(word, "word"))


class Call:
    def __init__(self, agent, *, context=(), by_word=False, aggregated=True, **options):
        self.llm, self.speaker = StatelineLLMService(VoiceSession(agent, "s"), **options), Speaker()
        self.listen, self.context = self.speaker.listen, LLMContext(list(context))
        params = LLMUserAggregatorParams(user_turn_strategies=EagerUserTurnStrategies())
        user, self.assistant = LLMContextAggregatorPair(self.context, user_params=params)
        voice = [SilentVoice(), *[WordByWord()] * by_word]
        pipeline = Pipeline(
            [user, Pipeline([self.llm]), *voice, self.speaker, *[self.assistant] * aggregated]
        )
        self.worker = PipelineWorker(pipeline, enable_rtvi=False)
        self.turns, self.errors, self.taken = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()
        self.llm.add_event_handler("on_turn_ended", lambda _, turn: self.turns.put_nowait(turn))
        self.llm.add_event_handler("on_error", lambda _, frame: self.errors.put_nowait(frame.error))
        self.llm.add_event_handler("on_after_process_frame", lambda _, frame: self.taken.put_nowait(frame))

    async def say(self, text):
        await say(self.worker, text)

    async def send(self, *frames):
        await self.worker.queue_frames(frames)

    async def until_taken(self, kind):
        while not isinstance(frame := await self.taken.get(), kind):
            pass
        return frame


@contextlib.asynccontextmanager
async def call(agent, **options):
    """Leaving the block hangs up."""
    made, runner = Call(agent, **options), WorkerRunner(handle_sigint=False)
    await runner.add_workers(made.worker)
    running = asyncio.create_task(runner.run())
    try:
        async with asyncio.timeout(60):
            yield made
    finally:
        await made.worker.cancel()
        await running
    assert made.errors.empty(), made.errors.get_nowait()
