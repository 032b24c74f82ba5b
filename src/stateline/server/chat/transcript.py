"""Finds what is new in a resent transcript. Only the user's own messages are ever taken from it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from stateline.log.head import Head
from stateline.log.update import Update
from stateline.runtime.model_calls import may_be_reply_of
from stateline.state.errors import StateValidationError
from stateline.state.messages import Message
from stateline.turns.waits import put_to_user
from stateline.turns.work import Work

THREAD_KEY = "statelineThread"
"""The key, in a message's metadata, of the thread from which the client received that message."""
WAIT = "wait:"
"""With a wait's id, this is the AI SDK's `toolCallId` for a question or a sub-agent's call."""


class Sent(NamedTuple):
    """A message as a client sent it."""

    id: str
    role: str
    metadata: object
    read: Callable[[], Message]
    """Converts a user's message, or raises `StateValidationError`."""
    calls: Sequence[str] = ()
    """The keys of a reply's calls, if the client's id for the reply is not the server's."""

    @property
    def thread(self) -> str | None:
        thread = self.metadata.get(THREAD_KEY) if isinstance(self.metadata, dict) else None
        return thread if isinstance(thread, str) else None


def new_messages(head: Head, sent: Sequence[Sent]) -> list[Message]:
    """Return the user messages that nobody has answered yet. A removed message stays removed."""
    work, newest = Work(head.doc), next((each.id for each in reversed(sent) if each.role == "user"), None)
    known = set(head.log.last_edits({each.id for each in sent}, head.version))
    for queued in work.queue.values():
        ids = [message.id for message in Update.from_json(queued.update).messages]
        known.update(() if newest in ids else ids)  # A repeat of queued input joins its turn, by its key.
    new: dict[str, Sent] = {}
    for each in sent:
        is_user, is_known = each.role == "user", each.id in known
        is_from_elsewhere = each.thread not in (None, head.log.branch.session)
        if (is_user and (is_known or is_from_elsewhere)) or (each.role == "assistant" and not is_known):
            new.clear()  # What came before was passed over then, or was answered in another thread.
        # Skip a message with the id of a reply or result that is still to come, since the two would collide.
        elif is_user and each.id not in work.calls and not may_be_reply_of(each.id, work.turn_id):
            new[each.id] = each
    messages = []
    for id, each in new.items():
        with refusable(id == newest):
            messages.append(each.read())
    return messages


@contextlib.contextmanager
def refusable(is_newest: bool) -> Iterator[None]:
    """A client goes on sending what was refused, so pass it over once the user has written something else."""
    try:
        yield
    except StateValidationError:
        if is_newest:
            raise


def replaced_from(head: Head, sent: Sequence[Sent]) -> int | None:
    """The slot of the first turn that the client has cut off its transcript, as for an edit, if there is one.

    A trigger's turn does not count, since a page that was idle then has never received it.
    """
    if (cut := _cut_slot(head, sent)) is None:
        return None
    for slot, message in head.slotted_since(cut):
        version = message.role == "user" and head.log.first_edit(message.id, head.version)
        if version and "trigger" not in head.log.entry(version).note:
            return slot
    queued = {m.id for each in Work(head.doc).queue.values() for m in Update.from_json(each.update).messages}
    return head.transcript.end if queued - {each.id for each in sent} else None


def lacks_question(head: Head, sent: Sequence[Sent]) -> bool:
    """Whether the question that awaits the user came in a turn that the client lacks, such as a timer's."""
    asked = put_to_user(Work(head.doc))
    if (
        not asked
        or any(WAIT + asked[0] in each.calls for each in sent)
        or (cut := _cut_slot(head, sent)) is None
    ):
        return False
    unseen = dropwhile(lambda message: message.role != "user", head.messages_since(cut))
    return any(message.role == "assistant" and asked[1].question in message.text for message in unseen)


def _cut_slot(head: Head, sent: Sequence[Sent]) -> int | None:
    """The slot from which the client lacks the user's messages, or None if its transcript does not tell.

    A lone new message tells nothing. It may replace the first message, but a client that sends only its
    newest message looks the same, and that client must be able to ask for a call again.
    """
    known = head.log.last_edits({each.id for each in sent}, head.version)
    said = [each for each in sent if each.role == "user"]
    if shared := next((each.id for each in reversed(said) if each.id in known), None):
        return slot_after(head, shared)
    first = sent.index(said[0])
    # An edit of the first message may have kept the original's metadata, or the replies that followed it.
    if said[0].thread == head.log.branch.session or any(each.id in known for each in sent[first:]):
        return 0
    # If the agent spoke first, the client still has that greeting.
    greeting = next((each.id for each in reversed(sent[:first]) if each.id in known), None)
    return slot_after(head, greeting) if greeting else None


def slot_after(head: Head, id: str) -> int:
    """The slot that follows a message of the log, even one that was blocked or removed."""
    if found := head.locate([id]).get(id):
        return found[0] + 1
    return head.log.entry(head.log.first_edit(id, head.version) or head.version).end_slot
