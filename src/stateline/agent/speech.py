"""What a turn said aloud, and how a report of the words that were played divides among its replies."""

import re
from dataclasses import replace
from typing import NamedTuple

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.runtime.model_calls import may_be_reply_of
from stateline.state.errors import StateValidationError
from stateline.state.messages import Message, RemoveMessage
from stateline.state.values import clean_text


class Speech(NamedTuple):
    turn: str | None
    replies: list[Message]
    """The turn's replies as they were before any cut, so that a late report is read like the first."""
    named: Message | None
    """The reply that the report names, unless it names the turn or a reply that is not stored."""

    def is_within_reply(self, heard: str) -> bool:
        return bool(self.named and _squeezed(self.named.text).startswith(_squeezed(heard)))

    def played(self, heard: str) -> dict[str, str]:
        """What was played of each reply, by id. `heard` starts at the named reply, or else at the first."""
        heard, named = clean_text(heard), self.named
        if named and _squeezed(heard) == _squeezed(named.text):
            return {}  # A caller that reports each reply by itself has yet to report the later ones.
        for replies in (self.replies[self.replies.index(named) if named else 0 :], self.replies):
            if _squeezed("".join(reply.text for reply in replies)).startswith(_squeezed(heard)):
                return _divided(heard, replies)
        if named:
            return {named.id: heard}  # `cut_to` refuses this, unless the reply had already broken off.
        if self.replies:
            raise StateValidationError.at("heard", "must be the beginning of what the turn said")
        return {}


def speech_of(head: Head, id: str, running: str | None) -> Speech:
    """The speech of the turn that has this id, or this reply. A `running` turn may still be writing it."""
    if version := head.log.first_edit(id, head.version):
        turn = head.log.entry(version).turn
    else:
        turn = running if may_be_reply_of(id, running) else id
    entries = _from_turn(head, turn) if turn else head.log.entries((version or 1) - 1, head.version)
    replies: dict[str, Message] = {}
    for entry in entries:
        for _, message in entry.edits if entry.author != "voice" else ():
            is_own = message.id == id or message.id in replies or (turn and entry.turn == turn)
            if is_own and isinstance(message, Message) and message.role == "assistant":
                replies[message.id] = message
    if not (id in replies if version else entries):
        raise unknown(id, "assistant")
    if not version and id != turn:  # The reply is still streaming, or ended before it had any text.
        return Speech(turn, [], None)
    return Speech(turn, list(replies.values()), replies.get(id))


def cut_to(message: Message, heard: str) -> Message | RemoveMessage:
    played, whole = _squeezed(heard), _squeezed(message.text)
    if played == whole or (message.interrupted and played.startswith(whole)):
        return message  # All of it was played, or an earlier report cut it shorter.
    if not whole.startswith(played):
        raise StateValidationError.at("heard", "must be the beginning of the message's text")
    if not played and not message.tool_calls:
        return RemoveMessage(message.id)
    return replace(message, content=heard if played else None, interrupted=True)


def reply_asking(head: Head, question: str) -> Message | None:
    """The newest reply that put this question to the user, as it was before any cut."""
    said = (entry.added[-1] for entry in head.log.scan_back(head.version, page=16) if "said" in entry.note)
    return next((reply for reply in said if reply.text.endswith(question)), None)


def unknown(id: str, role: str) -> StateValidationError:
    return StateValidationError.at("message_id", f"no {role} message has the id {id!r}")


def _from_turn(head: Head, turn: str) -> list[Entry]:
    """The commits since the end of the turn before this one, or none if there is no such turn."""
    entries, found = [], False
    for entry in head.log.scan_back(head.version, page=16):
        if found and entry.turn != turn and "ended" in entry.note:
            break
        entries.append(entry)
        found = found or entry.turn == turn
    return entries[::-1] if found else []


def _divided(heard: str, replies: list[Message]) -> dict[str, str]:
    parts = {}
    for reply in replies:
        ends = [0, *(character.end() for character in re.finditer(r"\S", heard))]
        size = len(_squeezed(reply.text))
        end = ends[size] if size < len(ends) else len(heard)
        parts[reply.id], heard = heard[:end], heard[end:].lstrip()
    return parts


def _squeezed(text: str) -> str:
    return "".join(text.split())
