"""Tools: functions that a model may call, and what they return."""

import contextlib
import copy
import inspect
import json
import math
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import partial
from inspect import Parameter
from types import MethodType, SimpleNamespace, UnionType
from typing import Annotated, Any, Generic, Union, get_args, get_origin, get_type_hints, overload

from pydantic_core import to_json, to_jsonable_python
from typing_extensions import ParamSpec, TypeVar

from stateline import threads
from stateline.models.base import ToolSpec
from stateline.state.errors import SchemaError
from stateline.state.messages import MessageLike
from stateline.state.values import clean_text
from stateline.tools.context import Context
from stateline.tools.parameters import ArgumentError, SchemaParameters, SignatureParameters, read_object

__all__ = ["ArgumentError", "Tool", "ToolResult", "as_tool", "result_text", "tool"]

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Approval = bool | Callable[[Any, dict[str, Any]], bool | Awaitable[bool]]

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_CONTEXT = re.compile(r"""['"]?(\w+\.)*Context(['"\[ |]|$)""")


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function with what a model needs to call it. Make one with `@tool`."""

    fn: Callable[P, R]
    name: str
    description: str
    parameters: Mapping[str, Any]
    idempotent: bool
    approval: Approval
    approval_ttl: float | None
    timeout: float | None
    allow_execution_requests: bool
    _signature: "_Signature" = field(repr=False)
    _checker: SignatureParameters | SchemaParameters = field(repr=False)

    def __post_init__(self) -> None:
        vars(self).update(__name__=self.name, __doc__=self.fn.__doc__, __wrapped__=self.fn)

    @property
    def takes_context(self) -> bool:
        return self._signature.context is not None

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A tool that was declared in a class binds to an instance, as a method does."""
        if instance is None or not self._unbound:
            return self
        bound, method = copy.copy(self), MethodType(self.fn, instance)
        vars(bound).update(fn=method, __wrapped__=method)
        return bound

    @property
    def _unbound(self) -> bool:
        return self._signature.is_method and not inspect.ismethod(self.fn)

    def parse(self, arguments: str | Mapping[str, Any]) -> dict[str, Any]:
        """Validated keyword arguments for `run`, or `ArgumentError`."""
        return self._checker.check(read_object(arguments))

    async def run(self, ctx: object, kwargs: Mapping[str, Any]) -> Any:
        """Call the function, off the loop if it may block. Approval and `timeout` are the caller's job."""
        args, keywords = self._signature.arrange(ctx, kwargs)
        return await threads.call(self.fn, *args, **keywords)


