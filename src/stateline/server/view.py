"""Views filter a session for a caller. Everything that a route says about a session passes through one."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from stateline.log.commit import Commit
from stateline.runtime.turn import ToolFinished, ToolStarted, Turn
from stateline.server.paths import MemoryPaths
from stateline.sessions.state import State
from stateline.state.changes import Change
from stateline.state.messages import Message
from stateline.state.scopes import PerApp
from stateline.state.shown import shown_message, shown_result
from stateline.state.values import Json, plain
from stateline.turns.work import Pending, tool_path

_HARMLESS_NOTES = ("ended", "queued", "rewound", "scope")


class View:
    """The operator's view, which hides nothing."""

    def memory(self, state: State[Any]) -> Json:
        return plain(state.memory, ("memory",))

    def state(self, state: State[Any]) -> Json:
        return state.to_json() | {"pending": [self.pending(call) for call in state.pending]}

    def commit(self, commit: Commit) -> Json:
        return commit.to_json()

    def pending(self, call: Pending) -> Json:
        return call.to_json()

    def message(self, message: Message) -> Message | None:
        return message

    def result(self, tool: str | None, text: str, *, failed: bool = True) -> str:
        return text

    def tool_event(self, event: ToolStarted | ToolFinished) -> Json:
        return vars(event)

    def turn(self, turn: Turn[Any]) -> Json:
        state = self.state(replace(turn.state, messages=[]))
        del state["messages"]  # Leave out the transcript, so that replies do not grow with the conversation.
        return turn.to_json() | {"state": state, "pending": state["pending"]}


class UserView(View):
    """The view of every end user: the conversation and the visible parts of the memory."""

    def __init__(
        self, visible: MemoryPaths, filled_tools: Collection[str] = (), approvable: Collection[str] = ()
    ) -> None:
        self.visible, self._approvable = visible, approvable
        self._filled_tools = filled_tools
        """The tools whose arguments a flow fills from the state. Their arguments are hidden."""

    def memory(self, state: State[Any]) -> Json:
        return self.visible.pick(super().memory(state))

    def state(self, state: State[Any]) -> Json:
        shown = replace(
            state,
            memory=self.memory(state),
            messages=self.messages(state.messages),
            config={},
            metadata={},
            goto=None,
            node=None,
            timers=[],
        )
        return super().state(shown)

    def commit(self, commit: Commit) -> Json:
        if commit.scope == PerApp.kind:  # It may have come from another owner's session.
            commit = replace(commit, author="", turn=None)
        return replace(
            commit,
            changes=[shown for change in commit.changes if (shown := self.change(change))],
            messages=self.messages(commit.messages),
            key=None,
            note={name: commit.note[name] for name in _HARMLESS_NOTES if name in commit.note},
        ).to_json()

    def change(self, change: Change) -> Change | None:
        root, path = change.path[0], change.path[1:]
        if root != "memory":
            return None
        if self.visible.covers(path):
            return change
        if self.visible.leads_to(path) and change.op != "append":
            return change._replace(value=self.visible.pick(change.value, path))
        return None

    def pending(self, call: Pending) -> Json:
        if call.via and not (call.kind == "approval" and tool_path(call.via, call.tool) in self._approvable):
            # Show only that the sub-agent waits.
            call = replace(call, tool=call.via[0], arguments={}, via=())
        if not (call.from_user or call.from_client):
            call = replace(call, question=None, answer_schema=None)
        return (replace(call, arguments={}) if call.tool in self._filled_tools else call).to_json()

    def result(self, tool: str | None, text: str, *, failed: bool = True) -> str:
        return shown_result(text, failed, tool in self._filled_tools)

    def tool_event(self, event: ToolStarted | ToolFinished) -> Json:
        if isinstance(event, ToolFinished):
            error = event.error and self.result(event.tool, event.error)
            result = self.result(event.tool, event.result, failed=event.error is not None)
            return vars(replace(event, result=result, error=error))
        return vars(replace(event, arguments={}) if event.tool in self._filled_tools else event)

    def turn(self, turn: Turn[Any]) -> Json:
        return super().turn(replace(turn, messages=self.messages(turn.messages)))

    def messages(self, messages: list[Any]) -> list[Any]:
        """Drop instructions, metadata and the model's reasoning. Removals pass unchanged."""
        shown = (self.message(each) if isinstance(each, Message) else each for each in messages)
        return [each for each in shown if each is not None]

    def message(self, message: Message) -> Message | None:
        return shown_message(message, self._filled_tools)


OPERATOR_VIEW = View()
