import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stateline.flows import Edge, fill, fill_values, holds, roots
from stateline.state.errors import SchemaError, StatelineError

SCOPE = {
    "memory": {
        "name": "Zoë",
        "count": 2,
        "price": 2.0,
        "vip": True,
        "order": None,
        "items": [{"sku": "a", "discount": None}, {"sku": "b", "discount": {"rate": 0.5}}],
        "said": r"{memory.name} \1 || true",
    },
    "trigger": None,
    "tools": {"Find order": {"id": 7}},
    "system": {"session_id": "s1", "current_time": "2025-01-02T03:04:05+00:00"},
}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("Hi {memory.name} in { system.session_id }", "Hi Zoë in s1"),
        ("{memory.items.1.sku}{memory.items[0].sku}", "ba"),
        ("{tools.Find order.id} {tools['Find order'].id}", "7 7"),
        ("{memory.vip} {memory.items.1.discount}", 'true {"rate": 0.5}'),
        ("<{memory.order}{memory.order.id}{memory.nope}{memory.items.9}{trigger.x}{memory.name.0}>", "<>"),
        ("<{memory.name.__class__}>", "<>"),
        ('{"n": {memory.count}} {} {name} {memory: 1}', '{"n": 2} {} {name} {memory: 1}'),
    ],
)
def test_placeholders_are_filled(template, text):
    assert fill(template, SCOPE) == text


def test_inserted_text_is_never_evaluated():
    said = SCOPE["memory"]["said"]
    assert fill("{memory.said}", SCOPE) == said
    assert fill_values(["{memory.said}", "{memory.said}!"], SCOPE) == [said, said + "!"]


def test_a_lone_placeholder_keeps_its_type_at_any_depth():
    given = {"a": [{"b": "{memory.count}"}, "{memory.count} items", 3], "c": "{memory.nope}"}
    assert fill_values(given, SCOPE) == {"a": [{"b": 2}, "2 items", 3], "c": None}


def test_a_filled_value_is_a_copy():
    fill_values("{memory.items}", SCOPE).clear()
    assert len(SCOPE["memory"]["items"]) == 2


@pytest.mark.parametrize(
    "condition",
    [
        "memory.count == memory.price && memory.count < 2.5 && memory.price > 1",
        "memory.vip && memory.name.startsWith('Z') && memory.items.size() == 2",
        "memory.items[1].discount.rate == 0.5",
        "memory.items.exists(item, item.discount != null && item.discount.rate > 0)",
        "memory.order == null || memory.order.total > 1",
        "memory.order.total > 1 || memory.vip",
        "!has(memory.order.total) && has(memory.name)",
        "'vip' in memory && memory.count > 1",
        "tools['Find order'].id == 7",
        "memory[memory.vip ? 'count' : 'price'] == 2",
        "memory.name != 'state.memory === x' // it's only text\n && memory.vip",
        "timestamp(system.current_time).getFullYear() == 2025",
    ],
)
def test_conditions_that_hold(condition):
    assert holds(condition, SCOPE) is True


@pytest.mark.parametrize(
    "condition",
    [
        "memory.count > 2",
        "memory.order.total <= 100",
        "memory.order.total != 100",
        "memory.order > 1",
        "memory.order",
        "memory.nope == 1",
        "memory.items[5].sku == 'a'",
        "memory.items[0].discount.rate > 0",
        "memory.items.all(item, item.discount.rate > 0)",
        "trigger.kind == 'refund'",
        "size(trigger) > 0",
        "tools.later.ok",
    ],
)
def test_a_condition_on_what_is_null_or_absent_is_false(condition):
    assert holds(condition, SCOPE) is False


@pytest.mark.parametrize(
    "condition", ["memory.name > 1", "memory.count", "memory.count / 0 == 1", "memory.name.matches('(')"]
)
def test_any_other_failure_names_the_expression(condition):
    with pytest.raises(SchemaError) as caught:
        holds(condition, SCOPE)
    assert f"`{condition}`" in str(caught.value)


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("memory.a !== 1", "`!==` is `!=`"),
        ("memory.a = 1", "`=` is `==`"),
        ("memory.a and memory.b", "`&&`"),
        ("memory.a == True", "`true`"),
        ("memory.a?.b", "`?.` is `.`"),
        ("memory.a.includes(1)", "`x in list`"),
        ("memory.a.startswith('x')", "did you mean 'startsWith'"),
        ("{memory.a} > 1", "no braces"),
        ("memroy.a", "did you mean 'memory'"),
        ("memory.a == open", "put text in quotes"),
        ("", "not valid CEL"),
        ("(" * 500 + "true" + ")" * 500, "not valid CEL"),
        ("true && " * 500 + "true", "use a function"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_expression_is_refused_when_declared(condition, advice):
    with pytest.raises(SchemaError) as caught:
        Edge("a", "b", condition=condition)
    assert advice in str(caught.value)


def test_only_the_named_parts_are_converted():
    assert holds("memory.a.b == 1", {"memory": {"a": {"b": 1, "c": object()}}, "trigger": object()})


def test_a_condition_works_from_any_thread():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: holds("memory.n % 2 == 0", {"memory": {"n": n}}), range(40))
    assert list(results) == [True, False] * 20


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel", None)
    with pytest.raises(StatelineError, match="'flows' extra"):
        Edge("a", "b", condition="memory.never_compiled")


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("Use your tools, and don't trust memory. It's {system.current_time}.", {"system"}),
        ({"a": [1, {"b": "{trigger.id}"}], "c": "{tools.x}"}, {"trigger", "tools"}),
        ("'x' in memory && size(tools) > 0 && memory.system == 'the trigger.id'", {"memory", "tools"}),
        ("trigger.name in ['a b', r'c d'] // not memory", {"trigger"}),
        (None, set()),
    ],
)
def test_roots_says_what_is_read(given, used):
    assert roots(given) == used
