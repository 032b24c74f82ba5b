"""Decisions on waiting calls: an approval, an answer or a denial, also for a call of a sub-agent."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import to_json

from stateline.log.config import allows
from stateline.prompts.sizes import attachments
from stateline.runtime import routing
from stateline.runtime.client import Client
from stateline.runtime.driver import held_leases
from stateline.runtime.routing import Route, Screened
from stateline.runtime.spec import Spec
from stateline.runtime.tool_steps import answer_type
from stateline.runtime.turn import Turn
from stateline.sessions.state import snapshot
from stateline.state import limits
from stateline.state.errors import ConflictError, ModelError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.state.usage import Usage
from stateline.state.values import MISSING, Json, new_id
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool
from stateline.tools.waiting import AnswerType
from stateline.turns import admission, calls, waits
from stateline.turns.admission import Input, Ticket
from stateline.turns.records import Purpose, Ready, Running, key_of
from stateline.turns.steps import Worker
from stateline.turns.waits import Decision
from stateline.turns.work import OpenWait, Transition, Work


class _InProgress(Exception):
    """The wait may be a sub-agent's that is running now, and shows in this branch only once it has paused."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket


class _Unscreened(Exception):
    """The wait began only after its route was looked for, so the decision must be screened anew."""


async def decide(client: Client, given: Decision) -> Turn[Any]:
    """Commit a decision, and see the turn that acts on it through."""
    check_id(given.by, "by")
    key = key_of(check_id(given.call, "call_id"))
    while True:
        route = await routing.route_to(client, (await client.expire_waits()).head, given.call)
        screened = await routing.screened(route, given)
        if early := await _answer_early(route, screened):
            return early
        try:
            turn = await client.submit(partial(_open, client, new_id(), given, screened, route))
            break
        except _InProgress as other:
            with contextlib.suppress(ModelError):
                await _see_through(client, other.ticket)
        except _Unscreened:
            pass
    for result in (message for message in turn.messages if message.id == key and given.approved):
        if Result.of(result).status == "not_run" and not allows(turn.state.config, result.name or ""):
            raise ConflictError(
                f"The call {key!r} was approved, but its tool was disabled before it could run."
            )
    return turn


def _open(
    client: Client,
    id: str,
    given: Decision,
    screened: Screened,
    route: Route,
    t: Transition,
    worker: Worker | None,
) -> Ticket:
    """Record the decision, and admit the turn with this id to act on it."""
    decision, purpose = screened.decision, Purpose(blocked=screened.reply)
    if decision and (first := waits.repeated(t, decision)):
        return Ticket.of(first)
    client.check_version(t)
    if given.call not in t.waits and decision and (ticket := _sub_agent_turn(t, client.spec)):
        raise _InProgress(ticket)
    wait = waits.awaited(t, given)
    if not route.call and given.call not in Work(route.stops[0][1].doc).waits:
        raise _Unscreened
    if decision:
        tool, arguments = tool_of(client.spec, wait), None
        if decision.answer:
            checked_answer(decision.answer[0], answer_type(wait.call, tool))
        elif decision.approved:  # Check even the model's own arguments. A deploy may have changed the tool.
            chosen = wait.call.arguments if decision.arguments is None else decision.arguments
            arguments = checked_arguments(chosen, tool)
        waits.decide(t, client.spec.rules, decision, id, None if decision.arguments is None else arguments)
        call = t.calls[wait.key]
        # No model asked for an executor's call, so none is told of its result.
        purpose = replace(
            purpose, decided=wait.key, was_asked=bool(call.questions), calls_only=bool(call.request)
        )
    input = Input(id, author=given.by, purpose=purpose, verdicts=screened.verdicts)
    return admission.admit(t, client.with_client_tools(input), "queue", worker)


async def _see_through(client: Client, ticket: Ticket) -> Turn[Any]:
    return await client.submit(lambda *_: ticket)


def _sub_agent_turn(work: Work, spec: Spec) -> Ticket | None:
    """The open turn that runs a sub-agent, or is about to."""
    for call in work.calls.values():
        is_sub_agent = (tool := spec.tool(call.tool, call.role)) and tool.sub_agent
        turn = call.turn or work.turn_id
        if is_sub_agent and isinstance(call, Ready | Running) and turn and work.is_open(turn):
            return Ticket(turn, work.running.version - 1 if work.turn_id else 0)
    return None


