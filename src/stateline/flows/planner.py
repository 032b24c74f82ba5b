"""The planner that walks an agent's flows. It is pure, like the state machine that it plugs into.

The flow's whole position is in the document, so a flow that was killed resumes at its node.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

from stateline.flows.graph import Graph
from stateline.flows.parts import Node
from stateline.state.messages import Message
from stateline.turns import calls
from stateline.turns.admission import end_turn
from stateline.turns.machine import ChatPlanner
from stateline.turns.records import Call, MadeCall, Position, Ready, Restart, Trigger, Waiting
from stateline.turns.steps import AskModel, Effect, Outcome, Rules, Step
from stateline.turns.work import Transition, Work


@dataclass(frozen=True)
class ChooseEdge(Effect):
    """Test the node's conditions, and then ask the model to choose among its prompt edges."""

    node: Node


@dataclass(frozen=True)
class PrepareCall(Effect):
    """Fill in the arguments of a tool node, and ask the model for those that the node leaves open."""

    counts = True
    node: Node


@dataclass(frozen=True)
class RecallCall(Effect):
    """Look up where a tool node's earlier call sent the flow, because the call must not be made again."""

    counts = True
    node: Node
    key: str


class FlowPlanner(ChatPlanner):
    """With no flows it only chats, but it still withdraws a call that an agent with flows left behind."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def next_step(self, work: Work, rules: Rules) -> Step:
        if not self.graph.nodes:
            return super().next_step(work, rules)
        turn, node, position = work.running, self.graph.nodes.get(work.node or ""), work.position
        if work.goto:
            # A handler that answers every move with a `goto` makes a loop in which no node runs.
            return _RepeatedGoto() if turn.steps_at_goto == turn.steps else Move(None)
        if not turn.route:
            return _Route()
        # The model is not offered a tool node's tool, with which it could bypass the flow's conditions.
        free_tools = (rules.tools.keys() - self.graph.node_tools).union(rules.client_tools(work))
        if turn.route == "aside" or not (node and position):
            return AskModel(tools=free_tools)
        if position.phase == "ran":
            return _NodeRan(node)
        if position.phase != "enter":
            return ChooseEdge(node)
        if node.type == "prompt":
            final = node.human_in_the_loop or not self.graph.edges(node.name)
            return AskModel(node.name, free_tools if node.tools is None else node.tools, final)
        if node.type != "tool":
            return _NodePassed(node)
        if (made := _already_made(work, node)) and not rules.tools[node.tool_name or ""].idempotent:
            return RecallCall(node, made[-1]["call"])
        return PrepareCall(node)

    def answered(self, t: Transition, asked: AskModel) -> None:
        if asked.node:
            self.ran(t, self.graph.nodes[asked.node], answered=asked.final)
        elif not (t.goto and self.graph.nodes):
            end_turn(t, "done")

    def pause(self, t: Transition) -> None:
        if t.node and t.running.route == "flow" and not t.calls:
            t.position = replace(_place(t, t.node, "paused"), already_made=None)

    def start_over(self, t: Transition) -> None:
        _clear_position(t)

    def refusal(self, work: Work, key: str, call: Call) -> str | None:
        """A node's approved call must not run without the steps that follow the node."""
        if not call.asked_in or key != _node_call(work):
            return None
        is_gone = self.graph.nodes and work.node not in self.graph.nodes
        return _moved_on(call) if work.goto or is_gone else None

    def ran(self, t: Transition, node: Node, *, answered: bool = False) -> None:
        """Go on after a node has done its work. `answered` says that the model gave the turn's answer."""
        if node.human_in_the_loop:
            t.position = replace(_place(t, node.name, "paused"), already_made=None)
            _rest(t, answered)
        elif self.graph.edges(node.name):
            _place(t, node.name, "leave")
        else:
            self.move(t, None, answered=answered)

    def move(self, t: Transition, target: str | None, *, answered: bool = False) -> None:
        """Enter the node that `goto` names, or else the target. With neither, the flow has ended."""
        if goto := t.doc.pop("goto", None):
            self._follow_goto(t, goto)
        elif target:
            _place(t, target, "enter")
        else:
            _clear_position(t)
            _rest(t, answered)

    def _follow_goto(self, t: Transition, goto: str) -> None:
        if goto not in self.graph.nodes:  # A process without these flows wrote it.
            t.warnings.append(f"goto names no node: {goto!r}")
            t.tx.note["dropped"] = {"paths": ["goto"], "why": f"There is no node {goto!r}."}
            return
        _withdraw_call(t)
        t.turn = turn = replace(t.running, steps_at_goto=t.running.steps)
        if turn.restart and not turn.route:  # The restart lists the calls that must not be made again.
            _restart(t, turn.restart)
        # A `goto` that was set before this turn's trigger came is not about it, and must not use its body.
        unrelated = turn.goto_at_start == goto or turn.route == "flow"
        _place(t, goto, "enter", None if unrelated else turn.trigger)
        _route_to_flow(t)


class _FlowOutcome(Outcome):
    def apply(self, t: Transition, rules: Rules) -> None:
        assert isinstance(rules.planner, FlowPlanner)
        t.tx.author = "flow"
        if self.counts:
            t.count_step()
        if not t.goto or isinstance(self, Move):  # A `goto` from outside wins over the step in flight.
            self._apply(t, rules, rules.planner)

    @abstractmethod
    def _apply(self, t: Transition, rules: Rules, planner: FlowPlanner) -> None: ...


@dataclass(eq=False, repr=False)
class Move(_FlowOutcome):
    target: str | None

    def _apply(self, t: Transition, rules: Rules, planner: FlowPlanner) -> None:
        planner.move(t, self.target)


