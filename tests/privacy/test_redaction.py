import asyncio
import io
import json
import re
import sys
from typing import Annotated

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from stateline import (
    DELETE,
    Agent,
    Append,
    ConflictError,
    Context,
    Event,
    PerApp,
    PerOwner,
    SchemaError,
    Sessions,
    StateValidationError,
    Wait,
    run_sync,
    tool,
)
from stateline.cli import main
from stateline.server import create_app
from stateline.sessions import backup
from stateline.sessions.redaction.text import Redactor
from stateline.stores import SQLiteStore
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.agent.helpers import Gate
from tests.privacy.helpers import CARD, NEW, at_rest, bodies, faults, said, sql, tables

both = pytest.mark.both_databases
MARK = "[redacted]"


class Memory(BaseModel):
    card: str = ""
    cards: dict[str, str] = {}
    zip: Annotated[str, Field(pattern=r"^\d*$")] = ""


@tool(approval=True)
async def pay(ctx: Context[Memory], card: str):
    ctx.memory.card = card
    return {"paid": card}


@tool(answer=str)
async def ask(topic: str):
    return Wait(f"About {topic}?")


def everything(sessions, id="s"):
    return json.dumps(
        [[entry.to_json() for entry in log.entries] for log in backup.back_up(sessions, id).branches]
    )


@pytest.mark.parametrize(
    ("sought", "text", "left"),
    [
        ("Zoë", "Zoë, Zoë!", f"{MARK}, {MARK}!"),
        ("Zoë 😀", json.dumps({"a": json.dumps(["x Zoë 😀"])}), json.dumps({"a": json.dumps([f"x {MARK}"])})),
        ('a"\nb', 'Error: got "x\\ta\\"\\nb" back', f'Error: got "x\\t{MARK}" back'),
        ("nora", '{"a": "x\\nora"}', '{"a": "x\\nora"}'),
        ("4111", '{"n": 4111, "4111": 1}', f'{{"n": "{MARK}", "{MARK}": 1}}'),
        ("x", '{"a": "x", "a": "y"}', f'{{"a": "{MARK}", "a": "y"}}'),
        (re.compile("a|b"), '{"a": 1, "b": 2}', f'{{"{MARK}": 1, "{MARK}{MARK}": 2}}'),
        ("act", f"{MARK} act", f"{MARK} {MARK}"),
        (re.compile(r"\d*"), "no digits", "no digits"),
    ],
)
def test_a_text_is_found_however_it_is_escaped_and_json_stays_json(sought, text, left):
    redact = Redactor(sought)
    assert redact(text) == left == redact(left)


@pytest.mark.parametrize("text", ["", " ", None, b"x", re.compile(b"x"), re.compile("")])
async def test_what_is_no_text_is_refused(text):
    with pytest.raises(StateValidationError, match="text"):
        await (await Sessions(store=":memory:").create()).redact(text)


async def busy_session(store, **options):
    """A session that has the card wherever words can be."""
    clerk = Agent(
        Memory, model=ScriptedModel([ToolCall("pay", {"card": CARD})]), tools=[pay], store=":memory:"
    )
    calls = [
        ToolCall("pay", {"card": CARD}),
        ToolCall("pay", {"card": "-"}),
        ToolCall("ask", {"topic": CARD}),
    ]
    calls.append(ToolCall("clerk", {"input": "-"}))
    tools = [pay, ask, clerk.as_tool("clerk", "Pays.")]
    agent = Agent(
        Memory,
        model=FunctionModel(lambda r: calls if len(r.messages) == 3 else "Done."),
        tools=tools,
        store=store,
        **options,
    )
    thought = {"role": "assistant", "content": "Hm.", "opaque": {"model": "m", "data": [{"thinking": CARD}]}}
    parts = [CARD[:7], CARD[7:], {"type": "image_url", "image_url": "data:image/png;base64,1234"}]
    session = await agent.sessions.create(
        "s",
        messages=[said(parts, metadata={CARD: CARD}), thought],
        config={"instructions": CARD},
        owner="ann",
    )
    await session.update(memory={"card": "x" * 5000 + CARD[:7], "cards": {CARD: "a"}}, key="k")
    await session.update(memory={"card": "x" * 5000 + CARD, "cards": {CARD: "b"}}, metadata={"n": [CARD]})
    await session.fork("bare")
    side = await session.fork("side", at=2)
    await side.update(memory={"cards": {"c": CARD}})
    await session.merge("side")
    await session.schedule("later", {"card": CARD}, after=3600)
    turn = await agent.run(f"Use {CARD}.", session_id="s")
    assert len(turn.pending) == 4
    return agent, session


