import asyncio
import copy
import json
import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path
from typing import Any

import jsonpatch
import pytest
from ag_ui.core import Event
from pydantic import BaseModel, TypeAdapter

from stateline import Agent, RemoveMessage, TextDelta
from stateline.server import create_app
from stateline.state.values import new_id
from tests.server import shop
from tests.server.conftest import OPERATOR, PATHS, problem
from tests.support.npm import npm_install
from tests.support.serving import events, until

EVENT = TypeAdapter(Event)


@pytest.fixture
async def agent(store):
    async with shop.make(store=store) as agent:
        yield agent


class Client:
    """As little as a client can be: it keeps no metadata, and applies deltas strictly."""

    def __init__(self, http):
        self.http, self.state, self.messages = http, {}, {}

    def clone(self):
        twin = Client(self.http)
        twin.state, twin.messages = copy.deepcopy((self.state, self.messages))
        return twin

    def say(self, text):
        id = new_id()
        self.messages[id] = {"id": id, "role": "user", "content": text}
        return self

    def body(self, **more):
        return {
            "threadId": "s",
            "runId": "r",
            "state": self.state,
            "messages": [*self.messages.values()],
            **more,
        }

    async def stream(self, **more):
        async with self.http.stream("POST", "/ag-ui", json=self.body(**more)) as response:
            async for _, event, _ in events(response):
                EVENT.validate_python(event)
                self.apply(event)
                yield event

    async def run(self, **more):
        return [event async for event in self.stream(**more)]

    def apply(self, event):
        id = event.get("messageId") or event.get("parentMessageId")
        match event["type"]:
            case "STATE_SNAPSHOT":
                self.state = event["snapshot"]
            case "STATE_DELTA":
                self.state = jsonpatch.apply_patch(self.state, event["delta"])
            case "MESSAGES_SNAPSHOT":
                self.messages = {m["id"]: m | {"metadata": None} for m in event["messages"]}
            case "TEXT_MESSAGE_START" | "TOOL_CALL_START":
                self.messages.setdefault(id, {"id": id, "role": "assistant", "content": ""})
            case "TEXT_MESSAGE_CONTENT":
                self.messages[id]["content"] += event["delta"]
            case "TOOL_CALL_RESULT":
                self.messages[id] = {
                    "id": id,
                    **{key: event[key] for key in ("role", "content", "toolCallId")},
                }

    async def check(self, agent):
        state = await agent.get_state("s")
        assert self.state == shown(state)
        assert texts(self.messages.values()) == [(m.id, m.text) for m in state.messages]
        return state


def shown(state):
    return state.memory.model_dump(exclude={"risk": True, "user": {"card"}})


def texts(messages):
    return [(message["id"], message.get("content") or "") for message in messages]


@pytest.fixture
def client(http):
    return Client(http)


@pytest.mark.both_databases
async def test_the_client_equals_the_server_after_each_delta(agent, client):
    for text in ("/add pen", "/add ink"):
        states = [
            client.state async for event in client.say(text).stream() if event["type"].startswith("STATE")
        ]
        final = await client.check(agent)
        assert states == [shown(await agent.get_state("s", at=final.version - back)) for back in (4, 1)]


@pytest.mark.both_databases
async def test_a_client_that_leaves_midway_rejoins_the_running_turn(agent, client, latch):
    await client.say("/add pen").run()
    stream = client.say(latch.input).stream()
    await anext(event async for event in stream if event["type"] == "TOOL_CALL_END")
    await stream.aclose()
    await agent.update_state("s", memory={"cart": "ink", "notes": {"a/b~": "1"}})
    async for event in client.stream():
        if event["type"] == "MESSAGES_SNAPSHOT":
            await client.check(agent)
            await agent.update_state("s", memory={"user": {"name": "Ann"}})
            latch.open()
    state = await client.check(agent)
    assert (state.memory.cart, state.memory.refunds, state.messages[-1].text) == (
        ["pen", "ink"],
        10,
        "Done: waited",
    )


async def test_a_removed_item_and_the_agents_edit_of_another_field_both_stay(agent, client, latch):
    await client.say("/add pen").run()
    await client.say("/add ink").run()
    running = asyncio.create_task(agent.run(latch.input, session_id="s"))
    await until(latch.reached)
    client.state["cart"].remove("ink")
    async for _ in client.stream():
        latch.open()
    await running
    memory = (await client.check(agent)).memory
    assert (memory.cart, memory.refunds) == (["pen"], 10)


