"""A server with old code keeps newer fields, and blames no caller for what a deploy has done."""

import pytest
from pydantic import BaseModel

from stateline import Agent, Sessions
from stateline.server import create_app
from stateline.testing import FunctionModel
from tests.server.conftest import ok, problem
from tests.server.test_ag_ui import Client


class Item(BaseModel):
    sku: str
    count: int = 1


class Old(BaseModel):
    cart: list[Item] = []


class Gift(Item):
    gift: bool = False


class New(BaseModel):
    cart: list[Gift] = []
    tier: str = "basic"


STORED = {
    "cart": [{"sku": "a", "count": 1, "gift": True}, {"sku": "b", "count": 1, "gift": False}],
    "tier": "gold",
}
EDITED = New(cart=[Gift(sku="b"), Gift(sku="a", count=2, gift=True)], tier="gold")


@pytest.fixture
async def new(sqlite_store):
    async with Sessions(New, store=sqlite_store) as sessions:
        yield await sessions.create("s", memory=STORED)


@pytest.fixture
async def agent(sqlite_store, new):
    async with Agent(Old, model=FunctionModel(lambda _: "Ok."), store=sqlite_store) as agent:
        yield agent


@pytest.fixture
async def http(agent, connect):
    return await connect(create_app(agent, visible=["cart"], writable=["cart"]))


async def test_a_put_keeps_the_fields_that_the_server_lacks(http, new):
    a, b = ok(await http.get("/sessions/s"))["memory"]["cart"]
    ok(await http.put("/sessions/s/memory", json={"cart": [b, a | {"count": 2}]}))
    assert (await new.get()).memory == EDITED


async def test_an_ag_ui_client_may_have_its_state_from_a_newer_server(http, new):
    client, (a, b) = Client(http), STORED["cart"]
    client.state = {"cart": [b, a | {"count": 2}]}
    await client.say("Hi").run()
    assert (await new.get()).memory == EDITED


async def test_only_a_key_that_no_code_has_stored_is_the_callers_fault(http):
    problem(await http.patch("/sessions/s", json={"memory": {"teir": "x"}}), 422)
    assert problem(await http.patch("/sessions/s", json={"memory": {"tier": "x"}}), 503)["code"] == "schema"
    assert problem(await http.put("/sessions/s/memory", json=STORED), 503)["code"] == "schema"


async def test_a_migrated_session_is_not_the_callers_fault(http, sqlite_store):
    async with Sessions(New, store=sqlite_store, migrations=[dict]) as newer:
        await newer.open("s").update(metadata={"seen": True})
    for request in (
        http.get("/sessions/s"),
        http.patch("/sessions/s", json={"memory": {"brand_new": 1}}),
        http.put("/sessions/s/memory", json={"brand_new": 1}),
        http.post("/sessions/s/turns", json={"input": "Hi"}),
    ):
        assert problem(await request, 503)["code"] == "schema"
