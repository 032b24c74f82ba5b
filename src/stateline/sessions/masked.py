"""A state and its parts with their secrets masked, for the command line and the inspector."""

from dataclasses import replace
from typing import Any

from stateline.log.ledger import Ref
from stateline.log.masks import mask_of
from stateline.sessions.state import State
from stateline.state.mask import Mask
from stateline.state.values import plain
from stateline.turns.timers import Timer
from stateline.turns.work import Pending


def mask_for(ref: Ref) -> Mask:
    """This blocks. A branch that does not exist has no secrets."""
    return mask_of(ref.ledger.store, ref.ledger.cache, row) if (row := ref.find_row()) else Mask()


def masked_state(mask: Mask, state: State[Any]) -> State[Any]:
    """Its memory is JSON, since a masked one need not fit its schema."""
    return replace(
        state,
        memory=mask.value(plain(state.memory, ("memory",)), "memory"),
        messages=list(map(mask.message, state.messages)),
        config=mask.value(state.config),
        metadata=mask.value(state.metadata),
        pending=[masked_pending(mask, call) for call in state.pending],
        timers=[masked_timer(mask, timer) for timer in state.timers],
    )


def masked_pending(mask: Mask, call: Pending) -> Pending:
    arguments = mask.value(call.arguments, "arguments", call.tool)
    return replace(call, arguments=arguments, question=mask.value(call.question))


def masked_timer(mask: Mask, timer: Timer) -> Timer:
    return replace(timer, body=mask.value(timer.body))
