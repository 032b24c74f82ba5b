"""Past a token budget, the model's window starts from a summary. Nothing else changes."""

import asyncio

import pytest

from stateline import (
    Agent,
    Compaction,
    ContextOverflowError,
    Event,
    Message,
    ModelError,
    RemoveMessage,
    SchemaError,
    ToolResult,
    tool,
)
from stateline.prompts.conversation import SUMMARY
from stateline.prompts.sizes import tokens
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, until
from tests.support import airline
from tests.support.openai_server import OpenAIServer

FILLER = " and so on" * 20


def lookup(item: str) -> ToolResult:
    return ToolResult(f"{item} is in stock{FILLER}", memory={"last": item})


@tool(approval=True)
def refund() -> str:
    return "Refunded in full."


class Talker:
    """Calls a tool for each message, and writes numbered summaries."""

    def __init__(self, limit=None):
        self.limit, self.asked, self.summarised, self.while_summarising = limit, [], [], None

    async def __call__(self, request):
        if self.limit and sum(map(tokens, request.messages)) > self.limit:
            raise ContextOverflowError("Too long.")
        last = request.messages[-1]
        if request.instructions.startswith("Summarise"):
            self.summarised.append(last.text)
            if self.while_summarising:
                await self.while_summarising()
            return f"Summary {len(self.summarised)}."
        self.asked.append(request.messages)
        if last.role == "tool" or last.text.startswith("["):
            return f"Done{FILLER}"
        return ToolCall("refund") if last.text == "refund" else ToolCall("lookup", {"item": last.text})

    def agent(self, store=":memory:", compaction=600, **settings):
        tools = [lookup, refund]
        return Agent(model=FunctionModel(self), tools=tools, store=store, compaction=compaction, **settings)


async def talk(agent, turns, start=0, **options):
    return [await agent.run(f"item{n}", session_id="s", **options) for n in range(start, start + turns)][-1]


async def compactions(agent, branch="main"):
    return [commit async for commit in agent.session("s", branch).history() if commit.author == "compaction"]


async def test_the_window_stays_in_budget_and_the_log_keeps_everything(store):
    talker = Talker()
    async with talker.agent(store) as agent:
        turn = await talk(agent, 20)
        commits = await compactions(agent)
    assert max(sum(map(tokens, messages)) for messages in talker.asked) <= 600 + 20
    assert len(turn.state.messages) == 80 and len(turn.messages) == 4
    assert turn.state.memory == {"last": "item19"}
    assert 3 <= len(commits) == len(talker.summarised) <= 8
    assert all(change.path[0] == "summary" for commit in commits for change in commit.changes)
    assert not any(commit.messages for commit in commits)

    first, second, *rest = talker.asked[-1]
    assert first.text == f"{SUMMARY}\nSummary {len(commits)}." and second.role == "user"
    assert "Summary 1." in talker.summarised[1]
    told = "".join(talker.summarised) + "".join(message.text for message in rest)
    assert [told.count(f"item{n} is in stock") for n in range(20)] == [1] * 20

    async with talker.agent(store, compaction=None) as restarted:
        await talk(restarted, 1, start=20)
    assert talker.asked[-1][:2] == [first, second]


async def test_a_call_that_awaits_approval_stays_in_the_window_with_its_result():
    talker = Talker()
    agent = talker.agent()
    [call] = (await agent.run("refund", session_id="s")).pending
    await talk(agent, 12)
    assert len(talker.summarised) > 1 and "awaiting approval" in talker.asked[-1][2].text

    await agent.approve("s", call.id)
    _, reply, result, *_ = talker.asked[-1]
    assert (reply.tool_calls[0].name, result.text) == ("refund", "Refunded in full.")

    await talk(agent, 12, start=12)
    assert "".join(talker.summarised).count("Refunded in full.") == 1
    assert not any(message.name == "refund" for message in talker.asked[-1])


async def test_a_long_import_is_summarised_in_parts_and_keeps_its_system_message():
    talker = Talker()
    agent = talker.agent()
    said = [Message(role, f"{role} {n}{FILLER}") for n in range(40) for role in ("user", "assistant")]
    await agent.sessions.create("s", messages=[Message("system", "Be kind."), *said])
    await talk(agent, 1)
    assert len(talker.summarised) >= 7 and max(map(len, talker.summarised)) < 600 * 4 + 200
    assert [message.text[:10] for message in talker.asked[0][:2]] == ["Be kind.", SUMMARY[:10]]


async def test_parts_shrink_until_the_model_can_read_them():
    talker = Talker(limit=900)
    agent = talker.agent(compaction=3000)
    said = [Message(role, f"{role} {n}{FILLER}") for n in range(60) for role in ("user", "assistant")]
    await agent.sessions.create("s", messages=said)
    assert (await talk(agent, 1)).status == "done"
    assert talker.summarised[0].startswith("user: user 0")


async def test_one_huge_old_message_is_cut_for_the_summary_alone():
    talker = Talker()
    agent = talker.agent()
    await agent.sessions.create(
        "s", messages=[Message("user", "x" * 100_000), Message("assistant", "Noted.")]
    )
    turn = await talk(agent, 1)
    assert len(talker.summarised[0]) < 2500 and talker.summarised[0].endswith("assistant: Noted.")
    assert len(turn.state.messages[0].text) == 100_000


