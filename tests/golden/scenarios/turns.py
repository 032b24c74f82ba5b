"""Turns that have the session to themselves: replies, tools, failures, triggers, handlers and compaction."""

from stateline import Compaction, ContextOverflowError, Event, ModelError
from stateline.testing import ToolCall
from tests.golden.shop import Mood
from tests.golden.world import TRUNCATE


async def plain_turns(w):
    agent = w.agent("Welcome.", "Hello, Ann.", "", ["It was", TRUNCATE])
    await w.see(agent.run(None, session_id="s", owner="ann"))
    await w.see(agent.run("Hi", session_id="s", memory={"name": "Ann"}, key="k"))
    await w.see(agent.run("Hi", session_id="s", memory={"name": "Ann"}, key="k"))
    await w.see(agent.run("Other words", session_id="s", key="k"))
    await w.see(agent.run("Too much", session_id="s", memory={"total": 5000}))
    await w.see(agent.run("Say nothing", session_id="s"))
    await w.see(agent.run("Go on", session_id="s", config={"instructions": "Be brief.", "history_limit": 2}))
    await w.see(agent.resume("s"))
    await w.see(agent.cancel("s"))


async def context_tools_in_order(w):
    calls = [ToolCall("charge", id="same"), ToolCall("charge", {"amount": 7}, id="same"), ToolCall("fetch")]
    agent = w.agent(["One moment.", *calls], ToolCall("charge"), "Done.", tools="charge fetch")
    await w.see(agent.run("Charge me", session_id="s"))


async def parallel_tools(w):
    calls = [ToolCall("look"), ToolCall("charge"), ToolCall("listen")]
    agent = w.agent(calls, "Done.", tools="look listen charge")
    turn = await w.start(agent, agent.run("All three", session_id="s"), until="look charge listen")
    w.effects.sort()  # The calls may begin in any order.
    for name in ("listen", "look", "charge"):
        async with w.next_commit(agent):
            w.release(name)
    await w.see(turn)


async def refused_calls(w):
    calls = [ToolCall("lok"), ToolCall("charge", {"amount": "x"}), ToolCall("charge", "{"), ToolCall("fetch")]
    agent = w.agent(calls, [ToolCall("look", ""), TRUNCATE], "Sorry.", tools="look charge fetch")
    await w.see(agent.run("Try", session_id="s", config={"disabled_tools": ["fetch"]}))


async def failing_tools(w):
    agent = w.agent(ToolCall("crash"), ToolCall("hang"), "Sorry.", tools="crash hang")
    await w.see(agent.run("Try", session_id="s"))


async def tool_results(w):
    update = {
        "result": {"ok": True},
        "memory": {"total": 4, "notes": ["a"]},
        "messages": [{"role": "user", "content": "From a tool."}],
        "config": {"instructions": "Hand over.", "disabled_tools": ["look"]},
    }
    error = {"result": "Half done.", "error": "No stock.", "memory": {"total": 1}}
    calls = [ToolCall("report", {"fields": fields}) for fields in (update, error)]
    await w.see(w.agent(*calls, "Done.", tools="report look").run("Report", session_id="s"))


async def dropped_changes(w):
    invalid = ToolCall("report", {"fields": {"result": "Ran.", "memory": {"total": 5000}}})
    calls = [ToolCall("charge", {"amount": 5000}), invalid, ToolCall("rename", {"name": "Tool"})]
    agent = w.agent(*calls, "Done.", tools="charge report rename")
    turn = await w.start(agent, agent.run("Change it", session_id="s"), until="rename")
    await agent.update_state("s", memory={"name": "Outside", "notes": ["outside"]})
    w.release("rename")
    await w.see(turn)


async def tool_disabled_in_mid_turn(w):
    agent = w.agent([ToolCall("charge"), ToolCall("fetch")], "Done.", tools="charge fetch")
    turn = await w.start(agent, agent.run("Both", session_id="s"), until="charge")
    await agent.update_state("s", config={"disabled_tools": ["fetch"]})
    w.release("charge")
    await w.see(turn)


