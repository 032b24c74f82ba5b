import asyncio
import json

import pytest

from stateline import Agent, Context, Edge, Event, Flow, Node, SchemaError, ToolExecutor, ToolResult, tool
from stateline.testing import ScriptedModel, ToolCall
from tests.agent.helpers import Gate, Memory, Strict, commits, results

URL = "ws://127.0.0.1:9/devtools/browser/hush-hush-70ce2"


class Browser:
    def __init__(self, store):
        self.store, self.seen, self.gate = store, [], Gate()
        self.gate.opened.set()

    def executor(self, *replies, tools=(), lease_seconds=30, **options):
        @tool(allow_execution_requests=True, **options)
        async def visit(ctx: Context[Memory], page: int):
            self.seen.append(ctx.state.cdp and ctx.state.cdp.url)
            await self.gate.hold()
            if page == 500:
                raise ConnectionError(f"{ctx.state.cdp.url} closed")
            ctx.memory.count = page
            return ToolResult({"title": f"Page {page}"}, memory={"total": 1})

        agent = Agent(
            Memory, model=Strict(replies), tools=tools, store=self.store, lease_seconds=lease_seconds
        )
        executor = ToolExecutor(agent)
        executor.register_tools([visit, tool(lambda: self.seen.append("private"), name="private")])
        return executor

    async def visit(self, page=1, id="r", executor=None, **options):
        executor = executor or self.executor()
        return await executor.execute_tool("visit", {"page": page}, session_id="s", request_id=id, **options)

    async def memory(self):
        return (await self.executor().agent.get_state("s")).memory


@pytest.fixture
async def browser(store):
    browser = Browser(store)
    await browser.executor().agent.sessions.create("s")
    return browser


async def test_a_request_applies_its_state_and_lends_the_url_for_that_call_alone(browser, caplog):
    response = await browser.visit(7, cdp_url=URL)
    assert (response.result, response.error) == ({"title": "Page 7"}, None)
    failure = await browser.visit(500, "r2", cdp_url=URL)
    await browser.visit(8, "r3")
    assert failure.error == "the tool raised ConnectionError: [CDP URL] closed"
    assert (browser.seen, await browser.memory()) == ([URL, URL, None], Memory(count=8, total=2))
    session = browser.executor().agent.session("s")
    assert "hush-hush" not in repr(await commits(session)) + caplog.text
    assert (await session.get()).cdp is None and (await session.blame("count")).author == "tool:visit"


async def test_a_repeated_request_gets_the_first_answer_even_while_it_runs(browser):
    browser.gate = Gate()
    first = await browser.gate.after_starting(browser.visit())
    second = asyncio.create_task(browser.visit())
    browser.gate.opened.set()
    assert await first == await second == await browser.visit()
    assert "another request" in (await browser.visit(2)).error
    assert (browser.seen, (await browser.memory()).total) == ([None], 1)


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_request_that_was_cut_off_runs_again_only_if_idempotent(browser, idempotent):
    browser.gate, executor = Gate(), browser.executor(idempotent=idempotent, lease_seconds=0.1)
    first = await browser.gate.after_starting(browser.visit(executor=executor))
    first.cancel()
    await asyncio.wait([first])
    browser.gate.opened.set()
    again = await browser.visit(executor=executor)
    assert len(browser.seen) == 1 + idempotent
    assert again.error is None if idempotent else "outcome unknown" in again.error


async def test_refusals_are_returned_and_run_nothing(browser):
    executor = browser.executor()

    async def error(name, arguments, session_id="s"):
        return (await executor.execute_tool(name, arguments, session_id=session_id, request_id="r")).error

    assert "not registered" in await error("private", {})
    assert "page" in await error("visit", {"page": "x"})
    assert (await error("visit", {"page": 1}, "nobody")).startswith("Session not found")
    await executor.agent.session("s").disable_tools(["visit"])
    assert "not enabled" in await error("visit", {"page": 1})
    assert browser.seen == []


async def test_an_invalid_change_is_reported_beside_the_result(browser):
    response = await browser.visit(-1)
    assert response.result == {"title": "Page -1"} and "memory.count" in response.error
    assert await browser.memory() == Memory()


async def test_a_request_that_needs_approval_waits_for_it(browser):
    executor = browser.executor("ok", approval=lambda ctx, arguments: arguments["page"] > 1)
    assert (await browser.visit(1, "free", executor)).error is None
    asked, denied = [await browser.visit(2, id, executor) for id in "ab"]
    assert "awaits approval" in asked.error and len(browser.seen) == 1
    assert await browser.visit(2, "a", executor) == asked
    await executor.agent.approve("s", asked.pending, cdp_url=URL)
    await executor.agent.deny("s", denied.pending)
    assert (await browser.visit(2, "a", executor)).result == {"title": "Page 2"}
    assert "denied" in (await browser.visit(2, "b", executor)).error
    assert (browser.seen, executor.agent.model.requests) == ([None, URL], [])
    assert (await executor.agent.run("Hi", session_id="s")).response == "ok"


