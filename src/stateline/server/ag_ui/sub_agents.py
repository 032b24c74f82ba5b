"""The AG-UI events of sub-agents. Their messages belong to no thread, so those go as custom events."""

from collections.abc import Collection, Iterator

from ag_ui import core as ag

from stateline.runtime.turn import SubAgentEvent, ToolFinished, ToolStarted
from stateline.server.progress import name_and_data
from stateline.server.view import OPERATOR_VIEW


class SubAgentRuns:
    """A sub-agent's run has the id of its call."""

    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        """The names of the agent's own sub-agents. Those further down are known by their first event."""
        self._open: list[str] = []

    def events(self, event: object, parent: str | None = None) -> Iterator[ag.BaseEvent]:
        """Follow an event of the agent's turn, or with `parent`, of that sub-agent's."""
        if isinstance(event, SubAgentEvent):
            yield from self._start(event.call_id, event.tool, parent)
            if not isinstance(event.event, SubAgentEvent):
                name, data = name_and_data(event.event, OPERATOR_VIEW)
                yield ag.CustomEvent(name=name, value=data, subagent_run_id=event.call_id)
            yield from self.events(event.event, event.call_id)
        elif isinstance(event, ToolStarted) and not parent and event.tool in self._tools:
            yield from self._start(event.call_id, event.tool, None)
        elif isinstance(event, ToolFinished) and event.call_id in self._open:
            self._open.remove(event.call_id)
            if event.error is None:
                yield ag.SubagentFinishedEvent(subagent_run_id=event.call_id, result=event.result)
            else:
                yield ag.SubagentErrorEvent(subagent_run_id=event.call_id, message=event.error)

    def _start(self, id: str, tool: str, parent: str | None) -> Iterator[ag.BaseEvent]:
        if id not in self._open:
            self._open.append(id)
            yield ag.SubagentStartedEvent(subagent_run_id=id, name=tool, parent_subagent_run_id=parent)

    def suspend(self) -> Iterator[ag.BaseEvent]:
        """End the runs whose calls have no result yet, innermost first."""
        while self._open:
            outcome = ag.SubagentFinishedSuspendedOutcome()
            yield ag.SubagentFinishedEvent(subagent_run_id=self._open.pop(), outcome=outcome)
