"""The two kinds of input that open a turn: something new to answer, and a decision on a waiting call."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json

from stateline.log.config import allows
from stateline.log.transaction import Transaction
from stateline.log.update import initial_memory
from stateline.prompts.sizes import attachments
from stateline.runtime.client import Client
from stateline.runtime.driver import held_leases
from stateline.runtime.spec import Spec
from stateline.runtime.tool_steps import answer_type
from stateline.runtime.turn import Turn
from stateline.sessions.state import State, snapshot
from stateline.state import limits
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.merge import patched
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.state.schema import MEMORY
from stateline.state.usage import Usage
from stateline.state.values import MISSING, Json, new_id
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool
from stateline.tools.waiting import AnswerType
from stateline.turns import admission, calls, waits
from stateline.turns.admission import Input, Policy, Ticket
from stateline.turns.records import Purpose, key_of, wait_id
from stateline.turns.steps import Worker
from stateline.turns.waits import Decision
from stateline.turns.work import Transition, Work


class Submission(NamedTuple):
    input: Input
    key: str | None
    initial: object
    """The memory to create the session with, if it is new."""
    session_type: str
    may_create: bool = True


class Busy(Exception):
    """The branch is busy, and the caller has yet to choose a policy for that."""

    def __init__(self, state: State[Any]) -> None:
        self.state = state


async def send(client: Client, submission: Submission, policy: Policy | None) -> Turn[Any]:
    """See new input through its turn. With no `policy`, raise `Busy` rather than wait for another turn."""
    ref, ledger, trigger = client.job.ref, client.spec.ledger, submission.input.purpose.trigger

    def opening(t: Transition, worker: Worker | None) -> Ticket:
        input = submission.input if t.tx.head.version else _create_session(t.tx, submission)
        if submission.key:
            digest = submission.input.update.digest(trigger and trigger.to_json())
            if first := t.tx.repeats(submission.key, digest):
                return Ticket.of(first)
        client.check_version(t)
        if not policy and admission.is_busy(t, worker):
            raise Busy(snapshot(t.tx.head, ledger.versions))
        input = _as_answer(t, client.spec, input) if t.doc["calls"] else input
        return admission.admit(t, _with_client_tools(input, client), policy or "queue", worker)

    new = partial(ledger.new_session, ref.session, ref.owner, ledger.ttl)
    return await client.submit(opening, new if ref.name == "main" and submission.may_create else None)


def _with_client_tools(input: Input, client: Client) -> Input:
    tools = client.job.client_tools
    return replace(input, purpose=replace(input.purpose, client_tools=tools)) if tools else input


def _as_answer(t: Transition, spec: Spec, input: Input) -> Input:
    """If the user was asked a question, make their message its answer, or else close the call."""
    if input.author != "user" or not input.is_from_user or not (asked := waits.put_to_user(t)):
        return input
    t.tx.blocks()
    key, call = asked
    if waits.has_expired(call, t.tx.now):
        return input
    [message, *more] = input.update.messages
    is_text = isinstance(message, Message) and not more and not attachments(message)
    type = answer_type(call, spec.tool(call.tool))
    answer = type.from_text(message.text) if isinstance(message, Message) and is_text else MISSING
    if answer is MISSING or waits.obstacle_to(t, spec.rules, call):
        calls.abandon(t, key, "the user's next message was not an answer to it")
        return input
    decision = Decision(wait_id(key, call.questions), True, "user", answer=checked_answer(answer, type))
    waits.decide(t, spec.rules, decision, input.id)
    return replace(input, purpose=replace(input.purpose, decided=key, was_asked=True))


def _create_session(tx: Transaction, submission: Submission) -> Input:
    """Make the session's first commit, and return what is left of the input."""
    schema, input = tx.versions.schema, submission.input
    memory = initial_memory(schema, submission.initial)
    try:
        tx.create(memory, submission.session_type)
    except StateValidationError:
        if not input.update.memory:
            raise
        # A required field may come with the first input. A shared one is never required.
        shared = {name for names in schema.shared.values() for name in names}
        later = {key: value for key, value in input.update.memory.items() if schema.shape.name(key) in shared}
        own = {key: value for key, value in input.update.memory.items() if key not in later}
        tx.create(patched(memory, own, MEMORY, schema.shape), submission.session_type)
        input = replace(input, update=replace(input.update, memory=later or None))
    tx.seal()
    return input


