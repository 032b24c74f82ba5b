"""Fallback models, the token limit, tools that end a turn, reasoning, metadata, and what each step cost."""

import pickle

import pytest

from stateline import (
    Agent,
    Context,
    Edge,
    Event,
    Flow,
    Message,
    ModelError,
    Node,
    ReasoningDelta,
    StateValidationError,
    TextDelta,
    ToolResult,
    Usage,
    tool,
)
from stateline.models import OpenAIChat, Reasoning, Reply
from stateline.sessions import archive
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.agent.helpers import Memory, Strict, commits, said
from tests.support.openai_server import OpenAIServer, fails


def stock() -> str:
    return "4 left."


def ticket(ctx: Context[Memory], count: int = 1) -> ToolResult:
    ctx.memory.count = count
    return ToolResult("Your ticket is T-1.", end_turn=True, error="Closed." if count == 9 else None)


@tool(approval=True)
def refund() -> str:
    return "Refunded."


def make(model, store=":memory:", **settings):
    return Agent(Memory, model=model, tools=[stock, ticket, refund], store=store, **settings)


@pytest.mark.parametrize(("status", "falls_back"), [(429, True), (503, True), (400, False), (401, False)])
async def test_the_next_model_answers_only_if_the_first_is_down_or_busy(status, falls_back):
    with OpenAIServer(lambda body: fails(status, "No.")) as server:
        first = OpenAIChat("m", base_url=server.url, max_retries=0)
        async with make([first, ScriptedModel(["Here."], name="second")]) as agent:
            if not falls_back:
                with pytest.raises(ModelError, match=str(status)):
                    await agent.run("Hi", session_id="s")
                return
            assert (await agent.run("Hi", session_id="s")).response == "Here."
            assert (await commits(agent.session("s")))[-1].model == "second"


async def test_a_reply_that_has_begun_is_not_asked_of_the_next_model():
    second = ScriptedModel(["Unasked."])
    agent = make([ScriptedModel([["Well, ", ModelError("Cut.")]]), second])
    with pytest.raises(ModelError, match="Cut"):
        await agent.run("Hi", session_id="s")
    assert second.requests == [] and (await agent.get_state("s")).messages[-1].interrupted


async def test_each_model_of_a_list_reads_only_its_own_reasoning():
    down = ModelError("Down.")
    first = ScriptedModel([["1", Reply(opaque="a")], down, "3", down], name="first")
    second = ScriptedModel([["2", Reply(opaque="b")], ModelError("Also down.")], name="second")
    agent = make([first, second])
    for _ in range(3):
        await agent.run("Hi", session_id="s")
    with pytest.raises(ModelError, match="Also down"):
        await agent.run("Hi", session_id="s")
    seen = [[m.opaque["data"] for m in model.requests[-1].messages if m.opaque] for model in (first, second)]
    assert seen == [["a"], ["b"]]


def test_an_empty_list_of_models_is_refused():
    with pytest.raises(ModelError, match="A model must be"):
        make([])


def spending(*parts):
    return [*parts, Reply(usage=Usage(90, 10))]


async def test_the_token_limit_ends_the_turn_before_the_next_model_call():
    agent = make(FunctionModel(lambda request: spending(ToolCall("stock"))), max_tokens_per_turn=250)
    for _ in range(2):
        turn = await agent.run("Go", session_id="s")
        assert (turn.status, turn.usage.total_tokens, turn.messages[-1].text) == (
            "token_limit",
            300,
            "4 left.",
        )


async def test_the_token_limit_counts_across_workers(store):
    failing = ScriptedModel([spending(ToolCall("stock"))] * 2 + [ModelError("Down.")])
    async with make(failing, store, max_tokens_per_turn=250) as agent:
        with pytest.raises(ModelError):
            await agent.run("Go", session_id="s")
    async with make(ScriptedModel([spending(ToolCall("stock"))]), store, max_tokens_per_turn=250) as agent:
        turn = await agent.resume("s")
    assert (turn.status, turn.usage.total_tokens) == ("token_limit", 300)


async def test_the_token_limit_counts_answers_that_were_sent_back():
    turn = await make(ScriptedModel([spending("Not JSON.")]), max_tokens_per_turn=100).run("Go", output=int)
    assert (turn.status, turn.usage.requests, turn.output) == ("token_limit", 1, None)


