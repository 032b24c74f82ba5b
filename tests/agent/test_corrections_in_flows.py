"""However a message reached a flow, correcting it repeats no effect and takes no wrong way."""

import asyncio

import pytest

from stateline import Agent, Context, Edge, Event, Flow, Node, VoiceSession, tool
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate, until


class Shop:
    """A flow of the named steps in a row. `hold` waits at the gate, `ask` pauses and `pay` needs approval."""

    def __init__(self, *steps):
        self.gate, self.ran = Gate(), []
        tools = [
            tool(idempotent=True)(self.gate.hold),
            tool(self.skip),
            tool(name="look")(lambda: None),
            tool(name="check", idempotent=True, approval=True)(lambda: self.ran.append("check")),
            tool(name="ship")(lambda: self.ran.append("ship")),
            tool(name="pay", approval=True)(lambda: self.ran.append("pay")),
        ]
        nodes = [
            Node(name, "prompt", prompt=name, human_in_the_loop=name == "ask")
            if name in ("ask", "bye")
            else Node(name, "tool", tool_name=name)
            for name in steps
        ]
        edges = [Edge(*pair) for pair in zip(("start", *steps), steps, strict=False)]
        self.agent = Agent(
            model=FunctionModel(lambda request: request.instructions),
            tools=tools,
            flows=Flow("shop", [Node("start", "trigger"), *nodes], edges),
            store=":memory:",
        )
        self.voice = VoiceSession(self.agent, "s")

    def skip(self, ctx: Context) -> None:
        ctx.goto("bye")

    async def queued(self, id, **options):
        async def is_queued():
            head = await self.voice.session.ref.head()
            return id in str(head.doc["queue"])

        task = asyncio.create_task(self.voice.hear("words", message_id=id, **options))
        await until(is_queued)
        return task


async def test_correcting_words_that_steered_a_turn_repeats_no_tool():
    shop = Shop("hold", "ship", "bye")
    first = await shop.gate.after_starting(shop.voice.hear("Go"))
    second = await shop.queued("steering", on_busy="steer")
    shop.gate.opened.set()
    await asyncio.gather(first, second)
    turn = await shop.voice.correct("steering", "other words")
    assert (turn.response, shop.ran) == ("bye", ["ship"])


async def test_correcting_words_said_beside_an_approval_repeats_no_tool():
    shop = Shop("ship", "pay", "bye")
    [call] = (await shop.voice.hear("Go")).pending
    await shop.voice.hear("words", message_id="aside")
    await shop.agent.approve("s", call.id)
    turn = await shop.voice.correct("aside", "other words")
    assert (turn.response, turn.pending, shop.ran) == ("bye", [], ["ship", "pay"])


async def test_a_correction_of_unanswered_words_is_no_answer_to_a_later_question():
    shop = Shop("hold", "ask", "ship")
    first = await shop.gate.after_starting(shop.voice.hear("Go"))
    others = [await shop.queued("talked-over", on_busy="queue"), asyncio.create_task(shop.voice.hear("More"))]
    await first
    shop.gate.opened.set()
    assert [turn.status for turn in await asyncio.gather(*others)] == ["cancelled", "done"]
    turn = await shop.voice.correct("talked-over", "other words")
    assert (turn.state.node, shop.ran) == ("ask", [])


@pytest.mark.parametrize("by", ["tool", "handler"])
async def test_a_tool_node_that_is_passed_still_leads_where_its_goto_led(by):
    shop = Shop("skip" if by == "tool" else "look", "ship", "bye")
    if by == "handler":
        shop.agent.on(Event.TOOL_RESULT)(lambda event: shop.agent.update_state("s", goto="bye"))
    await shop.voice.hear("words", message_id="misheard")
    turn = await shop.voice.correct("misheard", "other words")
    assert (turn.response, shop.ran) == ("bye", [])


async def test_a_correction_that_waits_for_an_approval_repeats_no_tool():
    shop = Shop("check", "ship", "bye")
    await shop.agent.approve("s", (await shop.voice.hear("words", message_id="misheard")).pending[0].id)
    [call] = (await shop.voice.correct("misheard", "other words")).pending
    await shop.voice.hear("Still there?")
    assert (await shop.agent.approve("s", call.id)).response == "bye"
    assert shop.ran == ["check", "ship", "check"]

    await shop.agent.approve("s", (await shop.voice.hear("Another one")).pending[0].id)
    assert shop.ran[3:] == ["check", "ship"]


async def test_a_correction_that_is_talked_over_repeats_no_tool():
    shop = Shop("hold", "ship", "bye")
    shop.gate.opened.set()
    await shop.voice.hear("words", message_id="misheard")
    shop.gate.reached.clear()
    shop.gate.opened.clear()
    correction = await shop.gate.after_starting(shop.voice.correct("misheard", "other words"))
    barge_in = await shop.queued("barge-in")
    assert (await correction).status == "cancelled"
    assert ((await barge_in).response, shop.ran) == ("bye", ["ship"])


async def test_an_idempotent_node_runs_again_under_its_first_key(store):
    keys = []

    @tool(idempotent=True)
    def charge(ctx: Context):
        keys.append(ctx.idempotency_key)

    nodes = [Node("start", "trigger"), Node("pay", "tool", tool_name="charge")]
    flow = Flow("f", nodes, [Edge("start", "pay")])
    voice = VoiceSession(
        Agent(model=FunctionModel(lambda _: "Paid."), tools=[charge], flows=flow, store=store), "s"
    )
    await voice.hear("yes pay", message_id="m")
    await voice.correct("m", "yes pay it")
    await voice.correct("m", "Yes, pay it.")
    await voice.hear("Now the other bill")
    assert len(keys) == 4 and keys[0] == keys[1] == keys[2] != keys[3]


async def test_each_round_of_a_loop_is_matched_with_its_earlier_call():
    bank = {}

    @tool(idempotent=True)
    def read(ctx: Context):
        ctx.memory["due"] = next(m.text for m in ctx.state.messages if m.id == "m").split()

    @tool(idempotent=True)
    def pay(ctx: Context):
        bank.setdefault(ctx.idempotency_key, ctx.memory["due"].pop(0))

    nodes = [Node("start", "trigger"), *(Node(name, "tool", tool_name=name) for name in ("read", "pay"))]
    edges = [Edge("start", "read"), Edge("read", "pay"), Edge("pay", "pay", condition="size(memory.due) > 0")]
    agent = Agent(
        model=FunctionModel(str), tools=[read, pay], flows=Flow("f", nodes, edges), store=":memory:"
    )
    voice = VoiceSession(agent, "s")
    await voice.hear("gas rent", message_id="m")
    await voice.correct("m", "gas rent water")
    await voice.correct("m", "gas rent water phone")
    assert list(bank.values()) == ["gas", "rent", "water", "phone"]
