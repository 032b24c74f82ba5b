"""Replacing the memory and the conversation with those that a caller keeps elsewhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter, is_

from pydantic_core import to_json

from stateline.log.transaction import Transaction
from stateline.log.update import NO_UPDATE
from stateline.sessions.rewind import set_messages
from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.messages import Message, as_message
from stateline.state.values import Json, plain


def checked_note(note: object) -> dict[str, Json]:
    """The caller's note goes under `app`, so that it never passes for one of the runtime's."""
    if note is None:
        return {}
    if not isinstance(note, Mapping):
        raise StateValidationError.at("note", f"must be a dict, not {type(note).__name__}")
    checked = plain(note, ("note",))
    limits.check_size(len(to_json(checked)), limits.MEMORY_BYTES, "note")
    return {"app": checked}


def replace_messages(tx: Transaction, given: Sequence[object]) -> None:
    """A message that was read from this branch is not checked again, so a long conversation costs little."""
    tx.blocks(tx.head.transcript.start)  # The older messages are yet to be read.
    stored = tx.head.messages()
    kept = len(stored) if len(given) >= len(stored) and all(map(is_, stored, given)) else 0
    if kept == len(stored) == len(given):
        return
    # If messages were only added, the stored ones matter only for a repeated id.
    held = {} if kept else {message.id: message for message in stored}
    rest = [
        each if type(each) is Message and held.get(each.id) is each else as_message(each, ("messages", index))
        for index, each in enumerate(given[kept:], kept)
    ]
    counts = Counter(message.id for message in rest)
    counts.update(counts.keys() & map(attrgetter("id"), stored[:kept]))
    for id, count in counts.items():
        if count > 1:
            raise StateValidationError.at("messages", f"has the id {id!r} more than once")
    tx.rules.check(tx.head.doc, NO_UPDATE, [message for message in rest if message.id not in held])
    if kept:
        for message in rest:
            tx.add(message)
    else:
        set_messages(tx, rest)
