"""The two kinds of input that open a turn: something new to answer, and a decision on a waiting call."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from stateline.log.config import allows
from stateline.log.transaction import Transaction
from stateline.log.update import initial_memory
from stateline.runtime.client import Client
from stateline.runtime.turn import Turn
from stateline.sessions.state import State, snapshot
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.merge import patched
from stateline.state.results import Result
from stateline.state.schema import MEMORY
from stateline.state.values import Json, new_id
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool
from stateline.turns import admission, waits
from stateline.turns.admission import Input, Policy, Ticket
from stateline.turns.records import Purpose
from stateline.turns.steps import Worker
from stateline.turns.waits import Decision
from stateline.turns.work import Transition


class Submission(NamedTuple):
    input: Input
    key: str | None
    initial: object
    """The memory to create the session with, if it is new."""
    session_type: str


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
        return admission.admit(t, input, policy or "queue", worker)

    new = partial(ledger.new_session, ref.session, ref.owner, ledger.ttl)
    return await client.submit(opening, new if ref.name == "main" else None)


def _create_session(tx: Transaction, submission: Submission) -> Input:
    """Make the session's first commit, and return what is left of the input."""
    schema, input = tx.versions.schema, submission.input
    memory = initial_memory(schema, submission.initial)
    try:
        tx.create(memory, submission.session_type)
    except StateValidationError:
        if not input.update.memory:
            raise
        # A required field may come with the first input.
        tx.create(patched(memory, input.update.memory, MEMORY, schema.shape), submission.session_type)
        input = replace(input, update=replace(input.update, memory=None))
    tx.seal()
    return input


async def decide(client: Client, decision: Decision) -> Turn[Any]:
    """Commit a decision, and see the turn that acts on it through."""
    id, author, key = new_id(), check_id(decision.by, "by"), check_id(decision.call, "call_id")

    def opening(t: Transition, worker: Worker | None) -> Ticket:
        if first := waits.repeated(t, decision):
            return Ticket.of(first)
        client.check_version(t)
        call, arguments = waits.awaited(t, key), None
        if (
            decision.approved
        ):  # Check even the model's own arguments, since a deploy may have changed the tool.
            given = call.arguments if decision.arguments is None else decision.arguments
            arguments = checked_arguments(given, client.spec.tool(call.tool))
        waits.decide(t, client.spec.rules, decision, id, None if decision.arguments is None else arguments)
        # No model asked for an executor's call, so none is told of its result.
        purpose = Purpose(decided=key, calls_only=bool(call.request))
        return admission.admit(t, Input(id, author=author, purpose=purpose), "queue", worker)

    await client.expire_approvals()
    turn = await client.submit(opening)
    for result in (message for message in turn.messages if message.id == key and decision.approved):
        if Result.of(result).status == "not_run" and not allows(turn.state.config, result.name or ""):
            raise ConflictError(
                f"The call {key!r} was approved, but its tool was disabled before it could run."
            )
    return turn


def checked_arguments(given: Json, tool: Tool | None) -> dict[str, Json]:
    """Return the arguments to approve, checked as far as the tool is known here."""
    try:
        arguments = read_object(given)
        if tool:
            tool.parse(arguments)
    except ArgumentError as error:
        raise StateValidationError.at("arguments", str(error)) from None
    return arguments
