"""Stored fields that this code's schema lacks, as during a rolling deploy or after a rollback.

Code sees and validates only the fields that it knows, so a caller's unknown key is refused as ever. When a
write is stored, the unknown fields are put back on the objects that they belong to.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Set
from operator import is_
from typing import Any, NamedTuple

from pydantic_core import to_json

from stateline.state.changes import Change, apply
from stateline.state.errors import StateValidationError
from stateline.state.merge import ThreeWay
from stateline.state.schema import Schema
from stateline.state.shape import FREE, Shape
from stateline.state.values import DELETE, MISSING, Json, Path, at, plain_key, same


class Split(NamedTuple):
    """A value as this code knows it, and as it is stored. The two share each part with no unknown field."""

    known: Json
    whole: Json

    @classmethod
    def of(cls, known: Json) -> "Split":
        return cls(known, known)

    @classmethod
    def sharing(cls, known: Json, whole: Json) -> "Split":
        """Pair a container with its stored form, which becomes the very same object if it adds nothing."""
        parts = (known.values(), map(whole.get, known)) if isinstance(known, dict) else (known, whole)
        return cls(known, known if len(known) == len(whole) and all(map(is_, *parts)) else whole)

    @property
    def has_unknown(self) -> bool:
        return self.whole is not self.known

    def at(self, *path: str | int) -> "Split":
        return Split(at(self.known, path), at(self.whole, path))

    def onto(self, new: Json, shape: Shape, origins: Mapping[int, "Split"] = {}) -> "Split":
        """A later value, with these unknown fields. `origins` says what some of its objects were, by `id`."""
        carrier = _Carrier(origins)
        whole = carrier.carry(self, new, shape)
        if carrier.gone:  # What has left one place may have arrived at another.
            whole = _Carrier(origins, carrier.gone).carry(self, new, shape)
        return Split(new, whole)

    def patterns(self, shape: Shape, path: Path = ()) -> set[Path]:
        """The paths of the unknown fields, with "*" for each index and each key of a dict."""
        found: set[Path] = set()
        if isinstance(self.known, dict) and self.has_unknown:
            shape = shape.variant(self.known)
            found |= {(*path, key) for key in self.whole.keys() - self.known.keys()}
        for step, part in _parts(self):
            found |= part.patterns(shape.child(step), (*path, step if step in shape.fields else "*"))
        return found

    def names(self, shape: Shape) -> set[str]:
        return {str(pattern[-1]) for pattern in self.patterns(shape)}


NOTHING = Split(MISSING, MISSING)


def split(schema: Schema, memory: Json) -> Split:
    """Like `schema.check`, for a memory that some code has accepted before and so may have unknown fields."""
    try:
        return Split.of(schema.check(memory))
    except StateValidationError:
        if not (paths := schema.unknown_paths(memory)):
            raise
    rest = apply(memory, [Change("remove", path) for path in paths])
    known = schema.check(rest)
    return Split(known, _Carrier(in_place=True).carry(Split(rest, memory), known, schema.shape))


def stripped(value: Json, patterns: Collection[Path]) -> Json:
    """A value that need not be valid, without the fields that these patterns name."""
    if not patterns or not isinstance(value, dict | list):
        return value

    def part(step: Any) -> Json:
        return stripped(value[step], [rest[1:] for rest in patterns if rest[1:] and rest[0] in (step, "*")])

    if isinstance(value, list):
        return [part(index) for index in range(len(value))]
    return {key: part(key) for key in value if (key,) not in patterns}


def deleting(stored: Split, patch: Mapping[Any, Any], shape: Shape) -> tuple[Split, Mapping[Any, Any]]:
    """Remove the unknown fields that a patch deletes, or that lie in what it deletes. Return its rest too."""
    if not (stored.has_unknown and isinstance(stored.known, dict)):
        return stored, patch
    known, whole, rest, shape = stored.known, dict(stored.whole), dict(patch), shape.variant(stored.known)
    for key, item in patch.items():
        name = shape.name(plain_key(key, ()))
        if item is DELETE and name in known:
            whole[name] = known[name]
        elif item is DELETE and name in whole:
            del whole[name], rest[key]
        elif isinstance(item, Mapping) and name in known and not shape.child(name).reducer:
            (_, whole[name]), rest[key] = deleting(stored.at(name), item, shape.child(name))
    return Split.sharing(known, whole), rest


class UnknownMerge:
    """A three-way merge of only the unknown fields. Where they clash, the head's value stays."""

    def __init__(self, shape: Shape, default: Callable[[Path], Json] = lambda _: MISSING) -> None:
        """`default` gives the default of an unknown field, if that can be found out."""
        self._shape, self._default = shape, default
        self.clashes: list[str] = []

    def merge(self, base: Split, edit: Split, head: Split, known: Json) -> Split:
        """`known` is what the three sides' known fields were merged to."""
        wholes = (side.onto(known, self._shape).whole for side in (base, edit, head))
        return Split(known, self._merge(known, *wholes, path=()))

    def _merge(self, known: Json, *sides: Json, path: Path) -> Json:
        if sides[1] is known:
            return sides[2]
        if isinstance(known, list):
            items = [
                self._merge(*each, path=(*path, i)) for i, each in enumerate(zip(known, *sides, strict=True))
            ]
            return Split.sharing(known, items).whole
        fields = {k: self._merge(v, *(side[k] for side in sides), path=(*path, k)) for k, v in known.items()}
        for key in {**sides[2], **sides[1]}:
            if key not in known:
                fields[key] = self._value(*(side.get(key, MISSING) for side in sides), path=(*path, key))
        return Split.sharing(known, type(known)(fields)).whole

    def _value(self, *sides: Json, path: Path) -> Json:
        base, edit, head = sides
        if edit is MISSING or head is MISSING:
            return edit if head is MISSING else head
        base = self._default(path) if base is MISSING else base
        # The field may have a reducer, and then two equal changes are two additions.
        merge = ThreeWay(equal_is_clash=base is not MISSING and type(edit) in (int, float, list))
        merged = merge.merge(base, edit, head, FREE, path)
        self.clashes += merge.clashes
        return merged


