"""The events of a session of Google's ADK. Its Python objects use snake case, and its server camel case."""

from stateline.cli.shapes.builder import Builder, Draft
from stateline.cli.shapes.item import Item, as_text
from stateline.state.values import Json

_CALL, _RESULT = ("function_call", "functionCall"), ("function_response", "functionResponse")
_INTERNAL = ("adk_request_confirmation", "adk_request_credential")


def recognises(value: dict[str, Json]) -> bool:
    is_event = isinstance(value.get("content"), dict) or not value.keys().isdisjoint(
        ("actions", "invocation_id", "invocationId")
    )
    return is_event and isinstance(value.get("author"), str) and "role" not in value


def read(item: Item, builder: Builder) -> None:
    item.child("actions")  # This leaves out its many empty keys.
    # A later event has the whole text of a partial one.
    if item.left.get("partial") or _is_internal(item.left.get("content")):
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
            draft = _result(part.child(*_RESULT), builder)
    if others:
        draft = builder.add(role, item)
        for part in others:
            _part(part, draft, builder)
    if draft:
        draft.keep(item)
    else:  # The event only changed the state, or reported an error.
        builder.aside(item)


def _is_internal(content: Json) -> bool:
    """ADK asks the user for confirmations and credentials by calls that it never shows to the model."""
    match content:
        case {"parts": [_, *_] as parts} if all(isinstance(part, dict) for part in parts):
            calls = [next(filter(None, map(part.get, (*_CALL, *_RESULT))), None) for part in parts]
            return all(isinstance(call, dict) and call.get("name") in _INTERNAL for call in calls)
    return False


def _result(result: Item, builder: Builder) -> Draft:
    """A call that waits gets an interim result first. Like ADK, give the model the last one in its place."""
    id, name = result.take("id"), result.take("name")
    if draft := builder.result_of(id):
        draft.asides, draft.parts = [*draft.asides, {"interim_result": draft.parts}], []
    else:
        draft = builder.result(result, id, name)
    draft.say(as_text(result.take("response")))
    return draft


def _part(part: Item, draft: Draft, builder: Builder) -> None:
    (draft.think if part.take("thought") else draft.say)(part.text("text"))
    if draft.role == "assistant" and (call := part.child(*_CALL)).left:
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
