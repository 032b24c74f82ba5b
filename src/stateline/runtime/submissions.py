"""New input for a session: a message or a trigger."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from stateline.log import writer
from stateline.log.head import Head
from stateline.log.scopes import is_sub_session
from stateline.log.transaction import Transaction
from stateline.log.update import initial_memory, split_shared
from stateline.runtime.client import Client
from stateline.runtime.decisions import as_answer
from stateline.runtime.turn import Turn
from stateline.sessions.state import State, snapshot
from stateline.state.errors import StateValidationError
from stateline.state.merge import patched
from stateline.state.schema import MEMORY
from stateline.turns import admission
from stateline.turns.admission import Input, Policy, Ticket
from stateline.turns.steps import Worker
from stateline.turns.work import Transition


class Submission(NamedTuple):
    input: Input
    key: str | None
    initial: object
    """The memory to create the session with, if it is new."""
    session_type: str
    new: Callable[[], Head] | None
    """Gives the empty head to create the session from, if a missing one may be created."""
    digest: str | None = None
    """If the input is known to repeat its key, the digest under which that was first used."""


class Busy(Exception):
    """The branch is busy, and the caller has yet to choose a policy for that."""

    def __init__(self, state: State[Any]) -> None:
        self.state = state


async def submit(client: Client, submission: Submission, policy: Policy | None) -> Turn[Any]:
    """Commit new input, and return its turn. With no `policy`, raise `Busy` if another turn is running."""

    def opening(t: Transition, worker: Worker | None) -> Ticket:
        input = submission.input if t.tx.head.version else _create_session(t.tx, submission)
        if submission.key and (
            first := t.tx.repeats(submission.key, submission.digest or _digest(submission.input))
        ):
            return Ticket.of(first)
        client.check_version(t)
        if not policy and admission.is_busy(t, worker):
            raise Busy(snapshot(t.tx.head, client.spec.ledger.versions))
        input = as_answer(t, client.spec, input) if t.doc["calls"] else input
        return admission.admit(t, client.with_client_tools(input), policy or "queue", worker)

    return await client.submit(opening, submission.new)


async def screened(client: Client, submission: Submission) -> Submission:
    """Pass a submission through the input guardrails, before any of it is stored."""
    spec, input, key = client.spec, submission.input, submission.key
    if "input" not in spec.guardrails:
        return submission
    head = await writer.preview(client.job.ref, submission.new, lambda tx: _create_session(tx, submission))
    # A repeat is not screened again, since the verdict might differ. What was taken out cannot be compared.
    if key and (first := await spec.ledger.readers.run(head.log.keyed, key, head.version)) and first.key:
        digest = first.key[1] if "guardrails" in first.note else _digest(input)
        return submission._replace(input=Input(input.id), digest=digest, new=None)
    if not input.is_screened:
        input = await spec.screen(head, client.job.deps).input(input)
    if input.purpose.blocked is not None and not head.tip:
        # The memory patch is dropped too, unless the new session needs it for a required field.
        submission = submission._replace(initial=spec.ledger.versions.memory(head))
    return submission._replace(input=input)


def _digest(input: Input) -> str:
    return input.update.digest(input.purpose.trigger and input.purpose.trigger.to_json())


def _create_session(tx: Transaction, submission: Submission) -> Input:
    """Make the session's first commit, and return what is left of the input."""
    schema, input = tx.versions.schema, submission.input
    memory = initial_memory(schema, submission.initial)
    if is_sub_session(tx.row.branch):
        tx.require_format_2()
    try:
        tx.create(memory, submission.session_type)
    except StateValidationError:
        if not input.update.memory:
            raise
        # A required field may come with the first input. A shared one is never required.
        own, later = split_shared(schema, input.update.memory)
        tx.create(patched(memory, own, MEMORY, schema.shape), submission.session_type)
        input = replace(input, update=replace(input.update, memory=later or None))
    tx.seal()
    return input
