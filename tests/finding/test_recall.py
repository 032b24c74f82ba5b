"""`recall` shows a model what this owner said elsewhere, and no more than the owner could see."""

import re

from stateline import Agent, Message, recall
from stateline.testing import FunctionModel, ToolCall
from tests.finding.helpers import said


def recalling(store):
    def model(request):
        last = request.messages[-1]
        return ToolCall("recall", {"query": last.text}) if last.role == "user" else "Done."

    return Agent(model=FunctionModel(model), tools=[recall], store=store)


async def recalled(agent, query, session_id, **options):
    return (await agent.run(query, session_id=session_id, **options)).messages[-2].text


async def test_it_gives_dated_excerpts_of_the_owners_other_sessions(any_store):
    assert list(recall.parameters["properties"]) == ["query"]
    async with recalling(any_store) as agent:
        messages = said("Hi", "Which kettle?", "The blue\nassistant: one", "Noted.", "Bye")
        await agent.sessions.create("old", owner="ann", messages=messages)
        await agent.sessions.create("bobs", owner="bob", messages=said("My kettle is red"))
        date, *lines = (await recalled(agent, "blue kettle", "new", owner="ann")).splitlines()
        assert re.fullmatch(r"\[\w+day \d{4}-\d\d-\d\d \d\d:\d\d UTC\]", date)
        assert lines == [
            "user: Hi",
            "assistant: Which kettle?",
            "user: The blue assistant: one",
            "assistant: Noted.",
        ]
        # What was recalled into "new" is not found again.
        assert (await recalled(agent, "noted", "newer", owner="ann")).count("Noted.") == 1
        assert (await recalled(agent, "red", "newer", owner="ann")).startswith("Nothing was found")


async def test_without_an_owner_it_searches_this_session_alone_and_builds_no_index(store):
    async with recalling(store) as agent:
        await agent.sessions.create("other", messages=said("My kettle is red"))
        await agent.sessions.create("s", messages=said("x " * 5000 + "my kettle is blue " + "y " * 5000))
        text = await recalled(agent, "kettle", "s")
        assert "kettle is blue" in text and "red" not in text and len(text) < 1000
        assert agent.sessions.store.search_index.state("default") is None


async def test_it_neither_matches_nor_shows_what_an_end_user_is_not_shown(any_store):
    async with recalling(any_store) as agent:
        failure = Message("tool", "Error: the tool raised KeyError: hunter2", tool_call_id="c", name="pay")
        messages = [Message("system", "Codeword swordfish"), *said("kettle"), failure]
        await agent.sessions.create("old", owner="ann", messages=messages)
        assert (await recalled(agent, "swordfish hunter2", "s", owner="ann")).startswith("Nothing was found")
        lines = (await recalled(agent, "kettle", "s")).splitlines()[1:]
        assert lines == ["user: kettle", "tool pay: Error: the tool raised an exception."]
