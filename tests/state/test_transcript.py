import random

import pytest

from stateline.state.messages import Message, RemoveMessage
from stateline.state.transcript import Transcript

A, B, C = (Message("user", text) for text in "abc")


def random_log(rng):
    """For each commit: its edits, its first new slot, and all the slots after it."""
    slots, log = [], []
    for _ in range(30):
        first_new, edits = len(slots), []
        for _ in range(rng.randrange(4)):
            live = [slot for slot, message in enumerate(slots) if message]
            slot = rng.choice(live) if live and rng.random() < 0.4 else len(slots)
            message = None if slot < len(slots) and rng.random() < 0.5 else Message("user", "text")
            slots[slot : slot + 1] = [message]
            edits.append((slot, message or RemoveMessage("id")))
        log.append((edits, first_new, list(slots)))
    return log


@pytest.mark.parametrize("seed", range(25))
def test_reading_from_any_point_in_any_order_gives_the_same_messages(seed):
    rng = random.Random(seed)
    log = random_log(rng)
    unread = head = rng.randrange(1, len(log))
    end = len(log[head - 1][2])
    transcript, seen = Transcript(end, end, unread), []
    while unread or head < len(log):
        if head < len(log) and rng.random() < 0.5:
            transcript, head = transcript.after(log[head][0], 1), head + 1
        else:
            older = log[max(unread - 3, 0) : unread]
            unread -= len(older)
            edits = [edit for commit in older for edit in commit[0]]
            transcript = transcript.before(unread, older[0][1] if older else 0, edits, len(older))
        seen.append((transcript, list(filter(None, log[head - 1][2]))))
    for earlier, messages in seen:
        assert earlier.last(3) == messages[-3:] or (earlier.start and earlier.last(3) is None)
        assert earlier.last(None) == (None if earlier.start else messages)
    assert (transcript.start, transcript.size) == (0, len(log))


def test_a_step_copies_no_history():
    first = Transcript().after([(0, A)], 1)
    second = first.after([(1, B)], 1)
    assert second.slots is first.slots
    assert (first.last(None), second.since(1), second.last(0)) == ([A], [B], [])


def test_two_continuations_of_one_transcript_stay_apart():
    base = Transcript().after([(0, A)], 1)
    one, other = base.after([(1, B)], 1), base.after([(1, C)], 1)
    assert (base.last(None), one.last(None), other.last(None)) == ([A], [A, B], [A, C])
