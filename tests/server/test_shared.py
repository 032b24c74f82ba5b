"""Shared memory over HTTP and AG-UI."""

import asyncio
import contextlib
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from stateline import Agent, Event, PerApp, SchemaError, Sessions
from stateline.server import create_app, create_read_only_app
from stateline.state.changes import Change, apply
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate
from tests.server.conftest import OPERATOR, TOKEN, by_header, ok, problem
from tests.server.test_ag_ui import Client
from tests.sessions.test_shared import Memory, memory, shop
from tests.support.serving import events

ALL = {"visible": ["*"], "writable": ["*"]}


@pytest.fixture
def gate():
    gate = Gate()
    gate.opened.set()
    return gate


@pytest.fixture
async def agent(sqlite_store, gate):
    async with shop(sqlite_store, gate, token=TOKEN) as agent:
        for id, owner in {"s": "ann", "anns-other": "ann", "bobs": "bob"}.items():
            await agent.sessions.create(id, owner=owner)
        yield agent


@pytest.fixture
async def http(agent, connect):
    return await connect(create_app(agent), headers=OPERATOR)


@pytest.fixture
async def ann(agent, connect):
    return await connect(create_app(agent, authorize=by_header, **ALL), headers={"X-User": "ann"})


def matching(response):
    return {"If-Match": response.headers["etag"]}


@pytest.mark.parametrize(("root", "field"), [("/owners/a%2Fb", "points"), ("/app", "visits")])
async def test_shared_memory_is_read_and_written_as_a_session_is(http, root, field):
    blank, one = await http.get(root), {"memory": {field: 1}}
    assert (ok(blank)["version"], blank.json()["memory"][field]) == (1, 0)
    assert ok(await http.get(f"{root}/history"))["items"] == []
    assert ok(await http.get(f"{root}/blame", params={"path": field})) is None
    assert "memory" in problem(await http.get(root, params={"at": 2}), 404)["detail"]
    async with http.stream("GET", f"{root}/events") as feed:
        for _ in range(2):
            first = await http.patch(
                root, json=one | {"author": "crm"}, headers=matching(blank) | {"Idempotency-Key": "k"}
            )
            assert ok(first)["memory"][field] == 1
        problem(await http.patch(root, json=one, headers=matching(blank)), 412)
        problem(await http.patch(root, json=one | {"expect": 1}), 409)
        problem(await http.patch(root, json={"memory": {"cart": "pen"}}), 422)
        assert ok(await http.put(f"{root}/memory", json={field: 7}, headers=matching(first)))["version"] == 3
        async with contextlib.aclosing(events(feed)) as heard:
            commits = [(await anext(heard)).data for _ in range(2)]
    assert commits == ok(await http.get(f"{root}/history", params={"after": 1}))["items"]
    assert ok(await http.get(f"{root}/blame", params={"path": field, "at": 2}))["author"] == "crm"
    assert ok(await http.get(root, params={"at": 2})) == first.json()


async def test_the_read_only_app_reads_shared_memory_without_the_schema(agent, connect, sqlite_store):
    await agent.update_state("s", memory={"points": 2})
    async with Sessions(store=sqlite_store) as sessions:
        http = await connect(create_read_only_app(sessions))
        assert ok(await http.get("/owners/ann"))["memory"]["points"] == 2
        assert ok(await http.get("/owners/ann/blame", params={"path": "points"}))["session_id"] == "s"
        problem(await http.delete("/owners/ann"), 405)