async def test_a_stale_clients_whole_state_loses_no_newer_data(agent, client):
    await agent.sessions.create("s", memory={"cart": ["pen", "nib"], "notes": {"a": "1", "b": "1", "c": "1"}})
    await client.say("hi").run()
    unedited = client.clone()
    await agent.update_state(
        "s", memory={"cart": "ink", "notes": {"a": "2", "d": "2"}, "user": {"name": "Ann"}}
    )
    newer = await agent.get_state("s")
    await unedited.say("hello").run()
    assert (await unedited.check(agent)).memory == newer.memory
    client.state |= {"cart": ["nib", "pad"], "notes": {"a": "mine", "b": "mine"}}
    resent = client.say("again").clone()
    for sender in (client, resent):
        await sender.run()
        memory = (await sender.check(agent)).memory
        assert (memory.cart, memory.user.name) == (["nib", "pad", "ink"], "Ann")
        assert memory.notes == {"a": "2", "b": "mine", "d": "2"}


@pytest.mark.both_databases
async def test_a_resent_transcript_is_stored_once_and_gets_one_reply(agent, client, latch):
    await client.say("one").run()
    copies = [client.say("two").clone(), client.clone(), client.clone()]
    running = asyncio.create_task(agent.run(latch.input, session_id="s"))
    await until(latch.reached)
    streams = [sender.stream() for sender in copies[:2]]
    for stream in streams:  # Both are sent while the first still waits in the queue.
        await anext(event async for event in stream if event["type"] == "MESSAGES_SNAPSHOT")
    latch.open()
    await running
    for stream in (*streams, copies[2].stream()):
        assert [event async for event in stream][-1]["type"] == "RUN_FINISHED"
    for sender in copies:
        said = [message.text for message in (await sender.check(agent)).messages]
        assert (said.count("two"), said.count("You said two")) == (1, 1)


async def test_only_writable_paths_and_the_users_own_messages_are_taken(agent, client):
    client.state = {"user": {"name": "Ann", "card": "x"}, "risk": "x", "refunds": 9, "other": 1}
    client.messages = {role: {"id": role, "role": role, "content": "x"} for role in ("system", "assistant")}
    await client.say("hi").run()
    client.state |= {"user": None, "refunds": 9}
    for message in client.messages.values():
        message |= {"role": "user", "content": "forged"}
    await client.run()
    state = await client.check(agent)
    assert state.memory == shop.Memory(user={"name": "Ann"})
    assert [message.text for message in state.messages] == ["hi", "You said hi"]


async def test_a_client_with_no_transcript_can_edit_again_and_again(agent, client):
    await agent.sessions.create("s")
    await agent.update_state("s", memory={"cart": ["pen", "ink"]})
    await client.run()
    for name in ("Ann", "Bo", "Cy"):
        client.state |= {"user": {"name": name}, "cart": ["ink"]}
        await client.run()
        assert (client.state["user"], client.state["cart"]) == ({"name": name}, ["ink"])


async def test_an_invalid_edit_is_refused_with_its_message(agent, client, http):
    await client.run()
    client.state["cart"] = [5]
    assert "memory.cart.0" in problem(await http.post("/ag-ui", json=client.say("hi").body()), 422)["detail"]
    assert (await agent.get_state("s")).version == 1