async def failed_turn_resumed(w):
    agent = w.agent(ToolCall("charge"), ["It is", ModelError("Overloaded.")], "Done.", tools="charge")
    await w.see(agent.run("Charge me", session_id="s"))
    await w.see(agent.recover())
    await w.see(agent.resume("s"))


async def failed_turn_sent_again(w):
    agent = w.agent(ModelError("Down."), "Up.", ModelError("Down again."), "Next.")
    for text in ("first", "first", "first", "second", "third", "second"):
        await w.see(agent.run(text, session_id="s", key=text))


async def step_limit(w):
    agent = w.agent(ToolCall("look"), ToolCall("look"), "Enough.", tools="look", max_steps=2)
    await w.see(agent.run("Loop", session_id="s"))
    await w.see(agent.run("Stop", session_id="s"))


async def typed_output(w):
    agent = w.agent(
        ToolCall("look"), "Yes!", '{"happy": true}', "a", "b", "c", '{"happy": false}', tools="look"
    )
    await w.see(agent.run("Happy?", session_id="s", output=Mood))
    await w.see(agent.run("And now?", session_id="s", output=Mood))
    await w.see(agent.resume("s"))


async def triggers(w):
    agent = w.agent("Shipped.", "Let in.")
    errors = [ModelError("The guard is down.")]

    @agent.on(Event.TRIGGER)
    async def screen(event):
        await w.effect("screen", event.trigger_name)
        if event.trigger_name == "guarded" and errors:
            raise errors.pop()
        await agent.update_state("s", memory={"notes": [event.trigger_name]})
        return event.trigger_name != "spam"

    for _ in range(2):
        await w.see(agent.invoke("shipped", {"sessionId": "s", "parcel": 7}, key="delivery"))
    await w.see(agent.invoke("spam", "Buy now", session_id="s"))
    await w.see(agent.invoke("guarded", session_id="s"))
    await w.see(agent.resume("s"))


async def handlers_that_write(w):
    agent = w.agent(["Wait.", ToolCall("charge"), ToolCall("charge")], "Done.", "More.", tools="charge")

    async def add(event):
        await agent.update_state("s", memory={"total": 100}, author=type(event).__name__)

    for kind in (Event.INIT, Event.AI_MESSAGE, Event.TOOL_RESULT):
        agent.on(kind)(add)

    @agent.on(Event.TURN_END)
    async def follow_up(event):
        await w.see(agent.run("Anything else?", session_id="s"))

    await w.see(agent.run("Charge twice", session_id="s"))


async def order_of_events(w):
    agent = w.agent(ToolCall("crash"), ToolCall("charge"), "Done.", ModelError("Down."), tools="crash charge")

    async def hear(event):
        await w.effect(type(event).__name__, event.state.version if hasattr(event, "state") else None)

    for kind in Event:
        agent.on(kind)(hear)

    @agent.on(Event.TOOL_RESULT)
    async def reenter(event):
        await w.see(agent.run("From within the turn", session_id="s"))

    await w.see(agent.invoke("order", session_id="s"))
    await w.see(agent.run("Fail", session_id="s"))


async def streamed_turn(w):
    agent = w.agent(["One moment.", ToolCall("charge")], "All done.", tools="charge")
    w.results.append([type(event).__name__ async for event in agent.stream("Charge me", session_id="s")])


async def compaction(w):
    summaries = w.model("First summary.", ModelError("Down."), *["Later summary."] * 3)
    agent = w.agent(*["Noted."] * 5, compaction=Compaction(tokens=45, model=summaries))
    for number in range(5):
        await w.see(agent.run(f"Fact {number} is a long one, and takes up much room.", session_id="s"))


async def compaction_after_overflow(w):
    replies = [ToolCall("refund"), "Noted.", ContextOverflowError("Too long."), "Summary.", "Fits.", "Done."]
    agent = w.agent(*replies, tools="refund", compaction=Compaction(tokens=10_000))
    turn = await w.see(agent.run("Refund me", session_id="s"))
    await w.see(agent.run("A remark", session_id="s"))
    await w.see(agent.run("Another remark, which is far too long. " * 8, session_id="s"))
    await w.see(agent.approve("s", turn.pending[0].id))
