"""Content blocks: Anthropic's, those of OpenAI's Responses API, and LangChain's, which passes on the others.

A block that no message can hold is left as it is, and so ends up in the metadata.
"""

from stateline.cli.shapes.builder import Draft
from stateline.cli.shapes.item import Item, as_text
from stateline.state.values import Json


def types(value: dict[str, Json]) -> set[str]:
    """Return the types of a message's blocks."""
    blocks = value["content"] if isinstance(value.get("content"), list) else []
    return {
        block["type"] for block in blocks if isinstance(block, dict) and isinstance(block.get("type"), str)
    }


def content(draft: Draft, item: Item, key: str) -> None:
    """Add a value that is text or a list of blocks. A tool's result may be any JSON."""
    value = item.left.get(key)
    if draft.role == "tool" and not are_blocks(value):
        draft.say(as_text(item.take(key)))
    elif isinstance(value, list):
        for block in item.children(key):
            add(draft, block)
    else:
        draft.say(item.text(key))


def add(draft: Draft, block: Item) -> None:
    left = block.left
    match kind := block.kind("type"):
        case "text" | "input_text" | "output_text" | "text-plain":
            draft.say(block.text("text"))
        case "thinking" | "reasoning":
            draft.think(block.text("thinking", "reasoning", "text"))
            for summary in block.children("summary"):
                summary.kind("type")
                draft.think(summary.text("text"))
        case "refusal" | "image_url" | "input_audio" | "file" if kind in left:
            draft.parts.append({"type": kind, kind: block.take(kind)})
        case "input_image" if left.get("image_url"):
            draft.image(block.text("image_url"))
        case "input_file" if left.get("file_data"):
            draft.file(filename=block.text("filename") or "file", file_data=block.text("file_data"))
        case "image" | "document" | "file" | "audio" | "video" | "input_file" | "input_image":
            _media(draft, kind, block.child("source") if isinstance(left.get("source"), dict) else block)


def _media(draft: Draft, kind: str, source: Item) -> None:
    left = source.left
    if "text" in (source.kind("type"), source.kind("source_type")):
        draft.say(source.text("data", "text"))
    elif left.get("data") or left.get("base64"):
        media_type = source.text("media_type", "mime_type", "mimeType")
        draft.attach(media_type, source.text("data", "base64"), source.text("filename"))
    elif kind == "image" and left.get("url"):
        draft.image(source.text("url"))
    elif kind in ("document", "file", "input_file") and left.get("file_id"):
        draft.file(file_id=source.text("file_id"))


def are_blocks(result: Json) -> bool:
    """Tell a list of blocks from the records that a tool returned, which may have a `type` too."""
    return isinstance(result, list) and any(map(_is_block, result))


def _is_block(value: Json) -> bool:
    match value:
        case {"type": "file", "file": dict()} | {"type": "input_audio", "input_audio": dict()}:
            return True
        case {"type": "refusal", "refusal": str()}:
            return True
        case {"type": "text" | "input_text" | "output_text", "text": str()}:
            return True
        case {"type": "image" | "document" | "file" | "image_url" | "input_image" | "input_file"}:
            return not value.keys().isdisjoint(
                ("source", "base64", "data", "image_url", "file_data", "file_id")
            )
    return False