@both
@pytest.mark.parametrize("keys", [None, [NEW]], ids=["plain", "encrypted"])
async def test_a_text_leaves_every_commit_snapshot_branch_and_sub_session(store, keys):
    agent, session = await busy_session(store, encryption_keys=keys)
    async with agent, Sessions(Memory, store=store, encryption_keys=keys) as other:
        await other.create("other", messages=[said("walrus")])
        assert await other.search(CARD) and (await other.list(memory={"cards": {"c": CARD}})).items
        before, old = [commit async for commit in session.history()], bodies(store)
        for name in ("main", "bare", "side"):
            await other.open("s", name).get()

        assert await session.redact(CARD, by="dpo") > 15

        stored = at_rest(store)
        assert CARD.encode() not in stored and CARD[7:] not in everything(other)
        assert len(gone := old - bodies(store)) > 8
        assert not [body for body in gone if body[-24:] in stored or body[-24:].hex().encode() in stored]
        assert (faults(other), await other.search(CARD), await session.redact(CARD)) == ([], [], 0)
        assert not (await other.list(memory={"cards": {"c": CARD}})).items
        assert (await other.list(memory={"cards": {"c": MARK}})).items and await other.search("walrus")
        *after, last = [commit async for commit in session.history()]
        assert [(c.version, c.time, c.author) for c in after] == [
            (c.version, c.time, c.author) for c in before
        ]
        assert (last.author, last.note["redacted"], len(last.note["denied"])) == ("dpo", True, 3)
        for name in ("main", "bare", "side"):  # Another process had these cached.
            state = await other.open("s", name).update(memory={"cards": {"d": "e"}})
            assert CARD not in json.dumps(state.to_json()) and MARK in state.memory.cards
        assert (
            state.messages[0].content[1]["image_url"]["url"].endswith("1234") and not state.messages[1].opaque
        )
        [child] = await session.children()
        assert (await child.get()).status == "idle"

        [left] = (await session.get()).pending
        assert (await agent.approve("s", left.id)).state.memory.card == "-"
        assert (await session.update(memory={"card": "again"}, key="k")).version == 2
        assert (await session.merge("side")).memory.cards["c"] == MARK
        assert faults(other) == []


@pytest.mark.parametrize("pattern", [r"(?s).+", r"[a-z_]+", r"[0-9a-f]{2}"])
async def test_a_broad_pattern_damages_no_id_and_no_key_of_the_runtime(pattern):
    agent, session = await busy_session(":memory:")
    before = await session.get()
    assert await session.redact(re.compile(pattern))
    state = await session.get()
    assert [m.id for m in state.messages][: len(before.messages)] == [m.id for m in before.messages]
    assert [(t.id, t.name, t.at) for t in state.timers] == [(t.id, t.name, t.at) for t in before.timers]
    assert all(isinstance(json.loads(c.arguments), dict) for m in state.messages for c in m.tool_calls)
    assert (await agent.run("Hello?", session_id="s")).response == "Done."
    assert (await session.rewind(3)).memory.cards and faults(agent.sessions) == []
    assert [turn.status async for turn in session.turns()] == ["waiting", "done"]