@dataclass(eq=False, repr=False)
class _RepeatedGoto(Move):
    counts = True
    target: str | None = None


@dataclass(eq=False, repr=False)
class _NodeRan(_FlowOutcome):
    node: Node

    def _apply(self, t: Transition, rules: Rules, planner: FlowPlanner) -> None:
        planner.ran(t, self.node)


class _NodePassed(_NodeRan):
    """The flow entered a node that does nothing, such as a junction."""

    counts = True


class _Route(_FlowOutcome):
    """Decide where this turn's input takes the flow."""

    def _apply(self, t: Transition, rules: Rules, planner: FlowPlanner) -> None:
        turn, graph, nodes = t.running, planner.graph, planner.graph.nodes
        node, position = nodes.get(t.node or ""), t.position
        midway = node and position and position.phase != "paused"
        trigger_node = turn.trigger and nodes.get(turn.trigger.name)
        if node and node.type == "tool":
            has_open_call = _node_call(t) in t.calls
        else:
            has_open_call = any(not call.request for call in t.calls.values())
        if turn.restart:
            _restart(t, turn.restart)
        elif trigger_node and trigger_node.type == "trigger":
            _start(t, trigger_node, turn.trigger)
        elif turn.trigger or (has_open_call if midway else turn.decided):
            # For a trigger with no node, or talk beside an approval, the model answers and the flow stays.
            t.turn = replace(turn, route="aside")
            return
        elif node and not midway and graph.edges(node.name):
            _place(t, node.name, "leave")
        elif not midway:
            assert graph.entry
            _start(t, graph.entry)
        _route_to_flow(t)


@dataclass(eq=False, repr=False)
class CallPrepared(_FlowOutcome):
    counts = True
    node: Node
    message: Message
    invalid: str | None
    """What is wrong with the call's arguments."""
    denial: str | None = None

    def _apply(self, t: Transition, rules: Rules, planner: FlowPlanner) -> None:
        [(key, call)] = calls.new_calls(self.message)
        position = _called(t, self.node, key)
        if made := _already_made(t, self.node):
            # An idempotent tool is safe to repeat only under the same key. A loop's next round uses the next.
            call, t.tx.note["repeats"] = replace(call, repeats=made[0]["key"]), made[0]["key"]
            t.position = replace(
                position, already_made=[m for m in position.already_made or () if m != made[0]]
            )
        t.tx.add(self.message)
        t.put_call(key, replace(call, invalid=self.invalid, denial=self.denial))
        t.tx.note["called"] = {self.node.name: key}
        calls.advance(t, rules)


@dataclass(eq=False, repr=False)
class CallRecalled(_FlowOutcome):
    """Go on as after the earlier call, which includes any `goto` that it led to."""

    counts = True
    node: Node
    key: str
    goto: str | None

    def _apply(self, t: Transition, rules: Rules, planner: FlowPlanner) -> None:
        _called(t, self.node, self.key)
        if self.goto:
            t.doc["goto"] = self.goto


def _place(
    t: Transition,
    node: str,
    phase: Literal["enter", "ran", "leave", "paused"],
    trigger: Trigger | None = None,
) -> Position:
    position = t.position or Position(phase=phase)
    t.doc["node"] = node
    t.position = position = replace(position, phase=phase, trigger=trigger or position.trigger)
    return position


def _start(t: Transition, node: Node, trigger: Trigger | None = None) -> None:
    _clear_position(t)
    _place(t, node.name, "ran" if node.human_in_the_loop else "leave", trigger)


def _restart(t: Transition, restart: Restart) -> None:
    t.doc["node"], t.position = restart.node, restart.position


def _called(t: Transition, node: Node, key: str) -> Position:
    position = _place(t, node.name, "ran")
    t.position = position = replace(position, calls={**(position.calls or {}), node.name: key})
    return position


def _route_to_flow(t: Transition) -> None:
    if not t.running.route:
        t.tx.note["heard"] = t.node  # The node that took the input. A `Restart` can return to this commit.
    t.turn = replace(t.running, route="flow")


def _rest(t: Transition, answered: bool) -> None:
    """The flow has ended or paused. The turn ends too, unless the model has yet to give the typed answer."""
    turn = t.running
    if not answered and (turn.output or turn.wants_text):
        t.turn = replace(turn, route="aside")
    elif not t.goto:
        end_turn(t, "done")


def _clear_position(t: Transition) -> None:
    """Make the next input start the flow over."""
    _withdraw_call(t)
    t.doc.pop("node", None)
    t.position = None


def _withdraw_call(t: Transition) -> None:
    """Deny the current node's call. If it were approved later, it would run without the steps after it."""
    call = t.calls.get(key := _node_call(t) or "")
    if isinstance(call, Waiting):
        calls.abandon(t, key, "the flow moved on")
    elif isinstance(call, Ready):  # Its decision is in the queue, and the turn of that decision closes it.
        t.put_call(key, replace(call, denial=_moved_on(call)))


def _moved_on(call: Call) -> str:
    what = "The tool ran, but its answer was not acted on" if call.questions else "The call was not run"
    return f"{what}, because the flow moved on."


def _node_call(work: Work) -> str | None:
    """The key of the latest call of the tool node at which the flow stands."""
    return (position.calls or {}).get(work.node or "") if (position := work.position) else None


def _already_made(work: Work, node: Node) -> list[MadeCall]:
    made = position.already_made if (position := work.position) else None
    return [call for call in made or () if call["node"] == node.name]
