"""A newcomer's mistake gets an error or a log line that points to its cause."""

import functools
import inspect
import logging
import sys

import pytest

from stateline import Agent, ConflictError, Event, PerOwner, SchemaError, tool
from stateline.testing import ScriptedModel, ToolCall


def lend():
    return {}["Dune"]


async def lend_later():
    return {}["Dune"]


def place(function):
    return f"(in {function.__name__}, {__file__}:{inspect.getsourcelines(function)[1] + 1})"


@pytest.mark.parametrize("level", [logging.WARNING, logging.DEBUG])
@pytest.mark.parametrize("function", [lend, lend_later])
@pytest.mark.parametrize("timeout", [None, 60])
async def test_the_log_says_where_a_tool_raised(store, caplog, function, level, timeout):
    caplog.set_level(level, "stateline")
    model = ScriptedModel([ToolCall(function.__name__), "Sorry."])
    async with Agent(model=model, tools=[tool(function, timeout=timeout)], store=store) as agent:
        await agent.run("Hi", session_id="s")
    assert caplog.messages == [f"Session 's': KeyError: 'Dune' {place(function)}"]
    assert ("Traceback" in caplog.text) == (level == logging.DEBUG)


async def test_the_log_says_where_a_timers_handler_raised(store, caplog):
    def screen(event):
        return event.name

    async with Agent(model=ScriptedModel([]), store=store) as agent:
        agent.on(Event.TRIGGER)(screen)
        await (await agent.sessions.create("s")).schedule("due", after=0)
        assert await agent.recover() == []
    assert caplog.messages[-1].endswith(place(screen))


@pytest.mark.parametrize(
    ("kind", "guardrail", "wanted"),
    [("input", lambda text: None, "ctx, text"), ("call", lambda ctx, name: None, "ctx, name, arguments")],
)
def test_a_guardrail_with_the_wrong_parameters_is_refused_when_it_is_declared(kind, guardrail, wanted):
    with pytest.raises(SchemaError, match=f"must take \\({wanted}\\)"):
        Agent(model=ScriptedModel([]), store=":memory:").guardrail(kind)(guardrail)


async def test_a_guardrail_is_judged_by_its_own_parameters_and_not_by_those_of_what_it_wraps(store):
    def shout(text):
        return text.upper()

    async with Agent(model=ScriptedModel(["Hi"]), store=store) as agent:
        agent.guardrail("output")(functools.wraps(shout)(lambda ctx, text: shout(text)))
        assert (await agent.run("Hello")).response == "HI"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from Python 3.14.")
async def test_a_guardrail_may_name_a_type_that_is_imported_only_for_type_checking(store):
    def shout(ctx: Context, text: str):  # noqa: F821
        return text.upper()

    async with Agent(model=ScriptedModel(["Hi"]), store=store) as agent:
        agent.guardrail("output")(shout)
        assert (await agent.run("Hello")).response == "HI"


async def test_approving_by_the_tools_name_is_told_the_calls_id(store):
    model = ScriptedModel([ToolCall("lend")])
    async with Agent(model=model, tools=[tool(lend, approval=True)], store=store) as agent:
        [call] = (await agent.run("Hi", session_id="s")).pending
        with pytest.raises(ConflictError, match=f"such as '{call.id}'"):
            await agent.approve("s", "lend")


def test_a_scope_used_as_a_generic_is_told_to_use_annotated():
    with pytest.raises(TypeError, match=r"Annotated\[int, PerOwner\]"):
        PerOwner[int]