async def test_if_match_refuses_exactly_a_shared_path_that_changed_since_that_read(agent, http):
    owner = agent.sessions.owner("ann")
    stale = await http.get("/sessions/s")
    await owner.update(memory={"profile": {"city": "Oslo"}})
    read = await http.get("/sessions/s", headers={"If-None-Match": stale.headers["etag"]})
    assert ok(read)["memory"]["profile"]["city"] == "Oslo" and read.headers["etag"] != stale.headers["etag"]
    await owner.update(memory={"profile": {"name": "Ann"}})

    name, city = ({"memory": {"profile": {key: "New"}}} for key in ("name", "city"))
    problem(await http.patch("/sessions/s", json=name, headers=matching(read)), 412)
    problem(await http.patch("/sessions/s", json=city, headers=matching(stale)), 412)
    problem(await http.put("/sessions/s/memory", json=read.json()["memory"], headers=matching(read)), 412)
    problem(await http.post("/sessions/s/turns", json=name | {"input": "earn"}, headers=matching(read)), 412)
    unchanged = await http.patch("/sessions/s", json={}, headers=matching(read))
    assert (ok(unchanged)["version"], unchanged.json()["memory"]["profile"]["name"]) == (1, "Ann")
    written = await http.patch("/sessions/s", json=city, headers=matching(read))
    assert ok(written)["memory"]["profile"] == {"name": "Ann", "city": "New"}
    ok(await http.patch("/sessions/s", json=name, headers=matching(written)))


async def test_if_match_holds_for_input_that_is_queued_and_a_bare_version_gets_through_after_a_new_read(
    agent, http, gate
):
    turn = {"input": "earn", "memory": {"banner": "Mine"}}
    await agent.sessions.app().update(memory={"banner": "First"})
    problem(await http.post("/sessions/s/turns", json=turn, headers={"If-Match": "1"}), 412)
    version = ok(await http.get("/sessions/s"))["version"]
    ok(await http.post("/sessions/s/turns", json=turn, headers={"If-Match": str(version)}))

    gate.opened.clear()
    gate.reached.clear()
    running = await gate.after_starting(agent.run("earn", session_id="s"))
    read = await http.get("/sessions/s")
    await agent.sessions.app().update(memory={"banner": "Second"})
    problem(await http.post("/sessions/s/turns", json=turn, headers=matching(read)), 412)
    gate.opened.set()
    await running


async def test_claim_forget_and_turns_that_create_nothing(http):
    ok(await http.post("/sessions", json={"id": "guest", "memory": {"points": 2}}), 201)
    ok(await http.patch("/owners/ann", json={"memory": {"points": 5}}))
    for _ in range(2):
        state = ok(await http.post("/sessions/guest/claim", json={"owner": "ann"}))
        assert (state["owner"], state["memory"]["points"]) == ("ann", 7)
    problem(await http.post("/sessions/guest/claim", json={"owner": "bob"}), 409)
    before = await http.get("/owners/ann")
    assert [ok(await http.delete("/owners/ann")) for _ in range(2)] == [{"sessions": 3}, {"sessions": 0}]

    problem(await http.post("/sessions/s/turns", json={"input": "earn", "create": False}), 404)
    problem(await http.post("/sessions/s/turns?create=false", json={"input": "earn"}), 404)
    problem(await http.post("/triggers/paid?session_id=s&create=false"), 404)
    assert [each["id"] for each in ok(await http.get("/sessions"))["items"]] == ["bobs"]
    for _ in range(2):  # A new memory of that name comes to the same version.
        ok(await http.patch("/owners/ann", json={"memory": {"points": 1}}))
    problem(await http.patch("/owners/ann", json={"memory": {"points": 1}}, headers=matching(before)), 412)


async def test_an_end_user_writes_no_app_field_and_reaches_no_other_owner(agent, ann):
    banner = {"memory": {"banner": "Mine"}}
    for method, path, body in (
        ("PATCH", "/sessions/s", banner),
        ("PATCH", "/sessions/s", {"memory": {"visits": {"$delete": True}}}),
        ("POST", "/sessions", banner),
        ("POST", "/sessions/s/turns", banner),
        ("POST", "/sessions/new/turns", {"initial": banner["memory"]}),
        ("PUT", "/sessions/s/memory", banner["memory"]),
        ("PATCH", "/app", banner),
        ("PUT", "/app/memory", {}),
        ("PATCH", "/owners/ann", banner),
        ("PUT", "/owners/ann/memory", {}),
        ("PATCH", "/owners/bob", {"memory": {"points": 1}}),
        *(("GET", f"/owners/bob{suffix}", None) for suffix in ("", "/history", "/blame", "/events")),
        ("POST", "/sessions/s/claim", {"owner": "ann"}),
        ("DELETE", "/owners/ann", None),
    ):
        problem(await ann.request(method, path, json=body), 403)
    for thread in ("s", "new"):
        client = Client(ann)
        client.state = {"banner": "Mine", "cart": ["pen"]}
        await client.run(threadId=thread)
        assert (client.state["banner"], client.state["cart"]) == ("", ["pen"])
    assert ok(await ann.patch("/owners/ann", json={"memory": {"points": 1}}))["memory"]["points"] == 1
    assert (await agent.sessions.app().get()).version == 1


