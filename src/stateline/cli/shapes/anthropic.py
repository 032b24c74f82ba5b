"""Anthropic's messages. One that holds only text is a chat message too, and is read as that."""

from stateline.cli.shapes import blocks
from stateline.cli.shapes.builder import Builder, Draft
from stateline.cli.shapes.item import Item
from stateline.state.values import Json

_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document", "search_result", "compaction")


def recognises(value: dict[str, Json]) -> bool:
    is_turn = value.get("role") in ("user", "assistant")
    return is_turn and any(kind.endswith(_OWN_BLOCKS) for kind in blocks.types(value))


def read(item: Item, builder: Builder) -> None:
    """Each result in a user's turn becomes a message of its own, before whatever else the user said."""
    role, content = item.text("role"), item.children("content")
    results = [block for block in content if block.kind("type") == "tool_result"]
    drafts = [_result(block, builder) for block in results]
    if len(results) < len(content):
        drafts.append(draft := builder.add(role, item))
        for block in content:
            if block.kind("type") == "tool_use":
                builder.call(draft, block.take("id"), block.take("name"), block.take("input"))
            else:
                blocks.add(draft, block)
    drafts[-1].keep(item)


def _result(block: Item, builder: Builder) -> Draft:
    draft = builder.result(block, block.take("tool_use_id"))
    draft.failed = block.left.get("is_error") is True
    blocks.content(draft, block, "content")
    draft.keep(block)
    return draft
