"""Tools: functions that a model may call, and what they return."""

import copy
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, overload

from typing_extensions import ParamSpec, TypeVar

from stateline import threads
from stateline.models.base import ToolSpec
from stateline.state.errors import SchemaError
from stateline.state.messages import MessageLike
from stateline.state.secrets import Place, in_json_schema
from stateline.tools.parameters import SchemaParameters, SignatureParameters, read_object
from stateline.tools.signature import Signature, is_unbound_method, read_docstring, unwrap
from stateline.tools.waiting import AnswerType, OnAnswer, RelayedAnswer

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
F = TypeVar("F", bound=Callable[..., Any])
Approval = bool | Callable[[Any, dict[str, Any]], bool | Awaitable[bool]]

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function, with what a model needs to call it. Make one with `@tool`.

    Calling the tool calls the function.
    """

    fn: Callable[P, R]
    """The function."""
    name: str
    """The name by which the model calls the tool."""
    description: str
    """What the model reads about the tool."""
    parameters: Mapping[str, Any]
    """The JSON Schema of the tool's arguments."""
    idempotent: bool
    """Whether the tool may run again after a crash."""
    approval: Approval
    """Whether a call waits for approval, or the function that decides that for each call."""
    approval_ttl: float | None
    """The seconds after which an undecided call is denied, or `None` for never."""
    timeout: float | None
    """The seconds after which a running call is given up, or `None` for never."""
    allow_execution_requests: bool
    """Whether a `ToolExecutor` may run the tool."""
    _signature: Signature = field(repr=False)
    _checker: SignatureParameters | SchemaParameters = field(repr=False)
    answer_type: AnswerType | None = field(default=None, repr=False)
    """The type of the answer, if the tool may wait for one."""
    relay: Callable[[Mapping[str, Any], RelayedAnswer], Awaitable[Any]] | None = field(
        default=None, repr=False
    )
    """Takes the arguments and a reply, if the tool may return a `Relayed` question."""
    hands_over_to: str | None = field(default=None, repr=False)
    """The role that a call of this tool hands the conversation to. Its function is never run."""
    sub_agent: Any = field(default=None, repr=False)
    """The `SubAgent` that runs a call of this tool, in place of its function."""
    if TYPE_CHECKING:
        _on_answer: OnAnswer | None = field(init=False)
        parsing_may_block: bool = field(init=False)
        """Whether `parse` calls validators of the user's."""

    def __post_init__(self) -> None:
        vars(self).update(__name__=self.name, __doc__=self.fn.__doc__, __wrapped__=self.fn, _on_answer=None)
        vars(self)["parsing_may_block"] = self._checker.runs_user_code

    @property
    def takes_context(self) -> bool:
        """Whether the function, or its `answered` function, takes a `Context`."""
        return bool(self._signature.context or (self._on_answer and self._on_answer.signature.context))

    @property
    def answer_schema(self) -> Mapping[str, Any] | None:
        """The JSON Schema of the answer that the tool may wait for, or `None`."""
        return self.answer_type.schema if self.answer_type else None

    @cached_property
    def secrets(self) -> Sequence[Place]:
        """The places at which its arguments and its answer have secrets."""
        schemas = {"arguments": self.parameters, "answer": self.answer_schema or {}}
        return [
            (part, self.name, *place) for part, schema in schemas.items() for place in in_json_schema(schema)
        ]

    @property
    def acts_on_answer(self) -> bool:
        return bool(self._on_answer or self.relay)

    def answered(self, fn: F) -> F:
        """Decorate the function that runs when the answer to this tool's `Wait` comes.

        The function takes the answer, after a `Context` if it wants one, and then any of the call's arguments
        by name. What it returns is the call's result. Without such a function, the answer itself is the
        result.
        """
        try:
            if not self.answer_type:
                raise SchemaError("it waits for no answer. Declare the type of one, as in @tool(answer=str).")
            vars(self)["_on_answer"] = OnAnswer(fn, self.parameters.get("properties", {}))
        except SchemaError as error:
            raise SchemaError(f"Tool {self.name!r}: {error}") from error.__cause__
        return fn

    @property
    def spec(self) -> ToolSpec:
        """The tool as the model sees it."""
        return ToolSpec(self.name, self.description, self.parameters)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A tool that was declared in a class binds to an instance, as a method does."""
        if instance is None or not is_unbound_method(self.fn):
            return self
        bound, method = copy.copy(self), MethodType(self.fn, instance)
        vars(bound).update(fn=method, __wrapped__=method)
        if self._on_answer and is_unbound_method(self._on_answer.fn):
            bound.answered(MethodType(self._on_answer.fn, instance))
        return bound

    def parse(self, arguments: str | Mapping[str, Any]) -> dict[str, Any]:
        """Validated keyword arguments for `run`, or `ArgumentError`."""
        return self._checker.check(read_object(arguments))

    async def run(self, ctx: object, kwargs: Mapping[str, Any]) -> Any:
        """Call the function, off the loop if it may block. Approval and `timeout` are the caller's job."""
        args, keywords = self._signature.arrange(ctx, kwargs)
        return await threads.call(self.fn, *args, **keywords)

    async def resume(self, ctx: object, kwargs: Mapping[str, Any], answer: Any) -> Any:
        """Like `run`, for the `answered` function."""
        if self.relay:
            return await self.relay(kwargs, answer)
        assert self._on_answer
        args, keywords = self._on_answer.signature.arrange(ctx, self._on_answer.keywords(answer, kwargs))
        return await threads.call(self._on_answer.fn, *args, **keywords)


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
    answer: Any = None,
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
    answer: Any = None,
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
    answer: Any = None,
) -> Any:
    """Declare a sync or async function as a tool: `@tool`, `@tool("name", …)` or `tool(fn, …)`.

    The model's view of the tool comes from the function's signature and docstring. A first parameter of the
    type `Context` is hidden from the model.

    Args:
        fn: The function. In `@tool("name")`, the tool's name.
        description: What the model reads about the tool. By default, the docstring.
        parameters: A JSON Schema to use in place of the signature. The function then gets its arguments as
            keywords.
        name: The name by which the model calls the tool. By default, the function's.
        idempotent: Let a call run again if its process died while it ran. Each run gets the same
            `ctx.idempotency_key`. By default such a call is not repeated, and the model reads that its
            outcome is unknown.
        approval: With `True`, each call waits for `Agent.approve` before it runs. A sync or async function of
            `(ctx, arguments)` decides that for each call.
        approval_ttl: How long a call may wait for approval before it is denied, in seconds or as a
            `timedelta`. By default, for ever.
        timeout: How long a call may run, in seconds or as a `timedelta`. The model then reads that the call
            timed out and may have taken effect. By default there is no limit.
        allow_execution_requests: Let a `ToolExecutor` run the tool, without a model.
        answer: The type of the answer, for a tool that may return a `Wait`.
    """
    if isinstance(fn, str):
        if name is not None:
            raise SchemaError(f"A tool has one name, not both {fn!r} and {name!r}.")
        fn, name = None, fn

    def declare(fn: Callable[..., Any]) -> Tool:
        inner, fixed = unwrap(fn, stop_at=Tool)
        own_name = getattr(fn, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        chosen = own_name if name is None else name
        try:
            _check_options(chosen, description, approval)
            if isinstance(inner, Tool):  # Declaring it again would silently drop its `approval`.
                raise SchemaError("it is a tool already. To declare it anew, use its `.fn`.")
            if answer is not None and allow_execution_requests:
                raise SchemaError(
                    "a request to the tool executor cannot wait for an answer. Drop one option."
                )
            signature = Signature(fn, inner, fixed, typed=parameters is None)
            summary, descriptions = read_docstring(signature.docstring)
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
                None if answer is None else AnswerType.of(answer),
            )
        except SchemaError as error:
            raise SchemaError(f"Tool {chosen!r}: {error}") from error.__cause__

    return declare if fn is None else declare(fn)