async def test_no_alias_or_option_makes_an_app_field_writable(connect):
    class Aliased(BaseModel):
        banner: Annotated[str, PerApp] = Field("", alias="Banner")

    agent = Agent(Aliased, model=FunctionModel(str), store=":memory:")
    with pytest.raises(SchemaError, match="PerApp"):
        create_app(agent, writable=["banner"])
    ann = await connect(create_app(agent, authorize=by_header, **ALL), headers={"X-User": "ann"})
    problem(await ann.post("/sessions", json={"memory": {"Banner": "Mine"}}), 403)


async def test_an_end_user_sees_only_visible_values_and_no_other_sessions_id(agent, connect):
    app = create_app(agent, authorize=by_header, visible=["banner", "points"])
    ann = await connect(app, headers={"X-User": "ann"})
    patch = {"banner": "Sale", "visits": 4711, "points": 1, "likes": "4711"}
    turn = await agent.run("earn", session_id="bobs", memory=patch)
    await agent.update_state("bobs", memory={"banner": "Big sale"}, author="bobs-phone")
    await agent.update_state("anns-other", memory={"points": 1, "likes": "4711"})
    await agent.update_state("s", memory={"points": 1})
    paths = [
        "/app",
        "/app/history",
        "/app/blame?path=banner",
        "/sessions/s/blame?path=banner",
        "/sessions/s/history",
    ]
    paths += ["/owners/ann", "/owners/ann/history", "/owners/ann/blame?path=points&at=2"]
    seen = [ok(await ann.get(path)) for path in paths]
    for path, count in (("/app", 3), ("/owners/ann", 3), ("/sessions/s", 4)):
        async with (
            ann.stream("GET", f"{path}/events?after=0") as feed,
            contextlib.aclosing(events(feed)) as heard,
        ):
            seen += [await anext(heard) for _ in range(count)]
    assert "Big sale" in repr(seen)
    assert [
        secret for secret in ("bobs", "anns-other", "'4711'", " 4711", turn.id) if secret in repr(seen)
    ] == []
    problem(await ann.get("/app/blame?path=visits"), 403)


@pytest.mark.parametrize("after", [0, 2])
async def test_a_subscriber_that_replays_the_feed_has_what_the_session_saw(agent, http, after):
    session, owner = await agent.sessions.create("g", memory={"banner": "Hi"}), agent.sessions.owner("ann")
    await session.update(memory={"likes": "guest"})
    copy = {"memory": ok(await http.get("/sessions/g"))["memory"]} if after else {}
    async with http.stream("GET", f"/sessions/g/events?after={after}") as feed:
        await owner.update(memory={"likes": ["a", "b"]})
        await session.claim("ann")
        await owner.update(memory={"likes": ["c", "d"]})
        async with session.edit() as edited:
            edited.likes[4] = "D"
        await agent.sessions.app().update(memory={"visits": 3})
        await owner.set({"likes": ["e"]})
        state = await session.update(memory={"likes": "f"})
        async for _, event, id in events(feed):
            copy = apply(copy, [Change(c["op"], c["path"], c["value"]) for c in event["changes"]])
            if id and int(id) > 1:
                assert copy["memory"] == (await memory(session, at=int(id))).model_dump()
            if id == str(state.version):
                break


