import asyncio
import threading

import pytest
from pydantic import BaseModel

from stateline import (
    Agent,
    Commit,
    Context,
    Message,
    ModelError,
    RemoveMessage,
    SchemaError,
    SessionNotFoundError,
    StateManager,
    StateValidationError,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Turn,
    Usage,
    iter_sync,
    run_sync,
)
from stateline.models import Reply
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, Memory, Strict, commits, results, said, unhurried
from tests.support.stored import stored_bytes


async def note(ctx: Context[Memory], item: str) -> str:
    ctx.memory.items.append(item)
    return "noted"


async def test_a_turn_with_one_tool_is_four_commits(store):
    agent = Agent(Memory, model=Strict([ToolCall("note", {"item": "a"}), "Done."]), tools=[note], store=store)
    await agent.sessions.create("s")
    turn = await agent.run("Note a", session_id="s", memory={"user": {"id": "u1"}})

    assert (turn.status, turn.response, turn.output) == ("done", "Done.", None)
    assert said(turn) == [("user", "Note a"), ("assistant", ""), ("tool", "noted"), ("assistant", "Done.")]
    assert turn.state == await agent.get_state("s")
    assert (turn.state.memory.items, turn.state.memory.user.id, turn.state.status) == (["a"], "u1", "idle")
    log = (await commits(agent.session("s")))[1:]
    assert [(c.author, c.turn) for c in log] == [
        (a, turn.id) for a in ("user", "model", "tool:note", "model")
    ]
    [listed] = [t async for t in agent.session("s").turns()]
    assert (listed.id, listed.input, listed.first_version, listed.last_version) == (turn.id, "Note a", 2, 5)


async def test_memory_reaches_the_model_only_through_instructions(store):
    model = Strict(["a", "b"])

    async def instructions(state):
        return f"Greet {state.memory.user.name}."

    agent = Agent(
        Memory, model=model, instructions=instructions, store=store, initial={"user": {"id": "secret"}}
    )
    await agent.run("Hi", session_id="s", memory={"user": {"name": "Jane"}})
    await agent.run("Hi", session_id="s", config={"instructions": "Be brief."})
    assert [request.instructions for request in model.requests] == ["Greet Jane.", "Be brief."]
    assert "secret" not in repr(model.requests)


async def test_initial_applies_once_and_without_reducers(store):
    agent = Agent(Memory, model=Strict(["a", "b", "c"]), store=store, initial={"total": 5, "items": ["x"]})
    await agent.run("1", session_id="s", memory={"total": 1})
    turn = await agent.run("2", session_id="s", initial={"total": 100})
    assert (turn.state.memory.total, turn.state.memory.items) == (6, ["x"])
    assert (await agent.run("3", initial=Memory(total=100))).state.memory == Memory(total=100)


async def test_a_required_field_may_come_with_the_first_input(store):
    class Account(BaseModel):
        id: str

    agent = Agent(Account, model=Strict(["Hello."]), store=store)
    with pytest.raises(StateValidationError, match="memory.id"):
        await agent.run("Hi", session_id="s")
    assert (await agent.run("Hi", session_id="s", memory={"id": "a1"})).state.memory.id == "a1"


@pytest.mark.parametrize(
    ("input", "options", "path"),
    [
        ("Hi", {"memory": {"count": -1}}, "memory.count"),
        ("Hi", {"memory": {"usr": {}}}, "memory.usr"),
        ("Hi", {"config": {"enabled_tools": "note"}}, "config.enabled_tools"),
        (7, {}, "input"),
        ([], {}, "input"),
        ([{"type": "video"}], {}, "input.content.0.type"),
        pytest.param("x" * 2**25, {}, "input.content", id="huge"),
    ],
)
async def test_refused_input_creates_nothing(store, input, options, path):
    agent = Agent(Memory, model=Strict([]), store=store)
    with pytest.raises(StateValidationError) as refused:
        await agent.run(input, session_id="s", **options)
    assert refused.value.paths == [path]
    assert (await agent.sessions.list()).items == []


