"""From the log's messages to what a strict provider accepts. The log itself is never changed.

Every call has a key, `"{assistant message id}.{call index}"`, which is also the id of the result that
the turn loop writes. The provider's own call ids repeat, so they pair only results from elsewhere.
"""

import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from stateline.prompts.sizes import attachments
from stateline.state.frozen import EMPTY
from stateline.state.messages import Message, ToolCall, keyed_calls
from stateline.state.results import amended
from stateline.turns.records import reply_of

AWAITING = "This call is awaiting approval and has not run yet. Do not repeat it."
ASKING = "This call has asked a question, and awaits the answer. Do not repeat it."
NO_RESULT = "No result was recorded for this call, so its outcome is unknown."
DROPPED = "[An attachment was here. It is no longer shown, so ask for it again if you need it.]"
CUT = " [cut off here]"

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # Anthropic's alphabet and OpenAI's length.
_KEY = re.compile(r"(.+)\.[0-9]{1,3}")


class Audience(NamedTuple):
    """What a window must know about the models that read it."""

    models: tuple[str, ...]
    keep_attachments: int | None = None
    """For how many replies an attachment is sent at least. It is dropped within as many again."""
    roles: Collection[str] = ()
    """A reply's `name` is not sent if it is one of these. Some servers could only have it in the text."""