async def test_the_request_and_the_newest_step_are_never_summarised():
    talker = Talker()
    await talker.agent(compaction=10).run("x" * 1000, session_id="s")
    assert talker.summarised == [] and len(talker.asked[-1]) == 3


async def test_a_context_overflow_compacts_and_asks_again():
    talker = Talker(limit=900)
    assert (await talk(talker.agent(compaction=100_000), 20)).status == "done"
    assert talker.summarised
    assert (await talk(talker.agent(compaction=None), 20)).status == "done"
    with pytest.raises(ContextOverflowError):
        await talker.agent().run("x" * 10_000)


@pytest.mark.parametrize("reply", [ModelError("Down."), " "], ids=["error", "empty"])
async def test_a_failed_summary_is_reported_once_and_the_turn_goes_on(reply):
    talker, errors = Talker(), []
    agent = talker.agent(compaction=Compaction(300, model=FunctionModel(lambda request: reply)))
    await talk(agent, 3)
    agent.on(Event.ERROR)(errors.append)
    turn = await talk(agent, 1, start=3)
    assert turn.status == "done" and len(talker.asked[-1]) == 15
    assert [type(event.error) for event in errors] == [ModelError] and await compactions(agent) == []


async def test_changing_a_summarised_message_discards_the_summary():
    talker = Talker()
    agent = talker.agent()
    first = (await talk(agent, 8)).state.messages[:4]
    await agent.update_state("s", messages=[RemoveMessage(message.id) for message in first])
    talker.summarised.clear()
    await talk(agent, 1, start=8)
    assert talker.summarised[0].startswith("user: item1") and "item0" not in "".join(talker.summarised)


async def test_a_summary_of_messages_that_changed_meanwhile_is_not_stored():
    talker = Talker()
    agent = talker.agent()
    first = (await talk(agent, 1)).messages[0]

    async def correct():
        talker.while_summarising = None
        await agent.update_state("s", messages=Message("user", "corrected", id=first.id))

    talker.while_summarising = correct
    await talk(agent, 7, start=1)
    assert [text.partition("\n")[0] for text in talker.summarised[:2]] == ["user: item0", "user: corrected"]
    assert len(await compactions(agent)) == len(talker.summarised) - 1


async def test_a_fork_or_rewind_sees_no_summary_of_its_future():
    talker = Talker()
    agent = talker.agent()
    early = (await talk(agent, 1)).state.version
    await talk(agent, 10, start=1)
    await agent.session("s").fork("then", at=early)
    await agent.session("s").fork("now")
    await agent.session("s").rewind(early)
    starts = []
    for branch in ("then", "main", "now"):
        await talk(agent, 1, start=99, branch=branch)
        starts.append(talker.asked[-1][0].text.partition("\n")[0])
    assert starts == ["item0", "item0", SUMMARY]


async def test_real_conversations_compact_into_requests_that_a_strict_provider_accepts():
    from stateline.models import OpenAIChat

    with OpenAIServer(lambda body: "Noted.") as server:
        model = OpenAIChat("gpt", base_url=server.url)
        async with Agent(model=model, store=":memory:", compaction=Compaction(3000, keep=1000)) as agent:
            for number, messages in enumerate(c["messages"] for c in airline.conversations()[:20]):
                await agent.sessions.create(f"s{number}", messages=messages)
                turn = await agent.run("Anything else?", session_id=f"s{number}")
                assert turn.response == "Noted." and len(turn.state.messages) == len(messages) + 2
                sent = server.requests[-1]["messages"]
                assert not any("No result was recorded" in str(message["content"]) for message in sent)
        assert len(server.requests) > 30


@pytest.mark.parametrize("make", [lambda: 0, lambda: True, lambda: "big", lambda: Compaction(10, keep=10)])
def test_a_bad_budget_is_refused(make):
    with pytest.raises(SchemaError, match="Compaction"):
        Talker().agent(compaction=make())


async def test_closing_the_agent_closes_the_model_that_summarises():
    summariser, closed = FunctionModel(Talker()), []
    summariser.close = lambda: closed.append(True)
    compaction = Compaction(1000, model=summariser)
    await Agent(model=FunctionModel(Talker()), compaction=compaction, store=":memory:").close()
    assert closed == [True]


async def test_input_that_steers_during_a_summary_joins_before_the_reply():
    gate, model = Gate(), FunctionModel(lambda request: request.messages[-1].text)

    async def summarise(request):
        await gate.hold()
        return "A summary."

    async def accepted():
        return (await session.get()).version > version

    agent = Agent(model=model, store=":memory:", compaction=Compaction(500, model=FunctionModel(summarise)))
    old = [{"role": "user", "content": "x" * 3000}, {"role": "assistant", "content": "Ok."}]
    session = await agent.sessions.create("s", messages=old)
    turn = await gate.after_starting(agent.run("Book it", session_id="s"))
    version = (await session.get()).version
    steer = asyncio.create_task(agent.run("No, do not!", session_id="s", on_busy="steer"))
    await until(accepted)
    gate.opened.set()
    await steer
    assert [m.text for m in (await turn).messages if m.role == "assistant"] == ["No, do not!"]
