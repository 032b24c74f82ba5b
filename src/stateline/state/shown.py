"""What an end user is shown of a message. The server's view and the `recall` tool both go by this."""

from collections.abc import Collection
from dataclasses import replace

from stateline.state.frozen import EMPTY
from stateline.state.messages import Message, ToolCall
from stateline.state.results import Result, without_arguments, without_exception, without_reason


def shown_message(message: Message, filled_tools: Collection[str]) -> Message | None:
    """Drop instructions, metadata, the model's reasoning, and the arguments that a flow filled in."""
    if message.role in ("system", "developer"):
        return None
    calls = tuple(
        ToolCall(call.name, id=call.id) if call.name in filled_tools else call for call in message.tool_calls
    )
    content = message.content
    if message.role == "tool":
        content = shown_result(message.text, Result.of(message).failed, message.name in filled_tools)
    return replace(message, content=content, tool_calls=calls, opaque=None, extra=None, metadata=EMPTY)


def shown_result(text: str, failed: bool, filled: bool) -> str:
    text = without_reason(without_exception(text) if failed else text)
    return without_arguments(text) if filled else text