def as_tool(value: Callable[..., Any]) -> Tool:
    """A tool that is ready to run, from a tool or a plain function."""
    if not callable(value):
        raise SchemaError(f"A tool is a function, not {value!r:.80}.")
    declared = value if isinstance(value, Tool) else tool(value)
    if is_unbound_method(declared.fn):
        raise SchemaError(
            f"Tool {declared.name!r} is a method. Take it from an instance, not from the class."
        )
    return declared


def by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, Tool]:
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise SchemaError("`tools` is a list of functions.")
    named: dict[str, Tool] = {}
    for each in map(as_tool, tools):
        if named.setdefault(each.name, each) is not each:
            raise SchemaError(f"Two tools are named {each.name!r}. Give one another `name`, or a `prefix`.")
    return named


def _check_options(name: object, description: object, approval: object) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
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


@dataclass(frozen=True)
class ToolResult:
    """A tool returns this to update the session as well as give a result. Both are stored in one commit."""

    result: Any = None
    """What the model reads: text as it is, and anything else as JSON."""
    _: KW_ONLY
    memory: Mapping[str, Any] | None = None
    """A patch of the newest memory. Reducers run on it, so it never conflicts with another writer."""
    messages: Sequence[MessageLike] = ()
    """Messages to add to the conversation."""
    config: Mapping[str, Any] | None = None
    """A patch of the session's config, which can change its instructions, model or tools."""
    goto: str | None = None
    """The name of the flow node to run next."""
    error: str | None = None
    """Set this to report that the call failed. The model reads it."""
    end_turn: bool = False
    """Make the result the turn's response, and do not ask the model again."""
    role: str | None = None
    """The name of the role that answers from now on."""
