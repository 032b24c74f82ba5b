"""The ids by which a client knows tool calls.

Some providers reuse their ids, but a client takes a known id for the same call, and overwrites that one.
So a call keeps its provider's id only if no earlier call had it. Otherwise it goes by its key.
"""

from collections.abc import Iterable
from dataclasses import replace

from stateline.state.messages import CallKeys, Message, ToolCall


class CallIds:
    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.by_key: dict[str, str] = {}
        self._keys, self._used = CallKeys(), set[str]()
        for message in messages:
            self.renamed(message)

    def renamed(self, message: Message) -> Message:
        """Take the conversation's next message, and return it with the ids that the client is to see."""
        if message.role == "tool":
            id = self.by_key.get(self._keys.answered_by(message) or "", message.tool_call_id)
            return message if id == message.tool_call_id else replace(message, tool_call_id=id)
        calls = []
        for key, call in self._keys.add(message).items():
            id = self.by_key[key] = key if call.id in self._used else call.id
            self._used.add(call.id)
            calls.append(call if id == call.id else ToolCall(call.name, call.arguments, id))
        return message if tuple(calls) == message.tool_calls else replace(message, tool_calls=tuple(calls))
