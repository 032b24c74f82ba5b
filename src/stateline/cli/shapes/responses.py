"""The items of OpenAI's Responses API, which its Agents SDK also stores."""

from stateline.cli.shapes import blocks
from stateline.cli.shapes.builder import Builder, Draft
from stateline.cli.shapes.item import Item
from stateline.state.values import Json

_OWN_BLOCKS = {"input_text", "output_text", "input_image", "input_file"}
_OTHER_ITEMS = ("reasoning", "item_reference", "compaction", "mcp_")


def recognises(value: dict[str, Json]) -> bool:
    if "role" in value:
        return not _OWN_BLOCKS.isdisjoint(blocks.types(value))
    kind = value.get("type")
    return isinstance(kind, str) and (kind.endswith(("_call", "_output")) or kind.startswith(_OTHER_ITEMS))


def read(item: Item, builder: Builder) -> None:
    """A reply's reasoning, text and calls are separate items, which become one message."""
    kind = item.kind("type")
    if "role" in item.left:
        role = item.text("role")
        draft = _reply(item, builder, is_call=False) if role == "assistant" else builder.add(role, item)
        blocks.content(draft, item, "content")
        draft.keep(item)
    elif kind == "reasoning":
        draft = _reply(item, builder, is_call=False)
        for part in (*item.children("summary"), *item.children("content")):
            part.kind("type")
            draft.think(part.text("text"))
        draft.asides += filter(None, [item.rest()])
    elif kind.endswith("_call") and (id := item.take("call_id", "callId")):
        draft = _reply(item, builder, is_call=True)
        name = item.take("name") or kind.removesuffix("_call")
        arguments = item.take("arguments", "action", "operation")
        if kind == "custom_tool_call":  # Its input is free text, and a call's arguments are an object.
            arguments = {"input": item.take("input")}
        builder.call(draft, id, name, arguments)
        draft.asides += filter(None, [item.rest()])
    elif kind.endswith("_output"):
        draft = builder.result(item, item.take("call_id", "callId"))
        blocks.content(draft, item, "output")
        draft.keep(item)
    else:  # The provider ran this itself, as it does a web search.
        builder.aside(item)


def _reply(item: Item, builder: Builder, *, is_call: bool) -> Draft:
    """Return the reply that this item goes on with, or else a new one."""
    last = builder.drafts[-1] if builder.drafts else None
    if (
        last
        and last.role == "assistant"
        and (is_call or not (last.parts or last.calls or "content" in last.fields))
    ):
        last.asides, builder.asides = last.asides + builder.asides, []
        return last
    return builder.add("assistant", item)
