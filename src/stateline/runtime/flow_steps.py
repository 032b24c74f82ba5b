"""The effects of a flow: testing conditions, filling in placeholders, and asking the model to choose."""

from datetime import UTC, datetime

from stateline.flows import Edge, Node, fill, fill_values, holds, roots
from stateline.flows.planner import CallPrepared, CallRecalled, Move
from stateline.flows.scope import for_condition, for_prompt
from stateline.log.config import allows
from stateline.log.head import Head
from stateline.prompts.questions import as_declared, which_arguments, which_edge
from stateline.runtime.guardrails import Screen
from stateline.runtime.model_step import ModelStep
from stateline.runtime.running import RunningTurn
from stateline.runtime.tool_steps import ToolSteps
from stateline.sessions.history import results_of
from stateline.state.errors import SchemaError
from stateline.state.messages import Message, ToolCall
from stateline.state.results import Result, result_value
from stateline.state.values import Json
from stateline.threads import call
from stateline.turns.calls import new_calls


class FlowSteps:
    def __init__(self, turn: RunningTurn, model: ModelStep, tools: ToolSteps) -> None:
        self._turn, self._model, self._tools = turn, model, tools
        self._ledger = turn.spec.ledger

    async def choose_edge(self, node: Node) -> Move:
        edges = self._turn.spec.graph.edges(node.name)
        for edge in edges:
            if await self._holds(edge):
                return Move(edge.target)
        otherwise = next((edge.target for edge in edges if edge.kind == "plain"), None)
        if not any(edge.prompt for edge in edges):
            return Move(otherwise)
        await self._model.admit_steering()
        cases = [(edge.target, await self.prompt(edge.prompt)) for edge in edges if edge.prompt]
        return Move(await self._model.query(*which_edge(cases, otherwise)))

    async def prepare_call(self, node: Node, screen: Screen) -> CallPrepared:
        tool = self._turn.spec.tools[node.tool_name or ""]
        inputs = tool.parameters.get("properties", {})
        if left_open := inputs.keys() - node.parameters.keys():
            await self._model.admit_steering()
        filled = fill_values(node.parameters, await self._scope(node.parameters))
        arguments = {name: as_declared(value, inputs.get(name)) for name, value in filled.items()}
        if left_open and allows(self._turn.work.config, tool.name):
            arguments = await self._model.query(
                *which_arguments(tool, arguments, await self.prompt(node.prompt))
            )
        made, refusal = await screen.call(ToolCall(tool.name, arguments))
        message = Message("assistant", None, (made,))
        problems = await self._tools.invalid(dict(new_calls(message)))
        return CallPrepared(node, message, next(iter(problems.values()), None), refusal)

    async def recall_call(self, node: Node, key: str) -> CallRecalled:
        return CallRecalled(node, key, await self._ledger.readers.run(_goto_after, self._turn.head, key))

    async def prompt(self, template: str | None) -> str:
        if not template:
            return ""
        return fill(template, for_prompt(await self._scope(template), self._ledger.versions.schema.shape))

    async def _holds(self, edge: Edge) -> bool:
        if callable(edge.condition):
            return bool(await call(edge.condition, self._turn.state))
        if not edge.condition:
            return False
        try:
            scope = for_condition(await self._scope(edge.condition), self._ledger.versions.schema.shape)
            return holds(edge.condition, scope)
        except SchemaError as error:
            # Taking another edge or starting over could have an effect that the condition was to prevent.
            advice = f"The flow stays at {edge.source!r}: mend the value or the condition, or set `goto`."
            raise edge.place.at("condition").error(f"{edge}: {error} {advice}") from error

    async def _scope(self, text: object) -> dict[str, Json]:
        """The values that a condition or placeholder may name. Results are read only if it names them."""
        head, work, id = self._turn.head, self._turn.work, self._turn.job.ref.session
        position, now = work.position, datetime.fromtimestamp(self._ledger.clock.now(), UTC).isoformat()
        trigger = position.trigger.to_json() if position and position.trigger else {}
        results: dict[str, Result] = {}
        if position and position.calls and text and roots(text) & {"tools", "unsaved", "failed"}:
            found = await self._ledger.readers.run(results_of, head, position.calls.values())
            results = {node: Result.of(found[key]) for node, key in position.calls.items() if key in found}
        # In a flow, a tool may also report an error by returning text that starts with "Error:".
        failed = {
            node for node, result in results.items() if result.failed or result.text.startswith("Error:")
        }
        return {
            "memory": self._ledger.versions.memory(head),
            "trigger": trigger | (trigger["body"] if isinstance(trigger.get("body"), dict) else {}),
            "system": {"session_id": id, "sessionId": id, "current_time": now, "currentTime": now},
            "tools": {
                node: {"error": result.text} if node in failed else result_value(result.text)
                for node, result in results.items()
            },
            "unsaved": [node for node, result in results.items() if result.unsaved is not None],
            "failed": work.node in failed,
        }


def _goto_after(head: Head, key: str) -> str | None:
    """The `goto` that was set between a call's result and the flow's next move, if any."""
    version = head.log.last_edits([key], head.version).get(key, head.version + 1)
    for entry in head.log.scan(version - 1, head.version):
        for op, path, value in entry.changes:
            if path[0] in ("node", "flow"):
                return None
            if (op, path[0]) == ("set", "goto"):
                return str(value)
    return None
