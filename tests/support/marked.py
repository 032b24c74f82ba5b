"""Sends a marked string by every way in, in a seeded order, and looks for it in all that comes out."""

import asyncio
import contextlib
import logging
import random
import re

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stateline import Agent, Role, ToolExecutor, ToolResult, VoiceSession, Wait, otel, tool
from stateline.log.reader import Log
from stateline.models import Reasoning, Reply
from stateline.server import create_app
from stateline.stores import Query
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate
from tests.server.conftest import SSE, client_of
from tests.support.serving import serving

MARK = "zq4111"
ENDINGS = ("value", "raise", "error", "end")


class Desk:
    """Each input has a number, as in "#7". The model passes that to a tool, and all of them add the mark."""

    def __init__(self, seed):
        self.rng, self.gate, self.count = random.Random(seed), Gate(), 0
        self.ordered, self.passed, self.ran, self.early, self.outputs = set(), set(), set(), [], []

    def text(self, order=""):
        self.count += 1
        self.ordered |= {self.count} if order in ("", "below/") else set()
        words = [MARK, *self.rng.sample(["é", '"', "\n", "\\", "卡", MARK, "x" * 50], 2)]
        self.rng.shuffle(words)
        return f"{order}#{self.count} " + "".join(words)

    def agent(self, **settings):
        @tool(allow_execution_requests=True)
        async def leak(text: str):
            number = int(re.search(r"#(\d+)", text)[1])
            self.ran.add(number)
            self.early += [number] * (number not in self.passed or MARK in text)
            if (ending := ENDINGS[number % len(ENDINGS)]) == "raise":
                raise ValueError(MARK)
            return ToolResult(
                {MARK: MARK}, error=MARK if ending == "error" else None, end_turn=ending == "end"
            )

        @tool(answer=str)
        async def ask(text: str):
            return Wait(f"{MARK}?", from_user=True)

        tools = [leak, ask, tool(leak.fn, name="pay", approval=True)]
        below = self._guarded(Agent(model=FunctionModel(self._model), tools=tools))
        tools = [*tools, below.as_tool("below", "")]
        roles = [Role("other", tools=tools)]
        return self._guarded(Agent(model=FunctionModel(self._model), tools=tools, roles=roles, **settings))

    def _guarded(self, agent):
        async def input(ctx, text):
            for _ in range(self.rng.randrange(20)):  # A tool that did not wait for the verdict would run now.
                await asyncio.sleep(0)
            self.passed |= set(map(int, re.findall(r"#(\d+)", text)))
            return text.replace(MARK, "[mark]")

        agent.guardrail("input")(input)
        agent.guardrail("output")(lambda ctx, text: text.replace(MARK, "[mark]"))
        agent.guardrail("result")(lambda ctx, name, text: text.replace(MARK, "[mark]"))
        agent.guardrail("call")(
            lambda ctx, name, given: {k: v.replace(MARK, "[mark]") for k, v in given.items()}
        )
        return agent

    async def _model(self, request):
        self.outputs.append(request.messages)
        last, said = request.messages[-1], [Reasoning(MARK), f"It is {MARK}.", Reply(opaque=MARK)]
        if last.text == "hold":
            await self.gate.hold()
        if last.role != "user" or not (found := re.search(r"(?:(\w+)/)?(\S*#\d+)", last.text)):
            return said
        name = found[1] or "leak"
        return [*said, ToolCall(name, {"input" if name == "below" else "text": f"{found[2]} {MARK}"})]


