"""LangChain's messages, as `messages_to_dict`, `model_dump` or `dumpd` gives them."""

from stateline.cli.shapes import blocks
from stateline.cli.shapes.builder import ROLES, Builder, Draft
from stateline.cli.shapes.item import Item
from stateline.state.values import Json

_KINDS = ("human", "ai", "system", "tool", "function", "chat")


def recognises(value: dict[str, Json]) -> bool:
    has_body = "content" in value or isinstance(value.get("data", value.get("kwargs")), dict)
    return has_body and _kind(value) in _KINDS and ("role" not in value or "additional_kwargs" in value)


def read(item: Item, builder: Builder) -> None:
    kind, body = _kind(item.left), item
    if "content" not in item.left:
        item.take("type")
        if item.take("lc"):
            item.take("id")
        key = item.key("data", "kwargs")
        body = Item(item.take(key), (*item.path, key))
    body.take("type")
    extras = body.child("additional_kwargs")
    role = extras.text("__openai_role__") or body.text("role") or kind
    role, name = ROLES.get(role, role), body.take("name") or None
    if role == "tool":
        draft = builder.result(body, body.take("tool_call_id"), name)
        draft.failed = body.left.get("status") == "error"
    else:
        draft = builder.add(role, body)
        draft.fields["name"] = name
    _calls(body, extras, draft, builder)
    draft.think(extras.text("reasoning_content"))
    blocks.content(draft, body, "content")
    draft.keep(body)
    draft.keep(item)


def _kind(value: dict[str, Json]) -> str:
    """Return "ai" for the type `ai`, and for the classes `AIMessage` and `AIMessageChunk`."""
    match value:
        case {"lc": _, "id": [*_, str(name)]} | {"type": str(name)}:
            return name.lower().removesuffix("chunk").removesuffix("message")
    return ""


def _calls(body: Item, extras: Item, draft: Draft, builder: Builder) -> None:
    """Add each call once. Besides `tool_calls`, a message may have it in its provider's form, or only so."""
    for call in (*body.children("tool_calls"), *body.children("invalid_tool_calls")):
        call.kind("type")
        builder.call(draft, call.take("id"), call.take("name") or "unknown", call.take("args"))
    if draft.calls:
        body.take("tool_call_chunks")
        return
    for call in extras.children("tool_calls"):
        function = call.child("function")
        call.kind("type")
        builder.call(draft, call.take("id"), function.take("name"), function.take("arguments"))
    if (function := extras.child("function_call")).left:
        builder.call(draft, None, function.take("name"), function.take("arguments"))
