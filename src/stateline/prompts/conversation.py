"""The messages that a head gives the model."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from stateline.log.head import Head
from stateline.prompts.window import Audience, Window, trimmed
from stateline.state.messages import Message
from stateline.state.transcript import Slotted
from stateline.threads import Workers
from stateline.turns.records import OpenTurn, Ready, Summary, Waiting, reply_of
from stateline.turns.work import Work

SUMMARY = "[A summary of the conversation before this point]"


async def conversation(head: Head, audience: Audience, limit: int | None, readers: Workers) -> list[Message]:
    """Return the messages to send. Any that are not in the cache are read by `readers`."""
    work = Work(head.doc)
    turn, summary = work.running, work.summary
    if summary:
        window = await readers.run(_after_summary, head, turn, summary, audience, limit)
    elif limit:
        wanted = max(limit, head.transcript.end - turn.slot)
        if turn.decided or head.transcript.last(wanted) is None:
            window = await readers.run(_newest, head, turn, audience, limit)
        else:
            window = _newest(head, turn, audience, limit)
    else:
        if head.transcript.start:
            await readers.run(head.messages)
        window = _whole(head, audience)
    waiting = {key: call for key, call in work.calls.items() if isinstance(call, Waiting | Ready)}
    messages = window.messages(waiting, {key for key, call in waiting.items() if call.questions})
    messages += _late_result(head, turn, messages)
    return messages


class _Rendered(NamedTuple):
    """A window, and the slots that it was made from."""

    slots: Sequence[Message | None]
    end: int
    window: Window

    @property
    def weight(self) -> int:
        return self.window.weight + 8 * self.end


def _whole(head: Head, audience: Audience) -> Window:
    """The window is kept with the head, so only the messages since the last step are rendered."""
    transcript = head.transcript
    # Replacing or removing a message makes a new list of slots, and so a new window.
    slots, end, window = head.scratch.pop(_Rendered, None) or _Rendered((), 0, Window(audience))
    if slots is not transcript.slots or end > transcript.end or window.audience != audience:
        end, window = 0, Window(audience)
    window.extend(transcript.since(end))
    head.scratch[_Rendered] = rendered = _Rendered(transcript.slots, transcript.end, window)
    return rendered.window


def _newest(head: Head, turn: OpenTurn, audience: Audience, limit: int) -> Window:
    newest = head.messages(max(limit, head.transcript.end - turn.slot))
    if turn.decided:  # Reach back to the reply that made the decided call, however old it is.
        for slot, _ in head.locate([reply_of(turn.decided)]).values():
            newest = max(newest, head.messages_since(slot), key=len)
    window = Window(audience)
    window.extend(trimmed(newest, limit, len(head.transcript.since(turn.slot))))
    return window


def _after_summary(
    head: Head, turn: OpenTurn, summary: Summary, audience: Audience, limit: int | None
) -> Window:
    messages = [message for _, message in unsummarised(head)]
    opening = list(takewhile(lambda message: message.role in ("system", "developer"), messages))
    rest, kept = messages[len(opening) :], set(summary.kept)
    # If a turn's own steps are summarised, its request stays before the summary, or it would seem new.
    opening += [message for message in rest if message.role == "user" and message.id in kept]
    rest = [message for message in rest if message.role != "user" or message.id not in kept]
    recent = trimmed(rest, limit, len(head.transcript.since(turn.slot)))
    window = Window(audience)
    window.extend([*opening, Message("user", f"{SUMMARY}\n{summary.text}", id="summary"), *recent])
    return window


class _Kept(NamedTuple):
    """The old messages that a summary leaves in the window."""

    summary: object
    messages: list[Slotted]

    @property
    def weight(self) -> int:
        return sum(500 + 2 * len(message.text) for _, message in self.messages)


def unsummarised(head: Head) -> list[Slotted]:
    """Return the messages that no summary stands for, with their slots. This may read the store."""
    summary = Work(head.doc).summary or Summary(text="", slot=0, kept=())
    recent = head.slotted_since(summary.slot)
    # Look for the kept messages once, since they may be far back. An edit of one drops the summary.
    kept = head.scratch.get(_Kept)
    if kept is None or kept.summary is not head.doc.get("summary"):
        kept = head.scratch[_Kept] = _Kept(
            head.doc.get("summary"), sorted(head.locate(summary.kept).values())
        )
    return [*kept.messages, *recent]


def _late_result(head: Head, turn: OpenTurn, sent: Sequence[Message]) -> list[Message]:
    """A result is sent next to its call. If the conversation has moved on since, point the model to it."""
    own = head.transcript.since(turn.slot) if turn.decided else ()
    if not own or own[-1].id != turn.decided or (sent and reply_of(sent[-1].id) == reply_of(own[-1].id)):
        return []
    waited = "asked a question has ended" if turn.was_asked else "awaited approval is decided"
    text = f"[The {own[-1].name} call that {waited}. Its result: {own[-1].text}]"
    return [Message("user", text)]
