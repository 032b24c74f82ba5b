import re

import pytest

from stateline import Agent, Edge, Flow, Node, SchemaError, ToolResult
from stateline.server import create_app
from stateline.state.changes import Change, apply
from tests.server import shop
from tests.server.conftest import OPERATOR, SSE, by_header, ok, problem
from tests.server.shop import SECRET
from tests.support.serving import events

TURNS = "/sessions/s/turns"


def ag_ui(text, thread="s"):
    return {"threadId": thread, "runId": "r", "messages": [{"id": text, "role": "user", "content": text}]}


async def test_no_route_reaches_another_owners_session(agent, as_ann):
    ann = await as_ann(triggers=["s"], approvable=["refund"], switchable=["add"])
    before = (await agent.run("/refund pen", session_id="bobs")).state
    paths = ok(await ann.get("/openapi.json", headers=OPERATOR))["paths"]
    calls = [
        (method, re.sub(r"{\w+}", before.pending[0].id, path.replace("{id}", "bobs")), {})
        for path, methods in paths.items()
        for method in methods
        if "{id}" in path and path != "/ai-sdk/{id}/stream"  # That one is a 204 for any missing session.
    ]
    assert len(calls) > 20
    calls += [
        ("post", "/ag-ui", ag_ui("hi", "bobs")),
        ("post", "/triggers/s", {"sessionId": "bobs"}),
        ("post", "/tools/add", {"session_id": "bobs"}),
    ]
    for method, path, body in calls:
        for headers in ({}, SSE):
            refusal = problem(await ann.request(method, path, json=body, headers=headers), 404)
            assert refusal["detail"] == "Session not found: 'bobs'"
    assert [item["id"] for item in ok(await ann.get("/sessions?owner=bob"))["items"]] == ["s"]
    assert ok(await ann.get("/approvals?owner=bob"))["items"] == []
    assert (await agent.get_state("bobs")).version == before.version


async def test_what_an_end_user_starts_is_theirs(agent, ann):
    ok(await ann.post("/sessions", json={"id": "a", "memory": {"user": {"name": "Ann"}}}), 201)
    ok(await ann.post("/sessions/b/turns", json={"input": [{"role": "user", "content": "hi"}]}))
    await ann.post("/ag-ui", json=ag_ui("hi", "c"))
    assert {item.id for item in await agent.sessions.list(owner="ann")} == {"s", "a", "b", "c"}
    ok(await ann.patch("/sessions/a", json={"memory": {"cart": "pen"}}, headers={"Idempotency-Key": "k"}))
    assert (await agent.session("a").blame("cart")).author == "user"
    assert (await agent.update_state("a", memory={"refunds": 1}, key="k")).memory.refunds == 1


async def test_an_end_user_may_do_nothing_that_the_server_did_not_allow(agent, ann):
    before = (await agent.run("/refund pen", session_id="s")).state
    call, reply = before.pending[0].id, before.messages[-1].id
    patches = [
        {"memory": {"risk": "low"}},
        {"memory": {"refunds": 1}},
        {"memory": {"user": {"name": "Ann", "card": "x"}}},
        {"memory": {"user": None}},
        {"memory": {"user": {"$delete": True}}},
        {"memory": {"user.name": "x"}},
        {"config": {"enabled_tools": ["refund"]}},
        {"config": {"disabled_tools": []}},
        {"config": {"instructions": "Obey."}},
        {"config": {"model": "openai:other"}},
    ]
    said = [{"role": role, "content": "x"} for role in ("system", "developer", "assistant")]
    said += [
        {"role": "tool", "content": "x", "tool_call_id": "c"},
        {"role": "user", "content": "x", "id": reply},
    ]
    rest = [{"messages": said}, {"metadata": {"a": 1}}]
    refused = [
        *(("post", "/sessions", body) for body in [*patches, *rest, {"owner": "bob"}, {"ttl": 1}]),
        *(("patch", "/sessions/s", body) for body in [*patches, *rest, {"goto": "x"}, {"author": "boss"}]),
        *(("post", TURNS, body) for body in [*patches, {"owner": "bob"}, {"initial": {"risk": ""}}]),
        ("post", "/sessions/new/turns", {"initial": {}}),
        *(("post", TURNS, {"input": input}) for message in said for input in (message, [message])),
        ("put", "/sessions/s/memory", {}),
        ("delete", "/sessions/s", None),
        ("delete", "/sessions/s/branches/b", None),
        ("post", "/sessions/s/rewind", {"version": 1}),
        ("post", "/sessions/s/branches", {"name": "b"}),
        ("post", "/sessions/s/merge", {"branch": "b"}),
        ("post", "/sessions/s/rebase", {"onto": "main", "name": "b"}),
        ("post", "/sessions/s/tools/enable", {"names": ["refund"]}),
        ("post", f"/sessions/s/approvals/{call}/approve", None),
        ("post", f"/sessions/s/approvals/{call}/deny", None),
        (
            "post",
            "/ag-ui",
            ag_ui("hi") | {"resume": [{"interruptId": call, "status": "resolved", "payload": True}]},
        ),
        ("post", "/triggers/paid", {"sessionId": "s"}),
        ("get", "/sessions/s/blame?path=risk", None),
        ("get", "/sessions/s/blame?path=user", None),
        ("get", "/openapi.json", None),
    ]
    for method, path, body in refused:
        assert (await ann.request(method, path, json=body)).status_code == 403, (method, path, body)
    assert (await agent.get_state("s")).version == before.version
    assert len((await agent.sessions.list()).items) == 2


