import pytest

from stateline import Agent, ModelError, SchemaError, Wait, tool
from stateline.testing import ScriptedModel, ToolCall
from tests.agent.helpers import Gate, unhurried
from tests.test_examples import run

LOOK, FOUND = "Let me look.", "It is here. It ships on Monday."


def shop(*replies, find=lambda: "7", **declared):
    return unhurried(
        Agent(model=ScriptedModel(replies), tools=[tool(find, name="find", **declared)], store=":memory:")
    )


async def texts(agent):
    return [m.text + "…" * m.interrupted for m in (await agent.get_state("s")).messages]


@pytest.mark.parametrize(
    ("by_word", "played", "kept"),
    [
        (False, 0, ["…", "7"]),
        (False, 1, [LOOK, "7"]),
        (False, 2, [LOOK, "7", "It is here.…"]),
        (False, 3, [LOOK, "7", FOUND]),
        (True, 2, ["Let me…", "7"]),
        (True, 8, [LOOK, "7", "It is here. It ships…"]),
    ],
)
async def test_a_barge_in_leaves_just_what_was_played(rig, by_word, played, kept):
    agent = shop([LOOK, ToolCall("find")], FOUND, "Yes?")
    async with rig.call(agent, by_word=by_word) as call:
        await call.say("Where is it?")
        await call.turns.get()
        for _ in range(played):
            await call.listen()
        await call.say("Wait")
        await call.turns.get()
        assert await texts(agent) == ["Where is it?", *kept, "Wait", "Yes?"]
    assert ("Monday" in str(agent.model.requests[-1].messages)) == (FOUND in kept)


async def test_words_before_a_tool_are_played_while_it_runs_and_a_barge_in_lets_it_finish(rig):
    gate, ran = Gate(), []

    async def find():
        await gate.hold()
        ran.append(1)
        return "7"

    agent = shop([LOOK, ToolCall("find")], "Yes?", find=find)
    async with rig.call(agent) as call:
        await call.say("Where is it?")
        assert await call.listen() == LOOK
        await gate.reached.wait()
        commits = agent.session("s").watch(after=(await agent.get_state("s")).version)
        await call.say("Hello?")
        await anext(commits)  # The turn is told to stop.
        await commits.aclose()
        gate.opened.set()
        assert await call.listen() == "Yes?"
    assert (await texts(agent), ran) == (["Where is it?", LOOK, "7", "Hello?", "Yes?"], [1])


async def test_hanging_up_stops_a_reply_that_is_streaming_and_cuts_it(rig):
    class Slow(ScriptedModel):
        async def stream(self, request):
            yield "One. Two. Three and"
            await Gate().hold()

    agent = Agent(model=Slow([]), store=":memory:")
    async with rig.call(agent) as call:
        await call.say("Count")
        await call.listen()
    assert (await texts(agent), (await agent.get_state("s")).status) == (["Count", "One.…"], "idle")


@pytest.mark.parametrize("final", ["Find order seven", "Find order seven, no, eleven"])
async def test_a_guess_at_the_words_runs_nothing_and_the_final_words_run_once(rig, final):
    frames, ran = rig.frames, []
    agent = shop(ToolCall("find"), "Done.", "Bye.", find=lambda: ran.append(1) or "7")
    async with rig.call(agent) as call:
        guess = frames.EagerTranscriptionFrame("Find order seven", "caller", "")
        await call.send(frames.ProposedUserStartedSpeakingFrame(), guess)
        assert (await call.until_taken(frames.LLMContextFrame)).speculation
        assert (agent.model.requests, ran) == ([], [])
        words = frames.TranscriptionFrame(final, "caller", "", finalized=True)
        await call.send(words, frames.ProposedUserStoppedSpeakingFrame())
        assert await call.listen() == "Done."
        await call.say("Thanks")
        assert await call.listen() == "Bye."
    assert (await texts(agent), ran) == ([final, "", "7", "Done.", "Thanks", "Bye."], [1])


async def test_the_agent_speaks_first_and_a_replaced_context_is_not_answered_again(rig):
    frames, agent = rig.frames, shop("Hello.", "Paid.", "Still there?")
    earlier = [{"role": "user", "content": "Pay"}, {"role": "assistant", "content": "Paid."}]
    async with rig.call(agent, context=earlier, owner="jane") as call:
        await call.send(frames.LLMRunFrame())
        assert await call.listen() == "Hello."
        await call.say("Pay again")
        await call.listen()
        copies = [dict(message) for message in call.context.messages if message["role"] == "user"]
        nudge = {"role": "developer", "content": "The caller is quiet."}
        await call.send(frames.LLMMessagesUpdateFrame([*copies, nudge], run_llm=True))
        await call.listen()
    assert await texts(agent) == ["Hello.", "Pay again", "Paid.", "The caller is quiet.", "Still there?"]
    assert (await agent.get_state("s")).owner == "jane"


async def test_a_context_that_is_replaced_before_the_reply_is_played_runs_no_tool_again(rig):
    frames, ran = rig.frames, []
    agent = shop(*[ToolCall("find"), "Done."] * 2, find=lambda: ran.append(1) or "7")
    async with rig.call(agent) as call:
        await call.say("Pay")
        await call.turns.get()
        await call.until_taken(frames.LLMContextFrame)
        await call.send(frames.LLMMessagesUpdateFrame([dict(call.context.messages[0])], run_llm=True))
        await call.until_taken(frames.LLMContextFrame)
        assert ran == [1]
        await call.send(frames.LLMMessagesUpdateFrame([]))
        await call.say("Pay")  # The caller may still say the same words again.
        await call.turns.get()
    assert ran == [1, 1]


async def test_a_failure_is_an_error_frame_and_the_call_goes_on(rig):
    agent = shop(["One moment. I", ModelError("The provider is down.")], "Back.")
    async with rig.call(agent) as call:
        await call.say("Hi")
        assert "The provider is down." in await call.errors.get()
        await call.listen()
        await call.say("Hello?")
        await call.turns.get()
        assert await texts(agent) == ["Hi", "One moment.…", "Hello?", "Back."]


async def test_a_tools_question_is_spoken_and_the_next_words_answer_it(rig):
    agent = shop(ToolCall("find"), "Found.", find=lambda: Wait("Which order?", from_user=True), answer=str)
    async with rig.call(agent) as call:
        await call.say("Where is it?")
        assert (await call.turns.get()).status == "waiting"
        assert await call.listen() == "Which order?"
        await call.say("Seven")
        assert await call.listen() == "Found."
    assert await texts(agent) == ["Where is it?", "", "Which order?", "Seven", "Seven", "Found."]


async def test_mistakes_are_named(rig):
    with pytest.raises(SchemaError, match="VoiceSession"):
        rig.StatelineLLMService(shop())
    with pytest.raises(TypeError, match="did you mean 'owner'"):
        rig.Call(shop(), onwer="jane")
    async with rig.call(shop(), aggregated=False) as call:
        assert "assistant aggregator" in await call.errors.get()


def test_the_example_keeps_what_was_played(rig):
    assert run("pipecat_call").splitlines()[2:] == [
        "The conversation now:",
        "  user: Flights to Boston, please.",
        "  assistant: Let me look.",
        "  tool: 09:00, 12:00, 18:00",
        "  assistant: There is one at nine. (cut off)",
        "  user: Nine is good.",
        "  assistant: Nine it is.",
    ]
