"""A Pipecat pipeline with an agent in the place of its LLM. The agent speaks, calls a tool and speaks again,
and the caller cuts in. The conversation keeps the call, and only the words that were played.

So that it runs anywhere, the caller is a script and the voice is silent. For a real call, start the pipeline
with your transport's input and speech recognition, and use your own synthesis and the transport's output."""

import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from loguru import logger
from pipecat.frames.frames import (
    ProposedUserStartedSpeakingFrame,
    ProposedUserStoppedSpeakingFrame,
    TranscriptionFrame,
    TTSAudioRawFrame,
    TTSTextFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from stateline import Agent, VoiceSession, tool
from stateline.pipecat import StatelineLLMService
from stateline.testing import ScriptedModel, ToolCall

MODEL = os.environ.get("STATELINE_MODEL") or ScriptedModel(
    [
        ["Let me look.", ToolCall("find_flights", {"city": "Boston"})],
        "There is one at nine. There is one at noon. The last is at six.",
        "Nine it is.",
    ]
)


@tool
def find_flights(city: str) -> str:
    """List today's flights to a city."""
    return "09:00, 12:00, 18:00"


class SilentVoice(TTSService):
    """Stands in for speech synthesis."""

    def __init__(self):
        settings = TTSSettings(model=None, voice=None, language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, settings=settings)

    async def run_tts(self, text, context_id):
        yield TTSAudioRawFrame(bytes(self.sample_rate), self.sample_rate, 1, context_id=context_id)


class Speaker(BaseOutputTransport):
    """Stands in for a transport's output. It plays a sentence each time that the caller listens."""

    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.listening, self.played = asyncio.Event(), asyncio.Queue()

    async def listen(self):
        self.listening.set()
        return await self.played.get()

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        return True

    async def push_frame(self, frame, direction=FrameDirection.DOWNSTREAM):
        if isinstance(frame, TTSTextFrame):
            await self.listening.wait()
            self.listening.clear()
        await super().push_frame(frame, direction)
        if isinstance(frame, TTSTextFrame):
            self.played.put_nowait(frame.text)


async def say(worker, text):
    """Send the frames that speech recognition would."""
    words = TranscriptionFrame(text, "caller", "", finalized=True)
    await worker.queue_frames([ProposedUserStartedSpeakingFrame(), words, ProposedUserStoppedSpeakingFrame()])


async def main(store: Path) -> None:
    async with Agent(
        model=MODEL, instructions="You book flights.", tools=[find_flights], store=store
    ) as agent:
        llm, speaker = StatelineLLMService(VoiceSession(agent, "call-1")), Speaker()
        turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
        user, assistant = LLMContextAggregatorPair(LLMContext(), user_params=turns)
        worker = PipelineWorker(Pipeline([user, llm, SilentVoice(), speaker, assistant]))
        runner = WorkerRunner()
        await runner.add_workers(worker)
        call = asyncio.create_task(runner.run())

        await say(worker, "Flights to Boston, please.")
        print("Played:", await speaker.listen(), await speaker.listen())
        await say(worker, "Nine is good.")
        print("Played:", await speaker.listen())
        await worker.cancel()  # The caller hangs up.
        await call

        print("The conversation now:")
        for message in (await agent.get_state("call-1")).messages:
            print(f"  {message.role}: {message.text}", *["(cut off)"] * message.interrupted)


if __name__ == "__main__":
    logger.disable("pipecat")
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "calls.db")))
