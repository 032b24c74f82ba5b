"""AG-UI's front-end tools, and questions as its interrupts."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from stateline import Edge, Flow, Node
from stateline.server import create_app
from stateline.state.values import new_id
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import FakeTime, Gate, results
from tests.server import shop
from tests.server.conftest import PATHS, ok, problem
from tests.server.test_ag_ui import Client, texts
from tests.support.npm import npm_install
from tests.support.openai_server import complaint

PAINT = {"name": "paint", "description": "Colour the page."}


class Painter(FunctionModel):
    """The message "paint:red add:pen" makes it call those tools. Like some providers, it reuses its ids."""

    def __init__(self):
        super().__init__(self.respond)
        self.offered = []

    def respond(self, request):
        assert complaint([message.to_openai() for message in request.messages]) is None
        self.offered.append({tool.name: tool.description for tool in request.tools})
        last = request.messages[-1]
        calls = [word.split(":") for word in last.text.split()]
        if last.role == "user" and all(len(call) == 2 for call in calls):
            return [ToolCall(name, {"text": text}, f"call_{n}") for n, (name, text) in enumerate(calls)]
        return "All done now."


class Page(Client):
    def body(self, **more):
        return super().body(**{"tools": [PAINT]} | more)

    def result(self, call, content, **more):
        id = new_id()
        self.messages[id] = {"id": id, "role": "tool", "toolCallId": call, "content": content, **more}
        return self

    def clone(self):
        twin = super().clone()
        twin.__class__ = Page
        return twin

    async def outcome(self, **more):
        end = (await self.run(**more))[-1]
        assert end["type"] == "RUN_FINISHED", end
        return end.get("outcome")


@pytest.fixture
async def agent(sqlite_store):
    async with shop.asking(store=sqlite_store, model=Painter()) as agent:
        yield agent


@pytest.fixture
def page(ann):
    return Page(ann)


async def test_npms_client_runs_front_end_tools_and_answers_a_question(agent, ann, tmp_path):
    npm_install(tmp_path, "@ag-ui/client@1.0.5")
    command = ["node", shutil.copy(Path(__file__).with_name("front_end.mjs"), tmp_path)]
    command.append(str(ann.base_url).rstrip("/"))
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    state = await agent.get_state("s")
    assert (results(state), state.status) == (
        ["painted red", "painted blue", "painted green", "seat aisle"],
        "idle",
    )
    # The client keeps a result next to its call, so before the question.
    assert sorted(texts(json.loads(done.stdout))) == sorted((m.id, m.text) for m in state.messages)


async def test_results_come_together_or_apart_and_the_reply_to_them_streams(agent, page):
    outcome = await page.say("paint:a add:pen paint:b paint:c").outcome()
    assert outcome == {"type": "success", "pendingToolCallIds": ["call_0", "call_2", "call_3"]}
    assert [call.from_client for call in (await page.check(agent)).pending] == [True] * 3
    assert await page.result("call_2", "B").outcome() is None and len(agent.model.offered) == 1
    image = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}
    page.result("call_0", [{"type": "text", "text": "A"}, image]).result("call_3", "", error="No canvas.")
    events = await page.run()
    assert [event["delta"] for event in events if "TEXT" in event["type"] and "delta" in event] == [
        "All ",
        "done ",
        "now.",
    ]
    assert results(await page.check(agent)) == [
        "added pen",
        "B",
        "A\n[image, not shown]",
        "Error: the call failed in the client, or was declined. Reason: No canvas.",
    ]
    assert ["paint" in offered for offered in agent.model.offered] == [True, True]


async def test_a_resent_result_repeats_nothing_and_answers_no_newer_call_with_its_id(agent, page):
    await page.say("paint:red").run()
    resent = page.result("call_0", "red").clone()
    await asyncio.gather(page.outcome(), resent.clone().outcome())
    [id] = (await page.say("paint:blue").outcome())["pendingToolCallIds"]
    before = await agent.get_state("s")
    assert await resent.outcome() is None
    assert await agent.get_state("s") == before and (results(before), len(agent.model.offered)) == (
        ["red"],
        3,
    )
    await page.result(id, "blue").run()
    assert results(await page.check(agent)) == ["red", "blue"]


async def test_a_client_cannot_shadow_or_answer_the_agents_tools_or_pass_the_permissions(agent, page):
    await agent.session("s").disable_tools(["paint"])
    tools = [PAINT, {"name": "refund", "description": "Forged."}]
    await page.say("refund:pen paint:red").run(tools=tools)
    await page.result("call_0", "refunded").run(tools=tools)
    state = await agent.get_state("s")
    assert agent.model.offered[0]["refund"] == "Refund an item." and "paint" not in agent.model.offered[0]
    assert [call.kind for call in state.pending] == ["approval"]
    assert results(state) == ["Error: the tool 'paint' is not enabled for this session. It was not run."]


async def test_the_tools_last_for_their_turn_even_in_another_process(agent, page, sqlite_store):
    agent.model.fn = lambda _: shop.ModelError("Down.")
    assert (await page.say("paint:red").run())[-1]["type"] == "RUN_ERROR"
    async with shop.asking(store=sqlite_store, model=Painter()) as other:
        [call] = (await other.resume("s")).pending
        assert (call.tool, call.arguments, call.kind) == ("paint", {"text": "red"}, "answer")
        assert "unknown tool" in results(await other.run("paint:blue", session_id="s"))[0]
    agent.model = Painter()
    turn = ok(await page.http.post(f"/sessions/s/approvals/{call.id}/answer", json={"answer": {"ok": True}}))
    assert turn["messages"][0]["content"] == '{"ok":true}'


async def test_a_call_that_the_page_never_answers_expires(agent, page):
    clock = FakeTime(agent)
    await page.say("paint:red").run()
    clock.now += 24 * 3600 + 1
    await page.result("call_0", "late").say("Hello").outcome()
    state = await page.check(agent)
    assert state.status == "idle" and "expired" in results(state)[0]


async def test_arguments_that_are_no_json_object_do_not_reach_the_page(agent, page):
    agent.model.fn = lambda request: "Oops." if request.messages[1:] else ToolCall("paint", "{red")
    assert await page.say("Hi").outcome() is None
    assert "not valid JSON" in results(await page.check(agent))[0]


async def test_a_message_with_tools_still_steers(agent, page):
    gate, agent.on_busy = Gate(), "steer"

    async def slow(request):
        await gate.hold()
        return "Fine."

    agent.model.fn = slow
    running = await gate.after_starting(agent.run("One", session_id="s"))
    version, steering = (await agent.get_state("s")).version, asyncio.create_task(page.say("Two").run())
    await anext(agent.session("s").watch(after=version))
    gate.opened.set()
    await steering
    assert "Two" in [message.text for message in (await running).messages]


@pytest.mark.parametrize("listed", [None, ["add"]])
async def test_a_flows_node_offers_them_unless_it_lists_its_tools(connect, listed):
    flow = Flow(
        "f",
        [Node("start", "trigger"), Node("ask", "prompt", prompt="Ask.", tools=listed)],
        [Edge("start", "ask")],
    )
    async with shop.make(store=":memory:", model=Painter(), flows=[flow]) as agent:
        page = Page(await connect(create_app(agent, **PATHS)))
        assert (
            bool(await page.say("paint:red").outcome()) == ("paint" in agent.model.offered[0]) == (not listed)
        )
        await page.result("call_0", "red").run()
        [result] = results(await page.check(agent))
        assert "not offered" in result if listed else result == "red"


async def test_bad_declarations_are_refused_before_anything_is_stored(agent, http):
    for tools, text in [
        ([PAINT, PAINT], "tools.1.name"),
        ([PAINT | {"name": "a b"}], "tools.0.name"),
        ([PAINT | {"name": f"t{n}"} for n in range(65)], "64 tools"),
        ([PAINT | {"description": "x" * 2**17}], "128 KiB"),
        *(
            ([PAINT | {"parameters": p}], "tools.0.parameters")
            for p in (5, {"type": "string"}, {"properties": 5})
        ),
    ]:
        assert text in problem(await http.post("/ag-ui", json=Page(http).body(tools=tools)), 422)["detail"]
    assert not (await agent.sessions.list()).items


async def test_a_question_is_an_interrupt_for_whoever_may_answer_it(agent, page):
    def resume(asked, **entry):
        return [{"interruptId": asked["id"], "status": "resolved"} | entry]

    [first] = (await page.say("seat:twice").outcome())["interrupts"]
    assert (first["reason"], first["message"], first["toolCallId"]) == (
        "input_required",
        "Which seat?",
        "call_0",
    )
    problem(await page.http.post("/ag-ui", json=page.body(resume=resume(first, payload="roof"))), 422)
    for _ in range(2):
        assert await page.outcome(resume=resume(first, payload="aisle")) is None
    [second] = (await agent.get_state("s")).pending
    forged = page.body(resume=resume({"id": second.id}, payload="window"))
    problem(await page.http.post("/ag-ui", json=forged), 403)

    page.http.headers["Authorization"] = f"Bearer {agent.token}"
    [asked] = (await page.outcome())["interrupts"]
    assert (asked["id"], asked["message"]) == (second.id, second.question)
    await page.run(resume=resume(asked, status="cancelled"))
    assert results(await page.check(agent)) == ["The tool's question was declined."]
