"""Parses YAML into plain values, and records the place of each.

The values are built from the parser's events, because a loader would forget the lines, accept a key twice,
and turn a node named `no` into false.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from stateline.flows.mappings import PlainScalar
from stateline.flows.place import Place
from stateline.flows.scope import ROOTS
from stateline.state.errors import suggest
from stateline.state.limits import DEPTH

MAX_EXPANDED_SIZE = 4_000_000
"""The most characters that a flow may have once its aliases are expanded."""
_SIZE_PER_VALUE = 20

_TOO_DEEP = f"This is nested more than {DEPTH} levels deep."
_QUOTE = "Put text in quotes if it starts with a symbol such as { or !, or holds ': '."

# These mistakes often come from pasting out of a chat or a web page.
_PASTE_ADVICE = {
    r"^ *\t": "Indent with spaces, not tabs.",
    r"^```": "Remove the Markdown fence (```).",
    r"(^|:|-) *\xa0": "There is a no-break space on this line or the one before. Use a plain space.",
}


class _Parsed(NamedTuple):
    value: Any
    place: Place
    size: int
    height: int = 0


def parse(text: str, source: str) -> tuple[Any, Place]:
    """Parse the text's single document. Its unquoted scalars become `PlainScalar`."""
    try:
        events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        documents = list(_Builder(events, source).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except (yaml.YAMLError, UnicodeError):
        found = re.search(r"[^\t\n\r -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise Place(source, line).error("YAML allows no control characters. Remove them.") from None
    if len(documents) > 1:
        raise documents[1].place.error("A second YAML document starts here. Keep one flow in each file.")
    if not documents:
        raise Place(source, 1).error("This is empty. A flow has `name`, `nodes` and `edges`.")
    return documents[0].value, documents[0].place


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> Exception:
    line = error.problem_mark.line if error.problem_mark else 0
    start = error.context_mark.line if error.context_mark else line
    context = f", {error.context} from line {start + 1}" if start != line else ""
    nearby = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
    causes = (advice for pattern, advice in _PASTE_ADVICE.items() if re.search(pattern, nearby, re.MULTILINE))
    advice = next(causes, f"Check the indentation. {_QUOTE}")
    return Place(source, line + 1).error(f"This is not valid YAML ({error.problem}{context}). {advice}")


class _Builder:
    def __init__(self, events: Iterator[Any], source: str) -> None:
        self._events, self._source = events, source
        self._anchors: dict[str, _Parsed] = {}

    def documents(self) -> Iterator[_Parsed]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (document := self._build(event, 0)).value != "":
                yield document

    def _build(self, event: Any, depth: int) -> _Parsed:
        place = Place(self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = suggest(event.anchor, self._anchors)
                raise place.error(f"The alias *{event.anchor} has no complete anchor before it{hint}.")
            return self._anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise place.error(f"YAML reads {event.tag!r:.100} as a tag, and a flow takes none. {_QUOTE}")
        if depth > DEPTH:
            raise place.error(_TOO_DEEP)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else PlainScalar(event.value)
            parsed = _Parsed(value, place, _SIZE_PER_VALUE + len(value))
        else:
            parsed = self._collection(event, place, depth)
        if event.anchor:
            self._anchors[event.anchor] = parsed
        return parsed

    def _collection(self, start: Any, place: Place, depth: int) -> _Parsed:
        items, size = [], _SIZE_PER_VALUE
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(self._build(event, depth + 1))
            if (size := size + items[-1].size) > MAX_EXPANDED_SIZE:
                raise place.error("This is too large for a flow, once its aliases are expanded.")
        height = 1 + max((item.height for item in items), default=0)
        if height > DEPTH:  # Aliases can nest values more deeply than the text does.
            raise place.error(_TOO_DEEP)
        values = [item.value for item in items]
        if isinstance(start, yaml.SequenceStartEvent):
            inner = {str(index): item.place for index, item in enumerate(items)}
            return _Parsed(values, Place(place.source, place.line, inner), size, height)
        if start.flow_style and _is_placeholder(values):
            return _Parsed(f"{{{values[0]}}}", place, size)
        return _Parsed(*_mapping(items, place), size, height)


def _is_placeholder(items: list[Any]) -> bool:
    """Detect an unquoted `{memory.x}`, which YAML reads as a mapping with one key and no value."""
    bare = len(items) == 2 and all(isinstance(item, PlainScalar) for item in items)
    return bare and items[1] == "" and ("." in items[0] or items[0] in ROOTS)


def _mapping(items: list[_Parsed], place: Place) -> tuple[dict[str, Any], Place]:
    values: dict[str, Any] = {}
    inner: dict[str, Place] = {}
    for key, item in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str) or (key.value.startswith("{") and item.value == ""):
            raise key.place.error(f"A key must be text, and a placeholder has single braces. {_QUOTE}")
        if (name := str(key.value)) in values:
            raise key.place.error(f"The key {name!r:.100} is on line {inner[name].line} too. Remove one.")
        values[name], inner[name] = item.value, Place(place.source, key.place.line, item.place.inner)
    if "<<" in values:
        merged, at = values.pop("<<"), inner.pop("<<")
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise at.error("`<<` merges a mapping, or a list of them.")
            values = base | values
    return values, Place(place.source, place.line, inner)