WORDS = st.lists(st.sampled_from(["ann", "a", "nn", "bob", "." * 260]), max_size=3).map("".join)
VALUES = st.recursive(
    WORDS | st.integers(0, 3),
    lambda v: st.lists(v, max_size=3) | st.dictionaries(WORDS, v, max_size=3),
    max_leaves=5,
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("xy"), st.booleans(), VALUES), max_size=6))
def test_each_version_reads_as_the_old_one_with_the_text_replaced(steps):
    def texts(value):
        inner = [*map(texts, value.values()), *value] if isinstance(value, dict) else value
        return (
            sorted(map(str, map(texts, inner)))
            if isinstance(inner, list)
            else re.sub(r"(ann|\[redacted])+", "#", str(value))
        )

    async def run():
        sessions, memories = Sessions(store=":memory:"), {1: {}}
        session, memory = await sessions.create("s"), {}
        for key, grows, value in steps:
            can_grow = grows and type(memory.get(key)) is type(value) and isinstance(value, str | list)
            memory = memory | {key: memory[key] + value if can_grow else value}
            memories[(await session.set(memory)).version] = memory
        await session.redact("ann")
        for version, memory in memories.items():
            now = (await session.get(at=version)).memory
            assert "ann" not in json.dumps(now) and texts(now) == texts(memory)
        assert faults(sessions) == [] and "ann" not in json.dumps(
            [c.changes async for c in session.history()]
        )

    run_sync(run())


async def test_a_memory_that_would_not_fit_refuses_the_whole(store):
    async with Sessions(Memory, store=store) as sessions, Sessions(store=store) as blind:
        session = await sessions.create("s", memory={"zip": "90210"}, messages=[said("90210")])
        before = tables(store)
        with pytest.raises(StateValidationError, match="memory.zip.*Nothing was redacted"):
            await session.redact("90210")
        with pytest.raises(SchemaError, match="--agent"):
            await blind.open("s").redact("90210")
        assert tables(store) == before
        await session.update(memory={"zip": DELETE})
        assert await blind.open("s").redact("90210") == 2
        assert (await session.get()).messages[0].text == MARK


class Shared(BaseModel):
    bio: Annotated[str, PerOwner] = ""
    names: Annotated[list[str], Append, PerApp] = []


@both
async def test_only_the_shared_values_that_the_session_wrote_are_redacted(store):
    async with Sessions(Shared, store=store) as sessions, Sessions(Shared, store=store) as other:
        ours, theirs = await sessions.create("s", owner="ann"), await other.create("t", owner="ann")
        await theirs.update(memory={"names": ["Bob 7"]})
        for bio in ("x" * 300 + CARD[:7], "x" * 300 + CARD):
            await ours.update(memory={"bio": bio})
        await ours.update(memory={"names": ["Ann 7"]})
        await theirs.update(memory={"bio": bio + " and more", "names": ["Cy 7"]})

        assert await ours.redact(re.compile(f"{CARD}|7"))

        memory = (await theirs.update(memory={"names": ["Di"]})).memory
        assert (memory.bio[300:], memory.names) == (
            f"{MARK} and more",
            ["Bob 7", f"Ann {MARK}", "Cy 7", "Di"],
        )
        assert CARD[7:].encode() not in at_rest(store) and faults(sessions) == []


@both
@pytest.mark.parametrize("way", ["python", "http", "cli"])
async def test_shared_memory_is_redacted_whoever_wrote_it(store, way, monkeypatch):
    async with (
        Agent(Shared, model=ScriptedModel([]), store=store) as agent,
        Sessions(Shared, store=store) as other,
    ):
        sessions, ann = agent.sessions, agent.sessions.owner("ann")
        assert await ann.redact(CARD) == 0
        reader, gone = await other.create("s", owner="ann"), await sessions.create("gone", owner="ann")
        await gone.update(memory={"bio": f"Old {CARD}"})
        await sessions.delete("gone")
        await ann.update(memory={"bio": f"New {CARD}"})
        seen = await reader.update(metadata={"read": True})
        assert CARD in seen.memory.bio
        await ann.update(memory={"bio": "Gone"})
        if way == "python":
            assert await ann.redact(CARD) == 2
        elif way == "http":
            transport = httpx2.ASGITransport(create_app(agent))
            async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
                assert (await http.post("/owners/ann/redact", json={"text": CARD})).json() == {"places": 2}
        else:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CARD.encode())))
            assert main(["redact", "--owner", "ann", "--store", store]) == 0
        assert (await reader.get(at=int(seen.version))).memory.bio == f"New {MARK}"
        assert (await reader.update(memory={"names": ["Di"]})).memory.bio == "Gone"
        assert CARD.encode() not in at_rest(store) and faults(sessions) == []


