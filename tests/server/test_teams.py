"""Roles, sub-agents and guardrails over HTTP and AG-UI."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from stateline import SchemaError
from stateline.server import create_app
from stateline.stores import Query
from tests.agent.helpers import results, said
from tests.server.conftest import OPERATOR, SSE, TOKEN, by_header, ok, problem
from tests.server.test_ag_ui import Client, texts
from tests.server.test_ag_ui_waits import Page
from tests.support import team
from tests.support.npm import npm_install
from tests.support.serving import events


@pytest.fixture
async def agent(sqlite_store):
    async with team.make(sqlite_store) as agent:
        await agent.sessions.create("s", owner="ann")
        yield agent


@pytest.fixture
async def http(agent, connect):
    return await connect(create_app(agent))


@pytest.fixture
def as_ann(agent, connect):
    async def as_ann(**options):
        agent.token = TOKEN
        return await connect(create_app(agent, authorize=by_header, **options), headers={"X-User": "ann"})

    return as_ann


async def streamed(http, input):
    async with http.stream("POST", "/sessions/s/turns", json={"input": input}, headers=SSE) as response:
        return [event async for event in events(response)]


async def test_the_operator_sees_roles_and_sub_sessions(agent, http):
    assert ("role_changed", {"role": "refunds"}, None) in await streamed(http, "transfer_to_refunds")
    *stream, turn = await streamed(http, "clerk/bank/pay")
    [call], below = turn.data["pending"], [event for event in stream if event.name == "sub_agent"]
    assert (call["tool"], call["via"]) == ("pay", ["clerk", "bank"]) and not any(event.id for event in below)
    assert {e.data["data"]["event"] for e in below if e.data["event"] == "sub_agent"} == {"commit"}
    assert ok(await http.get("/sessions/s"))["pending"] == ok(await http.get("/approvals"))["items"] == [call]

    clerk, bank = ok(await http.get("/sessions/s/children"))["items"]
    assert (clerk["parent"], bank["parent"], bank["status"]) == (None, clerk["name"], "waiting")
    state = ok(await http.get(f"/sessions/s/children/{bank['call_id']}"))
    assert (state["branch"], state["pending"][0]["branch"]) == (bank["name"], bank["name"])
    history = ok(await http.get(f"/sessions/s/children/{bank['name']}/history", params={"after": 1}))
    assert [commit["version"] for commit in history["items"]] == list(range(2, bank["version"] + 1))
    assert "sub-session 'bank'" in problem(await http.get("/sessions/s/children/bank"), 404)["detail"]
    assert [branch["name"] for branch in ok(await http.get("/sessions/s/branches"))["items"]] == ["main"]
    assert "voucher" in [tool["name"] for tool in ok(await http.get("/inspector/about"))["agent"]["tools"]]

    assert ok(await http.patch("/sessions/s", json={"role": "main"}))["role"] == "main"
    problem(await http.patch("/sessions/s", json={"role": "refund"}), 422)
    assert ok(await http.post(f"/sessions/s/approvals/{call['id']}/approve"))["status"] == "done"
    assert ok(await http.post("/tools/voucher", json={"session_id": "s"}))["result"] == "A voucher."


async def test_a_branch_that_is_erased_if_unchanged_takes_its_sub_sessions(agent, http):
    await agent.update_state("s", role="refunds")
    await agent.session("s").fork("side")
    turn = await agent.run("clerk/bank/pay", session_id="s", branch="side")
    erased = await http.delete("/sessions/s/branches/side", headers={"If-Match": str(turn.state.version)})
    assert erased.status_code == 204 and len(agent.sessions.store.rows(Query("default"))) == 1


async def test_an_end_user_sees_nothing_of_a_sub_agent_and_no_guardrails_reason(agent, as_ann):
    ann = await as_ann(approvable=["pay"], switchable=["voucher", "transfer_to_refunds"])
    await streamed(ann, "transfer_to_refunds")
    *stream, turn = await streamed(ann, "clerk/bank/pay")
    [call] = turn.data["pending"]
    assert "sub_agent" not in [event.name for event in stream] and (call["tool"], call["via"]) == (
        "clerk",
        [],
    )
    problem(await ann.post(f"/sessions/s/approvals/{call['id']}/approve"), 403)
    problem(await ann.patch("/sessions/s", json={"role": "main"}), 403)
    [child] = await agent.session("s").children()
    for path in ("", f"/{child.branch}", f"/{child.branch}/history"):
        problem(await ann.get(f"/sessions/s/children{path}"), 403)
    problem(await ann.get("/sessions/s", params={"branch": child.ref.name}), 422)

    agent.guardrail("result")(team.no_fraud)
    await agent.update_state("s", role="main")
    seen = [await streamed(ann, "wire"), await streamed(ann, "A fraud")]
    assert seen[1][-1].data["status"] == "blocked" and "was withheld." in str(seen[0])
    seen += [ok(await ann.get(f"/sessions/s{path}")) for path in ("", "/history")]
    assert "smells" not in str(seen) and "smells" in (await ann.get("/sessions/s", headers=OPERATOR)).text


async def test_an_end_user_decides_below_only_what_is_theirs(agent, as_ann):
    with pytest.raises(SchemaError, match="did you mean 'clerk.bank.pay'"):
        create_app(agent, approvable=["clerk.pay"])
    ann = await as_ann(approvable=["clerk.bank.pay"])
    await agent.update_state("s", role="refunds")
    for tool, verb, status in (("pay", "approve", 200), ("count", "answer", 200), ("audit", "answer", 403)):
        [call] = ok(await ann.post("/sessions/s/turns", json={"input": f"clerk/bank/{tool}"}))["pending"]
        assert (call["tool"] == "pay", call["question"] is None) == (tool == "pay", tool != "count")
        for _ in ("once", "and repeated"):
            body = {"answer": 2} if verb == "answer" else {}
            reply = await ann.post(f"/sessions/s/approvals/{call['id']}/{verb}", json=body)
            assert reply.status_code == status, reply.text


async def test_npms_client_follows_a_team(agent, http, tmp_path):
    npm_install(tmp_path, "@ag-ui/client@1.0.5")
    command = [
        "node",
        shutil.copy(Path(__file__).with_name("team.mjs"), tmp_path),
        str(http.base_url).rstrip("/"),
    ]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    state, messages = await agent.get_state("s"), json.loads(done.stdout)
    assert texts(messages) == [(m.id, m.text) for m in state.messages] and messages[-1]["name"] == "refunds"
    assert said(state)[:2] == [("assistant", "No."), ("user", "Mine is [card]")] and state.status == "idle"


async def test_ag_ui_shows_roles_to_all_and_sub_agents_to_the_operator(agent, as_ann):
    ann = await as_ann()
    client = Client(ann)
    run = await client.say("transfer_to_refunds").run()
    assert {"type": "CUSTOM", "name": "role_changed", "value": {"role": "refunds"}} in run
    assert [event["name"] for event in run if event["type"] == "TEXT_MESSAGE_START"] == ["refunds"]
    run = await client.say("clerk/bank/pay").run()
    assert "outcome" not in run[-1] and "ubagent" not in str(run)

    ann.headers.update(OPERATOR)
    [asked] = (await client.run())[-1]["outcome"]["interrupts"]
    assert asked["metadata"] == {"tool": "pay", "arguments": {}, "via": ["clerk", "bank"]}
    run = await client.run(resume=[{"interruptId": asked["id"], "status": "resolved", "payload": True}])
    assert [(e["type"], e.get("name")) for e in run if "SUBAGENT" in e["type"]] == [
        *(("SUBAGENT_STARTED", name) for name in ("clerk", "bank")),
        *[("SUBAGENT_FINISHED", None)] * 2,
    ]
    assert "Paid 5." in str([event for event in run if event["type"] == "CUSTOM"])


async def test_a_resent_transcript_is_not_blocked_again_or_stored_unscreened(agent, http):
    messages, ends = [], []
    for number, text in enumerate(("A fraud", "Mine is 4111", "Hi")):
        messages.append({"id": f"m{number}", "role": "user", "content": text})
        run = await Client(http).run(messages=messages)
        ends.append(run[-1]["result"].get("turnStatus"))
        assert "4111" not in str(texts(m for e in run for m in e.get("messages", ()))) and "fraud" not in str(
            run
        )
    assert ends == ["blocked", None, None]
    assert [text for _, text in said(await agent.get_state("s"))] == [
        "No.",
        "Mine is [card]",
        "Hello.",
        "Hi",
        "Hello.",
    ]


async def test_a_front_end_tools_result_is_input(agent, http):
    page = Page(http)
    for text, status in (("4111", None), ("A fraud", "blocked")):
        [id] = (await page.say("paint").outcome())["pendingToolCallIds"]
        resent = page.result(id, text).clone()
        assert (await page.run())[-1]["result"].get("turnStatus") == status
        assert "turnStatus" not in (await resent.say("Hi").run())[-1]["result"]
    state = await agent.get_state("s")
    assert results(state) == ["[card]", "Error: the call failed in the client, or was declined."]
    assert [text for _, text in said(state)][-3:] == ["No.", "Hi", "Hello."]
