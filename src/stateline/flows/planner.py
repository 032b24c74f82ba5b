"""Walking a flow. Its whole position is in the log, so a killed flow resumes at its node.

The document's `node` is the cursor. Its `flow` holds the `phase` there, the `trigger` that began the walk,
in `tools` each tool node's latest call, and after a voice correction the calls that had `finished`.
A node is to be run in the phase `enter`, has done its work
in `ran`, and is left by an edge in `leave`. In `paused` it is left when the next input comes.
"""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from stateline.flows import Edge, Node, fill, fill_values, holds, roots
from stateline.flows.scope import for_condition, for_prompt
from stateline.log.config import allows
from stateline.log.transaction import Transaction
from stateline.runtime.flow_steps import choose_edge, complete_arguments
from stateline.runtime.model_step import open_calls
from stateline.sessions.rewind import results_of
from stateline.state.errors import SchemaError
from stateline.state.messages import Message, ToolCall
from stateline.state.results import failed, result_value, unsaved
from stateline.state.values import Json
from stateline.threads import call, offload
from stateline.turns import work

if TYPE_CHECKING:
    from stateline.runtime.driver import Runner

logger = logging.getLogger("stateline")


class Walk:
    def __init__(self, runner: "Runner") -> None:
        self._runner, self._graph = runner, runner.agent.graph
        self._shape = runner.agent.sessions._ledger.versions.schema.shape
        # A model that could call a tool node's tool by itself would pass by the flow's conditions.
        self._free_tools = runner.tools.keys() - {node.tool_name for node in self._graph.nodes.values()}
        self._answered = self._redirected = False

    async def step(self) -> None:
        runner, doc = self._runner, self._runner.doc
        again, self._redirected = self._redirected, "goto" in doc
        if "goto" in doc:
            # A handler that answers every move with a `goto` makes a loop in which no node runs.
            if not again or await runner.take_step():
                await self._move(None)
        elif "route" not in doc["turn"]:
            await self._commit(self._begin)
        elif doc["turn"]["route"] == "aside" or doc.get("node") not in self._graph.nodes:
            if await runner.take_step():
                await runner.asker.reply(self._finish, tools=self._free_tools)
        elif doc["flow"]["phase"] != "enter":
            await self._leave(self._graph.nodes[doc["node"]])
        elif await runner.take_step():
            await self._enter(self._graph.nodes[doc["node"]])

    def _begin(self, tx: Transaction) -> None:
        """Decide where this turn's input takes the flow."""
        turn, nodes = tx.doc["turn"], self._graph.nodes
        node = nodes.get(tx.doc.get("node", ""))
        midway = node and tx.doc["flow"]["phase"] != "paused"
        trigger = nodes.get(turn["trigger"]["name"]) if "trigger" in turn else None
        if node and node.type == "tool":
            waiting = work.node_call(tx.doc) in tx.doc["calls"]
        else:
            waiting = any("request" not in call for call in tx.doc["calls"].values())  # Not an executor's.
        if "rehear" in turn:
            tx.doc |= turn["rehear"]
        elif trigger and trigger.type == "trigger":
            _start(tx, trigger, trigger=turn["trigger"])
        elif "trigger" in turn or (waiting if midway else "decided" in turn):
            # Another trigger, or talk beside an approval: the model answers, and the flow stays put.
            _aside(tx)
            return
        elif node and not midway and self._graph.edges(node.name):
            _place(tx, node.name, "leave")
        elif not midway:
            assert self._graph.entry
            _start(tx, self._graph.entry)
        _route(tx)

    async def _enter(self, node: Node) -> None:
        runner = self._runner
        if node.type == "prompt":
            prompt = await self._prompt(node.prompt)
            last = node.human_in_the_loop or not self._graph.edges(node.name)
            tools = self._free_tools if node.tools is None else node.tools
            await runner.asker.reply(
                lambda tx: self._ran(tx, node, last), prompt=prompt, tools=tools, typed=last
            )
        elif node.type == "tool":
            await self._call(node)
        else:
            await self._commit(lambda tx: self._ran(tx, node))

    def _ran(self, tx: Transaction, node: Node, answered: bool = False) -> None:
        self._answered = answered
        if node.human_in_the_loop:
            _place(tx, node.name, "paused")
            tx.doc["flow"].pop("finished", None)
            self._rest(tx)
        elif self._graph.edges(node.name):
            _place(tx, node.name, "leave")
        else:
            self._go(tx, None)

    async def _call(self, node: Node) -> None:
        runner, tool = self._runner, self._runner.tools[node.tool_name or ""]
        earlier = [made for made in runner.doc["flow"].get("finished", ()) if made["node"] == node.name]
        if earlier and not tool.idempotent:
            await self._commit(lambda tx: _passed(tx, node, earlier[-1]["call"]))
            return
        # An idempotent tool is safe to repeat only under the same key.
        repeats = {"repeats": earlier[0]["key"]} if earlier else {}
        if tool.parameters.get("properties", {}).keys() - node.parameters.keys():
            await runner.asker.admit_steering()
        arguments = fill_values(node.parameters, await self._scope(node.parameters))
        if allows(runner.doc["config"], tool.name):
            hint = await self._prompt(node.prompt)
            arguments = await complete_arguments(runner.asker, tool, arguments, hint)
        message = Message("assistant", None, (ToolCall(tool.name, arguments),))

        def record(tx: Transaction) -> None:
            if earlier:
                _use_up(tx, node, earlier[0])
            open_calls(tx, message, **repeats)
            _called(tx, node, f"{message.id}.0")
            tx.note |= {"called": {node.name: f"{message.id}.0"}, **repeats}
            runner.calls.advance(tx)

        await self._commit(record)

    async def _leave(self, node: Node) -> None:
        if self._runner.doc["flow"]["phase"] == "ran":
            await self._commit(lambda tx: self._ran(tx, node))
        else:
            await self._move(await self._choose(self._graph.edges(node.name)))

    async def _choose(self, edges: list[Edge]) -> str | None:
        for edge in edges:
            if await self._holds(edge):
                return edge.target
        otherwise = next((edge.target for edge in edges if not edge.condition and not edge.prompt), None)
        if any(edge.prompt for edge in edges):
            await self._runner.asker.admit_steering()
        cases = [(edge.target, await self._prompt(edge.prompt)) for edge in edges if edge.prompt]
        return await choose_edge(self._runner.asker, cases, otherwise) if cases else otherwise

    async def _holds(self, edge: Edge) -> bool:
        if callable(edge.condition):
            return bool(await call(edge.condition, self._runner.state))
        if not edge.condition:
            return False
        try:
            return holds(edge.condition, for_condition(await self._scope(edge.condition), self._shape))
        except SchemaError as error:
            # Taking another edge or starting over could have an effect that the condition was to prevent.
            advice = f"The flow stays at {edge.source!r}: mend the value or the condition, or set `goto`."
            raise edge.place.at("condition").error(f"{edge}: {error} {advice}") from error

    async def _move(self, target: str | None) -> None:
        await self._runner.commit(lambda tx: self._go(_authored(tx), target), spends=True)

    def _go(self, tx: Transaction, target: str | None) -> None:
        if goto := tx.doc.pop("goto", None):
            if goto not in self._graph.nodes:  # Code without these flows wrote it.
                logger.warning("Session %r: goto names no node: %r", self._runner.job.session, goto)
                tx.note["dropped"] = {"paths": ["goto"], "why": f"There is no node {goto!r}."}
                return
            _withdraw_call(tx)
            turn = tx.doc["turn"]
            if "rehear" in turn and "route" not in turn:  # It knows which calls must not be made again.
                tx.doc |= turn["rehear"]
            # A `goto` that was set before this trigger came is not about it, and must not run on its body.
            unrelated = turn.get("detoured") == goto or turn.get("route") == "flow"
            trigger = None if unrelated else turn.get("trigger")
            _place(tx, goto, "enter", **({"trigger": trigger} if trigger else {}))
            _route(tx)
        elif target:
            _place(tx, target, "enter")
        else:
            self._rest(clear_position(tx))

    def _rest(self, tx: Transaction) -> None:
        """The flow has ended or paused. So does the turn, unless the model is yet to give its output."""
        if self._answered or not self._runner.job.output:
            self._finish(tx)
        else:
            _aside(tx)

    def _finish(self, tx: Transaction) -> None:
        if "goto" not in tx.doc:
            self._runner.end(tx, "done")

    async def _commit(self, change: Callable[[Transaction], object]) -> None:
        """A `goto` from outside beats the step in flight."""
        await self._runner.commit(lambda tx: "goto" in _authored(tx).doc or change(tx), spends=True)

    async def _prompt(self, template: str | None) -> str:
        return fill(template, for_prompt(await self._scope(template), self._shape)) if template else ""

    async def _scope(self, text: object) -> dict[str, Json]:
        """The values that a condition or placeholder may name."""
        head, used = self._runner.head, roots(text) if text else set()
        flow, now, id = head.doc.get("flow", {}), datetime.now(UTC).isoformat(), head.log.branch.session
        trigger = flow.get("trigger", {})
        body = trigger.get("body")
        scope = {
            "memory": self._runner.agent.sessions._ledger.versions.memory(head),
            "trigger": trigger | (body if isinstance(body, dict) else {}),
            "system": {"session_id": id, "sessionId": id, "current_time": now, "currentTime": now},
            "tools": {},
            "unsaved": [],
        }
        if used & {"tools", "unsaved"} and (keys := flow.get("tools")):
            found = await offload(results_of, head, keys.values())
            results = {node: found[key].text for node, key in keys.items() if key in found}
            scope["tools"] = {node: _value(result) for node, result in results.items()}
            scope["unsaved"] = [node for node, result in results.items() if unsaved(result)]
        return scope


