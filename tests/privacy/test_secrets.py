import json
import logging
from dataclasses import dataclass
from typing import Annotated

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from stateline import Agent, Context, Event, PerOwner, Sessions, Wait, otel, recall, run_sync, tool
from stateline.server import create_app
from stateline.state.mask import MASK, Mask
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.privacy.helpers import NEW, at_rest, faults

TOKEN, LATER, PASSWORD, SHARED, ANSWER = "first/tökn", "second-token", "hunter2", "owners-token", "mothername"
SECRETS = ("first", "second-token", PASSWORD, SHARED, ANSWER, "864297531086")


class Node(BaseModel):
    label: str = "plain"
    key: SecretBytes | None = None
    children: list["Node"] = []


class Memory(BaseModel):
    token: SecretStr | None = None
    tree: Node = Node()
    shared: Annotated[SecretStr | None, PerOwner] = None


async def login(ctx: Context[Memory], user: str, password: SecretStr):
    token = ctx.memory.token.get_secret_value()
    raise RuntimeError(f"401 for {user}:{password.get_secret_value()} at {token!r}")


@tool(approval=True)
async def unlock(pin: Secret[int], door: str):
    return "Open."


@tool(answer=SecretStr)
async def verify():
    return Wait("Your mother's name?")


def model(request):
    if "Log in" not in request.messages[-1].text:
        return "Done."
    calls = [ToolCall("login", {"user": "ann", "password": PASSWORD}), ToolCall("verify")]
    return [*calls, ToolCall("unlock", {"pin": 864297531086, "door": "front"})]


async def talk(store="stateline.db"):
    agent = Agent(Memory, model=FunctionModel(model), tools=[login, unlock, verify], store=store)
    tree = {"children": [{"children": [{"key": "ab"}]}]}
    session = await agent.sessions.create(
        "s", owner="ann", memory={"token": TOKEN, "tree": tree, "shared": SHARED}
    )
    turn = await agent.run(f"Log in with {PASSWORD}, please.", session_id="s")
    await agent.answer("s", turn.pending[0].id, ANSWER)
    await session.update(memory={"token": LATER})
    await session.schedule("renew", {"token": LATER}, after=3600)
    return agent


def leaks(text):
    return [secret for secret in SECRETS if secret in text]


COMMANDS = [
    "log s",
    "log s --full",
    "show s",
    "show s --at 3",
    "diff s 1 {last}",
    "blame s",
    "approvals",
    "timers",
]
COMMANDS += ["show --owner ann", "log --owner ann", "blame --owner ann"]


def test_every_command_masks_what_is_declared_and_reveal_shows_it(cli):
    last = run_sync(run_sync(talk()).get_state("s")).version
    for command in COMMANDS:
        for form in ([], ["--json"]):
            words = [*command.format(last=last).split(), *form]
            masked = cli(*words)
            assert (masked.status, leaks(masked.out), MASK in masked.out) == (0, [], True), words
            assert leaks(cli(*words, "--reveal").out), words
    state = cli("show", "s", "--json").json
    assert state["memory"]["tree"]["children"][0]["children"] == [
        {"label": "plain", "key": MASK, "children": []}
    ]
    assert state["pending"][0]["arguments"] == {"pin": MASK, "door": "front"}
    assert f"401 for ann:{MASK} at '{MASK}'" in cli("log", "s").out
    assert leaks(cli("export", "--format", "log").out) == list(SECRETS)
    assert "no faults" in cli("check").out


def test_a_replay_masks_secrets_and_still_tells_that_one_differs(cli, folder):
    def source(pin):
        script = f"ScriptedModel([ToolCall('unlock', {{'pin': {pin}, 'door': 'front'}})])"
        agent = f"Agent(model={script}, tools=[unlock], encryption_keys={NEW!r})"
        return f"from {__name__} import *\nagent = {agent}"

    for name, pin in (("recorded", 864297531086), ("changed", 8642975310860)):
        (folder / f"{name}.py").write_text(source(pin))
    cli("chat", "recorded.py:agent", "--session", "s", stdin="Use 864297531086\n")
    masked = cli("replay", "changed.py:agent", "s")
    assert (masked.status, leaks(masked.out), "secret differs" in masked.out) == (1, [], True)
    assert "8642975310860" in cli("replay", "changed.py:agent", "s", "--reveal").out


def test_the_chat_masks_calls_and_approvals(cli, folder):
    (folder / "locks.py").write_text(
        f"from {__name__} import *\nagent = Agent(model=ScriptedModel([ToolCall('unlock',"
        " {'pin': 864297531086, 'door': 'front'}), 'Done.']), tools=[unlock])"
    )
    shown = cli("chat", "locks.py:agent", stdin="Open up\ny\n").out
    assert ("Open." in shown, leaks(shown), shown.count(MASK)) == (True, [], 2)


def test_a_declaration_covers_what_was_stored_before_it_and_follows_a_copy(cli):
    class Before(BaseModel):
        token: str = ""

    session = run_sync(Sessions(Before).create("s", memory={"token": TOKEN}))
    run_sync(session.update(memory={"token": LATER}))
    assert b"secrets" not in at_rest("stateline.db")
    run_sync(Sessions(Memory).open("s").update(metadata={"seen": True}))
    plain = Sessions()
    run_sync(plain.open("s").copy(plain, id="copy"))
    assert leaks(cli("log", "s").out + cli("log", "copy").out) == []
    assert faults(plain) == []


