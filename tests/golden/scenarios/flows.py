"""Flows."""

from stateline import Edge, Event, Flow, ModelError, Node
from stateline.testing import ToolCall
from tests.golden.shop import Mood, chain, checkout, refunds, say, use
from tests.golden.world import PAUSE


async def flow_with_conditions(w):
    flow = chain(
        use("charge", amount="{trigger.amount}"),
        Node("sort", "junction"),
        say("small", "Say {tools.charge} in {system.session_id}."),
        extra=[say("large"), say("lost"), Node("leap", "jump", target="large")],
        edges=[
            Edge("sort", "lost", condition="'charge' in unsaved || has(tools.charge.error)"),
            Edge("sort", "leap", condition=lambda state: state.memory.total > 100),
        ],
    )
    agent = w.agent("Small.", "Large.", "Lost.", "Aside.", tools="charge look", flows=flow)
    for amount in (5, 500, 5000):
        await w.see(agent.invoke("start", {"amount": amount}, session_id="s"))
    await w.see(agent.invoke("no_such_node", session_id="s"))


async def flow_with_a_broken_condition(w):
    edges = [Edge("start", "large", condition="trigger.amount > 1")]
    agent = w.agent("Small.", flows=chain(say("small"), extra=[say("large")], edges=edges))
    await w.see(agent.invoke("start", {"amount": "many"}, session_id="s"))
    await agent.update_state("s", goto="small")
    await w.see(agent.resume("s"))


async def flow_with_prompt_edges(w):
    nodes = [Node("start", "trigger"), Node("rename", "tool", tool_name="rename", prompt="Ask."), say("bye")]
    edges = [Edge("start", "rename", prompt="They give a name."), Edge("rename", "bye")]
    replies = ["neither", '{"next": "rename"}', "{}", '{"name": "Ann"}', "Bye.", '{"next": "none of these"}']
    agent = w.agent(*replies, tools="rename", flows=Flow("shop", nodes, edges))
    await w.see(agent.run("I am Ann", session_id="s"))
    await w.see(agent.run("Nothing", session_id="s"))


async def flow_with_a_human_in_the_loop(w):
    flow = chain(say("ask", human_in_the_loop=True), use("charge", amount=5), say("bye", tools=[]))
    replies = [ToolCall("charge"), ToolCall("look"), "Sure?", "Aside.", ModelError("Down."), "Bye.", "Sure?"]
    agent = w.agent(*replies, tools="charge look", flows=flow)
    await w.see(agent.run("Buy", session_id="s"))
    await w.see(agent.invoke("no_such_node", session_id="s"))
    await w.see(agent.run("Yes", session_id="s"))
    await w.see(agent.run("Hello?", session_id="s"))
    await w.see(agent.run("Buy again", session_id="s"))


async def flow_with_typed_output(w):
    ends_in_a_reply = w.agent("Hello.", '{"happy": true}', flows=chain(say("hello"), say("rate")))
    await w.see(ends_in_a_reply.run("Happy?", session_id="s", output=Mood))
    ends_in_a_tool = w.agent('{"happy": false}', tools="look", flows=chain(use("look")))
    await w.see(ends_in_a_tool.run("And now?", session_id="s", output=Mood))


async def flow_reaches_the_step_limit(w):
    flow = chain(use("look"), Node("again", "junction"), edges=[Edge("again", "look")])
    await w.see(w.agent(tools="look", flows=flow, max_steps=3).run("Loop", session_id="s"))


async def goto_from_a_tool(w):
    flow = chain(use("route", node="{trigger.to}"), say("usual"), extra=[say("special")])
    agent = w.agent("Special.", "Usual.", tools="route", flows=flow)
    for node in ("special", "no_such_node"):
        await w.see(agent.invoke("start", {"to": node}, session_id="s"))


