"""Converts messages to and from LangChain's classes."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from langchain_core import messages as lc
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from stateline.log.commit import Doc
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.messages import Message, RemoveMessage, as_message
from stateline.state.results import Result
from stateline.state.values import copy, new_id
from stateline.turns.records import Call, reply_of
from stateline.turns.work import Work

Edit = Message | RemoveMessage


def to_langchain(message: Edit) -> lc.BaseMessage:
    if isinstance(message, RemoveMessage):
        return lc.RemoveMessage(message.id)
    fields: dict[str, Any] = {"content": copy(message.content) or "", "id": message.id, "name": message.name}
    if message.role == "user":
        return lc.HumanMessage(**fields)
    if message.role == "tool":
        status = "error" if Result.of(message).failed else "success"
        return lc.ToolMessage(**fields, tool_call_id=message.tool_call_id, status=status)
    if message.role != "assistant":
        marks = {"__openai_role__": "developer"} if message.role == "developer" else {}
        return lc.SystemMessage(**fields, additional_kwargs=marks)
    calls = [{"name": c.name, "args": _parsed(c.arguments), "id": c.id} for c in message.tool_calls]
    return lc.AIMessage(
        **fields,
        tool_calls=[call for call in calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in calls if isinstance(call["args"], str)],
    )


def _parsed(arguments: str) -> dict[str, Any] | str:
    try:
        parsed = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def as_message_list(given: object) -> list[Any]:
    """Normalise anything that LangGraph's `add_messages` accepts into a list of messages."""
    if isinstance(given, Overwrite):
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *as_message_list(given.value)]
    items = [] if given is None else given if isinstance(given, list) else [given]
    return [_message(item, index) for index, item in enumerate(items)]


def _message(item: Any, index: int) -> object:
    if isinstance(item, Edit):
        return item
    try:
        [message] = lc.convert_to_messages([item])
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        reason = str(error).partition("\n")[0]
        raise StateValidationError.at(f"messages.{index}", reason[:300], may_quote=True) from error
    message.id = message.id or new_id()  # Like `add_messages`, set it in place, so that a resend has it too.
    return message


def same_message(stored: Message | None, given: Edit) -> bool:
    """Whether `given` equals the stored message, ignoring what LangChain's classes cannot carry."""
    return stored is not None and (stored == given or as_message(to_langchain(stored)) == given)


def edits(given: Iterable[Edit], stored: Mapping[str, Message], doc: Doc | None) -> list[Edit]:
    """Return the messages to write, leaving out those that were read and sent back unchanged."""
    result: list[Edit] = []
    removed = False
    for message in given:
        if message == RemoveMessage(REMOVE_ALL_MESSAGES):
            result, removed = [*map(RemoveMessage, stored)], True
        elif not same_message(stored.get(message.id), message):
            result.append(message)
        elif removed or any(earlier.id == message.id for earlier in result):
            result.append(stored[message.id])
    for key, call in Work(doc).waiting.items() if doc else ():
        if any(_alters_call(message, key, call, stored) for message in result):
            if call.questions:
                raise ConflictError(
                    f"The call {key!r} awaits an answer, and a message can neither change nor answer it."
                    " Give the answer as `Command(resume=…)`."
                )
            raise ConflictError(
                f"The call {key!r} awaits approval, and a message can neither change nor answer it."
                " Resume with a dict of `approved` and its new `arguments`, or a `reason` for denying it."
            )
    return result


def _alters_call(message: Edit, key: str, call: Call, stored: Collection[str]) -> bool:
    """Whether the message edits or answers a waiting call, which would still run as first requested."""
    if not isinstance(message, Message):
        return False
    if message.id == reply_of(key):
        calls = [(made.name, _parsed(made.arguments)) for made in message.tool_calls]
        return (call.tool, _parsed(call.arguments)) not in calls
    return message.tool_call_id == call.provider_id and message.id not in stored  # Providers reuse their ids.
