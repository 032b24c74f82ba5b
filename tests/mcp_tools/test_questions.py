"""A server's questions, on the current protocol and on the older one, over each transport."""

import asyncio
import contextlib
import functools
import json
import os
import subprocess
import sys

import pytest

from stateline import Agent, Message, StateValidationError, ToolExecutor
from stateline.agent.entry import spec_of
from stateline.mcp import HTTPServer, in_flight
from stateline.mcp.connection import _connections
from stateline.state.results import Result
from stateline.testing import FunctionModel, ToolCall
from stateline.turns.outcomes import ModelReplied
from stateline.turns.steps import AskModel
from tests.agent.helpers import abandon, results, transition
from tests.mcp_tools.conftest import running
from tests.mcp_tools.helpers import KEY, until

OLDER = ["stdio-legacy", "http-legacy"]


def only(*transports):
    return pytest.mark.parametrize("desk", transports, indirect=True)


@pytest.fixture(scope="module")
def desks(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda how: stack.enter_context(running(how, tmp_path_factory.mktemp(how), "desk.py"))
        )


@pytest.fixture(params=["stdio", "http", *OLDER])
def desk(request, desks):
    return desks(request.param)


def obey(request):
    last = request.messages[-1]
    return ToolCall(*json.loads(last.text)) if last.role == "user" and last.text.startswith('["') else "Done."


async def clerk(server, store=":memory:", **options):
    return Agent(model=FunctionModel(obey), tools=await server.tools(**options), store=store)


def call(agent, tool, session="s", **arguments):
    return agent.run(json.dumps([tool, arguments]), session_id=session)


async def test_a_question_reaches_the_user_and_their_message_reaches_the_server(desk):
    agent = await clerk(desk.server)
    turn = await call(agent, "book", name="Ann")
    [asked] = turn.pending
    assert (turn.response, turn.state.status, asked.from_user) == ("Which seat for Ann?", "waiting", True)
    assert asked.answer_schema["properties"]["seat"]["enum"] == ["window", "aisle"]
    with pytest.raises(StateValidationError, match=r"answer\.seat"):
        await agent.answer("s", asked.id, {"seat": "roof"})
    assert results(await agent.run("Aisle", session_id="s")) == ["Ann: aisle"]
    assert desk.events.count("Ann: aisle") == 1


async def test_a_refusal_reaches_the_server(desk):
    agent = await clerk(desk.server, from_user=False)
    turn = await call(agent, "book", name="Bo")
    assert (turn.response, turn.pending[0].from_user) == ("", False)
    assert results(await agent.deny("s", turn.pending[0].id)) == ["Bo: decline"]


async def test_several_questions_come_one_at_a_time(desk):
    agent = await clerk(desk.server)
    turn, answers = await call(agent, "check_in"), {"How many bags?": "2", "Sure?": "yes"}
    while turn.pending:
        turn = await agent.run(answers.pop(turn.response), session_id="s")
    assert (results(turn), answers) == (["2 bags"], {})


async def test_a_page_to_open_is_a_yes_or_no(desk):
    agent = await clerk(desk.server)
    for word, action in (("yes", "accept"), ("no", "decline")):
        turn = await call(agent, "sign_in", url="https://desk.example/in")
        assert turn.response.startswith("Sign in.") and turn.response.endswith("\nhttps://desk.example/in")
        assert results(await agent.run(word, session_id="s")) == [action]
    assert "no web page" in results(await call(agent, "sign_in", url="javascript:void(0)"))[0]


@only("http-legacy")
async def test_a_call_that_was_refused_until_a_page_is_visited_is_sent_again(desk):
    agent = await clerk(desk.server)
    await call(agent, "files")
    assert "was not run" in results(await agent.run("no", session_id="s"))[0]
    await call(agent, "files")
    (desk.folder / "signed in").touch()
    assert results(await agent.run("yes", session_id="s")) == ["a.txt"]


