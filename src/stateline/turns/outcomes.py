"""The things that can happen in a turn. The `apply` of each says what its commit holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pydantic_core import to_json

from stateline.state.messages import Message, text_message
from stateline.state.values import Json, clean_text
from stateline.turns import admission, calls, waits
from stateline.turns.records import Call, StopReason, Summary
from stateline.turns.results import Question, ToolOutput, explain
from stateline.turns.steps import AskModel, Outcome, Rules
from stateline.turns.work import Transition


@dataclass(eq=False, repr=False)
class ModelReplied(Outcome):
    """The model has finished a reply, which may make calls."""

    asked: AskModel
    message: Message | None
    invalid: Mapping[str, str]
    """What is wrong with the arguments of its calls, by key."""
    role: str | None = None
    blocked: Mapping[int, str] = field(default_factory=dict)
    """The results of the calls that a guardrail has blocked, by their index."""

    def apply(self, t: Transition, rules: Rules) -> None:
        t.tx.author = "model"
        t.count_step()
        if self.message:
            t.tx.add(self.message)
        if self.message and self.message.tool_calls:
            self._open_calls(t, rules, self.message)
        elif not t.steering:  # Input that came to steer gets an answer in this same turn.
            rules.planner.answered(t, self.asked)

    def _open_calls(self, t: Transition, rules: Rules, message: Message) -> None:
        offered, client_tools = self.asked.tools, rules.client_tools(t)
        has_transfer = False
        for index, (key, call) in enumerate(calls.new_calls(message, self.role)):
            call, denial = replace(call, from_client=True) if call.tool in client_tools else call, None
            is_transfer = bool(rules.roles and (tool := rules.tool_of(call)) and tool.hands_over_to)
            if index in self.blocked:
                denial = self.blocked[index]
            elif is_transfer and has_transfer:
                denial = "Error: an earlier call of this reply hands the conversation over. It was not run."
            elif offered is not None and rules.tool_of(call) and call.tool not in offered:
                denial = f"Error: the tool {call.tool!r} is not offered at this step. It was not run."
            elif message.interrupted and not call.arguments.strip():  # It must not run on its defaults.
                denial = "Error: the reply was cut off before this call's arguments. It was not run."
            invalid, has_transfer = self.invalid.get(key), has_transfer or (is_transfer and not denial)
            t.put_call(key, replace(call, denial=denial, invalid=invalid) if denial or invalid else call)
        calls.advance(t, rules)


@dataclass(eq=False, repr=False)
class ToolReturned(Outcome):
    """A run of a tool has ended, with a result or with a question."""

    key: str
    output: ToolOutput
    questions: int = 0
    """How many questions the call had asked when this run of its tool began."""
    failure: Exception | None = None
    """An error that fails the turn once this is committed."""

    def apply(self, t: Transition, rules: Rules) -> None:
        """The effect has happened, so the result is kept whatever becomes of the tool's changes."""
        if not (call := t.calls.get(self.key)) or call.questions != self.questions:
            return  # An earlier try at this commit raised, but was stored.
        tx, output = t.tx, self.output
        tx.author = f"tool:{call.tool}"
        if output.spent_below:
            usage, version = output.spent_below
            t.put_call(self.key, call := replace(call, counted=version))
            tx.note["usage_below"] = list(vars(usage).values())
            t.count_tokens(usage, rules.max_tokens)
        if output.blocked is not None:
            t.turn = replace(t.running, blocked=output.blocked)
        dropped = self._ask(t, call, output.question) if output.question else self._close(t, call)
        t.errors += filter(None, (output.raised, dropped))
        # Only a call that takes the context holds others back. After a mismatch, newer code starts them.
        tool = rules.tool_of(call)
        if rules.advance_with_result and tool and tool.takes_context and not (tx.mismatch or self.failure):
            calls.advance(t, rules)

    def _close(self, t: Transition, call: Call) -> Exception | None:
        tx, output = t.tx, self.output
        slot = calls.close(t, self.key, output.result)
        if dropped := output.answer(tx, self.key) if call.request else output.save(tx, self.key):
            result = replace(output.result, unsaved=explain(dropped))
            tx.place(slot, calls.result_message(self.key, call, result))
        elif output.ends_turn and not (call.request or output.result.failed):
            t.turn = replace(t.running, response=output.result.text)
        return dropped

    def _ask(self, t: Transition, call: Call, question: Question) -> Exception | None:
        if dropped := self.output.save(t.tx, self.key):
            t.put_call(self.key, replace(call, unsaved=explain(dropped)))
        calls.ask(t, self.key, question)
        return dropped