@overload
def tool(
    fn: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    idempotent: bool = False,
    approval: Approval = False,
    approval_ttl: float | timedelta | None = None,
    timeout: float | timedelta | None = None,
    allow_execution_requests: bool = False,
) -> Tool[P, R]: ...
@overload
def tool(
    fn: str | None = None,
    /,
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: Approval = False,
    approval_ttl: float | timedelta | None = None,
    timeout: float | timedelta | None = None,
    allow_execution_requests: bool = False,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    fn: Callable[..., Any] | str | None = None,
    /,
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: Approval = False,
    approval_ttl: float | timedelta | None = None,
    timeout: float | timedelta | None = None,
    allow_execution_requests: bool = False,
) -> Any:
    """Declare a tool: `@tool`, `@tool("name", …)` or `tool(fn, …)`.

    Args:
        description: What the model reads. By default, the docstring.
        parameters: A JSON Schema to use in place of the signature. The function then takes keywords.
        name: By default, the function's.
        idempotent: The tool may run again after a crash, with the same `ctx.idempotency_key`.
        approval: Whether a call waits for a decision; a bool, or `fn(ctx, arguments)`.
        approval_ttl: Seconds after which an undecided call is denied.
        timeout: Seconds after which a running call is given up.
        allow_execution_requests: The tool executor may run it, with no model.
    """
    if isinstance(fn, str):
        if name is not None:
            raise SchemaError(f"A tool has one name, not both {fn!r} and {name!r}.")
        fn, name = None, fn

    def declare(fn: Callable[..., Any]) -> Tool:
        inner, _ = _unwrap(fn)
        own_name = getattr(fn, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        chosen = own_name if name is None else name
        try:
            _check_options(chosen, description, approval)
            signature = _Signature(fn, typed=parameters is None)
            summary, descriptions = _read_docstring(signature.docstring)
            checker = (
                SignatureParameters(signature.parameters, descriptions, signature.names())
                if parameters is None
                else SchemaParameters(parameters, signature.parameters, signature.reserved)
            )
            return Tool(
                fn,
                chosen,
                summary if description is None else description,
                checker.schema,
                _flag(idempotent, "idempotent"),
                approval,
                _seconds(approval_ttl, "approval_ttl"),
                _seconds(timeout, "timeout"),
                _flag(allow_execution_requests, "allow_execution_requests"),
                signature,
                checker,
            )
        except SchemaError as error:
            raise SchemaError(f"Tool {chosen!r}: {error}") from error.__cause__

    return declare if fn is None else declare(fn)


def as_tool(value: Callable[..., Any]) -> Tool:
    """A tool that is ready to run, from a tool or a plain function."""
    if not callable(value):
        raise SchemaError(f"A tool is a function, not {value!r:.80}.")
    declared = value if isinstance(value, Tool) else tool(value)
    if declared._unbound:
        raise SchemaError(
            f"Tool {declared.name!r} is a method. Take it from an instance, not from the class."
        )
    return declared


def _check_options(name: object, description: object, approval: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise SchemaError("providers take a name of 1 to 64 ASCII letters, digits, _ or -. Pass `name=`.")
    if not isinstance(description, str | None):
        raise SchemaError(f"`description` must be text, not {type(description).__name__}.")
    if not isinstance(approval, bool) and not callable(approval):
        raise SchemaError(f"`approval` must be a bool or fn(ctx, arguments), not {approval!r:.80}.")


def _flag(value: object, option: str) -> bool:
    if not isinstance(value, bool):
        raise SchemaError(f"`{option}` must be True or False, not {value!r:.80}.")
    return value


def _seconds(value: object, option: str) -> float | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise SchemaError(
            f"`{option}` must be a positive number of seconds or a timedelta, not {value!r:.80}."
        )
    return float(seconds)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What a docstring says of the function, and of each parameter."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(f"\n{text}")  # The parser dedents all lines but the first.
    except (docstring_parser.ParseError, IndexError):
        return text, {}
    described = {
        name.strip(): parameter.description
        for parameter in parsed.params
        for name in parameter.arg_name.split(",")
        if parameter.description
    }
    # A caution such as "Ask the customer first" is meant for the model, wherever it stands.
    summary = parsed.description or ""
    notes = [each.description or "" for each in parsed.meta if each.args[0] in ("notes", "warnings")]
    if parsed.style is docstring_parser.DocstringStyle.GOOGLE:  # Its parser drops prose after a section.
        notes += re.findall(r"(?m)^(?!\w[\w ]*:$)\S.*(?:\n.+)*", text[len(summary) :])
    return "\n\n".join(filter(None, map(str.strip, [summary, *notes]))), described


def _unwrap(fn: Any) -> tuple[Any, list[str]]:
    """What is behind decorators and partials, and the keywords that those have fixed."""
    fixed: list[str] = []
    while True:
        fn = inspect.unwrap(fn, stop=lambda each: isinstance(each, partial | Tool))
        if not isinstance(fn, partial):
            return fn, fixed
        fixed += fn.keywords
        fn = fn.func


class _Signature:
    """Which of a function's parameters the model fills, and how to call it."""

    def __init__(self, fn: Callable[..., Any], *, typed: bool) -> None:
        inner, fixed = _unwrap(fn)
        if isinstance(inner, Tool):  # Declaring it again would silently drop its `approval`.
            raise SchemaError("it is a tool already. To declare it anew, use its `.fn`.")
        try:
            # From 3.14 annotations are evaluated here. Format.FORWARDREF (3) lets one name a missing type.
            lenient: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}
            everything = list(inspect.signature(fn, **lenient).parameters.values())
        except (TypeError, ValueError) as error:
            raise SchemaError(f"it must be a function with a signature: {error}.") from error
        self._function = inner if inspect.isroutine(inner) or inspect.isclass(inner) else inner.__call__
        if inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(self._function):
            raise SchemaError("a tool returns one result, so it cannot be a generator.")
        self.docstring = inspect.cleandoc(
            (inspect.isfunction(fn) and fn.__doc__) or self._function.__doc__ or inner.__doc__ or ""
        )
        # What a partial has fixed, such as a client or a tenant, is not the model's to see or override.
        free = [each for each in everything if each.name not in fixed]
        self.is_method = inspect.isfunction(fn) and bool(free) and free[0].name == "self" and _in_class(fn)
        names = self.names()
        free = [_resolved(each, names, typed) for each in free[self.is_method :]]
        self.context = free.pop(0) if free and _is_context(free[0].annotation) else None
        self.parameters = free
        self.reserved = [*fixed, *(["self"] if self.is_method or inspect.ismethod(self._function) else [])]
        self.reserved += [self.context.name] if self.context else []
        for each in free:
            if each.kind is Parameter.VAR_POSITIONAL:
                raise SchemaError(f"a model passes arguments by name, so it cannot fill *{each.name}.")
            if _is_context(each.annotation):
                raise SchemaError(f"the Context, {each.name!r}, must be the first parameter.")
            if each.name == "ctx" and each.annotation is Parameter.empty:
                raise SchemaError("the model would fill 'ctx'. Annotate it: `ctx: Context`.")

    def arrange(self, ctx: object, kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        keywords = dict(kwargs)
        by_position = (each for each in self.parameters if each.kind is Parameter.POSITIONAL_ONLY)
        args = [keywords.pop(each.name, each.default) for each in by_position]
        if self.context and self.context.kind is Parameter.KEYWORD_ONLY:
            keywords[self.context.name] = ctx
        elif self.context:
            args.insert(0, ctx)
        return args, keywords

    def names(self) -> dict[str, Any]:
        """What an annotation may name: globals, and the locals of the running scopes around the function."""
        function = inspect.unwrap(self._function)
        module = getattr(function, "__globals__", None)
        if module is None:
            return dict(getattr(inspect.getmodule(function), "__dict__", {}))
        names: dict[str, Any] = {}
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_globals is module and function.__qualname__.startswith(f"{frame.f_code.co_qualname}."):
                names = dict(frame.f_locals) | names
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not assigned yet.
                names[name] = cell.cell_contents
        return {**module, **names}


def _in_class(fn: Callable[..., Any]) -> bool:
    scope = fn.__qualname__.rpartition(".")[0]
    return bool(scope) and not scope.endswith("<locals>")


def _resolved(parameter: Parameter, names: dict[str, Any], typed: bool) -> Parameter:
    """One at a time, so that a type which is not needed, such as the result's, need not be importable."""
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return parameter.replace(annotation=get_type_hints(holder, {}, names, include_extras=True)["it"])
    except Exception as error:  # A string annotation is any expression.
        text = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
        if _is_context(text) or (isinstance(text, str) and _CONTEXT.match(text)):
            return parameter.replace(annotation=Context)
        if not typed:
            return parameter
        raise SchemaError(
            f"cannot resolve the type of {parameter.name!r}: {error}. "
            "Import it at run time, or apply @tool in the function that defines it."
        ) from error


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(annotation)))
    return origin is Context


@dataclass(frozen=True)
class ToolResult:
    """A tool's result together with an update of the session, which are stored in one commit."""

    result: Any = None
    _: KW_ONLY
    memory: Mapping[str, Any] | None = None
    messages: Sequence[MessageLike] = ()
    config: Mapping[str, Any] | None = None
    goto: str | None = None
    error: str | None = None


def result_text(value: object) -> str:
    """What the model reads. This never raises, because the tool's effect has happened."""
    if isinstance(value, str):
        return clean_text(str.__str__(value))
    with contextlib.suppress(Exception):
        return to_json(value, inf_nan_mode="strings", fallback=str).decode()
    try:  # Binary data and lone surrogates.
        loose = to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)
        return clean_text(json.dumps(loose, ensure_ascii=False, separators=(",", ":")))
    except Exception as error:
        # Not its repr, which would show the fields that a model excludes from its dumps.
        kind = type(value).__name__
        return clean_text(f"The tool ran, but its result ({kind}) cannot be shown as JSON: {error!s:.200}")
