import threading

import pytest

from stateline.models.base import Model, Reply, Request, Usage
from stateline.state.errors import ModelError
from stateline.state.messages import Message
from stateline.testing import FunctionModel, ScriptedModel, ToolCall

REQUEST = Request([Message("user", "hello")])
ONE = Usage(requests=1)


async def ask(model):
    return [piece async for piece in model.stream(REQUEST)]


async def test_text_streams_word_by_word_and_joins_exactly():
    model = ScriptedModel([" One  two\nthree ", ""])
    assert isinstance(model, Model)
    assert await ask(model) == [" ", "One  ", "two\n", "three ", Reply(usage=ONE)]
    assert await ask(model) == [Reply(usage=ONE)]
    assert model.requests == [REQUEST, REQUEST]


async def test_a_reply_may_mix_text_calls_and_details():
    call = ToolCall("find", {"id": 7})
    model = ScriptedModel([call, ["Wait.", call, Reply([call], Usage(3, 4), opaque="why", truncated=True)]])
    assert await ask(model) == [Reply((call,), ONE)]
    assert await ask(model) == ["Wait.", Reply((call, call), Usage(3, 4, requests=1), "why", True)]


async def test_a_call_too_many_fails_clearly():
    model = ScriptedModel("a lone text is one reply")
    await ask(model)
    with pytest.raises(AssertionError, match="no reply left for call 2.*'hello'"):
        await ask(model)


async def test_an_exception_is_raised_in_its_place():
    model = ScriptedModel([ModelError("down"), ["half", ModelError("broken")]])
    with pytest.raises(ModelError, match="down"):
        await ask(model)
    stream = model.stream(REQUEST)
    assert await anext(stream) == "half"
    with pytest.raises(ModelError, match="broken"):
        await anext(stream)


async def test_what_is_not_a_reply_is_refused():
    with pytest.raises(TypeError, match="A reply is"):
        ScriptedModel([{"content": "hi"}])
    with pytest.raises(TypeError, match="not None"):
        await ask(FunctionModel(lambda request: None))


async def test_a_function_gets_the_request_itself_and_may_block():
    seen = []

    def blocking(request):
        seen.append((request is REQUEST, threading.current_thread() is threading.main_thread()))
        return "ok"

    async def waiting(request):
        return blocking(request)

    assert await ask(FunctionModel(blocking)) == await ask(FunctionModel(waiting)) == ["ok", Reply(usage=ONE)]
    assert seen == [(True, False), (True, True)]