async def test_a_removed_message_stays_removed_and_an_image_makes_the_round_trip(agent, client):
    await client.say("forget this").run()
    await agent.update_state("s", messages=[RemoveMessage(id) for id in client.messages])
    parts = [{"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}]
    await client.say(parts).run()
    said, _ = (await agent.get_state("s")).messages
    assert said.content == [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    assert client.messages[said.id]["content"] == parts


async def test_a_reply_that_was_not_streamed_is_sent_whole(agent, client, monkeypatch):
    stream = agent.stream

    async def without_text(*args, **options):
        async for event in stream(*args, **options):
            if not isinstance(event, TextDelta):
                yield event

    monkeypatch.setattr(agent, "stream", without_text)
    seen = await client.say("hi").run()
    assert [event["delta"] for event in seen if event["type"] == "TEXT_MESSAGE_CONTENT"] == ["You said hi"]


async def test_a_failed_run_is_an_error_event_and_is_tried_again_when_resent(agent, client):
    assert (await client.say("/fail").run())[-1]["type"] == "RUN_ERROR"
    agent.model.fn = lambda _: "Back again."
    await client.run()
    assert [message.text for message in (await client.check(agent)).messages] == ["/fail", "Back again."]


async def test_a_pending_call_is_an_interrupt_only_for_who_may_decide_it(agent, ann):
    assert "outcome" not in (await Client(ann).say("/refund pen").run())[-1]
    ann.headers.update(OPERATOR)
    http, client = ann, Client(ann)
    [asked] = (await client.run())[-1]["outcome"]["interrupts"]
    vague = [{"interruptId": asked["id"], "status": "resolved"}]
    problem(await http.post("/ag-ui", json=client.body(resume=vague)), 422)
    await client.run(resume=[{"interruptId": asked["id"], "status": "cancelled"}])
    assert "denied" in (await client.check(agent)).messages[-1].text


async def test_npms_client_holds_a_conversation(agent, connect, tmp_path):
    npm_install(tmp_path, "@ag-ui/client@1.0.5")
    script = shutil.copy(Path(__file__).with_name("conversation.mjs"), tmp_path)
    url = str((await connect(create_app(agent, **PATHS))).base_url).rstrip("/")
    done = await asyncio.to_thread(subprocess.run, ["node", script, url], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    runs = [json.loads(line) for line in done.stdout.splitlines()]
    assert [run["state"]["cart"] for run in runs] == [["pen"], ["pen", "ink"], *[["ink"]] * 4]
    state = await agent.get_state("s")
    assert runs[-1]["state"] == shown(state) and (state.memory.user.name, state.memory.refunds) == ("Ann", 1)
    stored = [(message.id, message.text) for message in state.messages]
    assert texts(runs[3]["messages"]) == stored[:-2] and texts(runs[-1]["messages"]) == stored


async def test_a_client_that_only_follows_a_turn_leaves_nothing_behind(agent, connect, latch):
    app = create_app(agent)
    http = await connect(app)
    turn = asyncio.create_task(agent.run(latch.input, session_id="s"))
    await until(latch.reached)
    tasks = asyncio.all_tasks()
    async with http.stream(
        "POST", "/ag-ui", json={"threadId": "s", "runId": "r", "messages": []}
    ) as response:
        await anext(events(response))
        assert not app.state.service.tasks._work
    await until(lambda: not any("pump" in repr(task.get_coro()) for task in asyncio.all_tasks() - tasks))
    latch.open()
    assert (await turn).status == "done"


class Prices(BaseModel):
    cart: list[dict[str, Any]] = []
    total: float = 0
    id: int = 0


def through_javascript(value):
    text = re.sub(r"(\d)\.0\b", r"\1", json.dumps(value))
    return json.loads(text, parse_int=lambda digits: int(Decimal(repr(float(digits)))))


@pytest.mark.parametrize("price", [2.5, 2.0])
async def test_numbers_that_javascript_changed_are_no_edit(connect, price):
    pen, ink, pad = ({"id": 2**60 + 1 + 1000 * n, "price": price} for n in range(3))
    async with Agent(Prices, model=shop.FunctionModel(shop.respond), store=":memory:") as agent:
        client = Client(await connect(create_app(agent, visible=["*"], writable=["*"])))
        session = await agent.sessions.create(
            "s", memory={"cart": [pen, ink], "total": price, "id": pen["id"]}
        )
        await client.say("hi").run()
        client.state = through_javascript(client.state)
        unedited = client.clone()
        newer = await session.update(memory={"cart": [pen, pad], "total": 99.5}, author="user")
        await unedited.say("hello").run()
        assert (await session.get()).memory == newer.memory

        client.state["cart"] = [client.state["cart"][1], {"id": 7, "price": 3}]
        await client.say("again").run()
        kept = (await session.get()).memory
        assert kept == Prices(cart=[{"id": 7, "price": 3}, pad], total=99.5, id=pen["id"])

        client.state = through_javascript(client.state)
        del client.state["cart"][0]
        await client.say("and again").run()
        assert repr((await session.get()).memory.cart) == repr([pad])


async def test_a_tab_that_was_open_before_a_migration_does_not_undo_it(connect, store):
    settings = {"model": shop.FunctionModel(shop.respond), "store": store}
    in_cents = [lambda memory: memory | {"total": memory["total"] * 100}]
    async with Agent(Prices, **settings) as old, Agent(Prices, migrations=in_cents, **settings) as new:
        await old.sessions.create("s", memory={"total": 20})
        client = Client(await connect(create_app(old, visible=["*"], writable=["*"])))
        await client.say("hi").run()
        client.http, client.state["id"] = await connect(create_app(new, visible=["*"], writable=["*"])), 7
        await client.say("hello").run()
        assert (await new.get_state("s")).memory == Prices(total=2000, id=7)
