import importlib.util

import pytest

from stateline import DELETE, SchemaError, StatelineError, StateValidationError
from stateline.flowise import state_from_code
from tests.flowise.helpers import defaults, evaluate, memory

CODE = """
// It starts with a new line and a comment.
{
  total: { value: (sum, n) => sum + n, default: () => 10 },
  /* The other spelling, and no default. */
  "best score": { reducer(a, b) { return Math.max(a, b) } },
  user: { value: (old, more) => ({ ...old, ...more }), default: () => ({ tier: "free" }) },
  last: { value: null },
}; // The end.
"""


async def test_reducers_and_defaults_run(start):
    session = await start(state_from_code(CODE))
    assert (await session.get()).memory == {"total": 10, "user": {"tier": "free"}}
    await memory(session, total=-10, last=1, user={"name": "Zoë\0😀"})
    expected = {"total": 0, "user": {"tier": "free", "name": "Zoë\0😀"}, "last": None}
    assert await memory(session, last=None) == expected
    assert await memory(session, total=DELETE, last=DELETE, user=DELETE) == defaults(state_from_code(CODE))


async def test_without_a_default_the_first_write_is_stored_as_it_is(start):
    session = await start(state_from_code("{a: {value: (x, y) => [x, y]}, b: {value: (x, y) => [x, y]}}"))
    assert await memory(session, a=1, b=None) == {"a": 1, "b": None}
    assert await memory(session, a=2, b=2) == {"a": [1, 2], "b": [None, 2]}


async def test_each_session_gets_its_own_default_and_keeps_it(start):
    schema = state_from_code("{id: {value: null, default: () => Math.random()}}")
    first, second = await start(schema), await start(schema)
    assert (await first.get()).memory == (await first.get()).memory != (await second.get()).memory


def test_vars_and_flow_are_as_given():
    flow = {"chatflowId": "f", "sessionId": "s", "chatId": "c", "input": "Hi"}
    assert evaluate("[$vars.limit, $flow]", variables={"limit": 3}, flow=flow) == [3, flow]
    assert evaluate("[$vars, $flow]") == [{}, dict.fromkeys(flow)]


@pytest.mark.parametrize("variables", [["a"], {"a": object()}])
def test_variables_must_be_a_json_object(variables):
    with pytest.raises(SchemaError, match="`variables` must be"):
        evaluate("1", variables=variables)


def test_logging_is_harmless_and_dates_become_text():
    result = evaluate("console.log('hi'), {at: new Date(0), gone: undefined}")
    assert result == {"at": "1970-01-01T00:00:00.000Z"}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{\n  a: {value: (x, y) => y},\n  b: {value: (x, y) => ) },\n}", "line 3: SyntaxError"),
        ("{\n  a: {value: (x, y) => y}", "line 2: SyntaxError"),
        ("{\n  a: {value: concat}}", "line 2: ReferenceError: concat"),
        (" ", "text of a JavaScript object"),
        (None, "text of a JavaScript object"),
        ("[1]", "must be an object.*not array"),
        ("{a: 5}", "key 'a'.*needs a reducer"),
        ("{a: {default: () => 1}}", "key 'a'.*needs a reducer"),
        ("{'': {value: null}}", "key is empty"),
        ("{a: {value: null, default: []}}", "key 'a'.*`default` must be a function"),
        ("{a: {value: async (x, y) => y}}", "key 'a'.*`value` must be a function, not async"),
        ("{a: {value: null, defualt: () => 1}}", "key 'a'.*did you mean 'default'"),
        ("{a: {value: null,\n default: () => null.x}}", "key 'a'.*default failed: line 2: TypeError"),
    ],
)
def test_bad_code_is_refused_with_its_line_or_key(source, text):
    with pytest.raises(SchemaError, match=text):
        state_from_code(source)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("{\n throw new Error(`no ${y}`) }", "line 2: Error: no secret"),
        ("{ throw 'plain text' }", "plain text"),
        ("{ x + y }", "returned undefined"),
        ("x * y", "returned NaN"),
        ("({tags: new Set([y])})", "type set at 'tags'"),
        ("Promise.resolve(y)", "type promise"),
        ("{ const a = []; a.push(a); return a }", "circular"),
        ("(function again() { again() })()", "call stack"),
        ("{ for (let i = 0; i < 100; i++) y = [y]; return y }", "nested more than"),
    ],
)
async def test_a_failing_reducer_names_its_key_and_stores_nothing(start, body, text):
    session = await start(state_from_code(f"{{a: {{value: (x, y) => {body}, default: () => 1}}}}"))
    with pytest.raises(StateValidationError, match=f"memory.a.*{text}") as caught:
        await session.update(memory={"a": "secret"})
    assert "secret" not in caught.value.redacted
    assert (await session.get()).version == 1


async def test_an_integer_is_never_rounded_silently(start):
    session = await start(state_from_code("{ids: {value: (x, y) => x.concat(y), default: () => []}}"))
    assert await memory(session, ids=[2**53, 10**20]) == {"ids": [2**53, 10**20]}
    for number in (2**53 + 1, 10**400):
        with pytest.raises(StateValidationError, match="memory.ids.*round"):
            await session.update(memory={"ids": {"id": number}})


async def test_a_float_that_a_reducer_passes_on_stays_a_float(start):
    session = await start(state_from_code("{o: {value: (x, y) => ({...x, ...y}), default: () => ({})}}"))
    await session.update(memory={"o": {"price": 2.0}}, author="shop")
    assert repr(await memory(session, o={"count": 2})) == repr({"o": {"price": 2.0, "count": 2}})
    assert (await session.blame("o.price")).author == "shop"


def test_without_quickjs_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(StatelineError, match="'js' extra"):
        state_from_code("{}")


def test_a_line_of_slashes_after_a_statement_does_not_hang_the_loading():
    code = "{ n: { value: (a, b) => { const sum = (a + b);\n" + "/" * 80 + "\nreturn sum } } }; // The end."
    assert list(state_from_code(code).keys) == ["n"]
