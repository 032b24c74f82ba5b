"""The messages of one conversation, as the readers put them together."""

import mimetypes
from dataclasses import dataclass, field

from stateline.cli.shapes.item import Item, as_text
from stateline.state.errors import StateValidationError
from stateline.state.messages import STATUS, Message, as_message
from stateline.state.values import Json, Path, dotted

ASIDE = "source_items"
"""The key of a message's metadata that lists what came with it and is no message, such as a hosted search."""

ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "chatgpt", "bard", "bing"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    "system": "system",
    "developer": "developer",
}
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_STANDARD_BASE64 = str.maketrans("-_", "+/")


@dataclass
class Draft:
    """One message."""

    role: str
    path: Path
    parts: list[Json] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    fields: dict[str, Json] = field(default_factory=dict)
    """Keys of the chat message, which override the parts."""
    metadata: dict[str, Json] = field(default_factory=dict)
    asides: list[Json] = field(default_factory=list)
    failed: bool = False

    def say(self, text: str) -> None:
        if text:
            self.parts.append({"type": "text", "text": text})

    def think(self, text: str) -> None:
        if text:
            earlier = self.fields.get("reasoning_content")
            self.fields["reasoning_content"] = f"{earlier}\n\n{text}" if earlier else text

    def image(self, url: str) -> None:
        self.parts.append({"type": "image_url", "image_url": {"url": url}})

    def file(self, **file: str) -> None:
        self.parts.append({"type": "file", "file": file})

    def attach(self, media_type: str, data: str, name: str = "") -> None:
        """Add base64 data. Google and pydantic write the URL-safe kind, which providers refuse."""
        data, media_type = data.translate(_STANDARD_BASE64), media_type or "application/octet-stream"
        if media_type.startswith("image/"):
            self.image(f"data:{media_type};base64,{data}")
        elif media_type in _AUDIO:
            self.parts.append(
                {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO[media_type]}}
            )
        else:
            name = name or f"file{mimetypes.guess_extension(media_type) or ''}"
            self.file(filename=name, file_data=f"data:{media_type};base64,{data}")

    def keep(self, item: Item) -> None:
        """Keep what is left of an item as metadata, beside the keys of its own `metadata` if none clash."""
        rest = item.rest()
        if isinstance(own := rest.get("metadata"), dict) and own.keys().isdisjoint(
            rest.keys() - {"metadata"}
        ):
            rest = rest.pop("metadata") | rest
        if self.metadata.keys().isdisjoint(rest):
            self.metadata |= rest
        else:
            self.asides.append(rest)

    def message(self) -> Message:
        content: Json = self.parts or (None if self.calls else "")
        if len(self.parts) == 1 and self.parts[0]["type"] == "text":
            content = self.parts[0]["text"]
        metadata = self.metadata
        if self.asides:
            earlier = metadata.get(ASIDE, [])
            metadata = metadata | {
                ASIDE: [*(earlier if isinstance(earlier, list) else [earlier]), *self.asides]
            }
        chat = {"role": self.role, "content": content, "tool_calls": self.calls, "metadata": metadata}
        message = as_message(chat | self.fields, self.path)
        if self.failed:
            vars(message)[STATUS] = "error"
        return message


class Builder:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.asides: list[Json] = []
        """These go to the next message, or to the last if none follows."""
        self.instructions = ""
        """The latest system prompt, for shapes that repeat it with every request."""
        self._open: list[tuple[str, Json]] = []
        self._results: dict[str, Draft] = {}
        self._made_up = 0

    def add(self, role: str, item: Item) -> Draft:
        self.drafts.append(draft := Draft(role, item.path, asides=self.asides))
        self.asides = []
        if role == "user":
            self._open = []
        return draft

    def aside(self, item: Item) -> None:
        if rest := item.rest():
            self.asides.append(rest)

    def call(self, draft: Draft, id: Json, name: Json, arguments: Json) -> None:
        self._open.append((id := self._id(id), name))
        self._results.pop(id, None)
        function = {"name": name, "arguments": "{}" if arguments is None else as_text(arguments)}
        draft.calls.append({"id": id, "function": function})

    def result(self, item: Item, id: Json, name: Json = None, *, hint: Json = None) -> Draft:
        """Add a tool message. Without an id, it answers the first open call of that name.

        A `hint` may be the tool's name. It counts only if an open call has that name.
        """
        answered = [call for call in self._open if (call[0] == id if id else name in (call[1], None, ""))]
        answered = [call for call in answered if call[1] == hint] or answered
        if answered:
            self._open.remove(answered[0])
        draft = self.add("tool", item)
        draft.fields = {"tool_call_id": answered[0][0] if answered else self._id(id), "name": name or None}
        self._results[draft.fields["tool_call_id"]] = draft
        return draft

    def result_of(self, id: Json) -> Draft | None:
        """The result that the latest call with this id has already."""
        is_open = any(call[0] == id for call in self._open)
        return self._results.get(id) if isinstance(id, str) and not is_open else None

    def messages(self) -> list[Message]:
        if self.drafts:
            self.drafts[-1].asides += self.asides
            self.asides = []
        messages: dict[str, Message] = {}
        for draft in self.drafts:
            message = draft.message()
            if messages.setdefault(message.id, message) is not message:
                raise StateValidationError.at(
                    dotted((*draft.path, "id")), "is the id of an earlier message too"
                )
        return list(messages.values())

    def _id(self, given: Json) -> str:
        """Number the calls that have no id. A random one would make a second import differ from the first."""
        self._made_up += given in (None, "")
        return as_text(given) or f"call_{self._made_up}"
