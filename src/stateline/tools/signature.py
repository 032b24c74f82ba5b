"""Reading a function as a tool: its parameters, its `Context` and its docstring."""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from stateline.state.errors import SchemaError
from stateline.tools.context import Context

_CONTEXT = re.compile(r"""['"]?(\w+\.)*Context(['"\[ |]|$)""")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the description of the function, and that of each parameter."""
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


def unwrap(fn: Any, stop_at: type) -> tuple[Any, list[str]]:
    """Return the function behind decorators and partials, and the keywords that the partials have fixed."""
    fixed: list[str] = []
    while True:
        fn = inspect.unwrap(fn, stop=lambda each: isinstance(each, (partial, stop_at)))
        if not isinstance(fn, partial):
            return fn, fixed
        fixed += fn.keywords
        fn = fn.func


def signature_of(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    # From 3.14 annotations are evaluated here. Format.FORWARDREF (3) lets one name a missing type.
    lenient: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}
    return inspect.signature(fn, follow_wrapped=follow_wrapped, **lenient)


class Signature:
    """Which of a function's parameters the model fills, and how to call it."""

    def __init__(self, fn: Callable[..., Any], inner: Any, fixed: list[str], *, typed: bool) -> None:
        """`inner` and `fixed` are what `unwrap` gives for `fn`."""
        try:
            everything = list(signature_of(fn).parameters.values())
        except (TypeError, ValueError) as error:
            raise SchemaError(f"it must be a function with a signature: {error}.") from error
        self._function = inner if inspect.isroutine(inner) or inspect.isclass(inner) else inner.__call__
        if inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(self._function):
            raise SchemaError("a tool returns one result, so it cannot be a generator.")
        self.docstring = inspect.cleandoc(
            (inspect.isfunction(fn) and fn.__doc__) or self._function.__doc__ or inner.__doc__ or ""
        )
        # The model must not see or override what a partial has fixed, such as a client or a tenant.
        free = [each for each in everything if each.name not in fixed]
        self.is_method = is_unbound_method(fn)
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


def is_unbound_method(fn: Callable[..., Any]) -> bool:
    if not inspect.isfunction(fn):
        return False
    scope, code = fn.__qualname__.rpartition(".")[0], getattr(inspect.unwrap(fn), "__code__", fn.__code__)
    return (
        bool(scope)
        and not scope.endswith("<locals>")
        and code.co_varnames[: code.co_argcount][:1] == ("self",)
    )


def _resolved(parameter: Parameter, names: dict[str, Any], typed: bool) -> Parameter:
    """Resolve one annotation. Others, such as that of the result, then need not be importable."""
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
