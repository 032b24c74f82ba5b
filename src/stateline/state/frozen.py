"""JSON that refuses edits. Messages are shared by every snapshot and the cache, so their parts are frozen."""

from typing import Any, NoReturn

from stateline.state.values import Json


def _immutable(*_: object, **__: object) -> NoReturn:
    raise TypeError("A message is immutable. Write a changed copy with the same id instead.")


class _FrozenList(list[Any]):
    append = extend = insert = remove = pop = clear = sort = reverse = _immutable
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _immutable

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _FrozenDict(dict[str, Any]):
    update = setdefault = pop = popitem = clear = __setitem__ = __delitem__ = __ior__ = _immutable

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Empty(_FrozenDict):
    def __hash__(self) -> int:  # type: ignore[override]  # A dataclass takes only a hashable default.
        return 0


EMPTY: dict[str, Any] = _Empty()


def frozen(value: Json) -> Json:
    if isinstance(value, dict):
        return _FrozenDict({key: frozen(item) for key, item in value.items()})
    return _FrozenList(map(frozen, value)) if isinstance(value, list) else value
