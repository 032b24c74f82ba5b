"""The effects of a replayed turn. They give recorded replies and results where nothing is to run."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from stateline.flows.planner import ChooseEdge, PrepareCall
from stateline.models.base import Reply
from stateline.runtime.effects import Effects
from stateline.runtime.guardrails import Blocked, Screen
from stateline.runtime.model_calls import Answer
from stateline.runtime.model_step import ModelStep, screen_answer
from stateline.runtime.running import RunningTurn
from stateline.runtime.tool_steps import ToolSteps
from stateline.state.messages import keyed_calls
from stateline.state.results import CALL_BLOCKED, Result
from stateline.state.values import new_id
from stateline.testing.replaying.recording import RecordedCall, RecordedRun
from stateline.testing.replaying.scratch import ScratchSession
from stateline.testing.replaying.writes import RecordedWrite
from stateline.turns.outcomes import ToolReturned
from stateline.turns.results import ToolOutput
from stateline.turns.steps import AskModel, Effect, Outcome, Rules
from stateline.turns.work import Transition

T = TypeVar("T")
Live = Literal["model", "tools", "none"]

NO_MATCH = "Error: the tool is not available for these arguments, and was not run."


class ReplayEffects(Effects):
    def __init__(self, scratch: ScratchSession, live: Live, turn: RunningTurn) -> None:
        self._scratch, self._recorded = scratch, None if live == "model" else _RecordedModel(turn, scratch)
        super().__init__(turn, self._recorded, _RecordedTools(turn, scratch, live))

    async def perform(self, effect: Effect) -> Outcome:
        if self._recorded and isinstance(effect, ChooseEdge | PrepareCall):
            self._recorded.reach(effect)
        outcome = await super().perform(effect)
        if isinstance(effect, AskModel):
            await self._scratch.catch_up_late()
        return outcome


class _RecordedModel(ModelStep):
    def __init__(self, turn: RunningTurn, scratch: ScratchSession) -> None:
        super().__init__(turn)
        self._scratch = scratch
        self._edge: str | None = None
        self._arguments: str | None = None

    async def reply(self, asked: AskModel, prompt: str, role: str | None, screen: Screen) -> Answer:
        """Give the turn's next reply. Once there is none left, the model says nothing."""
        answer = Answer(new_id(), "recorded", role=self.calls.speaker, reply=Reply())
        replies = self._scratch.turn.replies
        message, was_screened, blocked = replies.pop(0) if replies else (None, False, None)
        if blocked is not None:
            raise Blocked(reply=blocked)
        if message:
            answer.pieces = [message.text]
            answer.reply = Reply(message.tool_calls, truncated=message.interrupted)
            for index, key in enumerate(keyed_calls(message)):
                if refusal := _blocked(self._scratch.recorded_calls.get(key)):
                    answer.blocked[index] = refusal
        if self._spec.guardrails and not was_screened:
            await screen_answer(answer, screen)
        return answer

    def reach(self, effect: ChooseEdge | PrepareCall) -> None:
        """Take what the flow did at this visit to the node, in case it asks the model about it."""
        turn, node = self._scratch.turn, effect.node.name
        if isinstance(effect, ChooseEdge):
            self._edge, self._arguments = turn.edges[node].pop(0) if turn.edges[node] else None, None
        else:
            self._arguments = turn.arguments[node].pop(0) if turn.arguments[node] else "{}"

    async def query(self, prompt: str, schema: Mapping[str, Any], parse: Callable[[str], T]) -> T:
        if self._arguments is not None:
            return parse(self._arguments)
        *cases, otherwise = schema["properties"]["next"]["enum"]
        return parse(json.dumps({"next": self._edge if self._edge in cases else otherwise}))


class _RecordedTools(ToolSteps):
    def __init__(self, turn: RunningTurn, scratch: ScratchSession, live: Live) -> None:
        super().__init__(turn)
        self._scratch, self._live = scratch, live
        self._running: dict[asyncio.Task[Any], int] = {}
        """The task of each call that has a recorded result, and that result's version."""

    async def run(self, key: str) -> Outcome:
        (call, tool), recorded = self._call(key), self._scratch.matches.get(key)
        run = recorded.runs.get(call.questions) if recorded else None
        if run and (task := asyncio.current_task()):
            self._running[task] = run.change.version
        # A sub-agent would need a model, so it never runs.
        if self._live == "tools" and not tool.sub_agent and not _blocked(recorded):
            outcome = await super().run(key)
        else:
            outcome = await self._recorded(key, run)
        if run:
            # Results and outside writes land in the recorded order, which decides between those that clash.
            version = run.change.version
            await asyncio.sleep(0)
            if earlier := [task for task, own in self._running.items() if own < version and not task.done()]:
                await asyncio.wait(earlier)
            if recorded and recorded.turn <= self._scratch.turn.number:
                await self._scratch.catch_up(lambda write: write.is_late and write.version <= version)
        return outcome

    async def _recorded(self, key: str, run: RecordedRun | None) -> Outcome:
        call = self._turn.work.calls[key]
        if not run:
            return ToolReturned(key, ToolOutput(Result("not_run", NO_MATCH)), call.questions)
        output = run.output
        if self._turn.spec.guardrails and not run.was_screened:
            output = await self._turn.screen().tool_output(call.tool, output)
        # A call that is repeated gets the result again, but the recorded change is made once.
        change = run.change if self._scratch.is_first_match(key) else RecordedWrite(0)
        return _RecordedResult(key, output, call.questions, scratch=self._scratch, change=change)


@dataclass(eq=False, repr=False, kw_only=True)
class _RecordedResult(ToolReturned):
    scratch: ScratchSession
    change: RecordedWrite

    def apply(self, t: Transition, rules: Rules) -> None:
        super().apply(t, rules)
        self.scratch.change_memory(t.tx, self.change)
        self.change.apply(t, self.scratch.ids)


def _blocked(call: RecordedCall | None) -> str | None:
    """The result of a call that a guardrail blocked. Its arguments were not kept, so it must never run."""
    result = call.made.result if call else None
    if result and result.status == "not_run" and result.text.startswith(CALL_BLOCKED):
        return result.text
    return None