async def test_an_ag_ui_client_follows_and_never_undoes_what_other_sessions_write(agent, ann, gate):
    owner, client = agent.sessions.owner("ann"), Client(ann)
    await client.say("earn").run()
    await owner.update(memory={"profile": {"name": "Ann"}, "likes": "tea"})
    client.state["likes"], client.state["profile"]["city"] = ["jam"], "Oslo"
    gate.opened.clear()
    gate.reached.clear()
    running = await gate.after_starting(client.say("earn").run())
    await agent.update_state("anns-other", memory={"likes": "pie", "banner": "Sale"})
    gate.opened.set()
    await running
    expected = Memory(
        profile={"name": "Ann", "city": "Oslo"}, points=2, likes=["jam", "tea", "pie"], banner="Sale"
    )
    assert client.state == expected.model_dump()

    # This value is shown between two of the session's commits, and replaced before the client sends it back.
    await owner.update(memory={"profile": {"name": "Shown"}})
    await client.run()
    await owner.update(memory={"profile": {"name": "Newer"}})
    *_, finished = await client.run()
    assert client.state["profile"]["name"] == "Newer"
    client.state["profile"]["name"] = "Edited"
    await client.run(forwardedProps=finished["result"])
    assert (await memory(owner)).profile.name == "Edited"

    newcomer = Client(ann)
    newcomer.state = Memory().model_dump()
    await newcomer.run(threadId="new")
    assert newcomer.state == client.state


@pytest.mark.parametrize("kind", ["state", "transcript", "suggestion", "metadata"])
async def test_a_new_thread_with_an_older_threads_state_never_undoes_what_the_owner_has_now(agent, ann, kind):
    owner, client = agent.sessions.owner("ann"), Client(ann)
    await owner.update(memory={"likes": "tea", "points": 3})
    *_, finished = await client.say("Hi").run()
    now = {"likes": ["tea", "jam"], "points": 0}
    await owner.set(now)
    more = {
        "suggestion": {"tools": [{"name": "copilotkitSuggest", "description": "", "parameters": {}}]},
        "metadata": {"forwardedProps": finished["result"]},
    }
    for _ in "12":  # The second is a repeat, which finds the session.
        stale = client.clone()
        stale.messages = stale.messages if kind in ("transcript", "metadata") else {}
        async for _ in stale.stream(threadId="new", **more.get(kind, {})):
            pass
        assert (await memory(owner)).model_dump(include=set(now)) == now


@pytest.mark.parametrize("is_loaded", [False, True])
async def test_a_new_thread_can_fill_and_edit_the_owners_fields_before_its_first_turn(agent, ann, is_loaded):
    owner, client = agent.sessions.owner("ann"), Client(ann)
    await owner.update(memory={"likes": "tea", "profile": {"name": "Ann"}})
    client.state = {"profile": {"name": "Guest"}, "likes": []}
    if is_loaded:
        await client.run(threadId="new")
    client.state["likes"].append("jam")
    client.state["points"] = 5
    await client.say("Hi").run(threadId="new")
    now = await memory(owner)
    assert (sorted(now.likes), now.points, now.profile.name) == (["jam", "tea"], 5, "Ann")


async def test_a_stuck_delivery_of_shared_memory_is_skipped_by_its_owner(agent, http):
    agent.on(Event.STATE_CHANGED, durable="crm", path="points")(lambda _: 1 / 0)
    await agent.deliver()
    await agent.sessions.owner("ann").update(memory={"points": 1})
    await agent.deliver()
    while not (items := ok(await http.get("/deliveries"))["items"])[0]["attempts"]:
        await asyncio.sleep(0.01)  # The server's own recovery took it first.
    assert [(each["session_id"], each["scope"], each["owner"]) for each in items] == [("", "owner", "ann")]
    for body in ({}, {"owner": "ann", "app": True}):
        problem(await http.post("/deliveries/crm/skip", json=body), 422)
    assert ok(await http.post("/deliveries/crm/retry", json={"app": True})) == {"retried": 0}
    assert ok(await http.post("/deliveries/crm/skip", json={"owner": "ann"})) == {"skipped": 2}


async def test_only_the_operator_is_told_to_claim_a_guests_session(http, ann):
    ok(await http.post("/sessions", json={"id": "guest"}), 201)
    told = problem(await http.post("/sessions/guest/turns", json={"input": "earn", "owner": "ann"}), 404)
    assert told["detail"].endswith(
        "'guest'. The session exists but has no owner. To give it one, `claim` it."
    )
    hidden = problem(await ann.post("/sessions/guest/turns", json={"input": "earn"}), 404)
    assert hidden["detail"] == "Session not found: 'guest'"