@dataclass(eq=False, repr=False)
class CallRefused(Outcome):
    """A due call will not run, because its arguments are no longer valid or its approval function raised."""

    key: str
    text: str

    def apply(self, t: Transition, rules: Rules) -> None:
        calls.refuse(t, self.key, self.text)
        calls.advance(t, rules)


@dataclass(eq=False, repr=False)
class ApprovalChecked(Outcome):
    """A tool's approval function has said whether a call must wait."""

    key: str
    must_wait: bool

    def apply(self, t: Transition, rules: Rules) -> None:
        calls.advance(t, rules, {self.key: self.must_wait})


class AdvanceCalls(Outcome):
    def apply(self, t: Transition, rules: Rules) -> None:
        calls.advance(t, rules)


class RecordUsage(Outcome):
    """Every commit of a worker records the tokens spent since the last. This one holds nothing else."""

    def apply(self, t: Transition, rules: Rules) -> None:
        pass


class AdmitSteering(Outcome):
    def apply(self, t: Transition, rules: Rules) -> None:
        admission.admit_steering(t)


@dataclass(eq=False, repr=False)
class TriggerScreened(Outcome):
    """The handlers have accepted a trigger, or have ignored it."""

    wanted: bool
    message_id: str
    body: Json

    def apply(self, t: Transition, rules: Rules) -> None:
        turn = t.running
        assert turn.trigger
        name, body = turn.trigger.name, self.body
        t.tx.author, t.tx.note["trigger"] = f"trigger:{name}", name
        if not self.wanted:
            admission.end_turn(t, "ignored")
            return
        t.turn = replace(turn, admitted=True, trigger=replace(turn.trigger, body=body))
        text = body if isinstance(body, str) else to_json(body).decode()
        t.tx.add(Message("user", f"[Trigger {name}] {text}", id=self.message_id))
        if turn.superseded:
            admission.end_turn(t, "cancelled")


@dataclass(eq=False, repr=False)
class Summarised(Outcome):
    """A summary of the older messages has been written."""

    summary: Summary
    version: int
    """The version whose messages were summarised."""

    def apply(self, t: Transition, rules: Rules) -> None:
        if not t.tx.edited_since(self.version, before_slot=self.summary.slot):
            t.tx.author, t.summary = "compaction", self.summary


@dataclass(eq=False, repr=False)
class EndTurn(Outcome):
    """The turn ends with this status."""

    status: str
    reply: str = ""

    def apply(self, t: Transition, rules: Rules) -> None:
        if self.status == "step_limit":
            t.warnings.append(f"the turn reached max_steps ({rules.max_steps}).")
            rules.planner.start_over(t)
        elif self.status == "blocked":
            say(t, self.reply, rules)
        elif self.status == "token_limit":
            t.warnings.append(f"the turn reached max_tokens_per_turn ({rules.max_tokens}).")
        else:
            if (response := t.running.response) is not None:
                rules.planner.pause(t)
            question = waits.next_question(t) if self.status == "waiting" else None
            say(t, "\n\n".join(filter(None, [response, question])), rules)
        admission.end_turn(t, self.status)


def say(t: Transition, text: str, rules: Rules) -> None:
    """Add a reply that no model wrote, as the last message of the running turn."""
    if text:
        t.tx.note["said"] = id = f"{t.turn_id}-said"
        t.tx.add(replace(text_message("assistant", text, ("response",), id), name=rules.speaker(t)))


@dataclass(eq=False, repr=False)
class TurnCutShort(Outcome):
    """The worker has stopped its effects, because the turn was stopped or has failed."""

    cause: StopReason | Exception
    started: frozenset[str]
    """The keys of the calls whose tools this worker started."""
    partial_reply: Message | None = None

    def apply(self, t: Transition, rules: Rules) -> None:
        # The commit of the whole reply may have been stored although it raised.
        if (reply := self.partial_reply) and not t.tx.find([reply.id])[reply.id]:
            t.tx.author = "model"
            t.tx.add(reply)
        calls.unmark(t, self.started)
        if isinstance(self.cause, Exception):
            calls.keep_sub_agents(t, rules)
            t.tx.note["error"] = clean_text(f"{type(self.cause).__name__}: {self.cause}")[:2000]
            admission.end_turn(t, "failed", "the turn failed")
            return
        if self.cause == "cancel":
            waits.withdraw(t, t.turn_id, admission.STOPPED["cancel"])
        admission.end_turn(t, "cancelled", admission.STOPPED[self.cause])


@dataclass(eq=False, repr=False)
class WorkerLeft(Outcome):
    """The worker leaves the turn open for another, which must know the calls that never started."""

    started: frozenset[str]

    def apply(self, t: Transition, rules: Rules) -> None:
        calls.unmark(t, self.started)
