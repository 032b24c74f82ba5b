"""The events of a running turn as JSON, for a stream of server-sent events or of AG-UI."""

from stateline.log.commit import Commit
from stateline.runtime.turn import (
    Progress,
    ReasoningDelta,
    RoleChanged,
    SubAgentEvent,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from stateline.server.view import View
from stateline.state.values import Json


def name_and_data(event: Progress, view: View) -> tuple[str, Json]:
    match event:
        case TextDelta():
            return "text_delta", vars(event)
        case ReasoningDelta():
            return "reasoning_delta", vars(event)
        case ToolStarted():
            return "tool_started", view.tool_event(event)
        case ToolFinished():
            return "tool_finished", view.tool_event(event)
        case Commit():
            return "commit", view.commit(event)
        case RoleChanged():
            return "role_changed", vars(event)
        case SubAgentEvent():
            name, data = name_and_data(event.event, view)
            return "sub_agent", {"call_id": event.call_id, "tool": event.tool, "event": name, "data": data}
