"""The events of a session of Google's ADK. Its Python objects use snake case, and its server camel case."""

from stateline.cli.shapes.builder import Builder, Draft
from stateline.cli.shapes.item import Item, as_text
from stateline.state.values import Json

_RESULT = ("function_response", "functionResponse")


def recognises(value: dict[str, Json]) -> bool:
    is_event = isinstance(value.get("content"), dict) or not value.keys().isdisjoint(
        ("actions", "invocation_id", "invocationId")
    )
    return is_event and isinstance(value.get("author"), str) and "role" not in value


def read(item: Item, builder: Builder) -> None:
    item.child("actions")  # This leaves out its many empty keys.
    if item.left.get("partial"):  # A later event has the whole text.
        builder.aside(item)
        return
    content = item.child("content")
    # The content's role does not tell who spoke, since an agent's event with a result has the role `user`.
    role = "user" if item.left["author"] == "user" else "assistant"
    content.take("role")
    parts, draft = content.children("parts"), None
    others = [part for part in parts if not part.left.get(part.key(*_RESULT))]
    for part in parts:
        if part not in others:
            result = part.child(*_RESULT)
            draft = builder.result(result, result.take("id"), result.take("name"))
            draft.say(as_text(result.take("response")))
    if others:
        draft = builder.add(role, item)
        for part in others:
            _part(part, draft, builder)
    if draft:
        draft.keep(item)
    else:  # The event only changed the state, or reported an error.
        builder.aside(item)


def _part(part: Item, draft: Draft, builder: Builder) -> None:
    (draft.think if part.take("thought") else draft.say)(part.text("text"))
    if draft.role == "assistant" and (call := part.child("function_call", "functionCall")).left:
        builder.call(draft, call.take("id"), call.take("name"), call.take("args"))
    if (blob := part.child("inline_data", "inlineData")).left.get("data"):
        media_type, name = blob.text("mime_type", "mimeType"), blob.text("display_name", "displayName")
        draft.attach(media_type, blob.text("data"), name)
    file = part.child("file_data", "fileData")
    kind = file.left.get(file.key("mime_type", "mimeType"))
    url = file.left.get(key := file.key("file_uri", "fileUri"))
    # Only Google can fetch a `gs:` address, so that stays as metadata.
    if str(kind).startswith("image/") and str(url).startswith(("https:", "http:")):
        draft.image(file.text(key))
