"""Front-end tools: those that a client declares with a run, and the results that it sends with the next."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from ag_ui import core as ag
from pydantic_core import from_json, to_json

from stateline.log.head import Head
from stateline.server.ag_ui.call_ids import CallIds
from stateline.state.errors import StateValidationError
from stateline.state.values import plain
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
        if not isinstance(schema := tool.parameters or {}, dict) or schema.get("type", "object") != "object":
            raise StateValidationError.at(f"tools.{index}.parameters", "must be the JSON Schema of an object")
        about = {"description": tool.description, "parameters": {"type": "object", "properties": {}} | schema}
        found[tool.name] = plain(about, ("tools", index))
    if len(text := to_json(found)) > MAX_BYTES:
        raise StateValidationError.at("tools", f"is larger than the limit of {MAX_BYTES // 1024} KiB")
    _check_schemas(text)
    return found


@lru_cache(maxsize=64)
def _check_schemas(tools: bytes) -> None:
    """Refuse a schema that is valid in no draft. This is slow, but a page sends the same tools each time."""
    from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

    drafts = [draft(draft.META_SCHEMA) for draft in (Draft202012Validator, Draft7Validator, Draft4Validator)]
    for index, tool in enumerate(from_json(tools).values()):
        if not any(draft.is_valid(tool["parameters"]) for draft in drafts):
            error = next(drafts[0].iter_errors(tool["parameters"]))
            text = f"is not valid JSON Schema: {error.message:.200}"
            raise StateValidationError.at(f"tools.{index}.parameters", text)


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
