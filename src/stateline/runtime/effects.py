"""Performing the effects that the state machine asks for. Each ends in an outcome to commit."""

from stateline.flows.planner import ChooseEdge, PrepareCall, RecallCall
from stateline.runtime.events import Event, TriggerEvent
from stateline.runtime.flow_steps import FlowSteps
from stateline.runtime.guardrails import Blocked, Screen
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
    def __init__(
        self, turn: RunningTurn, model: ModelStep | None = None, tools: ToolSteps | None = None
    ) -> None:
        self._turn, self.model, self.tools = turn, model or ModelStep(turn), tools or ToolSteps(turn)
        self._flow = FlowSteps(turn, self.model, self.tools)

    async def perform(self, effect: Effect) -> Outcome:
        screen = self._turn.screen()
        try:
            outcome = await self._perform(effect, screen)
        except TokenLimit:
            outcome = EndTurn("token_limit")
        except Blocked as blocked:
            outcome = EndTurn("blocked", blocked.reply)
        if screen.verdicts:
            outcome.verdicts = screen.verdicts
        return outcome

    async def _perform(self, effect: Effect, screen: Screen) -> Outcome:
        match effect:
            case AskModel():
                return await self._ask_model(effect, screen)
            case RunTool(key):
                return await self.tools.run(key)
            case CheckApproval(key):
                return await self.tools.check_approval(key)
            case ScreenTrigger():
                return await self._screen_trigger(screen)
            case ChooseEdge(node):
                return await self._flow.choose_edge(node)
            case PrepareCall(node):
                return await self._flow.prepare_call(node, screen)
            case RecallCall(node, key):
                return await self._flow.recall_call(node, key)
            case GiveUp():
                session = self._turn.job.ref.session
                raise StatelineError(
                    f"{MAX_WORKERS} workers stopped during one turn of session {session!r},"
                    " so it may be what kills them. Find the cause, then `resume` it."
                )
        raise NotImplementedError(effect)

    async def _ask_model(self, asked: AskModel, screen: Screen) -> Outcome:
        prompt = await self._flow.prompt(asked.node and self._turn.spec.graph.nodes[asked.node].prompt)
        rules = self._turn.spec.rules
        role, self.model.calls.speaker = rules.role_of(self._turn.work), rules.speaker(self._turn.work)
        answer = await self.model.reply(asked, prompt, role, screen)
        message = answer.message()
        invalid = await self.tools.invalid(dict(new_calls(message, role))) if message else {}
        return ModelReplied(asked, message, invalid, role, answer.blocked)

    async def _screen_trigger(self, screen: Screen) -> Outcome:
        turn, purpose = self._turn, self._turn.work.running
        assert purpose.trigger
        name, body = purpose.trigger.name, purpose.trigger.body
        if purpose.timer and "input" in turn.spec.guardrails:  # Any other trigger passed them at its caller.
            body = await screen.strings(body)
        event = TriggerEvent(turn.job.ref.session, turn.job.ref.name, turn.state, name, copy(body))
        return TriggerScreened(await turn.spec.handlers.fire(Event.TRIGGER, event), new_id(), body)