class Window:
    """The messages for one model's requests, kept up to date at the cost of the new ones alone."""

    def __init__(self, audience: Audience) -> None:
        self.audience = audience
        self._messages: list[Message] = []
        # A placeholder stands where each call's result will go, so a late result moves no other message.
        self._places: dict[str, int] = {}
        self._unanswered: set[str] = set()
        self._keys_by_call_id: dict[str, list[str]] = {}
        self._sent_ids: set[str] = set()
        self._replies = 0
        self._attached: deque[tuple[int, int]] = deque()
        """The place of each message that has attachments, and how many replies came before it."""
        self._request = -1
        """The place of the user's newest message, which keeps its attachments however long its turn is."""

    @property
    def weight(self) -> int:
        """An estimate of the bytes that the window takes, apart from the log's own messages."""
        return 16 * len(self._messages) + 1000 * len(self._places)

    def extend(self, messages: Sequence[Message]) -> None:
        """Take the log's next messages. After one is replaced or removed, start a new window."""
        for message in messages:
            if message.opaque and message.opaque["model"] not in self.audience.models:
                message = replace(message, opaque=None)
            if message.metadata:
                message = amended(message, metadata=EMPTY)
            if message.role == "assistant":
                message = replace(message, name=None) if message.name in self.audience.roles else message
                place = self._add_reply(message)
            elif message.role == "tool":
                place = self._add_result(message)
            else:
                place = len(self._messages)
                self._messages.append(message)
                self._request = place if message.role == "user" else self._request
            if place is not None and isinstance(message.content, list) and attachments(message):
                self._attached.append((place, self._replies))
        if self._attached and self.audience.keep_attachments:
            self._drop_attachments(self.audience.keep_attachments)

    def _drop_attachments(self, keep: int) -> None:
        """Drop them in batches, since each change of an old message voids the provider's prompt cache."""
        oldest, spared = (self._replies // keep - 1) * keep, []
        while self._attached and self._attached[0][1] < oldest:
            place, replies = self._attached.popleft()
            if place == self._request:
                spared.append((place, replies))
            else:
                self._messages[place] = _without_attachments(self._messages[place])
        self._attached.extendleft(spared)

    def messages(self, awaiting: Collection[str] = (), asking: Collection[str] = ()) -> list[Message]:
        """A fresh list for a request, given the keys of the calls that await an approval or an answer."""
        messages = self._messages.copy()
        for key in self._unanswered.intersection(awaiting):
            place = self._places[key]
            messages[place] = replace(messages[place], content=ASKING if key in asking else AWAITING)
        return messages

    def _add_reply(self, message: Message) -> int | None:
        place, self._replies = len(self._messages), self._replies + 1
        if message.extra and not message.content and isinstance(refusal := message.extra.get("refusal"), str):
            message = replace(message, content=refusal, extra=None)
        if _says_something(message):
            message = _marked_as_cut(message) if message.interrupted else message
        elif not message.tool_calls:
            return None
        calls = keyed_calls(message)
        sent = tuple(self._with_unique_id(call, key) for key, call in calls.items())
        self._messages.append(message if sent == message.tool_calls else replace(message, tool_calls=sent))
        for key, call in zip(calls, sent, strict=True):
            self._places[key] = len(self._messages)
            self._messages.append(Message("tool", NO_RESULT, tool_call_id=call.id, id=key))
        self._unanswered.update(calls)
        for key in reversed(calls):  # Calls of one reply that share an id are answered in order.
            self._keys_by_call_id.setdefault(calls[key].id, []).append(key)
        return place

    def _with_unique_id(self, call: ToolCall, key: str) -> ToolCall:
        # The id is derived and not random, so that a provider's prompt cache still hits after a restart.
        sent_id = call.id
        while sent_id in self._sent_ids or not _CALL_ID.fullmatch(sent_id):
            sent_id = "call_" + sha256(f"{key} {sent_id}".encode()).hexdigest()[:24]
        self._sent_ids.add(sent_id)
        return call if sent_id == call.id else ToolCall(call.name, call.arguments, sent_id)

    def _add_result(self, result: Message) -> int | None:
        key = result.id if result.id in self._places else self._match_by_call_id(result)
        if key is None:
            return None
        self._unanswered.discard(key)
        place = self._places[key]
        sent_id = self._messages[place].tool_call_id
        same = result.tool_call_id == sent_id
        self._messages[place] = result if same else amended(result, tool_call_id=sent_id)
        return place

    def _match_by_call_id(self, result: Message) -> str | None:
        keys = self._keys_by_call_id.get(result.tool_call_id or "", [])
        while keys and keys[-1] not in self._unanswered:
            keys.pop()
        if not keys:
            return None
        # A result whose id has the form of a key belongs to a call outside the window. The exception is an
        # app's own numbering, as when "chat.3" answers "chat.2".
        own = reply_in_key(result.id)
        return keys[-1] if own is None or own == reply_in_key(reply_of(keys[-1])) else None


def trimmed(messages: Sequence[Message], limit: int | None, keep: int) -> list[Message]:
    """The newest `limit` messages, but never fewer than the newest `keep`, which are the current turn.

    A window drops a result whose call was cut off. The current turn's results must not be lost that
    way, as they would be after a late approval, so their calls stay too, with any other results.
    """
    start = 0 if limit is None else max(len(messages) - max(limit, keep), 0)
    newest = list(messages[start:])
    turn = newest[max(len(newest) - keep, 0) :]
    callers = {caller for message in turn if message.role == "tool" and (caller := reply_in_key(message.id))}
    if cut_off := callers - {message.id for message in newest}:
        return [m for m in messages[:start] if step_of(m) in cut_off] + newest
    return newest


def reply_in_key(message_id: str) -> str | None:
    """The id of the reply that this id names, or None if it does not have the form of a call's key."""
    match = _KEY.fullmatch(message_id)
    return match[1] if match else None


def step_of(message: Message) -> str | None:
    """An id that a reply shares with the results of its calls."""
    return reply_in_key(message.id) if message.role == "tool" else message.id


def _says_something(message: Message) -> bool:
    if isinstance(message.content, list) and any(part["type"] != "text" for part in message.content):
        return True
    return bool(message.text.strip())


def _without_attachments(message: Message) -> Message:
    return amended(message, content=f"{message.text}\n{DROPPED}".lstrip())


def _marked_as_cut(message: Message) -> Message:
    if isinstance(message.content, list):
        return replace(message, content=[*message.content, {"type": "text", "text": CUT}])
    return replace(message, content=message.text + CUT)
