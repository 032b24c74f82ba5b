"""A decision's way to its call, which may be a sub-agent's, and through the guardrails on that way."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stateline.log.head import Head
from stateline.runtime.client import Client
from stateline.runtime.guardrails import Blocked
from stateline.sessions.history import wait_named
from stateline.state.errors import SessionNotFoundError, StateValidationError
from stateline.state.results import EDIT_BLOCKED
from stateline.state.values import Json
from stateline.tools.parameters import ArgumentError, read_object
from stateline.turns import waits
from stateline.turns.records import Call, Delegation, Ready, Running
from stateline.turns.waits import Decision
from stateline.turns.work import Work


class Route(NamedTuple):
    stops: Sequence[tuple[Client, Head]]
    """The caller's own branch, and then each sub-session down to the one that made the call."""
    call: Call | None
    """None if no such call was found."""


class Screened(NamedTuple):
    decision: Decision | None
    """None if it was an answer that is blocked. Its call then waits on."""
    verdicts: Sequence[Json] = ()
    reply: str | None = None
    """If an input guardrail has blocked its text, what the turn ends with."""


async def route_to(client: Client, head: Head, id: str) -> Route:
    """Find the call that waits under this id, that has been decided under it, or that is about to ask."""
    stops, work = [(client, head)], Work(head.doc)
    if wait := work.waits.get(id) or await client.spec.ledger.readers.run(wait_named, head, id):
        for step in wait.via:
            stops += await _below(*stops[-1], step)
        return Route(stops, wait.call if len(stops) > len(wait.via) else None)
    if call := waits.about_to_ask(work, client.spec.rules, id):
        return Route(stops, call)
    for key, call in work.calls.items():
        if isinstance(call, Ready | Running):  # A sub-agent's waits show here only once it has paused.
            for stop in await _below(client, head, Delegation(key=key, tool=call.tool, role=call.role)):
                if (rest := await route_to(*stop, id)).call:
                    return Route([*stops, *rest.stops], rest.call)
    return Route(stops, None)


async def _below(client: Client, head: Head, step: Delegation) -> list[tuple[Client, Head]]:
    with contextlib.suppress(SessionNotFoundError):  # The sub-agent has yet to start.
        if below := client.below(step, head):
            return [(below, await below.job.ref.head())]
    return []


async def screened(route: Route, decision: Decision) -> Screened:
    """Pass an answer or a reason through each agent's input guardrails, and arguments through the last's."""
    verdicts: list[Json] = []
    for client, head in () if decision.is_screened else route.stops:
        screen = client.spec.screen(head, client.job.deps)
        try:
            answer, reason = await screen.strings(decision.answer), await screen.strings(decision.reason)
        except Blocked as blocked:
            # A denial holds without its reason. A client would send its tool's result again with each run.
            is_final = not decision.approved or (route.call and route.call.from_client)
            denial = Decision(decision.call, False, decision.by, is_screened=True)
            return Screened(denial if is_final else None, verdicts + screen.verdicts, blocked.reply)
        decision = replace(decision, answer=answer, reason=reason)
        if decision.arguments is not None and route.call and client is route.stops[-1][0]:
            try:
                arguments = await screen.arguments(route.call.tool, read_object(decision.arguments))
                decision = replace(decision, arguments=arguments)
            except ArgumentError as error:
                raise StateValidationError.at("arguments", str(error)) from None
            except Blocked as blocked:
                reason = f"{EDIT_BLOCKED} Reason: {blocked.reason}"
                decision = Decision(decision.call, False, decision.by, reason=reason)
        verdicts += screen.verdicts
    return Screened(replace(decision, is_screened=bool(route.call)), verdicts)