async def test_wrong_declarations_and_options_are_named(store):
    with pytest.raises(SchemaError, match="Two tools are named 'note'"):
        Agent(model=Strict([]), tools=[note, note])
    with pytest.raises(SchemaError, match="did you mean 'queue'"):
        Agent(model=Strict([]), on_busy="que")
    with pytest.raises(TypeError, match="did you mean 'session_id'"):
        await Agent(model=Strict([]), store=store).run("Hi", sessionid="s")


async def test_input_may_be_parts_a_message_or_nothing(store):
    parts = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    agent = Agent(model=Strict(["Welcome.", "A cat.", "Yes."]), store=store)
    agent.model.stream = super(Strict, agent.model).stream  # A provider would get the instructions too.
    assert said(await agent.run(None, session_id="s")) == [("assistant", "Welcome.")]
    assert (await agent.run(parts, session_id="s")).messages[0].content == parts
    assert (await agent.run({"role": "user", "content": "Sure?", "id": "m"}, session_id="s")).messages[
        0
    ].id == "m"


async def test_another_owners_session_is_not_found(store):
    agent = Agent(model=Strict(["a", "b"]), store=store)
    await agent.run("Hi", session_id="s", owner="ann", key="k")
    for options in ({}, {"key": "k"}):
        with pytest.raises(SessionNotFoundError):
            await agent.run("Hi", session_id="s", owner="bob", **options)
    assert (await agent.run("Hi", session_id="s")).state.owner == "ann"


async def test_deps_are_never_stored(tmp_path):
    def reveal(ctx: Context) -> int:
        return len(ctx.deps)

    async def deps(state):
        return f"hunter2-{state.session_id}"

    model = Strict([ToolCall("reveal"), "ok"] * 2)
    async with Agent(model=model, tools=[reveal], deps=deps, store=tmp_path / "a.db") as agent:
        assert results(await agent.run("1", session_id="s")) == ["9"]
        assert results(await agent.run("2", session_id="s", deps="hunter2")) == ["7"]
    stored = stored_bytes(tmp_path / "a.db")
    assert b"reveal" in stored and b"hunter2" not in stored


class Verdict(BaseModel):
    refund: bool


async def test_a_wrong_output_is_sent_back_and_not_stored(store):
    model = Strict(['{"refund": "perhaps"}', '{"refund": true}'])
    turn = await Agent(model=model, store=store).run("Decide", output=Verdict)
    assert turn.output == Verdict(refund=True)
    assert "refund" in model.requests[1].messages[-1].text
    assert (len(turn.state.messages), turn.usage.requests) == (2, 2)


async def test_output_that_stays_wrong_fails_the_turn(store):
    agent = Agent(model=Strict(["no"] * 3 + ['{"value": [1]}']), store=store)
    with pytest.raises(ModelError, match="no valid output"):
        await agent.run("Decide", session_id="s", output=Verdict)
    assert said(await agent.get_state("s")) == [("user", "Decide")]
    assert (await agent.run("Count", session_id="s", output=list[int])).output == [1]


async def test_the_step_limit_is_a_status_and_leaves_no_open_call(store):
    model = Strict([ToolCall("note", {"item": "a"})] * 3 + ["ok"])
    agent = Agent(Memory, model=model, tools=[note], store=store, max_steps=3)
    turn = await agent.run("Go", session_id="s")
    assert (turn.status, results(turn)) == ("step_limit", ["noted"] * 3)
    assert (await agent.run("Stop", session_id="s")).status == "done"


async def test_usage_adds_up(store):
    used = Reply(usage=Usage(10, 2, 4))
    model = Strict([[ToolCall("note", {"item": "a"}), used], ["ok", used]])
    turn = await Agent(Memory, model=model, tools=[note], store=store).run("Go")
    assert turn.usage == Usage(20, 4, 8, 2)


