"""The marks of shared fields, as in `Annotated[Profile, PerOwner]`, and the model of just those fields."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic import BaseModel


@dataclass(frozen=True, repr=False)
class Scope:
    """The type of `PerOwner` and `PerApp`."""

    kind: str

    def __repr__(self) -> str:
        return f"Per{self.kind.title()}"

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(f"{self} is a mark. Write `Annotated[int, {self}]`, with your own type for `int`.")


PerOwner = Scope("owner")
"""The field has one value for all sessions of an owner."""
PerApp = Scope("app")
"""The field has one value for all sessions of the namespace."""

KINDS = (PerOwner.kind, PerApp.kind)

HIDDEN = "\x1f"
"""The first character of every name that is Stateline's own. No caller's name may hold it."""


def log_name(kind: str, owner: str | None = None) -> str:
    """The session id under which a scope is stored."""
    return HIDDEN + (f"{kind}:{owner}" if kind == PerOwner.kind else kind)


def scope_of(session: str) -> tuple[str, str | None]:
    """The kind and the owner of the scope that is stored under this id. For a session, the kind is empty."""
    kind, _, owner = session[1:].partition(":")
    return (kind, owner or None) if session.startswith(HIDDEN) and kind in KINDS else ("", None)


def described(session: str) -> str:
    """Name a session or a scope in a sentence. A scope's stored id must not reach a reader."""
    kind, owner = scope_of(session)
    if not kind:
        return f"session {session!r}"
    return f"the memory of owner {owner!r}" if owner else "the app's memory"


def titled(session: str) -> str:
    """Like `described`, for the start of a sentence."""
    words = described(session)
    return words[0].upper() + words[1:]


def part_of(model: type[BaseModel], names: Collection[str], kind: str) -> type[BaseModel]:
    """A model that has only these fields, with their validators and serialisers."""
    from pydantic import create_model, field_serializer, field_validator  # These are slow to import.

    declared, methods = model.__pydantic_decorators__, dict[str, Any]()
    for name, validator in declared.field_validators.items():
        if fields := [field for field in validator.info.fields if field in names or field == "*"]:
            methods[name] = field_validator(*fields, mode=validator.info.mode)(staticmethod(validator.func))
    for name, serializer in declared.field_serializers.items():
        if fields := [field for field in serializer.info.fields if field in names or field == "*"]:
            options: dict[str, Any] = {
                key: getattr(serializer.info, key) for key in ("mode", "return_type", "when_used")
            }
            declare: Any = field_serializer(*fields, **options)
            methods[name] = declare(serializer.func)
    infos: dict[str, Any] = {
        name: (info.annotation, info) for name, info in model.model_fields.items() if name in names
    }
    title = f"{model.__name__}Per{kind.title()}"
    return create_model(
        title, __config__=model.model_config, __module__=model.__module__, __validators__=methods, **infos
    )