@pytest.mark.parametrize("text", [CARD, re.compile(r"[\d-]+")], ids=["text", "broad pattern"])
async def test_a_graphs_thread_goes_on_without_the_text(store, text):
    from langgraph.graph import START, MessagesState, StateGraph

    from stateline.langgraph import StatelineSaver

    class State(MessagesState):
        cards: tuple

    builder = StateGraph(State).add_node("note", lambda state: {"cards": (state["messages"][0].content,)})
    saver, config = StatelineSaver(store), {"configurable": {"thread_id": "s"}}
    graph = builder.add_edge(START, "note").compile(checkpointer=saver)
    await graph.ainvoke({"messages": [("user", CARD)]}, config)
    await saver.sessions.open("s").redact(text)
    state = await graph.ainvoke({"messages": [("user", "Again")]}, config)
    history = [snapshot.values async for snapshot in graph.aget_state_history(config)]
    assert MARK in state["cards"][0] and len(history) == 6 and CARD not in repr(history)
    assert CARD.encode() not in at_rest(store) and faults(saver.sessions) == []
    await saver.sessions.close()


async def test_a_digest_cannot_confirm_a_guess(store):
    async with Sessions(store=store) as sessions:
        session = await sessions.create("s")
        for key, card in (("before", "-"), ("sets", CARD), ("changes nothing", CARD)):
            await session.update(memory={"card": card}, key=key)
        await session.redact(CARD)
        with pytest.raises(ConflictError):
            await session.update(memory={"card": "guess"}, key="before")
        for version, key in enumerate(("sets", "changes nothing"), 3):
            assert (await session.update(memory={"card": "guess"}, key=key)).version == version


async def test_a_running_turn_and_its_queue_go_on_without_the_text(store):
    gate, asked, ran = Gate(), [], []

    async def slow(ctx: Context[Memory], card: str):
        ran.append(card)
        await gate.hold()
        ctx.memory.zip = "1"

    def model(request):
        asked.append(repr(request.messages))
        return [ToolCall("slow", {"card": CARD})] * 2 if len(request.messages) == 1 else "Done."

    async with (
        Agent(Memory, model=FunctionModel(model), tools=[slow], store=store) as agent,
        Sessions(Memory, store=store) as other,
    ):
        first = await gate.after_starting(agent.run(CARD, session_id="s", memory={"cards": {CARD: "a"}}))
        version = (await other.open("s").get()).version
        second = asyncio.create_task(agent.run(f"And {CARD}", session_id="s", memory={"cards": {CARD: "b"}}))
        await anext(other.open("s").watch(after=version))
        await other.open("s").redact(CARD)
        gate.opened.set()
        assert (await first).status == "done"
        assert (await second).state.memory == Memory(cards={MARK: "b"}, zip="1")
        assert ran == [CARD] and [CARD in request for request in asked] == [True, False, False]
        assert CARD.encode() not in at_rest(store) and faults(other) == []


async def test_a_durable_handler_gets_the_same_key_and_its_error_is_cleared(store):
    heard = []

    def crm(event):
        heard.append((event.key, event.state.memory.card))
        assert len(heard) > 1, CARD

    async with Agent(Memory, model=ScriptedModel([]), store=store) as agent:
        agent.on(Event.STATE_CHANGED, durable="crm")(crm)
        await agent.deliver()
        session = await agent.sessions.create("s")
        await session.update(memory={"card": CARD})
        await agent.deliver()
        await session.redact(CARD)
        assert CARD.encode() not in at_rest(store)
        await agent.sessions.deliveries.retry("crm")
        await agent.deliver()
    assert heard == [(heard[0][0], CARD), (heard[0][0], MARK)]