async def test_a_running_turns_tool_may_send_requests_but_its_model_may_not(browser):
    async def browse():
        return (await browser.visit(3, executor=executor)).result

    executor = browser.executor([ToolCall("browse"), ToolCall("visit", {"page": 4})], "ok", tools=[browse])
    turn = await executor.agent.run("Go", session_id="s")
    assert "unknown tool" in results(turn)[0] and turn.state.memory.count == 3


@pytest.mark.parametrize("url", [9222, "ws://[hush-hush"])
async def test_a_broken_url_is_refused_unquoted_before_the_tool_runs(browser, url):
    error = (await browser.visit(cdp_url=url)).error
    assert ("cdp_url" in error, str(url) in error, browser.seen) == (True, False, [])


async def test_wrong_arguments_are_named(browser):
    executor = browser.executor()
    assert "tool_name" in (await executor.execute_tool(["visit"], session_id="s", request_id="r")).error
    with pytest.raises(SchemaError, match="list of tools"):
        executor.register_tools(executor.tools["visit"])


async def test_deps_or_a_rule_that_raises_is_returned_and_reported_without_the_url(browser, caplog):
    def rule(ctx, arguments):
        raise ConnectionError(f"{ctx.state.cdp.url} closed")

    executor, errors = browser.executor(approval=rule), []
    executor.agent.on(Event.ERROR)(lambda event: errors.append(str(event.error)))
    no_deps = await browser.visit(executor=executor, deps=lambda state: 1 / 0)
    no_rule = await browser.visit(executor=executor, cdp_url=URL)
    assert no_deps.error == "Not run: `deps` raised ZeroDivisionError."
    assert no_rule.error == "Not run: the approval rule raised ConnectionError."
    assert errors == ["division by zero", "ConnectionError: [CDP URL] closed"]
    assert browser.seen == [] and "hush-hush" not in caplog.text


@pytest.mark.parametrize("culprit", ["deps", "rule"])
async def test_a_repeat_gets_its_answer_though_deps_or_the_rule_now_fails(browser, culprit):
    def before_any_visit(holder, *_):
        assert holder.memory.count == 0

    executor = browser.executor(approval=culprit == "rule" and before_any_visit)
    deps = before_any_visit if culprit == "deps" else None
    first, again = [await browser.visit(7, "r", executor, deps=deps) for _ in "12"]
    assert (first.result, again, len(browser.seen)) == ({"title": "Page 7"}, first, 1)


async def test_an_approved_request_reports_a_change_that_was_not_saved(browser):
    executor = browser.executor(approval=True)
    await executor.agent.approve("s", (await browser.visit(-1, "r", executor)).pending)
    response = await browser.visit(-1, "r", executor)
    assert response.result == {"title": "Page -1"}
    assert response.error == (await browser.visit(-1, "direct")).error and "not saved" in response.error


@pytest.mark.parametrize("depth", [199, 230])
async def test_a_result_nested_past_the_limit_comes_as_text_and_the_log_stays_readable(browser, depth):
    text, executor = "[" * depth + "]" * depth, browser.executor()
    executor.register_tools([tool(lambda: json.loads(text), name="tree", allow_execution_requests=True)])
    assert (await executor.execute_tool("tree", session_id="s", request_id="r")).result == text
    assert await browser.memory() == Memory()


async def test_a_request_that_awaits_approval_does_not_hold_up_a_flow(browser):
    tools = [tool(lambda: "paid", name="pay", approval=True), tool(lambda: "shipped", name="ship")]
    nodes = [Node("start", "trigger"), *(Node(each.name, "tool", tool_name=each.name) for each in tools)]
    flow = Flow("order", nodes, [Edge("start", "pay"), Edge("pay", "ship")])
    agent = Agent(Memory, model=Strict([]), tools=tools, flows=flow, store=browser.store)
    [payment] = (await agent.run("Buy", session_id="s")).pending
    asked = await browser.visit(executor=browser.executor(approval=True))
    turn = await agent.approve("s", payment.id)
    assert (results(turn), [call.id for call in turn.pending]) == (["paid", "shipped"], [asked.pending])


@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize(
    ("returned", "expected"),
    [("1.10", ("1.10", None)), (ToolResult({"paid": 5}, error="no receipt"), ({"paid": 5}, "no receipt"))],
)
async def test_a_repeat_gets_the_same_answer_after_an_approval_and_after_a_reset(
    approval, returned, expected
):
    async with Agent(model=ScriptedModel([]), store=":memory:") as agent:
        session, executor = await agent.sessions.create("s"), ToolExecutor(agent)
        executor.register_tools(
            [tool(lambda: returned, name="pay", approval=approval, allow_execution_requests=True)]
        )

        async def ask():
            return await executor.execute_tool("pay", session_id="s", request_id="r")

        if pending := (await ask()).pending:
            await agent.approve("s", pending)
        first = await ask()
        await session.reset()
        assert (first.result, first.error) == expected and await ask() == first