async def decide(client: Client, decision: Decision) -> Turn[Any]:
    """Commit a decision, and see the turn that acts on it through."""
    id, author, key = new_id(), check_id(decision.by, "by"), key_of(check_id(decision.call, "call_id"))

    def opening(t: Transition, worker: Worker | None) -> Ticket:
        if first := waits.repeated(t, decision):
            return Ticket.of(first)
        client.check_version(t)
        call, arguments, made = waits.awaited(t, decision), None, decision
        tool = client.spec.tool(call.tool)
        if decision.answer:
            made = replace(decision, answer=checked_answer(decision.answer[0], answer_type(call, tool)))
        elif decision.approved:  # Check even the model's own arguments. A deploy may have changed the tool.
            arguments = checked_arguments(
                call.arguments if decision.arguments is None else decision.arguments, tool
            )
        waits.decide(t, client.spec.rules, made, id, None if decision.arguments is None else arguments)
        # No model asked for an executor's call, so none is told of its result.
        purpose = Purpose(decided=key, was_asked=bool(call.questions), calls_only=bool(call.request))
        input = _with_client_tools(Input(id, author=author, purpose=purpose), client)
        return admission.admit(t, input, "queue", worker)

    await client.expire_waits()
    if decision.answer and (early := await _answer_early(client, decision)):
        return early
    turn = await client.submit(opening)
    for result in (message for message in turn.messages if message.id == key and decision.approved):
        if Result.of(result).status == "not_run" and not allows(turn.state.config, result.name or ""):
            raise ConflictError(
                f"The call {key!r} was approved, but its tool was disabled before it could run."
            )
    return turn


async def _answer_early(client: Client, decision: Decision) -> Turn[Any] | None:
    """Keep an answer that has come while the tool still runs. Return None if it is not running."""

    def keep(t: Transition) -> tuple[Ticket, bool] | None:
        """Return the turn that will use the answer, and whether its worker is gone."""
        if not (call := waits.about_to_ask(t, client.spec.rules, decision.call)):
            return None
        if first := waits.repeated(t, decision):
            return Ticket.of(first), t.tx.row.lapsed
        client.check_version(t)
        tool = client.spec.tool(call.tool)
        assert tool and tool.answer_type and decision.answer
        waits.keep_early_answer(
            t, replace(decision, answer=checked_answer(decision.answer[0], tool.answer_type))
        )
        return Ticket(t.running.id, t.running.version - 1), t.tx.row.lapsed

    head, _, kept = await client.write(keep)
    if not kept:
        return None
    ticket, is_abandoned = kept
    # The tool may itself be waiting for this caller, as when a service calls its webhook before it replies.
    ledger = client.spec.ledger
    with ledger.subscriptions.follow(head) as commits:
        try:
            async with asyncio.timeout(0 if held_leases.get() else ledger.clock.early_answer):
                while not is_abandoned and waits.about_to_ask(
                    Work(head.doc), client.spec.rules, decision.call
                ):
                    head = await commits.after(head.version)
        except TimeoutError:
            return Turn(ticket.turn, "waiting", [], snapshot(head, ledger.versions), Usage(), None)
    return await client.submit(lambda *_: ticket)


def checked_answer(given: Json, type: AnswerType) -> list[Json]:
    """The answer as it is stored. It is validated again for the tool, so it is kept as it was given."""
    limits.check_size(len(to_json(given)), limits.SETTINGS_BYTES, "answer")
    type.load(given)
    return [given]


def checked_arguments(given: Json, tool: Tool | None) -> dict[str, Json]:
    """Return the arguments to approve, checked as far as the tool is known here."""
    try:
        arguments = read_object(given)
        if tool:
            tool.parse(arguments)
    except ArgumentError as error:
        raise StateValidationError.at("arguments", str(error)) from None
    return arguments
