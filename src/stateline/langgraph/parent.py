"""What a parent graph puts in its node's config. LangGraph has no public names for these."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig

from stateline.langgraph.parts import Part

# By the one part of a task's scratchpad that can be referred to weakly, so that they go with the task.
_counters: WeakKeyDictionary[object, dict[object, Iterator[int]]] = WeakKeyDictionary()


class Parent:
    def __init__(self, config: RunnableConfig) -> None:
        given = config.get("configurable", {})
        scratchpad = given.get("__pregel_scratchpad")
        self._stream: Any = given.get("__pregel_stream")
        self._handlers: list[Any] = getattr(config.get("callbacks"), "handlers", [])
        self.ns: tuple[str, ...] = tuple(given["checkpoint_ns"].split("|")) if scratchpad else ()
        self.task = f"{self.ns}{_call_number(scratchpad)}" if scratchpad else None
        """The same each time that the node runs again. None if there is no parent."""
        self.context = given["__pregel_runtime"].context if scratchpad else None
        self.modes: Collection[str] = self._stream.modes if self._stream else ()
        """The stream modes that it wants of its subgraphs."""

    def forward(self, part: Part) -> None:
        mode, data = part
        if mode not in self.modes:
            return
        self._stream((self.ns, mode, data))
        for handler in self._handlers if mode == "messages" else ():
            if isinstance(seen := getattr(handler, "seen", None), set):
                seen.add(data[0].id)  # Or it would stream the message again, from the node's output.


def _call_number(scratchpad: Any) -> int:
    """Which call of an agent's graph this is, within one attempt at the node."""
    # LangGraph's count of subgraphs runs on through a retry. Only its count of interrupts is made anew.
    attempts = _counters.setdefault(scratchpad.get_null_resume, {})
    return next(attempts.setdefault(scratchpad.interrupt_counter, itertools.count()))