async def test_each_session_gets_its_own_question_while_other_calls_are_open(desk):
    agent = await clerk(desk.server)
    holding = asyncio.create_task(call(agent, "hold", "other", label="a"))
    await desk.reaches("hold a")
    first = asyncio.create_task(call(agent, "book", "cy", name="Cy"))
    if desk.transport == "stdio-legacy":  # Its question names no call, so it waits for the other to end.
        await until(lambda: any(each._router._narrowing.locked() for each in _connections[os.getpid()]))
    else:
        await first
    (desk.folder / "release a").touch()
    assert ((await first).response, results(await holding)) == ("Which seat for Cy?", ["Released."])
    assert (await call(agent, "book", "di", name="Di")).response == "Which seat for Di?"
    assert results(await agent.run("window", session_id="di")) == ["Di: window"]
    assert results(await agent.run("aisle", session_id="cy")) == ["Cy: aisle"]


@only("stdio-legacy")
async def test_a_question_that_may_be_any_calls_is_refused(desk, monkeypatch):
    monkeypatch.setattr(in_flight, "_GRACE_SECONDS", 0.01)
    agent = await clerk(desk.server)
    holding = asyncio.create_task(call(agent, "hold", "other", label="b"))
    await desk.reaches("hold b")
    turn = await call(agent, "book", name="Ed")
    (desk.folder / "release b").touch()
    assert "cannot tell which" in results(turn)[0] and not (turn.pending or (await holding).pending)


@only(*OLDER)
async def test_an_older_server_is_told_when_its_question_expires(desk):
    await call(await clerk(desk.server, answer_timeout=0.01), "book", name="Flo")
    await desk.reaches("Flo: cancel")


ASK_AND_DIE = """
import os, sys
from stateline import Agent, run_sync
from stateline.mcp import HTTPServer
from stateline.testing import ScriptedModel, ToolCall

store, key, *urls = sys.argv[1:]
for session, url, legacy in zip(("new", "old", "again"), urls, (False, True, True)):
    server = HTTPServer(url, headers={"Authorization": f"Bearer {key}"}, legacy=legacy)
    model = ScriptedModel([ToolCall("book", {"name": session})])
    run_sync(Agent(model=model, tools=run_sync(server.tools()), store=store).run("Go", session_id=session))
os._exit(0)
"""


@only("http")
async def test_after_the_process_has_died_only_an_older_servers_call_is_lost(desk, sqlite_store):
    command = [sys.executable, "-c", ASK_AND_DIE, sqlite_store, KEY, *[desk.url] * 3]
    await asyncio.to_thread(subprocess.run, command, check=True)
    older = HTTPServer(desk.url, headers={"Authorization": f"Bearer {KEY}"}, legacy=True)
    seen = []
    for session, server, idempotent in (
        ("new", desk.server, False),
        ("old", older, False),
        ("again", older, True),
    ):
        async with await clerk(server, sqlite_store, idempotent=idempotent) as agent, server:
            await server.close()  # The new connection has not listed the tools.
            seen += results(await agent.run("aisle", session_id=session))
    assert seen[::2] == ["new: aisle", "again: aisle"]
    assert "outcome unknown" in seen[1] and "old: aisle" not in desk.events


@only("http")
async def test_a_call_whose_worker_dies_is_closed_as_unknown_and_does_not_wait(desk):
    agent = await clerk(desk.server)
    await agent.sessions.create("s")
    abandon(agent)
    reply = ModelReplied(AskModel(), Message("assistant", None, (ToolCall("book", {"name": "Gus"}),)), {})
    transition(agent, lambda t: reply.apply(t, spec_of(agent).rules))
    [turn] = await agent.recover()
    assert (turn.pending, Result.of(turn.messages[-2]).status) == ([], "unknown")


@only("http")
async def test_a_request_to_the_executor_is_told_that_it_cannot_answer(desk):
    agent = await clerk(desk.server, allow_execution_requests=True)
    executor, _ = ToolExecutor(agent), await agent.sessions.create("s")
    executor.register_tools(agent.tools.values())
    response = await executor.execute_tool("book", {"name": "Hal"}, session_id="s", request_id="r")
    assert response.error.endswith("cannot answer: Which seat for Hal?")


@only("http", "http-legacy")
async def test_a_server_that_is_not_offered_questions_asks_none(desk):
    async with desk.connect(elicitation=False) as server:
        turn = await call(await clerk(server), "book", name="Ida")
    assert not turn.pending and "elicitation" in results(turn)[0]