async def test_no_history_limit_splits_a_call_from_its_result(store):
    two = [ToolCall("note", {"item": "a"}), ToolCall("note", {"item": "b"})]
    agent = Agent(Memory, model=Strict([two, "ok"] * 3), tools=[note], store=store)
    for _ in range(3):
        before = (await agent.run("Go", session_id="s")).state.messages
    for limit in range(1, len(before) + 3):
        model = Strict([two, "ok"])
        limited = Agent(Memory, model=model, tools=[note], store=store, history_limit=limit)
        await agent.session("s").fork(f"b{limit}")
        turn = await limited.run("Again", session_id="s", branch=f"b{limit}")
        assert limit - 2 <= len(model.requests[0].messages) <= limit
        assert [m.role for m in model.requests[1].messages[-4:]] == ["user", "assistant", "tool", "tool"]
        assert turn.state.messages[: len(before)] == before


async def test_the_model_sees_edits_to_earlier_messages(store):
    model = Strict(["a", "b"])
    agent = Agent(model=model, store=store)
    first, reply = (await agent.run("Helo", session_id="s")).messages
    await agent.update_state("s", messages=[Message("user", "Hello", id=first.id), RemoveMessage(reply.id)])
    await agent.run("There", session_id="s")
    assert said(model.requests[1]) == [("user", "Hello"), ("user", "There")]


async def test_a_failed_model_keeps_the_message_and_the_turn_can_be_resumed(store):
    agent = Agent(model=Strict([ModelError("down"), ["Half a ", ModelError("cut")], "Whole."]), store=store)
    with pytest.raises(ModelError, match="down"):
        await agent.run("Hi", session_id="s", key="k")
    state = await agent.get_state("s")
    assert (said(state), state.status) == ([("user", "Hi")], "idle")
    with pytest.raises(ModelError, match="cut"):
        await agent.run("Hi", session_id="s", key="k")
    turn = await agent.resume("s")
    assert [(m.text, m.interrupted) for m in turn.messages] == [
        ("Hi", False),
        ("Half a ", True),
        ("Whole.", False),
    ]
    assert await agent.resume("s") is None


async def test_an_empty_reply_is_not_stored(store):
    turn = await Agent(model=Strict([""]), store=store).run("Hi")
    assert (turn.status, turn.response, said(turn.state)) == ("done", "", [("user", "Hi")])


async def test_opaque_data_returns_unchanged_to_its_own_model_only(store):
    thinking = [ToolCall("note", {"item": "a"}), Reply(opaque={"signature": "abc"})]
    await Agent(Memory, model=Strict([thinking, "ok"]), tools=[note], store=store).run("Go", session_id="s")
    for name, kept in (("scripted", [{"signature": "abc"}]), ("other", [])):
        agent = Agent(Memory, model=Strict(["ok"], name=name), store=store)
        await agent.session("s").fork(name)
        await agent.run("More", session_id="s", branch=name)
        assert [m.opaque["data"] for m in agent.model.requests[0].messages if m.opaque] == kept


async def test_a_stream_tells_each_step_and_ends_with_the_turn(store):
    agent = Agent(
        Memory, model=Strict([ToolCall("note", {"item": "a"}), "All done."]), tools=[note], store=store
    )
    events = [event async for event in agent.stream("Go", session_id="s")]
    kinds = [Commit] * 3 + [ToolStarted, Commit, ToolFinished, TextDelta, TextDelta, Commit, Turn]
    assert [type(event) for event in events] == kinds
    assert [e for e in events if isinstance(e, Commit)] == await commits(agent.session("s"))
    assert (events[3].arguments, events[5].result) == ({"item": "a"}, "noted")
    assert events[6] == TextDelta(events[-1].messages[-1].id, "All ")