class _Carrier:
    """Walks an old and a new value side by side, and gives each new object the old one's unknown fields."""

    def __init__(
        self, origins: Mapping[int, Split] = {}, moved: Mapping[bytes, Split] = {}, *, in_place: bool = False
    ) -> None:
        """With `in_place`, the new value is the old one after validation, and so no item has moved."""
        self._origins, self._moved, self._in_place = origins, moved, in_place
        self._traced = Counter(to_json(old.whole) for old in origins.values() if old.has_unknown)
        """The old objects whose successors are known for sure, and which no other may be taken for."""
        self.gone: dict[bytes, Split] = {}
        """The old objects that have unknown fields and no successor in their place, by their known fields."""

    def carry(self, old: Split, new: Json, shape: Shape) -> Json:
        if not isinstance(new, dict | list) or isinstance(new, dict) != isinstance(old.known, dict):
            self._leave(old)
            old = NOTHING
        if isinstance(new, dict) and not shape.is_untyped:
            if id(new) in self._origins:
                old = self._origins[id(new)]
            elif old is NOTHING and self._moved:
                old = self._moved.get(to_json(new), NOTHING)
        if new is old.known:
            return old.whole
        if not isinstance(new, dict | list) or not (old.has_unknown or self._origins or self._moved):
            return new
        if isinstance(new, list):
            pairs = zip(self._earlier_items(old, new, shape), new, strict=True)
            return Split.sharing(new, [self.carry(before, item, shape.items) for before, item in pairs]).whole
        member = shape.variant(new)
        if not isinstance(old.known, dict) or member is not shape.variant(old.known):
            old = Split.of({})
        fields = {
            key: self.carry(old.at(key) if key in old.known else NOTHING, item, member.child(key))
            for key, item in new.items()
        }
        for key in old.whole if old.has_unknown else ():
            if key not in old.known:
                fields.setdefault(key, old.whole[key])
            elif key not in new:
                self._leave(old.at(key))
        return Split.sharing(new, type(new)(fields)).whole

    def _leave(self, old: Split) -> None:
        if old.has_unknown and isinstance(old.known, dict) and to_json(old.whole) not in self._traced:
            self.gone[to_json(old.known)] = old
        for _, part in _parts(old):
            self._leave(part)

    def _earlier_items(self, old: Split, new: list[Json], shape: Shape) -> list[Split]:
        """Which old item each new one is. Each rule sees only the items that the surer ones have left."""
        if not isinstance(old.known, list):
            return [NOTHING] * len(new)
        free = dict(enumerate(map(Split, old.known, old.whole)))
        same_length, found = len(new) == len(free), [NOTHING] * len(new)
        if self._in_place and same_length and not shape.holds(Set):
            return list(free.values())
        open = dict(enumerate(new))

        def pair(old_key: Callable[[int], Hashable], new_key: Callable[[int], Hashable]) -> None:
            pool: dict[Hashable, list[int]] = defaultdict(list)
            for index in reversed(free if open else {}):
                pool[old_key(index)].append(index)
            for index in list(open if free else ()):
                if (key := new_key(index)) is not None and pool.get(key):
                    found[index] = free.pop(pool[key].pop())
                    del open[index]

        pair(lambda i: id(old.known[i]), lambda i: id(new[i]))
        open = {index: item for index, item in open.items() if id(item) not in self._origins}
        for index, item in list(free.items()) if self._traced else ():
            if self._traced[text := to_json(item.whole)]:
                self._traced[text] -= 1
                del free[index]
        if same_length:
            pair(lambda i: (i, to_json(old.known[i])), lambda i: (i, to_json(new[i])))
        pair(lambda i: to_json(old.known[i]), lambda i: to_json(new[i]))
        if free and open:
            pair(_labels(old.known, shape.items).get, _labels(new, shape.items).get)
        if same_length:
            pair(lambda i: i, lambda i: i if _is_edit(old.known[i], new[i], shape.items) else None)
        for left in free.values():
            self._leave(left)
        return found


