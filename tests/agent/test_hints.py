"""A newcomer's mistake gets an error or a log line that points to its cause."""

import inspect
import logging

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


async def test_approving_by_the_tools_name_is_told_the_calls_id(store):
    model = ScriptedModel([ToolCall("lend")])
    async with Agent(model=model, tools=[tool(lend, approval=True)], store=store) as agent:
        [call] = (await agent.run("Hi", session_id="s")).pending
        with pytest.raises(ConflictError, match=f"such as '{call.id}'"):
            await agent.approve("s", "lend")


def test_a_scope_used_as_a_generic_is_told_to_use_annotated():
    with pytest.raises(TypeError, match=r"Annotated\[int, PerOwner\]"):
        PerOwner[int]
