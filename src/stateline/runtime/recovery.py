"""Finishing the work that no caller is going to: dead workers' turns, expired waits, and timers."""

import contextlib
import logging
import random
from typing import Any

from stateline.log.ledger import Ledger
from stateline.runtime import spans
from stateline.runtime.client import Claim, Client
from stateline.runtime.turn import Turn
from stateline.state.errors import ModelError, StatelineError
from stateline.stores import Query, Row
from stateline.turns.work import Work

logger = logging.getLogger("stateline")

RECOVERING_AT_ONCE = 64


async def due(ledger: Ledger, branch: str | None) -> list[Row]:
    """The branches whose lease has lapsed, whose wait has expired, or whose timer is due."""
    rows = await ledger.rows(Query(ledger.namespace, name=branch, due=True))
    if len(rows) > RECOVERING_AT_ONCE:  # Processes that took a backlog in one order would race for each row.
        random.shuffle(rows)
    return rows


async def recover(client: Client) -> list[Turn[Any]]:
    """Finish every turn on the client's branch that no live worker is running."""
    ref, ledger, turns = client.job.ref, client.spec.ledger, list[Turn[Any]]()
    try:
        if client.spec.dispatch:
            await client.spec.dispatch(ref.session, ref.name)
            return []
        head = (await client.expire_waits(fire_timers=True)).head
        with ledger.subscriptions.follow(head) as commits:
            while Work(head.doc).status == "running":
                (head, driver), turn = await run_next(client)
                turns += [turn] if turn else []
                if not driver and Work(head.doc).turn_id:
                    break
                if not driver and Work(head.doc).queue:  # Its caller may be alive, and has a reservation.
                    await commits.wait(ledger.clock.lapse_check)
    except StatelineError as error:  # One broken session must not keep the others stuck.
        logger.warning("Could not recover session %r: %s", ref.session, error)
    return turns


async def run_next(client: Client) -> tuple[Claim, Turn[Any] | None]:
    """Run the branch's next turn if its lease can be had, and return it unless it failed."""
    turn = None
    with contextlib.suppress(ModelError), client.span() as span:  # The client has logged the failure.
        claim = await client.claim(None)
        if claim.driver and (turn := await client.turn_of(claim.driver, claim.driver.ticket)):
            spans.note_turn(span, turn)
    return claim, turn
