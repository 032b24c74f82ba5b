"""Ordinary graphs, which know nothing of Stateline."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages

T = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add]
    value: Any


def chain(*nodes, state=State, saver=None, **options):
    """A graph that runs these functions, or pairs of a name and a node, one after the other."""
    nodes = [node if isinstance(node, tuple) else (node.__name__, node) for node in nodes]
    builder = StateGraph(state)
    for name, node in nodes:
        builder.add_node(name, node)
    for source, (target, _) in zip([START, *dict(nodes)], nodes, strict=False):
        builder.add_edge(source, target)
    return builder.compile(saver, **options)


def echo(state):
    return {"messages": [AIMessage(f"You said {state['messages'][-1].text}")]}


def say(text, **values):
    return {"messages": [HumanMessage(text)], **values}


def texts(values):
    return [message.text for message in values["messages"]]


class Calls:
    """Calls a graph by its blocking methods or by its async ones."""

    def __init__(self, blocking):
        self.blocking = blocking

    async def __call__(self, target, method, *args, **options):
        if self.blocking:
            return await asyncio.to_thread(getattr(target, method), *args, **options)
        return await getattr(target, f"a{method}")(*args, **options)

    async def history(self, graph, config=T, **options):
        if self.blocking:
            return list(graph.get_state_history(config, **options))
        return [each async for each in graph.aget_state_history(config, **options)]
