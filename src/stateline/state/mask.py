"""A mask hides secrets from those who look: at their declared places, and wherever their text is quoted."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

from stateline.state.messages import Message, ToolCall, keyed_calls
from stateline.state.results import RAISED, amended
from stateline.state.secrets import Place
from stateline.state.values import Json, copy

MASK = "**********"

_SHORTEST = 4
"""A shorter secret would match all kinds of text, so it is hidden only at its place or by itself."""

# Libraries quote URLs and headers in their exceptions, and nothing has declared the keys in those.
_CREDENTIAL = r"""(?ix)
    ((?:api[-_ ]?key|token|secret|password|passwd|signature)["']?(?:=["']?|:[ ]?(?:["']|(?=\S{0,99}\d)))
     |[?&]key=|\b(?:Bearer|Basic)[ ](?=\S{0,99}\d))[^\s&"',;)}\]\\]{6,}
    |(://[^/\s:@]{0,100}:)[^/\s@]{1,200}(?=@)
    |\b(?:[spr]k[-_]|gh[pousr]_|xox[abp]-|AKIA|AIza)(?=[\w-]{0,200}\d)[\w-]{8,}"""


@dataclass(repr=False)
class Mask:
    """The secrets to hide, by their places and by their texts."""

    places: set[Place] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    """The secrets that have been seen, each also as it looks in JSON, in a URL and in a `repr`."""
    tools: dict[str, str] = field(default_factory=dict)
    """The tool of each call that has secrets, by the call's key."""

    def copy(self) -> "Mask":
        return Mask(set(self.places), set(self.texts), dict(self.tools))

    def absorb(self, other: "Mask") -> None:
        """Take in the mask of another log, whose memory has another schema."""
        self.places |= {place for place in other.places if place[0] != "memory"}
        self.texts |= other.texts
        self.tools |= other.tools

    def learn(self, value: object, *path: str | int) -> None:
        """Note the secrets within a value that stands at this path."""
        self._learn(value, _below(self.places, *path))

    def learn_secret(self, value: object) -> None:
        self._learn(value, [()])

    def learn_calls(self, message: Message) -> None:
        for key, call in keyed_calls(message).items():
            if any(place[0] != "memory" and place[1] == call.name for place in self.places):
                self.tools[key] = call.name
                self.learn(_loaded(call.arguments), "arguments", call.name)

    def tool_of(self, wait: str) -> str:
        """The tool of the call that has this wait, if it has secrets."""
        return self.tools.get(wait) or self.tools.get(wait.rpartition("-")[0], "")

    def _learn(self, value: object, places: Collection[Place]) -> None:
        if not places:
            return
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._learn(item, _below(places, key))
        elif () in places and type(value) in (str, int, float, bytes):
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            if text.strip() and text not in (MASK, "[redacted]"):
                self.texts.update(_forms(text))

    def text(self, text: str) -> str:
        quoted = [secret for secret in self.texts if len(secret) >= _SHORTEST and secret in text]
        for secret in sorted(quoted, key=len, reverse=True):
            text = text.replace(secret, MASK)
        before, raised, exception = text.partition(RAISED)
        return before + raised + _without_credentials(exception) if raised else text

    def error(self, text: str) -> str:
        """Like `text`, but what looks like a key or a password is hidden too."""
        return _without_credentials(self.text(text))

    def value(self, value: Json, *path: str | int) -> Json:
        """The JSON value that stands at this path, masked."""
        return self._value(value, _below(self.places, *path)) if self.places or self.texts else value

    def _value(self, value: Json, places: Collection[Place]) -> Json:
        if () in places and value not in (None, "", [], {}, "[redacted]"):
            return MASK
        if isinstance(value, dict):
            return {self.text(key): self._value(item, _below(places, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item, _below(places, index)) for index, item in enumerate(value)]
        if type(value) in (int, float) and len(str(value)) >= _SHORTEST and str(value) in self.texts:
            return MASK
        return self.text(value) if isinstance(value, str) else value

    def arguments(self, tool: str, text: str) -> str:
        if not (places := _below(self.places, "arguments", tool)):
            return self.text(text)
        if (given := _loaded(text)) is None:  # The secret is somewhere in a text that is not JSON.
            return MASK if text.strip() else text
        masked = self._value(given, places)
        return text if masked == given else json.dumps(masked, ensure_ascii=False)

    def message(self, message: Message) -> Message:
        if not (self.places or self.texts or RAISED in message.text):
            return message
        content = message.content
        if isinstance(content, str):
            content = MASK if content.strip() in self.texts else self.text(content)
        elif content:
            content = [
                {k: v if k == "type" else self.value(v) for k, v in part.items()} for part in copy(content)
            ]
        calls = (ToolCall(c.name, self.arguments(c.name, c.arguments), c.id) for c in message.tool_calls)
        rest = {name: self.value(copy(getattr(message, name))) for name in ("opaque", "extra", "metadata")}
        return amended(message, content=content, tool_calls=tuple(calls), **rest)


def _below(places: Collection[Place], *path: str | int) -> Collection[Place]:
    """What is left of these places below a path. An empty place is reached, and so is all within it."""
    for key in path:
        places = {rest for place in places for rest in _step(place, key)}
    return places


def _step(place: Place, key: str | int) -> Iterator[Place]:
    if not place or place[0] == "**":
        yield place
        yield from _step(place[1:], key) if place[1:] else ()
    elif place[0] in ("*", key):
        yield place[1:]


def _forms(text: str) -> Iterable[str]:
    escaped = json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]
    return text, *escaped, quote(text, safe="", errors="replace")


def _loaded(arguments: str) -> Json:
    try:
        return value if isinstance(value := json.loads(arguments), dict) else None
    except (ValueError, RecursionError):
        return None


def _without_credentials(text: str) -> str:
    return re.sub(_CREDENTIAL, lambda found: (found[1] or found[2] or "") + MASK, text)
