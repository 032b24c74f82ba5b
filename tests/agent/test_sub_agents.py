"""A sub-agent runs in a sub-session of its parent's, and is reached only through the parent."""

import asyncio
from pathlib import Path

import pytest
from pydantic import BaseModel

from stateline import (
    Agent,
    ConflictError,
    Context,
    Event,
    ModelError,
    SessionNotFoundError,
    Sessions,
    StateValidationError,
    StoreError,
    SubAgentEvent,
    TextDelta,
    Usage,
    Wait,
    tool,
)
from stateline.models import Reply
from stateline.sessions.check import check
from stateline.stores import Query
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import FakeTime, Gate, Memory, commits, results, until, with_clock
from tests.support.openai_server import complaint


class Notes(BaseModel):
    done: list[str] = []


class Findings(BaseModel):
    text: str


def model(request):
    """ "a b/c+d" calls the tool `a`, and the sub-agent `b` with "c d". Results are answered in a list."""
    assert complaint([message.to_openai() for message in request.messages]) is None
    last, cost = request.messages[-1], Reply(usage=Usage(10, 1))
    if last.text == "down":
        return ModelError("Down.")
    if last.role == "user" and not last.text.startswith("["):
        words = (word.partition("/") for word in last.text.split())
        return [
            *(
                ToolCall(name, {"input": rest if "/" in rest else rest.replace("+", " ")} if rest else {})
                for name, _, rest in words
            ),
            cost,
        ]
    text = f"<{' '.join(message.text for message in request.messages if message.role == 'tool')}>"
    return [Findings(text=text).model_dump_json() if request.output else text, cost]


class Office:
    def __init__(self, store=":memory:", **settings):
        self.ran, self.gate, self.ids = [], Gate(), []

        def act(ctx, name):
            self.ran.append(name)
            ctx.memory.done.append(name)
            return name

        async def note(ctx: Context[Notes]):
            return act(ctx, f"note{ctx.deps or ''}{ctx.state.owner or ''}")

        async def slow(ctx: Context[Notes]):
            await self.gate.hold()
            return act(ctx, "slow")

        @tool(approval=True, approval_ttl=60)
        async def pay(ctx: Context[Notes], amount: int = 5):
            return act(ctx, f"pay{amount}")

        @tool(answer=int)
        async def ask(ctx: Context[Notes]):
            self.ids.append(ctx.call_id)
            await self.gate.hold()
            return Wait("How many?", from_user=True)

        tools = [note, slow, pay, ask]
        self.inner = Agent(Notes, model=FunctionModel(model), tools=tools, name="inner")
        self.middle = Agent(
            Notes, model=FunctionModel(model), tools=[*tools, self.inner.as_tool("inner", "")]
        )
        below = [self.middle.as_tool("mid", "Does things."), self.inner.as_tool("typed", "", output=Findings)]
        self.agent = Agent(Memory, model=FunctionModel(model), tools=below, store=store, **settings)

    async def run(self, text, **options):
        return await self.agent.run(text, session_id="s", **options)

    async def states(self, session=None):
        """The states of all sub-sessions, outer ones first."""
        found = []
        for child in await (session or self.agent.session("s")).children():
            found += [await child.get(), *await self.states(child)]
        return found

    def faults(self):
        return check(self.agent.sessions.store, "default", "s")[1]