def test_a_sub_agents_secret_is_masked_in_its_parent(cli):
    inner = Agent(
        model=ScriptedModel([ToolCall("unlock", {"pin": 864297531086, "door": "front"})]), tools=[unlock]
    )
    outer = Agent(
        model=ScriptedModel([ToolCall("guard", {"input": "Use 864297531086"})]),
        tools=[inner.as_tool("guard", "Opens.")],
    )
    run_sync(outer.run("My pin is 864297531086", session_id="s"))
    [child] = run_sync(outer.session("s").children())
    for words in (["show", "s"], ["approvals"], ["log", "s", "--child", child.branch]):
        assert "front" in (shown := cli(*words).out) and leaks(shown) == []


@dataclass
class Deps:
    settings: dict


@pytest.mark.parametrize("level", ["WARNING", "DEBUG"])
def test_a_key_in_an_exception_is_not_shown(cli, caplog, level):
    caplog.set_level(level, "stateline")  # At DEBUG the log has the traceback too.

    async def declared(ctx: Context[Memory]):
        ctx.memory.token = SecretStr(LATER)
        raise ValueError(f"{ctx.deps.settings['key'].get_secret_value()} and {LATER} were refused")

    async def undeclared():
        raise ValueError("401 for https://api.example.com/v1?api_key=abcdef123456&page=2")

    script = ScriptedModel([[ToolCall("declared"), ToolCall("undeclared")], "Sorry."])
    deps = Deps({"key": SecretStr(PASSWORD)})
    run_sync(
        Agent(Memory, model=script, tools=[declared, undeclared], deps=lambda state: deps).run(
            "Go", session_id="s"
        )
    )
    assert leaks(at_rest("stateline.db").decode("latin-1") + caplog.text) == []
    for shown in (cli("log", "s").out, cli("log", "s", "--json").out, caplog.text):
        assert f"api_key={MASK}&page=2" in shown and "abcdef123456" not in shown and "were refused" in shown
    assert "abcdef123456" in cli("log", "s", "--reveal").out


@pytest.mark.parametrize(
    "text",
    [
        "Incorrect key sk-proj-S3CR3Tabcdef.",
        "{'Authorization': 'Bearer S3CR3T.abc'}",
        "redis://me:S3CR3T@host",
        '{"token": "S3CR3T"}',
    ],
)
def test_what_looks_like_a_credential_is_masked_in_an_error(text):
    assert "S3CR3T" not in Mask().error(text)
    assert (
        Mask().error(plain := "KeyError: 'token'; task-12345678 has a Basic problem, password: required")
        == plain
    )


async def test_spans_and_logs_are_masked(caplog):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    otel.instrument(provider, content=True)
    try:
        agent = await talk()
        agent.on(Event.STATE_CHANGED)(lambda event: int(event.state.memory.token.get_secret_value()))
        await agent.update_state("s", memory={"tree": {"label": "new"}})
        await agent.approve("s", (await agent.get_state("s")).pending[0].id)
        agent.instructions = lambda state: int(state.memory.token.get_secret_value())
        with pytest.raises(ValueError, match=LATER) as caught:
            await agent.run("Again", session_id="s")
        logging.getLogger("stateline").warning("The turn failed: %s", caught.value)
    finally:
        otel.instrument()
    traced = str([(dict(span.attributes), span.status.description) for span in spans.get_finished_spans()])
    assert "front" in traced and "401 for ann" in traced and leaks(traced) == []
    assert "401 for ann" in caplog.text and "Traceback" in caplog.text and leaks(caplog.text) == []


@pytest.mark.parametrize("store", ["stateline.db", "plain_sqlite_store"], ids=["index", "scan"])
async def test_a_secret_is_neither_found_nor_recalled(store, request):
    agent = await talk(store if store.endswith(".db") else request.getfixturevalue(store))
    sessions = agent.sessions
    for secret in (PASSWORD, ANSWER, "864297531086"):
        assert await sessions.search(secret) == []
    assert [hit.message.text for hit in await sessions.search("please")] == [f"Log in with {MASK}, please."]
    for memory in ({"token": LATER}, {"shared": SHARED}):
        assert (await sessions.list(memory=memory)).items == []
    assert len((await sessions.list(memory={"tree": {"label": "plain"}})).items) == 1

    script = ScriptedModel([ToolCall("recall", {"query": "please front"}), "Yes."])
    turn = await Agent(Memory, model=script, tools=[recall], store=sessions.store).run("Hi", owner="ann")
    [recalled] = [m.text for m in turn.messages if m.role == "tool"]
    assert "please" in recalled and "front" in recalled and leaks(recalled) == []


async def test_python_and_the_operator_get_secrets_and_the_inspector_asks_for_masks():
    agent = await talk()
    assert (await agent.get_state("s")).memory.token.get_secret_value() == LATER
    transport = httpx2.ASGITransport(create_app(agent))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
        own = ("", "/history", "/approvals", "/blame?path=token")
        for path in (*(f"/sessions/s{end}" for end in own), "/inspector/sessions/s/messages", "/owners/ann"):
            assert leaks((await client.get(path)).text), path
            masked = await client.get(path, headers={"Stateline-Inspector-Mask": "1"})
            assert masked.status_code == 200 and leaks(json.dumps(masked.json())) == [], path
