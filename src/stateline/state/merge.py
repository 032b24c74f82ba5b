"""Combines values in two ways: applying a patch to a value, and merging two edits of one base."""

import contextlib
import copy
from collections import OrderedDict, deque
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

from pydantic import ValidationError

from stateline.state.containers import restored
from stateline.state.errors import StatelineError, StateValidationError
from stateline.state.exact import check_merged, to_stored
from stateline.state.reducers import Add, Append, Replace
from stateline.state.shape import FREE, Shape
from stateline.state.values import (
    DELETE,
    MISSING,
    Json,
    Path,
    Whole,
    check_depth,
    dotted,
    plain,
    plain_key,
    same,
)

_STORED_AS_TEXT = (Decimal, Fraction, complex, date, time, timedelta, UUID, Enum)


def patched(
    old: Json, patch: object, path: Path, shape: Shape = FREE, *, reduce: bool = True, deep: bool = True
) -> Json:
    """Apply a patch to `old`. Objects merge and other values are replaced, unless a field has a reducer."""
    whole = isinstance(patch, Whole) or shape.reducer is Replace
    if shape.reducer and reduce:
        return _reduced(shape.default(path) if old is MISSING else old, patch, path, shape)
    if whole or not isinstance(patch, Mapping):
        return to_stored(patch, shape, path)
    check_depth(path)
    check_merged(patch, shape, path)
    old = shape.default(path) if old is MISSING else old
    merged = dict(old) if isinstance(old, dict) else shape.tuple_fields(old) if isinstance(old, list) else {}
    was, shape = shape.variant(merged), shape.variant(merged, patch)
    if was is not shape and shape.fields:  # The union member changed, so drop the fields that it lacks.
        merged = {key: item for key, item in merged.items() if key in shape.fields or key not in was.fields}
    for key, item in patch.items():
        name = shape.name(plain_key(key, path))
        name = name if name in merged else shape.existing_key(name, merged)
        child = shape.child(name)
        if item is not DELETE:
            before = merged.get(name, MISSING) if deep or (reduce and child.reducer) else None
            merged[name] = patched(before, item, (*path, name), child, reduce=reduce)
        elif name in merged or name in shape.fields or shape.open:
            merged[name] = MISSING
        else:
            merged[name] = None  # Keep the unknown key, so that validation reports it.
        if merged[name] is MISSING:
            del merged[name]
    return merged


def _reduced(old: Json, new: object, path: Path, shape: Shape) -> Json:
    if shape.reducer is Replace:
        return Replace(old, to_stored(new, shape, path))
    if old is MISSING and not shape.reduces_first_write:
        return to_stored(new, shape, path)
    old = None if old is MISSING else old
    if shape.reducer is Append:
        return _appended(old, new, path, shape)
    assert shape.reducer
    try:
        if shape.reducer is Add:
            result = Add(old if old is None else _number(old, path, shape), _number(new, path, shape))
        else:
            result = shape.reducer(
                old if old is None else restored(shape.load(old), shape), _typed_copy(new, shape)
            )
    except StatelineError:
        raise
    except (Exception, SystemExit) as error:
        text = f"its reducer raised {type(error).__name__}: {error}"
        raise StateValidationError.at(dotted(path), text, may_quote=True) from error
    return to_stored(result, shape, path)


def _typed_copy(new: Any, shape: Shape) -> Any:
    """Copy a reducer's argument, and restore the types that it lost if it came as JSON or was queued."""
    if type(new) is dict:
        shape = shape.variant(new)
        return {key: _typed_copy(item, shape.child(shape.name(key))) for key, item in new.items()}
    if type(new) in (list, set, frozenset):
        return type(new)(_typed_copy(item, shape.items) for item in new)
    for declared in (shape, shape.items):  # A reducer of a list may take one item.
        with contextlib.suppress(ValidationError):
            if isinstance(new, Whole) and declared.records:
                return declared.load(new.value)
            if type(new) is str and declared.holds(_STORED_AS_TEXT) and not declared.holds(str):
                return declared.load_unconstrained(new)
    return copy.deepcopy(new.value if isinstance(new, Whole) else new)


def _appended(old: Json, new: object, path: Path, shape: Shape) -> Json:
    if not isinstance(old, list | None):
        raise StateValidationError.at(dotted(path), f"Append needs a list here, not {type(old).__name__}")
    # A tuple, set or deque counts as one item, unless the field is declared as one.
    kinds = (tuple, Set, deque)
    many = isinstance(new, list) or any(isinstance(new, kind) and shape.holds(kind) for kind in kinds)
    items: Any = new if many else [new]
    if shape.bound is not None:  # A deque drops its oldest items, and validation does that to the old ones.
        items = list(deque(items, shape.bound))
    return Append(old, to_stored(items, shape, path))


