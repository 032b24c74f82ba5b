"""pydantic-ai's requests and responses, as `all_messages_json` gives them."""

from stateline.cli.shapes.builder import Builder, Draft
from stateline.cli.shapes.item import Item, as_text
from stateline.state.values import Json

_RETRIES = ("retry-prompt", "retry-feedback")


def recognises(value: dict[str, Json]) -> bool:
    return "parts" in value and value.get("kind") in ("request", "response")


def read(item: Item, builder: Builder) -> None:
    if item.text("kind") == "response":
        _response(item, builder)
    else:
        _request(item, builder)


def _response(item: Item, builder: Builder) -> None:
    draft = builder.add("assistant", item)
    for part in item.children("parts"):
        match part.kind("part_kind"):
            case "text":
                draft.say(part.text("content"))
            case "thinking":
                draft.think(part.text("content"))
            case "tool-call":
                builder.call(
                    draft, part.take("tool_call_id"), part.take("tool_name"), part.take("args") or None
                )
            case "file":
                _attachment(draft, part.child("content"))
    draft.keep(item)


def _request(item: Item, builder: Builder) -> None:
    """Each part becomes a message. The results go first, since nothing may part them from their calls."""
    parts, before = item.children("parts"), len(builder.drafts)
    for part in parts:
        kind = part.kind("part_kind")
        if kind == "tool-return" or (kind in _RETRIES and part.left.get("tool_name")):
            draft = builder.result(part, part.take("tool_call_id"), part.take("tool_name"))
            draft.failed = kind in _RETRIES or part.left.get("outcome") in ("failed", "retried")
            _result(draft, part)
            draft.keep(part)
    if (instructions := item.text("instructions")) not in ("", builder.instructions):
        builder.instructions = instructions
        builder.add("system", item).say(instructions)
    for part in parts:
        kind = part.kind("part_kind")
        if part.left and kind in ("system-prompt", "user-prompt", *_RETRIES):
            draft = builder.add("system" if kind == "system-prompt" else "user", part)
            if kind == "user-prompt" and isinstance(part.left.get("content"), list):
                for content in part.children("content"):
                    _attachment(draft, content)
            else:
                draft.say(as_text(part.take("content")))
            draft.keep(part)
    if len(builder.drafts) > before:
        builder.drafts[-1].keep(item)
    else:
        builder.aside(item)


def _result(draft: Draft, part: Item) -> None:
    """A tool may return a file, or a list that has files among other values."""
    content = part.take("content")
    values = content if isinstance(content, list) and any(map(_is_file, content)) else [content]
    for index, value in enumerate(values):
        if _is_file(value):
            _attachment(draft, file := Item(value, (*part.path, "content", index)))
            draft.asides += filter(None, [file.rest()])
        else:
            draft.say(as_text(value))


def _is_file(value: Json) -> bool:
    match value:
        case {"kind": "binary", "data": str(), "media_type": str()} | {"kind": "image-url", "url": str()}:
            return True
    return False


def _attachment(draft: Draft, content: Item) -> None:
    match content.kind("kind") or content.kind("type"):
        case "text" | "text-content" | "structured-content":
            draft.say(content.text("text", "content"))
        case "image-url":
            draft.image(content.text("url"))
        case "binary":
            draft.attach(content.text("media_type"), content.text("data"))