def _label(item: Json, shape: Shape) -> tuple[str, bytes] | None:
    """The field that names an item, with its value. That is `id`, or else the first that is not a tag."""
    if not isinstance(item, dict):
        return None
    member = shape.variant(item)
    name = "id" if "id" in item else next((key for key in item if key not in member.tags), None)
    return None if name is None else (name, to_json(item[name]))


def _labels(items: list[Json], shape: Shape) -> dict[int, Hashable]:
    """The label of each item that no other item shares, by index."""
    indexes: dict[Hashable, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        if (label := _label(item, shape)) and label[1] not in (b"true", b"false", b"null", b'""'):
            indexes[label].append(index)
    return {found[0]: label for label, found in indexes.items() if len(found) == 1}


def _is_edit(old: Json, new: Json, shape: Shape) -> bool:
    """Whether an item is more likely an edit of the one that stood in its place than a replacement."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return isinstance(old, list) and isinstance(new, list)
    if (has_label := _label(old, shape) == _label(new, shape)) or "id" in new:
        return has_label
    member, equal = shape.variant(new), [key for key in new if same(old.get(key, MISSING), new[key])]
    telling = [k for k in equal if k not in member.tags and not same(member.child(k).default(()), new[k])]
    return len(telling) > len(new) - len(equal)


def _parts(stored: Split) -> Iterator[tuple[str | int, Split]]:
    """The items and known fields that have unknown fields in them."""
    if stored.has_unknown:
        known, whole = stored
        steps: Iterable[Any] = known if isinstance(known, dict) else range(len(known))
        yield from (
            (step, Split(known[step], whole[step])) for step in steps if known[step] is not whole[step]
        )
