"""Declaring tools, and checking what a model sends them. Every annotation here is a string."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import json
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from stateline.state import limits
from stateline.state.errors import SchemaError
from stateline.tools.context import Context
from stateline.tools.parameters import ArgumentError
from stateline.tools.result_text import result_text
from stateline.tools.tool import ToolResult, as_tool, tool

if TYPE_CHECKING:
    from decimal import Decimal as NotImported

CTX = object()


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Item(BaseModel):
    model_config = ConfigDict(strict=True)
    title: str
    due: date | None = None


@tool
def order(ctx: Context[Item], items: list[Item], size: Size = Size.SMALL, count: int = 1):
    """Place an order."""
    return ctx, items, size, count


def with_schema(schema, fn=lambda **arguments: arguments):
    return tool(fn, name="t", parameters=schema)


def refusal(declared, arguments):
    with pytest.raises(ArgumentError) as caught:
        declared.parse(arguments)
    return str(caught.value)


async def call(declared, arguments):
    return await declared.run(CTX, declared.parse(arguments))


def test_the_schema_has_no_context_and_no_titles_but_keeps_a_field_named_title():
    assert (order.spec.name, order.spec.description, order.takes_context) == (
        "order",
        "Place an order.",
        True,
    )
    schema = order.spec.parameters
    assert list(schema["properties"]) == ["items", "size", "count"]
    assert schema["required"] == ["items"]
    assert schema["additionalProperties"] is False
    assert schema["properties"]["count"] == {"type": "integer", "default": 1}
    assert schema["$defs"]["Item"]["properties"]["title"] == {"type": "string"}
    assert json.dumps(schema).count('"title":') == 1


@pytest.mark.parametrize("form", [json.dumps, dict])
async def test_arguments_arrive_typed_with_defaults(form):
    got = await call(order, form({"items": [{"title": "a", "due": "2030-01-02"}], "size": "large"}))
    assert got == (CTX, [Item(title="a", due=date(2030, 1, 2))], Size.LARGE, 1)


def test_a_tool_is_frozen_and_still_a_function():
    assert order(None, [], count=3) == (None, [], Size.SMALL, 3)
    assert list(inspect.signature(order).parameters) == ["ctx", "items", "size", "count"]
    assert as_tool(order) is order
    with pytest.raises(dataclasses.FrozenInstanceError):
        order.approval = True


def test_options_are_kept_with_times_as_seconds():
    declared = tool("go", approval=True, approval_ttl=timedelta(hours=1), timeout=2, description="Go.")(
        lambda: 1
    )
    assert (declared.name, declared.description, declared.approval) == ("go", "Go.", True)
    assert (declared.approval_ttl, repr(declared.timeout)) == (3600.0, "2.0")
    assert declared.parse(" ") == {}
    assert declared.parameters["properties"] == {}


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where to look.\n\nReturns:\n    Degrees.",
        "Parameters\n----------\ncity : str\n    Where to look.",
        ":param city: Where to look.\n:returns: Degrees.",
    ],
)
@pytest.mark.parametrize("summary", ["Get the weather.\n\nIn Celsius.", ""])
def test_descriptions_come_from_any_docstring_style(summary, section):
    def weather(city: str): ...

    weather.__doc__ = f"\n{summary}\n\n{section}"
    assert tool(weather).description == summary
    assert tool(weather).parameters["properties"]["city"]["description"] == "Where to look."


@pytest.mark.parametrize(
    "rest",
    [
        "Args:\n    n: A number.\n\nAsk first.\nAlways.\n\nReturns:\n    Nothing.",
        "Parameters\n----------\nn : int\n    A number.\n\nNotes\n-----\nAsk first.\nAlways.",
    ],
)
def test_prose_after_the_parameters_reaches_the_model(rest):
    def refund(n: int): ...

    refund.__doc__ = f"Refund.\n\nAll of it.\n\n{rest}"
    assert tool(refund).description == "Refund.\n\nAll of it.\n\nAsk first.\nAlways."


def test_plain_text_describes_and_an_infinite_default_stays_out_of_the_schema():
    def search(most: Annotated[float, "The top price."] = float("inf")): ...

    assert tool(search).parameters["properties"] == {
        "most": {"type": "number", "description": "The top price."}
    }
    assert tool(search).parse("") == {"most": float("inf")}


def test_field_gives_descriptions_limits_and_defaults():
    @tool
    def find(
        a: Annotated[int, Field(description="Own.", gt=0)],
        b: int = Field(description="Needed."),
        c: list[int] = Field(default_factory=list),  # noqa: B008
    ):
        """Find.

        Args:
            a: From the docstring.
        """

    assert [each.get("description") for each in find.parameters["properties"].values()] == [
        "Own.",
        "Needed.",
        None,
    ]
    assert find.parse({"a": 1, "b": 2}) == {"a": 1, "b": 2, "c": []}
    assert "a: Input should be greater than 0; b: Field required" in refusal(find, {"a": 0})


async def test_parameters_may_have_any_name_and_kind():
    def odd(first: int, /, schema: str, json: int, model_config: int, _x: int, self: int, *, fn, title=None):
        return first, schema, json, model_config, _x, self, fn, title

    sent = {"first": 0, "schema": "s", "json": 1, "model_config": 2, "_x": 3, "self": 4, "fn": [5]}
    assert await call(tool(odd), sent) == (0, "s", 1, 2, 3, 4, [5], None)


def test_a_default_that_is_not_json_is_passed_as_it_is():
    unset = object()
    assert tool(lambda value=unset: value, name="t").parse("")["value"] is unset


async def test_methods_bind_to_their_own_instance():
    @dataclasses.dataclass
    class Shop:
        name: str

        @tool(approval=True)
        async def sell(self, ctx: Context, n: int):
            return self.name, ctx, n

        def stock(self, n: int):
            return self.name, n

        def __call__(self, n: int):
            """Visit."""
            return n

    one, two = as_tool(Shop("one").sell), as_tool(Shop("two").sell)
    assert [await call(each, {"n": 1}) for each in (one, two)] == [("one", CTX, 1), ("two", CTX, 1)]
    assert one.approval is True
    assert await call(as_tool(Shop("one").stock), {"n": 2}) == ("one", 2)
    visit = as_tool(Shop("one"))
    assert (visit.name, visit.description, await call(visit, {"n": 3})) == ("Shop", "Visit.", 3)
    with pytest.raises(SchemaError, match="from an instance"):
        as_tool(Shop.sell)


async def test_what_a_partial_fixes_is_hidden_from_the_model():
    async def query(db: socket.socket, tenant: NotImported, ctx: Context, text: str):
        """Query."""
        return db, tenant, ctx, text

    declared = as_tool(functools.partial(query, "db", tenant="acme"))
    assert (declared.name, declared.description) == ("query", "Query.")
    assert await call(declared, {"text": "x"}) == ("db", "acme", CTX, "x")
    assert "tenant: is not a known key" in refusal(declared, {"text": "x", "tenant": "other"})
    loose = with_schema({}, functools.partial(lambda **keys: keys, tenant="acme"))
    assert "tenant: is not a known key" in refusal(loose, {"tenant": "other"})


async def test_decorated_functions_and_local_types_work():
    class Unit(enum.Enum):
        CM = "cm"

    @dataclasses.dataclass
    class Length:
        unit: Unit

    def measure(length: Length) -> NotImported:
        return length

    wrapper = functools.wraps(measure)(lambda *args, **kwargs: measure(*args, **kwargs))
    assert await call(as_tool(wrapper), {"length": {"unit": "cm"}}) == Length(Unit.CM)


@pytest.mark.parametrize(
    "annotation",
    [
        Context,
        Context[Item],
        Context[Item, int],
        "Context",
        "Context[NotImported]",
        "'Context'",
        "Context | None",
    ],
)
def test_each_spelling_of_context_is_recognised(annotation):
    def fn(c, n): ...

    fn.__annotations__ = {"c": annotation}
    assert tool(fn).takes_context
    assert list(tool(fn).parameters["properties"]) == ["n"]


def test_another_class_named_context_is_an_ordinary_parameter():
    class Context(BaseModel):
        topic: str

    @tool
    def search(context: Context): ...

    assert search.parse({"context": {"topic": "x"}}) == {"context": Context(topic="x")}


async def test_a_sync_tool_runs_off_the_loop():
    assert await call(tool(lambda: threading.get_ident(), name="t"), "") != threading.get_ident()


def star(*values: int): ...
def double_star(**values: int): ...
def late_context(n: int, ctx: Context): ...
def untyped_context(ctx, n: int): ...
def no_schema(fine: int, connection: socket.socket): ...
def no_json(callback: Callable[[], None]): ...
def unresolved(amount: NotImported): ...
def plain(n: int = 0): ...


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("fn", "options", "text"),
    [
        (star, {}, r"Tool 'star'.*\*values"),
        (double_star, {}, "parameters="),
        (late_context, {}, "must be the first"),
        (untyped_context, {}, "ctx: Context"),
        (no_schema, {}, "'connection' has no JSON Schema"),
        (no_json, {}, "'callback' has no JSON Schema"),
        (unresolved, {}, "'amount'.*NotImported"),
        (generator, {}, "generator"),
        (functools.partial(async_generator), {}, "generator"),
        (functools.wraps(generator)(lambda: generator()), {}, "generator"),
        (order, {}, "a tool already"),
        (functools.partial(order, count=2), {}, "a tool already"),
        (5, {}, "must be a function"),
        (lambda: 1, {}, "name="),
        *[(plain, {"name": name}, "name=") for name in ("", "a b", "é", "a\n", "x" * 65, 1)],
        *[(plain, {"timeout": bad}, "timeout") for bad in (0, -1, "5", True, float("nan"), float("inf"))],
        (plain, {"approval_ttl": timedelta(0)}, "approval_ttl"),
        (plain, {"approval": "yes"}, "approval"),
        (plain, {"idempotent": "no"}, "idempotent"),
        (plain, {"parameters": {"type": "array"}}, "of an object"),
        (plain, {"parameters": {"properties": {"n": {"type": "int"}}}}, "parameters.properties.n.type"),
        (plain, {"parameters": {"properties": {"n": {"pattern": "("}}}}, "pattern"),
        (plain, {"parameters": {"properties": {"n": {"$ref": "#/$defs/gone"}}}}, "gone"),
        (plain, {"parameters": {"properties": {"m": {}}}}, "'m', which the function does not take"),
        (plain, {"parameters": {"default": object()}}, "not JSON"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(fn, options, text):
    with pytest.raises(SchemaError, match=text):
        tool(fn, **options)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('{"items": [', "not valid JSON"),
        ("[1]", "expected one JSON object"),
        ("", "items: Field required"),
        ('{"items": [{"title": 1}], "count": "x"}', "items.0.title: Input should be a valid string; count: "),
        ('{"items": [], "cuont": 1}', "cuont: is not a known key (did you mean 'count'?)"),
        ('{"items": [{"title": "a", "deu": null}]}', "items.0.deu: is not a known key (did you mean 'due'?)"),
        ('{"items": [], "count": NaN}', "count: JSON cannot hold NaN"),
        ('{"items": [], "count": 1e999}', "count: JSON cannot hold NaN"),
        ('{"items": [], "\\ud800": 1}', "\ufffd: is not a known key"),
        ({"items": object()}, "items: "),
        pytest.param('{"count": ' + "9" * 10_000 + "}", "too many digits", id="digits"),
        pytest.param('{"items":' + "[" * 100 + "]" * 100 + "}", "nested more than", id="deep"),
        pytest.param("[" * 1_000_000, "nested more than", id="deeper"),
        pytest.param({"items": [1] * 50_000}, "; and more", id="many"),
        pytest.param({"items": [1] * 100_001}, "100001 values do not fit", id="too many"),
        pytest.param({"items": [], "k" * 100_000: 1}, "is not a known key", id="long key"),
        pytest.param(" " * (limits.MESSAGE_BYTES + 1), "larger than the limit", id="huge"),
    ],
)
def test_bad_arguments_get_a_short_text_that_names_the_cause(arguments, text):
    said = refusal(order, arguments)
    assert text in said
    assert len(said.encode()) < 2000


def test_a_nested_model_that_allows_extras_keeps_them():
    class Open(BaseModel, extra="allow"):
        kind: Literal["a"]

    @tool
    def send(payload: Open): ...

    assert send.parse({"payload": {"kind": "a", "more": 1}})["payload"].more == 1
    assert "other: is not a known key" in refusal(send, {"payload": {"kind": "a"}, "other": 1})


def test_a_validator_that_crashes_is_an_argument_error():
    @tool
    def pick(key: Annotated[str, AfterValidator(lambda key: {}[key])]): ...

    assert "KeyError: 'x'" in refusal(pick, {"key": "x"})


async def test_a_json_schema_is_offered_as_given_and_enforced():
    schema = {
        "type": "object",
        "properties": {"from": {"type": "array", "items": {"$ref": "#/$defs/code"}}},
        "required": ["from"],
        "$defs": {"code": {"type": "string", "maxLength": 3}},
    }

    @tool(parameters=schema)
    def route(ctx: Context, **arguments: NotImported):
        return ctx, arguments

    assert route.spec.parameters == schema
    assert await call(route, '{"from": ["JFK"]}') == (CTX, {"from": ["JFK"]})
    assert "'from' is a required property" in refusal(route, "")
    assert "ctx: is not a known key" in refusal(route, {"from": [], "ctx": 1})
    said = refusal(route, {"from": [1, "x" * 100_000]})
    assert "from.0: 1 is not of type 'string'; from.1: " in said
    assert said.endswith("is too long")
    assert len(said) < 1000


def test_arguments_must_also_fit_the_function_behind_a_loose_schema():
    declared = with_schema({"properties": {"city": {"type": "string"}}}, lambda city: city)
    assert "cty: is not a known key (did you mean 'city'?); city: is required" in refusal(
        declared, {"cty": "x"}
    )


def test_unique_items_compares_as_json_and_copes_with_many():
    declared = with_schema({"properties": {"a": {"uniqueItems": True}, "b": {"uniqueItems": False}}})
    for distinct in ([1, True, "1", [0], [False], {}, []], [{"n": n} for n in range(30_000)], "aa"):
        assert declared.parse({"a": distinct, "b": [1, 1]})["a"] == distinct
    assert "a: " in refusal(declared, {"a": [{"x": 1, "y": 2}, {"y": 2.0, "x": 1}]})


def test_a_remote_reference_is_refused_and_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(SchemaError, match="none is fetched"):
            with_schema({"properties": {"a": {"$ref": url}}})
        # Under an unknown keyword, only validation finds it.
        hidden = with_schema({"properties": {"a": {"$ref": "#/shared"}}, "shared": {"$ref": url}})
        assert "cannot be checked" in refusal(hidden, {"a": 1})
        with pytest.raises(BlockingIOError):
            server.accept()


class Account(BaseModel):
    token: SecretStr
    cost: int = Field(7, exclude=True)


class Printable:
    def __str__(self):
        return "printable"

    __repr__ = __str__  # Its test's id must be the same in every process.


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('say "hi"', 'say "hi"'),
        ("\ud800", "\ufffd"),
        (None, "null"),
        ({"é": [date(2030, 1, 2), Size.SMALL]}, '{"é":["2030-01-02","small"]}'),
        (Account(token="hunter2"), '{"token":"**********"}'),
        ([SecretStr("hunter2")], '["**********"]'),
        ([float("nan")], '["NaN"]'),
        ({"a": Printable()}, '{"a":"printable"}'),
        ([b"\xff", Account(token="hunter2")], '["_w==",{"token":"**********"}]'),
        (["\ud800"], '["\ufffd"]'),
    ],
    ids=ascii,
)
def test_results_become_text(value, text):
    assert result_text(value) == text


def test_a_result_that_is_not_json_still_says_that_the_tool_ran():
    loop = []
    loop.append(loop)
    assert result_text(loop).startswith("The tool ran, but its result (list)")


def test_a_tool_result_takes_its_update_by_keyword():
    assert ToolResult("ok", goto="next").goto == "next"
    with pytest.raises(TypeError):
        ToolResult("ok", {"a": 1})


def test_importing_tools_loads_no_slow_library():
    code = "import sys, stateline.tools.tool; print({'jsonschema', 'docstring_parser'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
