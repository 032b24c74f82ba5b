"""Corrected transcripts, and replies that the caller talks over."""

import asyncio

from stateline import TextDelta, VoiceSession
from stateline.testing import ToolCall
from tests.golden.shop import chain, checkout, say, use
from tests.golden.world import PAUSE


async def voice_correction(w):
    replies = [ToolCall("charge"), "Austin.", "Boston.", "Noon.", "Houston."]
    voice = VoiceSession(w.agent(*replies, tools="charge"), "s")
    await w.see(voice.hear("To Austin", message_id="u1"))
    await w.see(voice.correct("u1", "To Austin"))
    await w.see(voice.correct("u1", "To Boston"))
    await w.see(voice.hear("When?", message_id="u2"))
    await w.see(voice.correct("u1", "To Houston"))
    await w.see(voice.correct("u2", "When then?", respond=False))


async def voice_correction_stops_a_turn(w):
    agent = w.agent(ToolCall("refund"), ["Fifty it", PAUSE], "Sixty.", tools="refund")
    voice = VoiceSession(agent, "s")
    await w.see(voice.hear("Refund fifteen", message_id="u1"))
    turn = await w.start(agent, voice.correct("u1", "Refund fifty"), until="model")
    await w.see(voice.correct("u1", "Refund sixty"))
    await w.see(turn)


async def voice_correction_in_a_flow(w):
    voice = VoiceSession(w.agent("Bye.", "Bye again.", "Bye at last.", **checkout()), "s")
    await w.see(voice.hear("Buy tea", message_id="u1"))
    await w.see(voice.correct("u1", "Buy three"))
    await w.see(voice.correct("u1", "Buy trees"))


async def voice_correction_after_a_goto(w):
    nodes = [say("ask", human_in_the_loop=True), use("route", node="special"), say("usual")]
    flow = chain(*nodes, extra=[say("special")])
    voice = VoiceSession(
        w.agent("Which?", "Special.", "Special again.", "Usual.", tools="route", flows=flow), "s"
    )
    await w.see(voice.hear(None))
    await w.see(voice.hear("Tea", message_id="u1"))
    await w.see(voice.correct("u1", "Three"))
    await voice.agent.update_state("s", goto="usual")
    await w.see(voice.correct("u1", "Trees"))


async def barge_in(w):
    agent = w.agent("At nine, noon and six.", ["Noon is", PAUSE], "Six it is.")
    voice = VoiceSession(agent, "s")
    reply = (await w.see(voice.hear("When?", message_id="u1"))).messages[-1]
    for heard in ("At nine, noon", "At nine,", "At nine, noon"):
        await voice.interrupted(reply.id, heard)
    turn = await w.start(agent, voice.hear("Noon", message_id="u2"), until="model")
    reply = (await w.see(voice.hear("No, six", message_id="u3"))).messages[-1]
    await w.see(turn)
    await voice.interrupted(reply.id, "")


async def barge_in_while_streaming(w):
    agent = w.agent(["At nine, noon", PAUSE])
    voice, reply_id = VoiceSession(agent, "s"), asyncio.Future()

    async def speak():
        async for event in voice.stream("When?", message_id="u1"):
            if isinstance(event, TextDelta) and not reply_id.done():
                reply_id.set_result(event.message_id)
        return event

    turn = await w.start(agent, speak(), until="model")
    await voice.interrupted(await reply_id, "At nine,")
    await w.see(turn)


async def voice_correction_of_words_that_steered(w):
    agent = w.agent("Bye.", "Bye again.", **checkout())
    voice = VoiceSession(agent, "s")
    first = await w.start(agent, voice.hear("Buy tea", message_id="u1"), until="charge")
    second = await w.send(agent, voice.hear("And milk", message_id="u2", on_busy="steer"))
    w.release("charge")
    await w.see(first)
    await w.see(second)
    await w.see(voice.correct("u2", "And silk"))
