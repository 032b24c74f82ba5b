"""No session dies of its size: huge results, long tool loops, old attachments, and overflows in any words."""

import pytest

from stateline import Agent, Compaction, ContextOverflowError, Message, ModelError, ToolResult
from stateline.models import OpenAIChat
from stateline.prompts.conversation import SUMMARY
from stateline.prompts.sizes import attachments, fitted, tokens
from stateline.prompts.window import DROPPED
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.agent.helpers import commits, results
from tests.support.openai_server import OpenAIServer, complaint, fails

IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


class Small:
    """A model with a context of 10,000 tokens, which makes the planned calls and then answers."""

    def __init__(self, *calls, error=lambda: ContextOverflowError("Too long.")):
        self.calls, self.error = list(calls), error
        self.read, self.summarised, self.refused = [], [], 0

    def __call__(self, request):
        assert complaint([message.to_openai() for message in request.messages]) is None
        if sum(map(tokens, request.messages)) > 10_000:
            self.refused += 1
            return self.error()
        if request.instructions.startswith("Summarise"):
            self.summarised.append(request.messages[0].text)
            return "What came before."
        self.read.append(request.messages)
        return self.calls.pop(0) if self.calls else "Done."

    def agent(self, store=":memory:", **settings):
        return Agent(model=FunctionModel(self), tools=[page], store=store, **settings)


def page(words: int, word: str = "lorem") -> str:
    return f"START {f'{word} ' * words}END"


def refusal(status=400):
    error = ModelError("Die Anfrage wurde abgelehnt.")
    error.status, error.refused = status, True
    return error


def chat(turns, words=200):
    return [Message(role, f"{role}{n} " * words) for n in range(turns) for role in ("user", "assistant")]


@pytest.mark.parametrize("compaction", [None, 5000, 10**6])
@pytest.mark.parametrize("word", ["lorem", "漢字"])
async def test_a_huge_result_is_cut_for_the_model_and_whole_in_the_log(compaction, word):
    small = Small(ToolCall("page", {"words": 200_000, "word": word}))
    agent = small.agent(compaction=compaction)
    turn = await agent.run("Read it", session_id="s")
    sent = small.read[-1][-1].text
    assert turn.response == "Done." and results(turn) == [page(200_000, word)]
    assert sent.startswith("START") and sent.endswith("END") and "characters are cut here" in sent
    assert len(sent.encode()) > 8000 and small.summarised == []

    await agent.run("Thanks", session_id="s")
    refused = small.refused
    assert (await agent.run("Bye", session_id="s")).response == "Done." and small.refused == refused


async def test_only_the_long_results_of_a_reply_are_cut():
    small = Small([ToolCall("page", {"words": words}) for words in (5, 9000, 50, 9000)])
    await small.agent(compaction=4000).run("Read them")
    sent = [message.text for message in small.read[-1][2:]]
    assert ["cut here" in text for text in sent] == [False, True, False, True]
    assert sum(map(len, sent)) < 4000 * 4


@pytest.mark.parametrize("compaction", [None, 5000])
async def test_a_long_tool_loop_is_compacted_within_its_turn(compaction):
    small = Small(*[ToolCall("page", {"words": 700, "word": f"w{n:02}xx"}) for n in range(24)])
    turn = await small.agent(compaction=compaction).run("Review all the files", session_id="s")
    assert turn.response == "Done." and len(results(turn)) == 24
    request, summary, reply, *_ = small.read[-1]
    assert request.text == "Review all the files" and summary.text.startswith(SUMMARY) and reply.tool_calls
    told = "".join(small.summarised) + "".join(message.text for message in small.read[-1])
    assert [told.count(f"START w{n:02}xx") for n in range(24)] == [1] * 24
    assert [seen[-1].text[:11] for seen in small.read[1:]] == [f"START w{n:02}xx" for n in range(24)]


async def test_a_turn_that_failed_after_a_summary_of_its_own_steps_resumes_from_it(store):
    calls = [ToolCall("page", {"words": 700})] * 8
    async with Small(*calls, ModelError("Down.")).agent(store, compaction=5000) as agent:
        with pytest.raises(ModelError):
            await agent.run("Review", session_id="s")
    small = Small()
    async with small.agent(store, compaction=5000) as agent:
        await agent.resume("s")
        assert [message.text[:6] for message in small.read[0][:2]] == ["Review", SUMMARY[:6]]
        assert (await agent.run("Next", session_id="s")).response == "Done."


