"""A replay's report with its secrets masked, for the command line."""

from dataclasses import replace

from stateline.state.mask import Mask
from stateline.testing.replaying.report import ReplayedTurn, TurnOutcome


def masked_turns(mask: Mask, turns: list[ReplayedTurn]) -> list[ReplayedTurn]:
    for outcome in (outcome for turn in turns for outcome in (turn.before, turn.after)):
        mask.learn(outcome.memory, "memory")
        for call in outcome.calls:
            mask.learn(call.arguments, "arguments", call.name)
    return [_turn(mask, turn) for turn in turns]


def _turn(mask: Mask, turn: ReplayedTurn) -> ReplayedTurn:
    before, after, error = _outcome(mask, turn.before), _outcome(mask, turn.after), turn.error
    masked = replace(
        turn, input=mask.text(turn.input), before=before, after=after, error=error and mask.error(error)
    )
    # Two masks are equal, so the difference must be told in another way.
    return masked if masked.same == turn.same else replace(masked, error="A masked secret differs.")


def _outcome(mask: Mask, outcome: TurnOutcome) -> TurnOutcome:
    calls = [
        replace(
            c, arguments=mask.value(c.arguments, "arguments", c.name), result=c.result and mask.text(c.result)
        )
        for c in outcome.calls
    ]
    return replace(
        outcome, calls=calls, memory=mask.value(outcome.memory, "memory"), reply=mask.text(outcome.reply)
    )
