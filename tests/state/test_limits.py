from typing import Any

import pytest

from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.messages import as_message
from tests.state.memory import Memory, model_of


@pytest.fixture(params=[None, model_of(Any, None)], ids=["free", "model"])
def memory(request):
    return Memory(request.param)


def nested(depth, wrap):
    value = '"[\\'
    for _ in range(depth):
        value = wrap(value)
    return value


def draft_with(memory, value):
    return memory.schema.model(x=value) if memory.schema.declared else {"x": value}


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"[": value}])
def test_nesting_is_allowed_up_to_the_limit(memory, wrap):
    deepest = nested(limits.DEPTH - 1, wrap)
    assert memory.update(x=deepest) == {"x": deepest}
    for value in (wrap(deepest), nested(5000, wrap)):
        with pytest.raises(StateValidationError, match="nested more than 64"):
            memory.update(x=value)
        with pytest.raises(StateValidationError, match="nested more than 64"):
            memory.set(draft_with(memory, value))


def test_a_value_that_contains_itself_is_refused(memory):
    loop = {}
    loop["a"] = loop["b"] = loop
    with pytest.raises(StateValidationError, match="contains itself"):
        memory.update(x=loop)
    with pytest.raises(StateValidationError, match="contains itself"):
        memory.set(draft_with(memory, loop))


def test_a_memory_that_is_too_large_is_refused(memory):
    with pytest.raises(StateValidationError, match="limit of 16 MiB"):
        memory.update(x="a" * limits.MEMORY_BYTES)


def test_a_list_that_cannot_fit_is_refused_before_its_items_are_read(memory):
    with pytest.raises(StateValidationError, match="memory.x: .*limit of 16 MiB"):
        memory.update(x=[object()] * (limits.MEMORY_BYTES // 2 + 1))


def test_a_number_that_could_not_be_read_back_is_refused(memory):
    for write in (lambda x: memory.update(x=x), lambda x: memory.set(draft_with(memory, x))):
        with pytest.raises(StateValidationError, match="memory"):
            write(10**5000)


@pytest.mark.parametrize("wrap", [str, lambda text: [text]])
def test_a_message_that_is_too_large_is_refused(wrap):
    with pytest.raises(StateValidationError, match="limit of 16 MiB"):
        as_message({"role": "user", "content": wrap("a" * (limits.MESSAGE_BYTES + 1))})


@pytest.mark.parametrize("value", ["", "a" * 257, "a\nb", "a\0", "\ud800", 7], ids=repr)
def test_an_id_is_one_short_line_of_text(value):
    assert limits.check_id("é" * 256, "id") == "é" * 256
    with pytest.raises(StateValidationError, match="id: must"):
        limits.check_id(value, "id")