async def goto_from_outside(w):
    flow = chain(use("route", node="usual"), say("usual"), extra=[say("special", "Say {trigger.word}.")])
    agent = w.agent(
        "In a tool.", [PAUSE, "Idle."], "In a reply.", "Over a trigger.", tools="route", flows=flow
    )
    turn = await w.start(agent, agent.invoke("start", {"word": "one"}, session_id="s"), until="route")
    await agent.update_state("s", goto="special")
    w.release("route")
    await w.see(turn)
    await agent.update_state("s", goto="usual")
    turn = await w.start(agent, agent.resume("s"), until="model")
    await agent.update_state("s", goto="special")
    w.release("model")
    await w.see(turn)
    await agent.update_state("s", goto="special")
    await w.see(agent.invoke("start", {"word": "two"}, session_id="s"))


async def goto_from_a_handler(w):
    agent = w.agent(
        "Special.", "Usual.", flows=chain(say("usual"), extra=[say("special", "Say {trigger.word}.")])
    )

    @agent.on(Event.TRIGGER)
    async def redirect(event):
        await agent.update_state("s", goto="special")

    await w.see(agent.invoke("other", {"word": "one"}, session_id="s"))
    await w.agent().update_state("s", goto="no_such_node")
    await w.see(agent.run("Go on", session_id="s"))


async def approval_at_a_tool_node(w):
    agent = w.agent("Aside.", "Bye.", "Denied.", **refunds())
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    await w.see(agent.run("Any news?", session_id="s"))
    await w.see(agent.approve("s", call.id))
    [call] = (await w.see(agent.run("Once more", session_id="s"))).pending
    await w.see(agent.deny("s", call.id))


async def approval_at_a_prompt_node(w):
    agent = w.agent(
        ToolCall("refund"),
        "Aside.",
        "Refunded.",
        "Bye.",
        tools="refund",
        flows=chain(say("help"), say("bye")),
    )
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    await w.see(agent.run("Any news?", session_id="s"))
    await w.see(agent.approve("s", call.id))


async def flow_leaves_an_approval(w):
    agent = w.agent("By resume.", "By approval.", **refunds())
    await w.see(agent.run("Refund me", session_id="s"))
    await w.see(agent.invoke("alarm", session_id="s"))
    await w.see(agent.run("Refund me", session_id="s"))
    await agent.update_state("s", goto="help")
    await w.see(agent.resume("s"))
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    await agent.update_state("s", goto="help")
    await w.see(agent.approve("s", call.id))


async def flow_leaves_a_queued_decision(w):
    agent = w.agent([PAUSE, "Aside."], "Help.", "Not refunded.", **refunds())
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    turn = await w.start(agent, agent.run("Any news?", session_id="s"), until="model")
    decision = await w.send(agent, agent.approve("s", call.id))
    await agent.update_state("s", goto="help")
    w.release("model")
    await w.see(turn)
    await w.see(decision)


async def flow_loses_its_node(w):
    [call] = (await w.see(w.agent(**refunds()).run("Refund me", session_id="s"))).pending
    agent = w.agent("Not refunded.", "Hello.", tools="refund", flows=chain(say("hello")))
    await w.see(agent.approve("s", call.id))
    await w.see(agent.run("Hi", session_id="s"))


async def flow_steered_and_cancelled(w):
    flow = chain(use("look"), use("rename"), say("bye"))
    agent = w.agent('{"name": "Ann"}', "Bye.", tools="look rename", flows=flow)
    first = await w.start(agent, agent.run("Rename me", session_id="s"), until="look")
    second = await w.send(agent, agent.run("To Ann", session_id="s", on_busy="steer"))
    await w.proceed("look", until="rename")
    await w.see(agent.cancel("s"))
    await w.see(first)
    await w.see(second)
    await w.see(agent.run("Go on", session_id="s"))


async def flow_killed_after_each_commit(w):
    for version in range(2, 13):
        agent, session = w.agent(**checkout()), f"s{version:02}"
        await w.kill_after(version, agent, agent.run("Buy", session_id=session))
        await w.see(w.survivor("Bye.", **checkout()).resume(session))


async def flow_taken_over_by_a_message(w):
    agent = w.agent(**checkout())
    await w.start(agent, agent.run("Buy", session_id="s"), until="fetch")
    await w.kill(agent)
    await w.see(w.survivor("Bye.", **checkout()).run("Hello?", session_id="s"))