@pytest.mark.parametrize(
    "error", [lambda: ContextOverflowError("Too long."), refusal], ids=["known", "unknown"]
)
async def test_an_overflow_is_recovered_from_with_default_settings_in_any_words(error):
    small = Small(error=error)
    agent = small.agent()
    await agent.sessions.create("s", messages=chat(100))
    assert (await agent.run("Hi", session_id="s")).response == "Done."
    assert small.summarised[0].startswith("user: user0 ") and small.read[-1][0].text.startswith(SUMMARY)
    assert any(message.text.startswith("assistant99 ") for message in small.read[-1])


@pytest.mark.parametrize(("status", "requests"), [(400, 2), (401, 1)])
async def test_a_refusal_for_another_reason_compacts_nothing(status, requests):
    asked = []
    agent = Agent(model=FunctionModel(lambda r: asked.append(r) or refusal(status)), store=":memory:")
    session = await agent.sessions.create("s", messages=chat(10))
    with pytest.raises(ModelError, match="abgelehnt"):
        await agent.run("Hi", session_id="s")
    assert len(asked) == requests and "compaction" not in [commit.author for commit in await commits(session)]


async def test_an_overflow_summarises_nothing_that_history_limit_had_left_out():
    small = Small()
    agent = small.agent(history_limit=41)
    await agent.sessions.create("s", messages=chat(100))
    assert (await agent.run("Hi", session_id="s")).response == "Done."
    assert small.summarised[0].startswith("user: user80 ")


async def test_a_message_that_no_model_can_read_fails_only_its_own_turn():
    agent = Small().agent()
    with pytest.raises(ContextOverflowError):
        await agent.run("word " * 50_000, session_id="s")
    assert (await agent.run("Sorry", session_id="s")).response == "Done."


async def test_a_real_server_that_words_its_overflow_in_its_own_way():
    def answer(body):
        return fails(400, "Zu viel.") if len(str(body["messages"])) > 20_000 else "Fine."

    with OpenAIServer(answer) as server:
        async with Agent(model=OpenAIChat("m", base_url=server.url), store=":memory:") as agent:
            await agent.sessions.create("s", messages=chat(20))
            assert (await agent.run("Hi", session_id="s")).response == "Fine."


async def test_an_attachment_is_sent_for_ten_to_twenty_replies_and_stays_in_the_log():
    small = Small()
    agent = small.agent()
    await agent.run(["Look", IMAGE], session_id="s")
    for _ in range(25):
        turn = await agent.run("And?", session_id="s")
    assert [len(attachments(seen[0])) for seen in small.read] == [1] * 20 + [0] * 6
    assert small.read[-1][0].text == f"Look\n{DROPPED}" and attachments(turn.state.messages[0]) == [IMAGE]

    agent.keep_attachments = None
    await agent.run("And?", session_id="s")
    assert attachments(small.read[-1][0]) == [IMAGE]


async def test_a_long_turn_keeps_the_attachment_of_its_request_and_drops_old_screenshots():
    def look() -> ToolResult:
        return ToolResult("Taken.", messages=[Message("developer", [IMAGE])])

    model = ScriptedModel([*[ToolCall("look")] * 9, "Found."])
    await Agent(model=model, tools=[look], keep_attachments=2, store=":memory:").run(["Find this", IMAGE])
    shown = [sum(len(attachments(message)) for message in r.messages[1:]) for r in model.requests]
    assert max(shown) == 4 and min(shown[3:]) >= 2 and attachments(model.requests[-1].messages[0])


def test_a_text_is_cut_between_characters():
    [text] = fitted(["😀" * 1000], 100)
    start, remark, end = text.split("\n")
    assert set(start + end) == {"😀"} and f"{1000 - len(start + end)} of its 1,000 characters" in remark


async def test_a_summary_by_another_model_is_counted_under_its_name():
    small = Small()
    writer = FunctionModel(lambda request: "In short.", name="writer")
    agent = small.agent(compaction=Compaction(2000, model=writer))
    session = await agent.sessions.create("s", messages=chat(3))
    await agent.run("Hi", session_id="s")
    spent = [(commit.author, commit.model) for commit in await commits(session) if commit.usage]
    assert set(spent[:-1]) == {("compaction", "writer")} and spent[-1] == ("model", "function")
