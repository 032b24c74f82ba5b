"""Searching, listing by value and usage over HTTP. An end user learns nothing that they are not shown."""

import json

from stateline import Agent, Edge, Flow, Message, Node, Sessions, tool
from stateline.server import create_app, create_read_only_app
from stateline.testing import FunctionModel, ToolCall
from tests.finding.helpers import said
from tests.finding.test_usage import MODEL, spend
from tests.server.conftest import OPERATOR, TOKEN, by_header, ok, problem


async def listed(http, headers=None, **filters):
    params = {name: json.dumps(value) for name, value in filters.items()}
    return await http.get("/sessions", params=params, headers=headers)


def ids(response):
    return [item["id"] for item in ok(response)["items"]]


async def test_the_operator_searches_filters_and_adds_up_without_the_agent(sqlite_store, connect):
    async with Sessions(store=sqlite_store) as sessions:
        await sessions.create("a", messages=said("blue kettle"), memory={"n": 1}, metadata={"via": "sms"})
        await spend(sessions.store, "b", owner="bob")
        http = await connect(create_read_only_app(sessions))
        [hit] = ok(await http.get("/search", params={"q": 'kettles "'}))["items"]
        assert (hit["session_id"], hit["branch"], hit["message"]["content"]) == ("a", "main", "blue kettle")
        assert ok(await http.get("/search?q=kettle&owner=bob"))["items"] == []
        assert ids(await listed(http, memory={"n": 1}, metadata={"via": "sms"})) == ["a"]
        [spent] = ok(await http.get("/usage?since=2020-01-01T00:00:00Z"))["items"]
        assert (spent["key"], spent["input_tokens"], spent["cost"]) == (MODEL, 1000, 0.003)
        assert ok(await http.get("/usage?by=owner"))["items"][0]["key"] == "bob"
        bad = ["/search", "/usage?by=week", "/usage?since=2020-01-01T00:00", "/sessions?memory={"]
        for url in [
            *bad,
            "/sessions?metadata=7",
            '/sessions?memory={"a":NaN}',
            "/sessions?memory=" + "[" * 999,
        ]:
            problem(await http.get(url), 422)


async def test_an_end_user_filters_only_their_own_sessions_on_visible_paths(ann, agent):
    for id in ("s", "bobs"):
        await agent.update_state(id, memory={"user": {"name": "Kim"}})
    assert ids(await listed(ann, memory={"user": {"name": "Kim"}})) == ["s"]
    assert ids(await listed(ann, OPERATOR, memory={"user": {"name": "Kim"}})) == ["bobs", "s"]
    for hidden in ({"user": {"tier": "gold"}}, {"user": {}}, {"user": [{"tier": 1}]}, {"other": None}):
        assert "filter on memory." in problem(await listed(ann, memory=hidden), 403)["detail"]
    problem(await listed(ann, metadata={"a": 1}), 403)
    problem(await ann.get("/usage"), 403)


async def test_hidden_words_neither_match_nor_change_an_end_users_scores(sqlite_store, connect):
    @tool
    def pay(card: str) -> str:
        return "Paid."

    nodes = [
        Node("start", "trigger"),
        Node("charge", "tool", tool_name="pay", parameters={"card": "visa4242"}),
    ]
    flow = Flow("f", nodes, [Edge("start", "charge")])
    model = FunctionModel(lambda _: "Done.")
    async with Agent(model=model, tools=[pay], flows=[flow], store=sqlite_store, token=TOKEN) as agent:
        messages = [
            Message("system", "Codeword swordfish"),
            Message("user", "kettle", metadata={"risk": "fraud"}),
            Message("tool", "Error: the tool raised KeyError: hunter2", tool_call_id="b"),
            Message("assistant", tool_calls=(ToolCall("pay", {"card": "visa4242"}, id="c"),)),
        ]
        await agent.sessions.create("s", owner="ann", messages=messages)
        await agent.sessions.create("bobs", owner="bob", messages=said("kettle"))
        http = await connect(create_app(agent, authorize=by_header))

        async def search(q, headers=None):
            params = {"q": q, "owner": "bob"} if headers is None else {"q": q}
            return ok(await http.get("/search", params=params, headers=headers or {"X-User": "ann"}))["items"]

        assert len(await search("swordfish hunter2 visa4242", OPERATOR)) == 3
        assert await search("swordfish hunter2 visa4242 fraud") == []
        [hit] = await search("kettle")
        assert hit["session_id"] == "s" and "metadata" not in hit["message"]
        assert await search("kettle swordfish hunter2") == [hit]
        shown = json.dumps(await search("pay raised"))
        assert (
            "an exception" in shown
            and '"pay"' in shown
            and "hunter2" not in shown
            and "visa4242" not in shown
        )
