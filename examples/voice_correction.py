"""A phone call in which the transcriber first hears "Austin" for "Boston". The correction replaces the
message and the agent answers the right words. Then the caller talks over that answer, so the conversation
keeps only the part that was played. The history keeps everything."""

import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from stateline import Agent, TextDelta, VoiceSession
from stateline.testing import ScriptedModel

MODEL = os.environ.get("STATELINE_MODEL") or ScriptedModel(
    ["Austin it is. Which day?", "Boston it is. We fly there at seven, at noon and at six.", "Friday, noted."]
)


async def main(store: Path) -> None:
    async with Agent(model=MODEL, instructions="You book flights by phone.", store=store) as agent:
        call = VoiceSession(agent, "call-1")

        print("Spoken: ", end="")
        async for event in call.stream("A flight to Austin, please.", message_id="utterance-1"):
            if isinstance(event, TextDelta):
                print(event.text, end="", flush=True)  # This would go to speech synthesis.

        turn = await call.correct("utterance-1", "A flight to Boston, please.")
        reply = turn.messages[-1]
        await call.interrupted(reply.id, heard=" ".join(reply.text.split()[:3]))
        turn = await call.hear("On Friday.")

        print("\nThe conversation now:")
        for message in turn.state.messages:
            print(f"  {message.role}: {message.text}", *["(cut off)"] * message.interrupted)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "calls.db")))
