"""Recognises a `RootModel` without importing it, which would make pydantic search for its plugins."""

from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING:
    from pydantic import RootModel


def is_root_model(value: object) -> TypeGuard["RootModel[Any]"]:
    return is_root_class(type(value))


def is_root_class(kind: object) -> TypeGuard[type["RootModel[Any]"]]:
    return isinstance(kind, type) and getattr(kind, "__pydantic_root_model__", False)