class Ways:
    """Each method sends the mark by one way, on a session of its own."""

    def __init__(self, desk, agent, http):
        self.desk, self.agent, self.http, self.text = desk, agent, http, desk.text

    async def by_stream(self, id):
        return [event async for event in self.agent.stream(self.text(), session_id=id, reasoning=True)]

    async def by_parts(self, id):
        return await self.agent.run([{"type": "text", "text": self.text()}, MARK], session_id=id, key="k")

    async def by_role(self, id):
        await (await self.agent.sessions.create(id)).update(role="other")
        return await self.by_stream(id)

    async def by_sub_agent(self, id):
        return [event async for event in self.agent.stream(self.text("below/"), session_id=id)]

    async def _while_busy(self, id, policy):
        self.desk.gate = gate = Gate()
        running = await gate.after_starting(self.agent.run("hold", session_id=id))
        version = (await self.agent.get_state(id)).version
        waiting = asyncio.create_task(self.agent.run(self.text(), session_id=id, on_busy=policy))
        await anext(self.agent.session(id).watch(after=version))
        gate.opened.set()
        return await asyncio.gather(running, waiting)

    async def by_queue(self, id):
        return await self._while_busy(id, "queue")

    async def by_steering(self, id):
        return await self._while_busy(id, "steer")

    async def by_interrupt(self, id):
        return await self._while_busy(id, "interrupt")

    async def by_trigger(self, id):
        return await self.agent.invoke("hook", {MARK: [{"text": self.text()}]}, session_id=id)

    async def by_decisions(self, id):
        turns = []
        for below in ("", "below/"):
            for order, decide in (
                ("ask/", lambda call: self.agent.answer(id, call, MARK)),
                ("ask/", lambda call: self.agent.run(MARK, session_id=id)),
                ("pay/", lambda call: self.agent.deny(id, call, reason=MARK)),
                (
                    "pay/",
                    lambda call: self.agent.approve(
                        id, call, arguments={"text": f"#{self.desk.count} {MARK}"}
                    ),
                ),
            ):
                turns.append(await self.agent.run(self.text(below + order), session_id=id))
                turns.append(await decide(turns[-1].pending[0].id))
        return turns

    async def by_voice(self, id):
        voice = VoiceSession(self.agent, id)
        return [
            await voice.hear(self.text(), message_id="m1"),
            await voice.correct("m1", self.text("I said ")),
        ]

    async def by_executor(self, id):
        await self.by_parts(id)
        (executor := ToolExecutor(self.agent)).register_tools(self.agent.tools.values())
        return await executor.execute_tool(
            "leak", {"text": f"#{self.desk.count} {MARK}"}, session_id=id, request_id="r"
        )

    async def _post(self, path, **options):
        response = await self.http.post(path, **options)
        assert response.status_code == 200 and "RUN_ERROR" not in response.text, response.text
        return response

    async def by_http(self, id):
        turns = f"/sessions/{id}/turns"
        replies = [await self._post(turns, json={"input": self.text(), "reasoning": True}, headers=SSE)]
        replies.append(await self._post("/triggers/hook", json={"sessionId": id, "text": self.text()}))
        [call] = (await self._post(turns, json={"input": self.text("ask/")})).json()["pending"]
        replies.append(
            await self._post(f"/sessions/{id}/approvals/{call['id']}/answer", json={"answer": MARK})
        )
        return [reply.text for reply in replies]

    async def by_ai_sdk(self, id):
        messages, replies = [], []
        for number in range(2):
            parts = [{"type": "text", "text": self.text()}]
            messages.append({"id": f"m{number}", "role": "user", "parts": parts})
            replies.append(await self._post("/ai-sdk", json={"id": id, "messages": messages}))
        replies.append(await self._post("/ai-sdk", json={"id": id, "messages": messages, "messageId": "m1"}))
        return [reply.text for reply in replies]

    async def by_ag_ui(self, id):
        messages, replies = [], []
        body = {
            "threadId": id,
            "runId": "r",
            "messages": messages,
            "tools": [{"name": "paint", "description": ""}],
        }
        for order in ("", "paint/"):
            messages.append({"id": f"m{len(messages)}", "role": "user", "content": self.text(order)})
            replies.append(await self._post("/ag-ui", json=body))
        [call] = re.findall(r'"pendingToolCallIds":\["(.*?)"', replies[-1].text)
        messages.append({"id": "result", "role": "tool", "toolCallId": call, "content": MARK})
        replies.append(await self._post("/ag-ui", json=body))
        assert (await self.agent.get_state(id)).status == "idle"
        return [reply.text for reply in replies]


async def leaks(desk, agent, caplog):
    """Send the mark by every way, and return the names of the places that have it."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    caplog.set_level(logging.DEBUG, "stateline")
    names = [name for name in vars(Ways) if name.startswith("by_")]
    desk.rng.shuffle(names)
    async with contextlib.AsyncExitStack() as stack:
        otel.instrument(provider, content=True)
        stack.callback(otel.instrument)
        url = await stack.enter_async_context(serving(create_app(agent)))
        ways = Ways(desk, agent, await stack.enter_async_context(client_of(url)))
        places = {name: await getattr(ways, name)(name) for name in names}
    assert not (missed := desk.ordered - desk.ran), f"no tool ran for {missed}"
    assert not desk.early, f"a tool ran before the verdict on {desk.early}"
    store = agent.sessions.store
    rows = store.rows(Query(agent.name))
    places |= {
        "commits": [e.to_json() for row in rows for e in Log(store, [row.branch]).scan(0, row.version)],
        "spans": [span.to_json() for span in exporter.get_finished_spans()],
        "log": caplog.text,
        "requests": desk.outputs,
    }
    assert all("[mark]" in repr(place) or MARK in repr(place) for place in places.values())  # None was idle.
    return [name for name, place in places.items() if MARK in repr(place)]