async def test_a_closed_stream_keeps_the_text_that_was_seen(store):
    agent = unhurried(Agent(model=Strict(["0 1 2 3 4 5 6 7 8 9", "ok"]), store=store))
    stream, seen = agent.stream("Count", session_id="s"), 0
    async for event in stream:
        if (seen := seen + isinstance(event, TextDelta)) == 4:
            break
    await stream.aclose()
    state = await Agent(model=Strict([]), store=store).get_state("s")
    assert said(state) == [("user", "Count"), ("assistant", "0 1 2 3 ")]
    assert (state.messages[1].interrupted, state.status) == (True, "idle")
    assert (await agent.run("Go on", session_id="s")).response == "ok"


async def test_a_reader_that_stalls_does_not_hold_the_session(store):
    agent = Agent(model=Strict(["one two", "next"]), store=store)
    async for event in agent.stream("Hi", session_id="s"):
        if isinstance(event, TextDelta) and event.text == "one ":
            assert (await agent.run("More", session_id="s")).response == "next"
    assert event.response == "one two"


async def test_a_stream_raises_the_turns_error(store):
    with pytest.raises(ModelError, match="down"):
        _ = [event async for event in Agent(model=Strict([ModelError("down")]), store=store).stream("Hi")]


@pytest.mark.both_databases
async def test_one_agent_serves_many_conversations_at_once(store):
    gate, arrived = Gate(), []

    async def echo(request):
        arrived.append(request)
        if len(arrived) == 50:
            gate.opened.set()
        await gate.hold()
        return request.messages[-1].text

    agent = Agent(model=FunctionModel(echo), store=store)
    turns = await asyncio.gather(*(agent.run(str(n), session_id=f"s{n}") for n in range(50)))
    assert [turn.response for turn in turns] == [str(n) for n in range(50)]


def test_blocking_code_and_repeated_loops_share_one_agent(store):
    agent = Agent(model=FunctionModel(lambda request: str(len(request.messages))), store=store)
    assert [asyncio.run(agent.run("Hi", session_id="s")).response for _ in range(2)] == ["1", "3"]
    assert list(iter_sync(agent.stream("Hi", session_id="s")))[-1].response == "5"
    threads = [threading.Thread(target=lambda: run_sync(agent.run("Hi", session_id="s"))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [m.text for m in run_sync(agent.get_state("s")).messages[7::2]] == ["7", "9", "11", "13"]


async def test_sessions_made_without_a_turn_get_the_agents_initial_and_ttl():
    initial = {"total": 5, "user": {"id": "u1"}}
    async with Agent(Memory, model=Strict([]), store=":memory:", initial=initial, ttl=0) as agent:
        merged = await agent.sessions.create(memory={"total": 1, "user": {"name": "Ann"}}, ttl=3600)
        whole = await agent.sessions.create(memory=Memory())
        await StateManager(agent.sessions).set_thread_config("thread", {})

        assert (await merged.get()).memory == Memory(total=1, user={"id": "u1", "name": "Ann"})
        assert (await whole.get()).memory == Memory()
        assert (await agent.get_state("thread")).memory == Memory(**initial)
        assert await agent.sessions.prune() == 2


async def test_text_as_the_output_type_is_the_reply_and_sends_no_schema():
    async with Agent(model=Strict(["Hello."]), store=":memory:") as agent:
        assert (await agent.run("Hi", output=str)).output == "Hello."
    assert agent.model.requests[0].output is None


async def test_whoever_finishes_a_turn_asks_for_its_type_of_answer():
    replies = [ModelError("down"), "A list, in prose.", '{"value": [1, 2]}']
    agent = Agent(model=Strict(replies), store=":memory:")
    with pytest.raises(ModelError):
        await agent.run("Count", session_id="s", key="k", output=list[int])
    await agent.resume("s")
    assert (await agent.run("Count", session_id="s", key="k", output=list[int])).output == [1, 2]
    with pytest.raises(ModelError, match="does not fit `output`"):
        await agent.run("Count", session_id="s", key="k", output=bool)