def tool_of(spec: Spec, wait: OpenWait) -> Tool | None:
    """The tool whose call waits. It may be a sub-agent's."""
    for step in wait.via:
        if not ((tool := spec.tool(step["tool"], step["role"])) and tool.sub_agent):
            return None
        spec = tool.sub_agent.spec(spec)
    return spec.tool(wait.call.tool, wait.call.role)


async def _answer_early(route: Route, screened: Screened) -> Turn[Any] | None:
    """Keep an answer that has come while its tool still runs, here or in a sub-agent. Else return None."""
    (client, head), (asker, _), decision = route.stops[0], route.stops[-1], screened.decision
    if not (decision and decision.answer and route.call):
        return None
    asked, _, kept = await asker.write(partial(_keep, asker, decision, screened.verdicts))
    if not kept:
        return None
    ticket, is_abandoned = kept
    if asker is client:
        head = asked
    elif turn := Work(head.doc).turn or Work(head.doc).failed:
        ticket = Ticket(turn.id, turn.version - 1)
        head = (await client.write(partial(_note_kept_below, decision, turn.id))).head
    else:  # The sub-agent was resumed only after its route was looked for.
        return None
    # The tool may itself be waiting for this caller, as when a service calls its webhook before it replies.
    ledger = client.spec.ledger
    with asker.spec.ledger.subscriptions.follow(asked) as commits:
        try:
            async with asyncio.timeout(0 if held_leases.get() else ledger.clock.early_answer):
                while not is_abandoned and waits.about_to_ask(
                    Work(asked.doc), asker.spec.rules, decision.call
                ):
                    asked = await commits.after(asked.version)
        except TimeoutError:
            return Turn(ticket.turn, "waiting", [], snapshot(head, ledger.versions), Usage(), None)
    return await _see_through(client, ticket)


def _keep(
    client: Client, decision: Decision, verdicts: Sequence[Json], t: Transition
) -> tuple[Ticket, bool] | None:
    """Return the turn that will use the answer, and whether its worker is gone."""
    if not (call := waits.about_to_ask(t, client.spec.rules, decision.call)):
        return None
    if first := waits.repeated(t, decision):
        return Ticket.of(first), t.tx.row.lapsed
    client.check_version(t)
    tool = client.spec.tool(call.tool, call.role)
    assert tool and tool.answer_type and decision.answer
    checked_answer(decision.answer[0], tool.answer_type)
    waits.keep_early_answer(t, decision)
    if verdicts:
        t.tx.note["guardrails"] = list(verdicts)
    return Ticket(t.running.id, t.running.version - 1), t.tx.row.lapsed


def _note_kept_below(decision: Decision, turn: str, t: Transition) -> None:
    if t.turn_id == turn and not waits.repeated(t, decision):
        waits.note_early_answer(t, decision)


def as_answer(t: Transition, spec: Spec, input: Input) -> Input:
    """If the user was asked a question, make their message its answer, or else close the call."""
    may_answer = input.author == "user" and input.is_from_user and not input.lacks_question
    if not (may_answer and (asked := waits.put_to_user(t))):
        return input
    t.tx.blocks()
    id, wait = asked[0], t.waits[asked[0]]
    if waits.has_expired(wait.call, t.tx.now):
        return input
    [message, *more] = input.update.messages
    is_text = isinstance(message, Message) and not more and not attachments(message)
    is_text = is_text and input.purpose.replaces is None  # An edit takes back what led to the question.
    type = answer_type(wait.call, tool_of(spec, wait))
    answer = type.from_text(message.text) if isinstance(message, Message) and is_text else MISSING
    if answer is MISSING or waits.obstacle_to(t, spec.rules, t.calls[wait.key]):
        calls.abandon(t, wait.key, "the user's next message was not an answer to it")
        return input
    waits.decide(t, spec.rules, Decision(id, True, "user", answer=checked_answer(answer, type)), input.id)
    return replace(input, purpose=replace(input.purpose, decided=wait.key, was_asked=True))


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
