"""Decisions on waiting calls: an approval, an answer or a denial, also for a call of a sub-agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import to_json

from stateline.log.config import allows
from stateline.log.head import Head
from stateline.prompts.sizes import attachments
from stateline.runtime.client import Client
from stateline.runtime.driver import held_leases
from stateline.runtime.guardrails import Blocked
from stateline.runtime.spec import Spec
from stateline.runtime.tool_steps import answer_type
from stateline.runtime.turn import Turn
from stateline.sessions.state import snapshot
from stateline.state import limits
from stateline.state.errors import ConflictError, ModelError, SessionNotFoundError, StateValidationError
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
from stateline.turns.records import Delegation, Purpose, Ready, Running, key_of
from stateline.turns.steps import Worker
from stateline.turns.waits import Decision
from stateline.turns.work import OpenWait, Transition, Work


class _InProgress(Exception):
    """The wait may be a sub-agent's that is running now, and shows in this branch only once it has paused."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket


async def decide(client: Client, decision: Decision) -> Turn[Any]:
    """Commit a decision, and see the turn that acts on it through."""
    id, author, key = new_id(), check_id(decision.by, "by"), key_of(check_id(decision.call, "call_id"))
    head, verdicts = (await client.expire_waits()).head, list[Json]()
    try:
        decision = await _screened(client, Work(head.doc).waits.get(decision.call), decision, verdicts)
    except Blocked as blocked:  # The call waits on.
        input = Input(id, author=author, purpose=Purpose(blocked=blocked.reply), verdicts=verdicts)
        return await client.submit(lambda t, worker: admission.admit(t, input, "queue", worker))

    def opening(t: Transition, worker: Worker | None) -> Ticket:
        if first := waits.repeated(t, decision):
            return Ticket.of(first)
        client.check_version(t)
        if decision.call not in t.waits and (ticket := _sub_agent_turn(t, client.spec)):
            raise _InProgress(ticket)
        wait, arguments = waits.awaited(t, decision), None
        tool = tool_of(client.spec, wait)
        if decision.answer:
            checked_answer(decision.answer[0], answer_type(wait.call, tool))
        elif decision.approved:  # Check even the model's own arguments. A deploy may have changed the tool.
            given = wait.call.arguments if decision.arguments is None else decision.arguments
            arguments = checked_arguments(given, tool)
        waits.decide(t, client.spec.rules, decision, id, None if decision.arguments is None else arguments)
        call = t.calls[wait.key]
        # No model asked for an executor's call, so none is told of its result.
        purpose = Purpose(decided=wait.key, was_asked=bool(call.questions), calls_only=bool(call.request))
        input = client.with_client_tools(Input(id, author=author, purpose=purpose, verdicts=verdicts))
        return admission.admit(t, input, "queue", worker)

    while True:
        if decision.answer and (early := await _answer_early(client, decision)):
            return early
        try:
            turn = await client.submit(opening)
            break
        except _InProgress as other:
            with contextlib.suppress(ModelError):
                await _see_through(client, other.ticket)
    for result in (message for message in turn.messages if message.id == key and decision.approved):
        if Result.of(result).status == "not_run" and not allows(turn.state.config, result.name or ""):
            raise ConflictError(
                f"The call {key!r} was approved, but its tool was disabled before it could run."
            )
    return turn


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


async def _screened(
    client: Client, wait: OpenWait | None, decision: Decision, verdicts: list[Json]
) -> Decision:
    """Pass a decision through the guardrails of each agent on its way. Blocked arguments make it a denial."""
    clients = [client]
    for step in wait.via if wait else ():
        clients += filter(None, [clients[-1].below(step)])
    for each in (each for each in clients if each.spec.guardrails):
        head = await each.job.ref.head()
        screen = each.spec.screen(head, each.job.deps)
        try:
            answer, reason = await screen.strings(decision.answer), await screen.strings(decision.reason)
            decision = replace(decision, answer=answer, reason=reason)
            if decision.arguments is not None and each is clients[-1]:
                tool = wait.call.tool if wait else await _decided_tool(each, decision.call)
                try:
                    arguments = await screen.arguments(tool, checked_arguments(decision.arguments, None))
                    decision = replace(decision, arguments=arguments)
                except Blocked as blocked:
                    decision = Decision(decision.call, False, decision.by, reason=blocked.reason)
        finally:
            verdicts += screen.verdicts
    return decision


async def _decided_tool(client: Client, key: str) -> str:
    """The tool of a call that no longer waits. A repeated decision must be screened as it was at first."""

    def read(head: Head) -> str:
        call, result = Work(head.doc).calls.get(key), head.locate([key]).get(key)
        return call.tool if call else (result and result[1].name) or ""

    return await client.job.ref.read(read)


async def _answer_early(client: Client, decision: Decision) -> Turn[Any] | None:
    """Keep an answer that has come while its tool still runs, here or in a sub-agent. Else return None."""
    head, _, kept = await client.write(partial(_keep, client, decision))
    asker, asked, work = client, head, Work(head.doc)
    if not kept and work.turn:
        async for asker in _running_below(client, work):
            asked, _, kept = await asker.write(partial(_keep, asker, decision))
            if kept:
                kept = Ticket(work.running.id, work.running.version - 1), kept[1]
                break
    if not kept:
        return None
    ticket, is_abandoned = kept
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


def _keep(client: Client, decision: Decision, t: Transition) -> tuple[Ticket, bool] | None:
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
    return Ticket(t.running.id, t.running.version - 1), t.tx.row.lapsed


async def _running_below(client: Client, work: Work) -> AsyncIterator[Client]:
    for key, call in work.calls.items():
        via = Delegation(key=key, tool=call.tool, role=call.role)
        if isinstance(call, Ready | Running) and (below := client.below(via)):
            try:
                inner = Work((await below.job.ref.head()).doc)
            except SessionNotFoundError:  # It has yet to start.
                continue
            yield below
            async for deeper in _running_below(below, inner):
                yield deeper


def as_answer(t: Transition, spec: Spec, input: Input) -> Input:
    """If the user was asked a question, make their message its answer, or else close the call."""
    if input.author != "user" or not input.is_from_user or not (asked := waits.put_to_user(t)):
        return input
    t.tx.blocks()
    id, wait = asked[0], t.waits[asked[0]]
    if waits.has_expired(wait.call, t.tx.now):
        return input
    [message, *more] = input.update.messages
    is_text = isinstance(message, Message) and not more and not attachments(message)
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