def _number(value: object, path: Path, shape: Shape) -> Any:
    try:
        number = shape.load_unconstrained(to_stored(value, shape, path))
    except ValidationError as error:
        raise StateValidationError.at(dotted(path), error.errors()[0]["msg"]) from None
    if isinstance(value, bool) or isinstance(number, str | list | dict | None):
        raise StateValidationError.at(dotted(path), f"Add takes a number, not {type(value).__name__}")
    return number


@dataclass(eq=False, repr=False)
class ThreeWay:
    """Carries the edit from `base` to `edit` over to `head`. Where they clash, the head's value stays.

    Two valid edits can add up to an invalid memory, so check the result.
    """

    equal_is_clash: bool
    """Drafts set this, because two `+= 1` edits look equal and one of them would be lost."""
    clashes: list[str] = field(default_factory=list)

    def merge(self, base: Json, edit: Json, head: Json, shape: Shape, path: Path = ()) -> Json:
        if same(base, edit):
            return head
        if same(base, head):
            return edit
        if shape.reducer is Add and MISSING not in (edit, head):
            # If the values cannot be added, fall through and report a clash.
            with contextlib.suppress(StateValidationError, ArithmeticError, TypeError):
                return _add_difference(base, edit, head, shape, path)
        if shape.reducer is Append and isinstance(edit, list) and isinstance(head, list):
            start = base if isinstance(base, list) else []
            for grown, other in ((edit, head), (head, edit)):
                if (added := _added(start, grown, shape)) is not None:
                    return other + added
        if isinstance(edit, dict) and isinstance(head, dict) and shape.reducer is not Replace:
            member = shape.variant(head)
            if member is shape.variant(edit):
                kept = isinstance(base, dict) and member is shape.variant(base)
                return self._merge_objects(base if kept else {}, edit, head, member, path)
        if self.equal_is_clash or not same(edit, head):
            self.clashes.append(dotted(path))
        return head

    def _merge_objects(self, base: Json, edit: Json, head: Json, shape: Shape, path: Path) -> Json:
        merged, keys = {}, {**head, **edit}
        if shape.holds(OrderedDict) and _is_reordered(base, edit):
            if not _is_reordered(base, head):
                keys = {**edit, **head}
            elif list(edit) != list(head):
                self.clashes.append(dotted(path))
        for key in keys:
            child, below = shape.child(key), (*path, key)
            start = base.get(key, MISSING)
            if start is MISSING and key in edit and key in head:
                start = child.default(below)  # Both sides added the key, so a default is not an edit.
            value = self.merge(start, edit.get(key, MISSING), head.get(key, MISSING), child, below)
            if value is not MISSING:
                merged[key] = value
        return merged


def _is_reordered(base: Json, edit: Json) -> bool:
    """Whether the edit's order is other than what removing keys and adding new ones at the end gives."""
    return list(edit) != list({key: None for key in base if key in edit} | edit)


def _added(start: list[Json], grown: list[Json], shape: Shape) -> list[Json] | None:
    """Return the items that were added to `start`, or None if it changed in any other way."""
    if same(start, grown[: len(start)]):
        return grown[len(start) :]
    if len(grown) == shape.bound:  # A full deque has dropped its oldest items.
        kept = next(n for n in reversed(range(len(start))) if same(start[len(start) - n :], grown[:n]))
        return grown[kept:] if kept else None
    # A set is stored sorted, so its new items can be anywhere.
    if shape.holds(Set) and all(item in grown for item in start):
        return [item for item in grown if item not in start]
    return None


def _add_difference(base: Json, edit: Json, head: Json, shape: Shape, path: Path) -> Json:
    difference = _number(edit, path, shape)
    if base is not None and base is not MISSING:
        difference -= _number(base, path, shape)
    return plain(_number(head, path, shape) + difference, path)


def filled(current: Json, given: Json, default: Json, shape: Shape) -> Json:
    """Take from `given` each value that is unset in `current`, which means equal to its default."""
    if same(current, default):
        return given
    if shape.reducer or not (
        shape.fields and all(isinstance(each, dict) for each in (current, given, default))
    ):
        return current
    known = current.keys() & given.keys() & default.keys()
    return current | {key: filled(current[key], given[key], default[key], shape.child(key)) for key in known}
