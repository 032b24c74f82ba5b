"""A summary can be had even where the agent's settings, or one long turn, stand in its way."""

from stateline import Agent, Message
from stateline.models import OpenAIChat
from tests.agent.test_compaction import Talker, compactions, talk
from tests.support.openai_server import OpenAIServer, streamed


async def test_the_limit_on_replies_does_not_cut_the_summary():
    def answer(body):
        if not body["messages"][0]["content"].startswith("Summarise"):
            return "Yes."
        return streamed({"content": "They"}, "length") if "max_tokens" in body else "They talked."

    settings = {"temperature": 0, "stop": ["\n"], "openai": {"max_tokens": 5}}
    with OpenAIServer(answer) as server:
        model = OpenAIChat("m", base_url=server.url)
        async with Agent(model=model, model_settings=settings, compaction=100, store=":memory:") as agent:
            for _ in range(2):
                await agent.run("Well? " * 50, session_id="s")
            assert len(await compactions(agent)) == 1
    _, summary, reply = server.requests
    assert (summary["temperature"], "stop" in summary, reply["max_tokens"]) == (0, False, 5)


async def test_a_turn_of_many_short_messages_that_outgrew_the_context_is_summarised():
    talker = Talker(limit=3000)
    agent = talker.agent(compaction=2000)
    steps = [Message("assistant", f"step {n} {'x' * 600}") for n in range(40)]
    await agent.sessions.create("s", messages=[Message("user", "Do it all."), *steps])
    assert (await talk(agent, 1)).status == "done"
    assert all(f"step {n} " in talker.summarised[0] for n in range(40))