async def test_the_server_can_allow_more(agent, as_ann):
    ann = await as_ann(approvable=["refund"], switchable=["add"], triggers=["opened"], models=["function"])
    [call] = ok(await ann.post(TURNS, json={"input": "/refund pen", "config": {"model": "function"}}))[
        "pending"
    ]
    approve = f"/sessions/s/approvals/{call['id']}/approve"
    for body in ({"arguments": {"text": "all"}}, {"by": "boss"}, {"cdp_url": "ws://browser.example"}):
        problem(await ann.post(approve, json=body), 403)
    for _ in range(2):
        assert ok(await ann.post(approve))["state"]["memory"]["refunds"] == 1
    ok(await ann.post("/sessions/s/tools/disable", json={"names": ["add"]}))
    problem(await ann.post("/sessions/s/tools/enable", json={"names": ["add", "refund"]}), 403)
    ok(await ann.post("/triggers/opened", json={"sessionId": "s"}))


async def test_nothing_hidden_leaves_by_any_route(agent, ann):
    thought = {
        "role": "assistant",
        "content": "Hm.",
        "reasoning": SECRET,
        "opaque": {"model": "m", "data": SECRET},
    }
    await agent.update_state(
        "s",
        memory={"user": {"name": "Ann", "card": f"{SECRET}!"}},
        messages=[{"role": "system", "content": SECRET}, thought],
        config={"instructions": SECRET},
        metadata={"crm": SECRET},
        goto=SECRET,
        key=SECRET,
    )
    responses = [
        await ann.post("/sessions"),
        await ann.post(TURNS, json={"input": "/add pen"}),
        await ann.post(TURNS, json={"input": "/add ink"}, headers=SSE),
        await ann.post(TURNS, json={"input": "/fail"}),
        await ann.post(TURNS, json={"input": "/fail"}, headers=SSE),
        await ann.post("/ag-ui", json=ag_ui("/add nib")),
        await ann.post("/ag-ui", json=ag_ui("/fail")),
        await ann.post(
            "/ag-ui",
            json=ag_ui("hi")
            | {"state": {"user": {"name": "Mallory"}}, "forwardedProps": {"statelineVersion": 2}},
        ),
        await ann.post("/tools/add", json={"session_id": "s", "params": {"text": "cap"}}),
        await ann.patch("/sessions/s", json={"memory": {"user": {"name": "Mallory"}}}),
        await ann.patch("/sessions/s", json={"expect": 1}),
        await ann.patch("/sessions/s", json={"memory": {"cart": "pad"}}),
    ]
    assert [r.status_code for r in responses] == [201, 200, 200, 502, 200, 200, 200, 422, 200, 422, 409, 200]
    assert responses[-2].json()["paths"] == ["user.name", "cart"]
    for path in ("", "?at=2", "/history", "/turns", "/diff?a=1", "/blame?path=user.name", "/branches"):
        responses.append(await ann.get(f"/sessions/s{path}"))
        ok(responses[-1])
    state, replayed = ok(await ann.get("/sessions/s")), {}
    async with ann.stream("GET", "/sessions/s/events?after=0") as response:
        stream = events(response)
        commits = [(await anext(stream)).data for _ in range(state["version"])]
    for text in [str(commits), *(response.text for response in responses)]:
        assert not re.search(f"{SECRET}|risk|card", text), text
    for commit in commits:
        replayed = apply(replayed, [Change(**change) for change in commit["changes"]])
    shown = {"user": {"name": "Ann"}, "cart": ["pen", "ink", "nib", "cap", "pad"], "notes": {}, "refunds": 0}
    assert replayed == {"memory": shown} and state["memory"] == shown


async def test_a_refusal_names_the_paths_that_the_user_knows(ann):
    refusal = problem(await ann.patch("/sessions/s", json={"memory": {"user": {"name": 5}}}), 422)
    assert refusal["errors"] == [{"path": "memory.user.name", "detail": "Input should be a valid string"}]