@pytest.mark.parametrize("during", ["rewrite", "append"], ids=["fork first", "redaction first"])
async def test_a_fork_that_races_a_redaction_does_not_keep_the_text(store, during):
    racing = SQLiteStore(store)
    async with Sessions(store=racing) as ours, Sessions(store=store) as theirs:
        session = await ours.create("s", memory={"cards": {CARD: 1}})
        await (await session.fork("source")).update(memory={"cards": {CARD: 2}})

        def acts(sessions):
            return sessions.open("s").redact(CARD), sessions.open("s", "source").rebase("main", name="new")

        def late(*args):
            delattr(racing, during)
            asyncio.run(other)
            return getattr(racing, during)(*args)

        (own, unused), (spare, other) = (acts(s)[:: 1 if during == "rewrite" else -1] for s in (ours, theirs))
        unused.close(), spare.close()
        setattr(racing, during, late)
        await own
        await session.redact(CARD)  # A rebase that read its source before is like any write in flight.
        assert faults(ours) == [] and CARD not in everything(ours)
        assert 2 in (await theirs.open("s", "new").get()).memory["cards"].values()


async def test_check_finds_no_fault_in_a_log_that_is_redacted_under_it(store):
    checking = SQLiteStore(store)
    async with Sessions(store=checking) as ours, Sessions(store=store) as theirs:
        session = await ours.create("s", memory={CARD: 1})
        await session.fork("side")
        await ours.open("s", "side").update(memory={CARD: DELETE})

        def row(*names):
            del checking.row
            run_sync(theirs.open("s").redact(CARD))
            return checking.row(*names)

        checking.row = row
        assert await asyncio.to_thread(faults, ours) == [] and CARD not in everything(ours)


async def test_only_the_operator_redacts_over_http(store):
    async with Agent(Memory, model=ScriptedModel([]), store=store, token="op") as agent:
        await agent.sessions.create("s", owner="ann", messages=[said(CARD)], memory={"zip": "7"})
        transport = httpx2.ASGITransport(create_app(agent, authorize=lambda request: "ann"))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:

            async def post(token="op", **body):
                return await client.post(
                    "/sessions/s/redact", json=body, headers={"Authorization": f"Bearer {token}"}
                )

            assert (await post("ann", text=CARD)).status_code == 403
            for bad in ({}, {"text": "a", "pattern": "a"}, {"pattern": "("}, {"text": ""}, {"text": "7"}):
                assert (await post(**bad)).status_code == 422
            assert (await post(pattern=r"\d{4}( \d{4})+", by="dpo")).json() == {"places": 1}


def test_the_command_takes_a_replaced_card_number_out_of_the_log(cli, folder):
    (folder / "shop.py").write_text(
        "from stateline import Agent; from stateline.testing import ScriptedModel\n"
        f"from {__name__} import Memory\nagent = Agent(Memory, model=ScriptedModel([]))"
    )
    session = run_sync(Sessions(Memory).create("s", memory={"card": CARD}))
    run_sync(session.update(memory={"card": "5500 0000"}))
    assert CARD in cli("log", "s").out
    assert "stdin" in cli("redact", "s").error and "not found" in cli("redact", "t", stdin=CARD).error
    assert cli("redact", "s", stdin=CARD + "\r\n").out == "Redacted 1 place in s.\n"
    assert CARD not in cli("log", "s", "--reveal", "--full").out
    assert "AGENT is module:attribute" in cli("redact", "s", "--agent", "").error
    assert "no database" in cli("redact", "s", "--agent", "shop.py:agent", "--store", "typo.db").error
    assert "--agent" in cli("redact", "s", "--pattern", stdin=r"55\d+").error
    assert (
        cli("redact", "s", "--pattern", "--agent", "shop.py:agent", "--json", stdin=r"55\d+").json["places"]
        == 1
    )
    assert sql("stateline.db", "SELECT format FROM stateline") == [(1,)]
