"""Try a new prompt on stored conversations. Each is copied as it stood just before its third turn, memory
included, into a database of its own. There the new prompt answers the same input, and the two answers are
printed side by side. Production is only read. In your own evaluation, give the candidate harmless tools."""

import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from stateline import Agent
from stateline.testing import FunctionModel

OLD_PROMPT = "You work for a shop."
NEW_PROMPT = "You work for a shop. Always offer a next step."
CONVERSATIONS = {
    "jane": ["Hi.", "It is about order 7.", "It came broken.", "Thanks."],
    "omar": ["Hello.", "I ordered a lamp.", "Where is it?"],
    "mina": ["Are you open today?"],
}
MODEL = os.environ.get("STATELINE_MODEL") or FunctionModel(
    lambda request: "I see. Shall I open a ticket?" if "next step" in request.instructions else "I see."
)


async def evaluate(production: Agent, candidate: Agent) -> None:
    for summary in (await production.sessions.list()).items:
        session = production.session(summary.id)
        turns = [turn async for turn in session.turns()]
        if len(turns) < 3:
            continue
        third = turns[2]
        copy = await session.copy(candidate.sessions, at=third.first_version - 1)
        new = await candidate.run(third.input, session_id=copy.id)
        old = await session.get(at=third.last_version, last=1)
        print(f"{session.id}: {third.input}\n  old: {old.messages[0].text}\n  new: {new.response}")


async def main(folder: Path) -> None:
    production = Agent(model=MODEL, instructions=OLD_PROMPT, store=folder / "production.db")
    candidate = Agent(model=MODEL, instructions=NEW_PROMPT, store=folder / "evaluation.db")
    async with production, candidate:
        for id, inputs in CONVERSATIONS.items():  # This stands in for real traffic.
            for text in inputs:
                await production.run(text, session_id=id)
        await evaluate(production, candidate)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
