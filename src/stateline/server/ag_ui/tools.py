"""Front-end tools: those that a client declares with a run, and the results that it sends with the next."""

import contextlib
from collections.abc import Iterator, Sequence

from ag_ui import core as ag
from pydantic_core import to_json

from stateline.log.head import Head
from stateline.models.tool_schemas import tool_schema
from stateline.server.ag_ui.call_ids import CallIds
from stateline.state.errors import StateValidationError
from stateline.state.values import Json, dotted, plain
from stateline.tools.tool import NAME
from stateline.turns.records import ClientTool
from stateline.turns.waits import Decision
from stateline.turns.work import Work

MAX_TOOLS = 64
MAX_BYTES = 128 * 1024
"""The declarations are stored with each turn, and sent with each request to the model."""


def declared(tools: Sequence[ag.Tool]) -> dict[str, ClientTool]:
    if len(tools) > MAX_TOOLS:
        raise StateValidationError.at("tools", f"a run may declare {MAX_TOOLS} tools, not {len(tools):,}")
    found: dict[str, ClientTool] = {}
    for index, tool in enumerate(tools):
        if not NAME.fullmatch(tool.name):
            raise StateValidationError.at(
                f"tools.{index}.name", "must be 1 to 64 ASCII letters, digits, _ or -"
            )
        if tool.name in found:
            raise StateValidationError.at(f"tools.{index}.name", "is the name of an earlier tool too")
        description = plain(tool.description, ("tools", index, "description"))
        found[tool.name] = {"description": description, "parameters": _schema(tool, index)}
    if len(to_json(found)) > MAX_BYTES:
        raise StateValidationError.at("tools", f"is larger than the limit of {MAX_BYTES // 1024} KiB")
    return found


def _schema(tool: ag.Tool, index: int) -> dict[str, Json]:
    """The schema is only passed on to the model, so it is checked as far as the adapters read it."""
    path = ("tools", index, "parameters")
    with contextlib.suppress(AttributeError, TypeError):
        schema: dict[str, Json] = {"type": "object", "properties": {}} | plain(tool.parameters or {}, path)
        if schema["type"] == "object" and tool_schema(schema):
            return schema
    raise StateValidationError.at(dotted(path), "must be the JSON Schema of an object")


def results(head: Head, messages: Sequence[ag.Message], by: str) -> Iterator[Decision]:
    """Yield a decision for each tool message that answers a waiting call of a front-end tool."""
    keys = [key for key, call in Work(head.doc).waiting.items() if call.from_client]
    ids = CallIds(head.messages() if keys else ()).by_key
    waiting = {ids[key]: key for key in keys if key in ids}
    for index, message in enumerate(messages):
        if isinstance(message, ag.ToolMessage) and (key := waiting.pop(message.tool_call_id, None)):
            text, error = plain([_text(message), message.error], ("messages", index))
            if error:
                yield Decision(key, False, by, reason=f"{error}\n{text}".strip())
            else:
                yield Decision(key, True, by, answer=[text])


def _text(message: ag.ToolMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n".join(
        p.text if isinstance(p, ag.TextPart) else f"[{p.type}, not shown]" for p in message.content
    )
