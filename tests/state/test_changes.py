import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateline.state.changes import Change, apply, diff
from stateline.state.values import same

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
scalars = st.sampled_from([None, 0, 1, 1.0, True, False, "", "a", "x" * 300, "x" * 301])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from("ab0"), inner),
    max_leaves=10,
)


def text(value):
    return json.dumps(value, sort_keys=True)


def assert_diff_leads_there(old, new):
    before = text([old, new])
    changes = list(diff(old, new))
    stored = [Change(op, tuple(path), value) for op, path, value in json.loads(json.dumps(changes))]
    assert text(apply(old, changes)) == text(apply(old, stored)) == text(new)
    assert text([old, new]) == before
    assert (not changes) == same(old, new) == (text(old) == text(new))


@seeded
@given(values, values)
def test_applying_a_diff_gives_its_target_with_types_kept(old, new):
    assert_diff_leads_there(old, new)


@seeded
@given(st.lists(scalars, max_size=30), st.integers(0, 9), st.integers(0, 12), st.lists(values, max_size=2))
def test_applying_a_diff_gives_a_list_that_was_cut_and_extended(old, start, count, more):
    assert_diff_leads_there({"a": old}, {"a": old[:start] + old[start + count :] + more})


def test_types_count_and_the_order_of_keys_does_not():
    assert len(list(diff({"a": [1, 1]}, {"a": [True, 1.0]}))) == 2
    assert list(diff({"a": 1, "b": 2}, {"b": 2, "a": 1})) == []


ITEMS = [{"id": number, "text": f"{number:0100}"} for number in range(600)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ITEMS[:500], ITEMS[:501]),
        (ITEMS[:500], ITEMS[1:501]),
        (ITEMS[:500], ITEMS[12:512]),
        (ITEMS, ITEMS[:-1]),
        (ITEMS, ITEMS[:7] + ITEMS[8:]),
        (ITEMS, [*ITEMS[:7], {**ITEMS[7], "id": -1}, *ITEMS[8:]]),
        (ITEMS, []),
        ([ITEMS, *range(10)], [ITEMS, *range(10, 20)]),
        ("x" * 50_000, "x" * 50_001),
    ],
    ids=["append", "slide", "slide far", "pop", "remove", "edit", "clear", "beside a large item", "text"],
)
def test_a_small_edit_of_a_large_value_is_stored_small(old, new):
    assert len(json.dumps(list(diff(old, new)))) < 2500
    assert_diff_leads_there(old, new)


def test_apply_shares_what_did_not_change_and_never_edits_a_change():
    old, changes = {"kept": [1]}, [Change("set", ("a",), [1]), Change("append", ("a",), [2])]
    new = apply(old, changes)
    assert new["kept"] is old["kept"]
    assert (new["a"], changes[0].value) == ([1, 2], [1])
