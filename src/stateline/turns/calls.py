"""Running a turn's tool calls. A call is committed as running before it runs, so none repeats unnoticed."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from stateline.log.config import allows
from stateline.log.transaction import Transaction
from stateline.runtime.turn import ToolFinished, ToolStarted
from stateline.sessions.state import CDP
from stateline.state.errors import suggest
from stateline.state.values import Json
from stateline.threads import call as call_user
from stateline.tools.attempt import Outcome, attempt
from stateline.tools.context import Context
from stateline.tools.parameters import read_object
from stateline.tools.tool import ArgumentError, Tool
from stateline.turns import work

if TYPE_CHECKING:
    from stateline.runtime.driver import Runner

MAX_ATTEMPTS = 3
"""An idempotent call that keeps killing its worker is given up after this many."""
_CLEANUP_SECONDS = 2


class Calls:
    def __init__(self, runner: "Runner") -> None:
        self._runner, self._tools = runner, runner.agent._requestable | runner.tools
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._started: set[str] = set()
        self._arguments: dict[str, dict[str, Any]] = {}
        self._verdicts: dict[str, bool | Exception] = {}
        self._stopping = False
        self._handling = False
        """The handlers have yet to hear the result of a call that took the context."""

    def advance(self, tx: Transaction) -> None:
        """Move each call on as far as it can go now: refuse it, ask for approval, or mark it as running.

        This rides on the commit before the call, so permissions are as fresh as they can be.
        """
        if self._stopping or "stop" in tx.doc["turn"]:
            return
        # Calls that take the context run in order, each seeing the former's writes.
        held_back = self._handling
        for key, call in work.turn_calls(tx.doc).items():
            tool = self._tools.get(call["tool"])
            in_order = bool(tool and tool.takes_context)
            if call["state"] != "running" and not (in_order and held_back):
                self._advance(tx, key, call, tool)
            held_back |= in_order and tx.doc["calls"].get(key, {}).get("state") in ("new", "running")

    def _advance(self, tx: Transaction, key: str, call: Json, tool: Tool | None) -> None:
        if refusal := self._refusal(tx, key, call, tool):
            work.abandon(tx, key, refusal) if call.get("attempts") else work.close_call(tx, key, refusal)
            return
        assert tool
        rule = call["state"] == "new" and tool.approval
        verdict = self._verdicts.get(key) if callable(rule) else rule
        if isinstance(verdict, Exception):
            work.abandon(tx, key, f"its approval rule raised {type(verdict).__name__}")
        elif verdict:
            work.put(tx, "calls", key, **awaiting_approval(tool, tx.doc["turn"]["id"]))
        elif verdict is not None:
            work.put(tx, "calls", key, state="running")

    def _refusal(self, tx: Transaction, key: str, call: Json, tool: Tool | None) -> str | None:
        if "denial" in call:
            return str(call["denial"])
        if "asked" in call and key == work.node_call(tx.doc) and self._flow_is_leaving(tx.doc):
            return work.MOVED_ON
        if not tool or not (tool.name in self._runner.tools or "request" in call):
            offered = [name for name in self._runner.tools if allows(tx.doc["config"], name)]
            hint = suggest(call["tool"], offered)
            return f"Error: unknown tool {call['tool']!r:.100}{hint}. Tools: {', '.join(offered) or 'none'}."
        if not allows(tx.doc["config"], tool.name):
            return f"Error: the tool {tool.name!r} is not enabled for this session. It was not run."
        try:
            if key not in self._arguments:
                self._arguments[key] = tool.parse(call["arguments"])
        except ArgumentError as error:
            return f"Error: {error}"
        return None

    def _flow_is_leaving(self, doc: Json) -> bool:
        nodes = self._runner.agent.graph.nodes
        return "goto" in doc or (bool(nodes) and doc["node"] not in nodes)

    def inherit(self, tx: Transaction, *, go_on: bool) -> None:
        """Settle what a dead worker left. Without `go_on`, calls that nobody decided on are not begun."""
        for key, call in work.turn_calls(tx.doc).items():
            tool, attempts = self._tools.get(call["tool"]), call.get("attempts", 0) + 1
            if call["state"] == "running" and tool and tool.idempotent and attempts < MAX_ATTEMPTS:
                work.put(tx, "calls", key, state="ready", attempts=attempts)
            elif call["state"] == "running" or (call["state"] == "new" and not go_on):
                work.abandon(tx, key, "its worker stopped")

    async def run(self) -> None:
        """Until each of the turn's calls has a result or awaits a decision."""
        while not self._runner.stopping and ((calls := work.turn_calls(self._runner.doc)) or self._tasks):
            for key, call in calls.items():
                if call["state"] == "running" and key not in self._tasks and key not in self._started:
                    self._tasks[key] = asyncio.create_task(self._run(key, call))
            if unjudged := [key for key in calls if self._needs_verdict(key, calls)]:
                await self._judge(unjudged[0], calls[unjudged[0]])
                await self._runner.commit(self.advance)
            elif self._tasks:
                await asyncio.wait(self._tasks.values(), return_when=asyncio.FIRST_COMPLETED)
                for key in [key for key, task in self._tasks.items() if task.done()]:
                    self._tasks.pop(key).result()
            else:
                await self._runner.commit(self.advance)

    def _needs_verdict(self, key: str, calls: dict[str, Json]) -> bool:
        # Arguments are parsed when a call's time has come, so the rule sees what earlier calls wrote.
        due = calls[key]["state"] == "new" and key in self._arguments and key not in self._verdicts
        return due and callable(self._tools[calls[key]["tool"]].approval)

    async def _judge(self, key: str, call: Json) -> None:
        rule: Any = self._tools[call["tool"]].approval
        try:
            self._verdicts[key] = bool(
                await call_user(rule, await self._context(key, call), dict(self._arguments[key]))
            )
        except Exception as error:
            self._verdicts[key] = error
            await self._runner.report(error)

    async def _context(self, key: str, call: Json) -> Context:
        runner = self._runner
        return Context(
            runner.agent, runner.head, await runner.deps(), call.get("repeats", key), self._cdp(key)
        )

    def _cdp(self, key: str) -> CDP | None:
        """An approver lends the browser to the call that they decided, and not to the rest of the turn."""
        cdp = self._runner.job.cdp
        return cdp if cdp and self._runner.doc.get("turn", {}).get("decided") == key else None

    async def _run(self, key: str, call: Json) -> None:
        runner, tool = self._runner, self._tools[call["tool"]]
        ctx = await self._context(key, call) if tool.takes_context else None
        runner.emit(ToolStarted(key, tool.name, read_object(call["arguments"])))
        self._started.add(key)
        outcome = await attempt(tool, ctx, self._arguments[key], runner.agent.saving, key, self._cdp(key))
        await self._record(key, tool, outcome)

    async def _record(self, key: str, tool: Tool, outcome: Outcome) -> None:
        def record(tx: Transaction) -> tuple[str, list[Exception]]:
            tx.author = f"tool:{tool.name}"
            recorded = outcome.record(tx, key)
            if not tx.misfit:  # Otherwise the next calls are for the code that has migrated the session.
                self.advance(tx)
            return recorded

        if waits := tool.takes_context and bool(self._runner.agent._handlers):
            self._handling = True
        text, problems = await self._runner.commit(record)
        self._runner.emit(ToolFinished(key, tool.name, text, outcome.error))
        for problem in problems:
            await self._runner.report(problem)
        if waits:
            self._handling = False
            if work.turn_calls(self._runner.doc) and not self._stopping:
                await self._runner.commit(self.advance)

    async def stop(self, grace: float) -> None:
        """Give running tools `grace` seconds to finish and be recorded, then cancel them."""
        self._stopping = True
        if tasks := list(self._tasks.values()):
            if grace:
                await asyncio.wait(tasks, timeout=grace)
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait(tasks, timeout=_CLEANUP_SECONDS)

    def unmark(self, tx: Transaction) -> None:
        """A call that was marked as running but never began is known not to have run."""
        for key in work.calls(tx.doc, "running").keys() - self._started:
            work.put(tx, "calls", key, state="new")


def awaiting_approval(tool: Tool, turn: str) -> dict[str, Any]:
    expiry = {"expires": time.time() + tool.approval_ttl} if tool.approval_ttl else {}
    return {"state": "pending", "turn": turn, **expiry}
