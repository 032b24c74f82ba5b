"""Performing the effects that the state machine asks for. Each ends in an outcome to commit."""

from stateline.flows.planner import ChooseEdge, PrepareCall, RecallCall
from stateline.runtime.events import Event, TriggerEvent
from stateline.runtime.flow_steps import FlowSteps
from stateline.runtime.model_calls import TokenLimit
from stateline.runtime.model_step import ModelStep
from stateline.runtime.running import RunningTurn
from stateline.runtime.tool_steps import ToolSteps
from stateline.state.errors import StatelineError
from stateline.state.values import copy, new_id
from stateline.turns.calls import new_calls
from stateline.turns.machine import MAX_WORKERS
from stateline.turns.outcomes import EndTurn, ModelReplied, TriggerScreened
from stateline.turns.steps import AskModel, CheckApproval, Effect, GiveUp, Outcome, RunTool, ScreenTrigger


class Effects:
    def __init__(self, turn: RunningTurn) -> None:
        self._turn, self.model, self.tools = turn, ModelStep(turn), ToolSteps(turn)
        self._flow = FlowSteps(turn, self.model, self.tools)

    async def perform(self, effect: Effect) -> Outcome:
        try:
            return await self._perform(effect)
        except TokenLimit:
            return EndTurn("token_limit")

    async def _perform(self, effect: Effect) -> Outcome:
        match effect:
            case AskModel():
                return await self._ask_model(effect)
            case RunTool(key):
                return await self.tools.run(key)
            case CheckApproval(key):
                return await self.tools.check_approval(key)
            case ScreenTrigger():
                return await self._screen_trigger()
            case ChooseEdge(node):
                return await self._flow.choose_edge(node)
            case PrepareCall(node):
                return await self._flow.prepare_call(node)
            case RecallCall(node, key):
                return await self._flow.recall_call(node, key)
            case GiveUp():
                session = self._turn.job.ref.session
                raise StatelineError(
                    f"{MAX_WORKERS} workers stopped during one turn of session {session!r},"
                    " so it may be what kills them. Find the cause, then `resume` it."
                )
        raise NotImplementedError(effect)

    async def _ask_model(self, asked: AskModel) -> Outcome:
        prompt = await self._flow.prompt(asked.node and self._turn.spec.graph.nodes[asked.node].prompt)
        message = await self.model.reply(asked, prompt)
        return ModelReplied(
            asked, message, await self.tools.invalid(dict(new_calls(message))) if message else {}
        )

    async def _screen_trigger(self) -> Outcome:
        turn, trigger = self._turn, self._turn.work.running.trigger
        assert trigger
        event = TriggerEvent(
            turn.job.ref.session, turn.job.ref.name, turn.state, trigger.name, copy(trigger.body)
        )
        return TriggerScreened(await turn.spec.handlers.fire(Event.TRIGGER, event), new_id())