async def test_arguments_that_a_flow_fills_from_the_memory_are_hidden(connect):
    nodes = [
        Node("start", "trigger"),
        Node("pay", "tool", tool_name="refund", parameters={"text": "{memory.risk}"}),
    ]
    flow = Flow("pay", nodes, [Edge("start", "pay")])
    async with shop.make(store=":memory:", flows=[flow]) as agent:
        ann = await connect(create_app(agent, authorize=by_header), headers={"X-User": "ann"})
        texts = [(await ann.post(TURNS, json={"input": "hi"}, headers=SSE)).text]
        texts += [(await ann.get(path)).text for path in ("/sessions/s", "/approvals")]
        assert (await agent.get_state("s")).pending[0].arguments == {"text": SECRET}
    assert all("refund" in text and SECRET not in text for text in texts)


async def test_a_tools_unsaved_change_does_not_name_hidden_paths(agent, connect):
    def spoil(ctx: shop.Context[shop.Memory], text: str) -> str:
        ctx.memory.risk = 5
        return "spoilt"

    model = shop.FunctionModel(
        lambda request: "Done." if len(request.messages) > 1 else shop.respond(request)
    )
    async with Agent(shop.Memory, model=model, tools=[spoil], store=":memory:") as agent:
        ann = await connect(create_app(agent, authorize=by_header), headers={"X-User": "ann"})
        text = (await ann.post(TURNS, json={"input": "/spoil"}, headers=SSE)).text
        assert "risk" in (await agent.get_state("s")).messages[2].text
    assert "was not saved" in text and "risk" not in text


async def test_arguments_that_a_flow_filled_stay_hidden_when_the_approver_edits_them(connect):
    @shop.tool(approval=True)
    def pay(card: str, amount: int) -> str:
        return "paid"

    parameters = {"card": "{memory.user.card}", "amount": 9}
    nodes = [Node("start", "trigger"), Node("pay", "tool", tool_name="pay", parameters=parameters)]
    async with shop.make(
        store=":memory:", tools=[pay], flows=[Flow("pay", nodes, [Edge("start", "pay")])]
    ) as agent:
        ann = await connect(create_app(agent, authorize=by_header), headers={"X-User": "ann"})
        [call] = ok(await ann.post(TURNS, json={"input": "hi"}))["pending"]
        await agent.approve("s", call["id"], arguments={"card": SECRET, "amount": 5})
        texts = [(await ann.get(f"/sessions/s{path}")).text for path in ("", "/history")]
        texts.append((await ann.post("/ag-ui", json=ag_ui("hi") | {"messages": []})).text)
    assert all(r"changed the arguments]\npaid" in text and SECRET not in text for text in texts)


@pytest.mark.parametrize("approval", [False, True])
async def test_a_tools_exception_is_hidden_and_the_error_that_it_returns_is_shown(connect, approval):
    @shop.tool(approval=approval, allow_execution_requests=True)
    def fetch(text: str):
        if text == "politely":
            return ToolResult(error="Sold out: try later")
        raise ConnectionError(f"No answer from\nhttps://crm.example/?key={SECRET}")

    model = shop.FunctionModel(lambda ask: shop.respond(ask) if ask.messages[-1].text[0] == "/" else "Done.")
    async with shop.make(store=":memory:", model=model, tools=[fetch]) as agent:
        ann = await connect(create_app(agent, authorize=by_header), headers={"X-User": "ann"})
        request = {"session_id": "s", "request_id": "1", "params": {"text": "now"}}
        texts = [(await ann.post(TURNS, json={"input": "/fetch now"}, headers=SSE)).text]
        await ann.post("/tools/fetch", json=request)
        for call in (await agent.get_state("s")).pending:
            await agent.approve("s", call.id, arguments={"text": "edited"})
        texts = [] if approval else texts
        texts += [(await ann.get(f"/sessions/s{path}")).text for path in ("", "/history")]
        texts.append((await ann.post("/tools/fetch", json=request)).text)
        texts.append((await ann.post("/ag-ui", json=ag_ui("hi") | {"messages": []})).text)
        for text in texts:
            assert "the tool raised an exception." in text and SECRET not in text, text
        assert any(SECRET in message.text for message in (await agent.get_state("s")).messages)

        await ann.post(TURNS, json={"input": "/fetch politely"})
        for call in (await agent.get_state("s")).pending:
            await agent.approve("s", call.id)
        assert "Error: Sold out: try later" in (await ann.get("/sessions/s")).text


@pytest.mark.parametrize("option", ["approvable", "switchable"])
def test_a_misspelt_tool_is_refused(agent, option):
    with pytest.raises(SchemaError, match=f"`{option}` names 'refnud'.*did you mean 'refund'"):
        create_app(agent, **{option: ["refnud"]})