async def test_a_tool_can_answer_the_turn_once_the_other_calls_have_finished():
    agent, heard = make(Strict([[ToolCall("ticket"), ToolCall("stock")], "Bye."])), []
    agent.on(Event.AI_MESSAGE)(lambda event: heard.append(event.text))
    *events, turn = [event async for event in agent.stream("Help", session_id="s")]
    assert (turn.status, turn.response, turn.state.memory.count) == ("done", "Your ticket is T-1.", 1)
    assert [role for role, _ in said(turn)] == ["user", "assistant", "tool", "tool", "assistant"]
    assert [event.text for event in events if isinstance(event, TextDelta)] == heard == [turn.response]
    assert (await agent.run("Thanks", session_id="s")).response == "Bye."


@pytest.mark.parametrize("count", [9, -1], ids=["error", "unsaved"])
async def test_the_model_hears_of_a_tool_that_failed_to_answer(count):
    turn = await make(ScriptedModel([ToolCall("ticket", {"count": count}), "Sorry."])).run("Help")
    assert turn.response == "Sorry."


async def test_a_tool_answers_while_another_call_waits():
    turn = await make(ScriptedModel([[ToolCall("refund"), ToolCall("ticket")]])).run("Help")
    assert (turn.status, turn.response, len(turn.pending)) == ("waiting", "Your ticket is T-1.", 1)


async def test_a_tools_answer_is_the_typed_output():
    def count() -> ToolResult:
        return ToolResult([1, 2], end_turn=True)

    agent = Agent(model=ScriptedModel([ToolCall("count")]), tools=[count], store=":memory:")
    assert (await agent.run("Count", output=list[int])).output == [1, 2]


async def test_a_flow_goes_on_at_the_next_input_after_a_tool_has_answered():
    nodes = [
        Node("start", "trigger"),
        Node("open", "tool", tool_name="ticket", parameters={"count": 1}),
        Node("bye", "prompt", prompt="Say goodbye."),
    ]
    agent = make(
        ScriptedModel(["Bye."]), flows=Flow("f", nodes, [Edge("start", "open"), Edge("open", "bye")])
    )
    responses = [(await agent.run("Hi", session_id="s")).response for _ in range(2)]
    assert responses == ["Your ticket is T-1.", "Bye."]


@pytest.mark.parametrize("wanted", [True, False])
async def test_reasoning_is_streamed_only_on_request_and_is_no_part_of_the_answer(wanted):
    agent = make(ScriptedModel([[Reasoning("Hm."), "Yes."]]))
    *events, turn = [event async for event in agent.stream("Hi", reasoning=wanted)]
    thoughts = [event for event in events if isinstance(event, ReasoningDelta)]
    assert thoughts == [ReasoningDelta(turn.messages[-1].id, "Hm.")] * wanted and turn.response == "Yes."


async def test_a_messages_metadata_is_stored_and_exported_and_never_sent(store):
    model, message = (
        ScriptedModel(["Hello."]),
        {"role": "user", "content": "Hi", "metadata": {"from": ["u1"]}},
    )
    async with make(model, store) as agent:
        await agent.run([message], session_id="s")
    async with make(model, store) as agent:
        first, reply = (await agent.get_state("s")).messages
        assert (await archive.export(agent.session("s")))["messages"][0] == message
    assert (first.metadata, reply.metadata, model.requests[0].messages[0].metadata) == (
        {"from": ["u1"]},
        {},
        {},
    )
    assert "metadata" not in first.to_openai() and pickle.loads(pickle.dumps(first)) == first
    with pytest.raises(TypeError, match="immutable"):
        first.metadata["from"].append("u2")


async def test_metadata_must_be_an_object():
    with pytest.raises(StateValidationError, match="input.0.metadata: must be an object"):
        await make(ScriptedModel([])).run([Message("user", "Hi", metadata=["u1"])])


async def test_a_commit_says_what_its_step_cost_and_on_which_model():
    agent = make(ScriptedModel([["Hi.", Reply(usage=Usage(9, 2, 3, cache_write_tokens=4))]], name="m"))
    turn = await agent.run("Hi", session_id="s")
    *_, asked, answered = await commits(agent.session("s"))
    assert (asked.usage, asked.model, answered.model) == (None, None, "m")
    assert answered.usage == turn.usage == Usage(9, 2, 3, 1, 4)
    assert answered.note["usage"] == [9, 2, 3, 1]  # The first release reads exactly these four.
