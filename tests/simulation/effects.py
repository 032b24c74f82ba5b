"""The effects, as `runtime/effects.py` performs them. Each is a generator that returns an outcome."""

from stateline.flows.planner import CallPrepared, ChooseEdge, Move, PrepareCall
from stateline.state.errors import ModelError
from stateline.state.messages import Message
from stateline.turns.outcomes import (
    AdmitSteering,
    ApprovalChecked,
    CallRefused,
    ModelReplied,
    ToolReturned,
    TriggerScreened,
)
from stateline.turns.records import wait_id
from stateline.turns.steps import AskModel, CheckApproval, GiveUp, RunTool, ScreenTrigger
from tests.simulation import shop
from tests.simulation.journal import Run


def perform(driver, effect):
    world, random = driver.world, driver.world.random
    match effect:
        case RunTool(key):
            return (yield from _run_tool(driver, key))
        case AskModel():
            return (yield from _ask_model(driver, effect))
        case CheckApproval(key) if world.fails():
            return CallRefused(key, "The call was not run, because its approval rule raised.")
        case CheckApproval(key):
            return ApprovalChecked(key, shop.is_large(driver.work.calls[key].arguments))
        case ScreenTrigger():
            return TriggerScreened(
                random.random() < 0.8, world.new_id("message"), driver.work.running.trigger.body
            )
        case ChooseEdge(node):
            yield from _admit_steering(driver)
            return Move(random.choice([edge.target for edge in world.graph.edges(node.name)] or [None]))
        case PrepareCall(node):
            yield from _admit_steering(driver)
            return CallPrepared(node, shop.calling(random, world.new_id("reply"), [node.tool_name]), None)
        case GiveUp():
            raise ModelError("Too many workers stopped.")
    raise NotImplementedError(effect)


def _ask_model(driver, asked):
    world, id = driver.world, driver.world.new_id("reply")
    driver.partial_reply = Message("assistant", "Do", id=id, interrupted=True)
    yield
    if world.fails():
        world.note(driver.process.name, "model error")
        raise ModelError("The provider is down.")
    invalid = {f"{id}.0": "the amount is wrong"} if world.fails() else {}
    return ModelReplied(asked, shop.reply(world.random, id, may_call=world.fault_rate > 0), invalid)


def _run_tool(driver, key):
    world, head, call = driver.world, driver.head, driver.work.calls[key]
    driver.started.add(key)
    yield
    id, tool = wait_id(key, call.questions + 1), shop.TOOLS[call.tool]
    world.journal.runs.setdefault(id, []).append(Run(driver.branch, call, call.repeats or id, head.version))
    world.note(driver.process.name, "tool run", (call.tool, id))
    yield "after an effect"
    output = shop.output(world.random, id, tool, head.doc["memory"], world.graph.nodes)
    asks = tool.answer_schema is not None and not call.questions
    return ToolReturned(key, shop.question(world.random, output) if asks else output, call.questions)


def _admit_steering(driver):
    if driver.work.steering:
        driver.outcomes.append(AdmitSteering())
        yield lambda: not driver.outcomes