def _authored(tx: Transaction) -> Transaction:
    tx.author = "flow"
    return tx


def _route(tx: Transaction) -> None:
    if "route" not in tx.doc["turn"]:
        tx.note["heard"] = tx.doc["node"]  # Where a voice correction returns to.
    tx.doc["turn"] = {**tx.doc["turn"], "route": "flow"}


def _aside(tx: Transaction) -> None:
    tx.doc["turn"] = {**tx.doc["turn"], "route": "aside"}


def _start(tx: Transaction, node: Node, **more: Json) -> None:
    _place(clear_position(tx), node.name, "ran" if node.human_in_the_loop else "leave", **more)


def _withdraw_call(tx: Transaction) -> None:
    """The flow is leaving. Were its node's call approved later, it would run without the steps after it."""
    if not (key := work.node_call(tx.doc)):
        return
    if key in work.calls(tx.doc, "pending"):
        work.abandon(tx, key, "the flow moved on")
    elif key in work.calls(tx.doc, "ready"):
        # Its decision waits in the queue, for a turn that will close it.
        work.put(tx, "calls", key, denial=work.MOVED_ON)


def _place(tx: Transaction, node: str, phase: str, **more: Json) -> None:
    tx.doc.update(node=node, flow={**tx.doc.get("flow", {}), "phase": phase, **more})


def _called(tx: Transaction, node: Node, key: str) -> None:
    _place(tx, node.name, "ran", tools={**tx.doc["flow"].get("tools", {}), node.name: key})


def _use_up(tx: Transaction, node: Node, finished: Json) -> None:
    """A loop's next round is matched with the next call."""
    _place(tx, node.name, "ran", finished=[made for made in tx.doc["flow"]["finished"] if made != finished])


def _passed(tx: Transaction, node: Node, key: str) -> None:
    """After a voice correction: go on as after the earlier call, so also by any `goto` that it led to."""
    _called(tx, node, key)
    head = tx.head
    version = head.log.last_edits([key], head.version).get(key, head.version + 1)
    for entry in head.log.scan(version - 1, head.version):
        for op, path, value in entry.changes:
            if path[0] in ("node", "flow"):
                return
            if (op, path[0]) == ("set", "goto"):
                tx.doc["goto"] = value
                return


def clear_position(tx: Transaction) -> Transaction:
    """Make the next input start over."""
    _withdraw_call(tx)
    tx.doc.pop("node", None)
    tx.doc.pop("flow", None)
    return tx


def _value(result: str) -> Json:
    return {"error": result} if failed(result) else result_value(result)