@pytest.mark.both_databases
async def test_a_call_runs_a_turn_in_the_parents_store_with_its_owner_and_deps(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    office = Office(store)
    async with office.agent as agent:
        *events, turn = [
            e async for e in agent.stream("mid/inner/note", session_id="s", owner="ann", deps="-db-")
        ]
        assert (turn.response, turn.usage.total_tokens, turn.usage.requests) == ("<<<note-db-ann>>>", 66, 6)
        middle, inner = await office.states()
        assert (middle.memory, inner.memory) == (Notes(), Notes(done=["note-db-ann"]))
        assert inner.messages[0].text == "note" and middle.branch == f"mid:{turn.messages[2].id}"
        assert [s.id for s in await agent.sessions.list()] == ["s"] and await agent.session(
            "s"
        ).branches() == ["main"]
        assert office.faults() == [] and not Path("stateline.db").exists()
    assert [event.text for event in events if isinstance(event, TextDelta)] == [turn.response]
    below = [event.event for event in events if isinstance(event, SubAgentEvent) and event.tool == "mid"]
    assert [
        e.event.text for e in below if isinstance(e, SubAgentEvent) and isinstance(e.event, TextDelta)
    ] == ["<note-db-ann>"]


async def test_several_run_at_once_and_a_typed_output_is_the_result():
    office = Office()
    running = await office.gate.after_starting(office.run("mid/slow typed/note"))
    await until(lambda: asyncio.sleep(0, office.ran == ["note"]))
    office.gate.opened.set()
    assert sorted(results(await running)) == ["<slow>", '{"text":"<note>"}']


async def test_a_sub_agents_failure_is_an_error_that_the_model_reads():
    office = Office()
    assert results(await office.run("mid/down")) == ["Error: the tool raised ModelError: Down."]
    office.middle.max_steps = 1
    assert "ended as step_limit" in results(await office.run("mid/note"))[0]


async def test_its_tokens_count_against_the_parents_limit():
    assert (await Office(max_tokens_per_turn=30).run("mid/note")).status == "token_limit"


async def test_nesting_past_the_limit_is_an_error_that_the_model_reads():
    agent = Agent(model=FunctionModel(model), store=":memory:")
    agent.tools["me"] = agent.as_tool("me", "")
    async with agent:
        turn = await agent.run("me/" * 9 + "end")
    assert (
        turn.response
        == "<" * 6 + "Error: sub-agents may be nested 5 deep, so this one was not run." + ">" * 6
    )


@pytest.mark.both_databases
async def test_an_approval_two_levels_down_is_listed_once_and_decided_by_another_process(store):
    first, second = Office(store), Office(store)
    async with first.agent, second.agent:
        turn = await first.run("mid/inner/note+pay")
        [call] = turn.pending
        assert (turn.status, call.tool, call.via, call.kind) == (
            "waiting",
            "pay",
            ("mid", "inner"),
            "approval",
        )
        assert (await second.agent.sessions.approvals()).items == [call]
        assert not any(row.holder for row in second.agent.sessions.store.rows(Query("default", "s")))
        with pytest.raises(StateValidationError):
            await second.agent.approve("s", call.id, arguments={"amount": "all"})
        turn = await second.agent.approve("s", call.id, arguments={"amount": 3}, by="ann")
        assert (turn.status, turn.pending, turn.usage.requests) == ("done", [], 3) and turn.response.endswith(
            "pay3>>>"
        )
        assert await first.agent.approve("s", call.id, arguments={"amount": 3}) == turn
        with pytest.raises(ConflictError, match="decided otherwise"):
            await first.agent.deny("s", call.id)
        assert (first.ran, second.ran, second.faults()) == (["note"], ["pay3"], [])


async def test_two_waits_of_one_sub_agent_can_be_decided_at_once():
    office = Office()
    first, second = (await office.run("mid/pay+pay")).pending
    turns = await asyncio.gather(
        office.agent.approve("s", first.id), office.agent.deny("s", second.id, reason="No.")
    )
    assert sorted(turn.status for turn in turns) == ["done", "waiting"] and office.ran == ["pay5"]
    assert "Reason: No." in (await office.agent.get_state("s")).messages[-1].text


async def test_a_sub_agents_question_reaches_the_user_through_the_parent():
    office = Office()
    office.gate.opened.set()
    turn = await office.run("mid/inner/ask")
    assert (turn.response, turn.pending[0].id) == ("How many?", office.ids[0])
    assert results(await office.run("3")) == ["<<3>>"]


async def test_an_early_answer_reaches_a_sub_agents_running_tool():
    office = Office()
    with_clock(office.agent, early_answer=0.01)
    running = await office.gate.after_starting(office.run("mid/inner/ask"))
    assert (await office.agent.answer("s", office.ids[0], 3)).status == "waiting"
    office.gate.opened.set()
    assert (await running).response == "<<<3>>>"


@pytest.mark.parametrize("how", ["cancel", "rewind", "expire"])
async def test_what_closes_the_parents_call_closes_the_waits_below(how):
    office = Office()
    clock, session = FakeTime(office.agent), office.agent.session("s")
    [call] = (await office.run("mid/inner/pay")).pending
    fork = await session.fork("side")
    if how == "expire":
        clock.now += 61
    else:
        await (office.agent.cancel("s") if how == "cancel" else session.rewind(1))
    for branch in ("main", "side"):
        with pytest.raises(ConflictError):
            await office.agent.approve("s", call.id, branch=branch)
    assert [state.status for state in await office.states()] == ["idle", "idle"]
    assert (office.ran, await fork.children(), office.faults()) == ([], [], [])


@pytest.mark.parametrize("how", ["cancel", "rewind", "delete"])
async def test_no_call_starts_below_once_another_process_has_stopped_the_parent(store, how, monkeypatch):
    office, other = Office(store), Office(store)
    async with office.agent, other.agent:
        # The worker does not hear of other processes' commits until the sub-agent has had its chance.
        subscriptions = office.agent.sessions.ledger.subscriptions
        monkeypatch.setattr(subscriptions, "_has_work", lambda: False)
        running = await office.gate.after_starting(office.run("mid/inner/slow+note"))
        if how == "cancel":
            stopping = asyncio.create_task(other.agent.cancel("s"))
            await anext(other.agent.session("s").watch(after=3))
        else:
            stopping = asyncio.create_task(
                other.agent.session("s").rewind(1) if how == "rewind" else other.agent.sessions.delete("s")
            )
            await stopping
        office.gate.opened.set()
        await asyncio.sleep(0.2)
        monkeypatch.undo()
        await asyncio.gather(running, stopping, return_exceptions=True)
        assert "note" not in office.ran
        if how == "delete":
            assert other.agent.sessions.store.rows(Query("default")) == []
        else:
            assert [state.status for state in await other.states()] == ["idle", "idle"]


async def test_a_turn_that_the_store_failed_below_resumes_its_sub_agent(monkeypatch):
    office = Office()
    store, failed = office.agent.sessions.store, []
    append = store.append

    def failing(writes):
        if office.ran and not failed and writes[0].branch.name != "main" and writes[0].lease.holder is None:
            failed.append(True)
            raise StoreError("The connection was lost.")
        return append(writes)

    monkeypatch.setattr(store, "append", failing)
    with pytest.raises(StoreError):
        await office.run("mid/note")
    assert ((await office.agent.resume("s")).response, office.ran) == ("<<note>>", ["note"])


async def test_sub_sessions_go_with_their_branch_and_do_not_keep_a_session_from_being_pruned(store):
    office = Office(store, ttl=0)
    async with office.agent as agent, Sessions(store=store) as plain:
        await office.run("mid/note")
        await agent.session("s").fork("side")
        await office.run("mid/inner/note", branch="side")
        [child] = await plain.open("s").children()
        assert (await child.get()).memory == {"done": ["note"]}
        await agent.session("s").delete_branch("side")
        assert len(plain.store.rows(Query("default"))) == 2
        assert await agent.sessions.prune() == 1 and plain.store.rows(Query("default")) == []


async def test_an_early_answer_below_passes_the_sub_agents_guardrails_and_can_be_repeated():
    office, seen = Office(deps=lambda state: state.memory.count), []
    office.inner.guardrail("input")(lambda ctx, text: seen.append(ctx.deps) or text.replace("4111", "0"))
    with_clock(office.agent, early_answer=0.01)
    running = await office.gate.after_starting(office.run("mid/inner/ask", initial={"count": 7}))
    await office.agent.answer("s", office.ids[0], "4111")
    office.gate.opened.set()
    turn = await running
    assert (turn.response, seen) == ("<<<0>>>", [7, 7])
    assert await office.agent.answer("s", office.ids[0], "0") == turn


async def test_edited_arguments_below_are_screened_once_and_a_repeat_finds_its_turn():
    office = Office()
    office.inner.guardrail("call")(lambda ctx, name, given: {"amount": given.get("amount", 4) // 2})
    [call] = (await office.run("mid/inner/pay")).pending
    turn = await office.agent.approve("s", call.id, arguments={"amount": 8})
    assert (
        office.ran == ["pay4"] and await office.agent.approve("s", call.id, arguments={"amount": 8}) == turn
    )


async def test_a_question_from_below_passes_the_parents_guardrails():
    office = Office()
    office.gate.opened.set()
    office.agent.guardrail("output")(lambda ctx, text: text.replace("many", "few"))
    turn = await office.run("mid/inner/ask")
    assert (turn.response, turn.pending[0].question) == ("How few?", "How few?")


async def test_a_message_that_is_no_answer_closes_the_sub_sessions():
    office = Office()
    office.gate.opened.set()
    await office.run("mid/inner/ask")
    assert "stopped while it awaited" in results(await office.run("[Never mind]"))[0]
    assert [state.status for state in await office.states()] == ["idle", "idle"]


async def test_a_sub_sessions_stored_name_reaches_no_caller():
    office, heard = Office(), []
    for event in (Event.TURN_END, Event.ERROR, Event.TOOL_RESULT):
        office.middle.on(event)(lambda event: heard.append(event.branch))
    await office.run("mid/down mid/note+pay")
    children = await office.agent.session("s").children()
    copies = [await commits(await child.copy(Sessions(store=":memory:"))) for child in children]
    with pytest.raises(ConflictError, match="Fork the parent"):
        await children[0].fork("side")
    shown = [children, heard, await office.states(), copies]
    await office.agent.sessions.delete("s")
    with pytest.raises(SessionNotFoundError, match="'s', sub-session 'mid:"):
        await children[0].get()
    assert len(heard) == 3 and "\\x1f" not in repr(shown)


async def test_sub_sessions_are_in_no_search_and_their_tokens_count_once(store):
    office = Office(store)
    async with office.agent as agent:
        agent.model.fn = lambda request: model(request) if len(request.messages) == 1 else "Done."
        turn = await office.run("mid/inner/note")
        assert {hit.branch for hit in await agent.sessions.search("note")} == {"main"}
        [spent] = (await agent.sessions.usage(session_id="s")).values()
        assert (spent.total_tokens, spent.requests) == (turn.usage.total_tokens, 6) == (55, 6)
