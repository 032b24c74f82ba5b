"""Stateline: a runtime for LLM agents whose state can be trusted."""

from typing import TYPE_CHECKING

from stateline.agent.agent import Agent
from stateline.agent.roles import Role
from stateline.blocking import iter_sync, run_sync
from stateline.finding.search import Hit
from stateline.finding.usage import PricedUsage
from stateline.flows import Edge, Flow, Node
from stateline.log.commit import Commit
from stateline.models.base import Model, Usage
from stateline.prompts.compaction import Compaction
from stateline.runtime.events import (
    AIMessageEvent,
    ErrorEvent,
    Event,
    InitEvent,
    StateChangedEvent,
    ToolResultEvent,
    TriggerEvent,
    TurnEndEvent,
)
from stateline.runtime.guardrails import Blocked
from stateline.runtime.turn import (
    ReasoningDelta,
    RoleChanged,
    SubAgentEvent,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Turn,
)
from stateline.sessions.deliveries import Delivery
from stateline.sessions.draft import Draft
from stateline.sessions.session import Session
from stateline.sessions.sessions import Sessions
from stateline.sessions.shared import SharedMemory
from stateline.sessions.state import State
from stateline.state.errors import (
    ConflictError,
    ContextOverflowError,
    EncryptionKeyError,
    ModelError,
    SchemaError,
    SessionBusyError,
    SessionExistsError,
    SessionNotFoundError,
    StatelineError,
    StateValidationError,
    StoreError,
)
from stateline.state.lazy import lazily
from stateline.state.messages import Message, RemoveMessage
from stateline.state.reducers import Add, Append, Reducer, Replace
from stateline.state.scopes import PerApp, PerOwner
from stateline.state.values import DELETE
from stateline.stores import Store
from stateline.tools.context import Context
from stateline.tools.tool import Tool, ToolResult, tool
from stateline.tools.waiting import Wait
from stateline.turns.timers import Timer
from stateline.turns.work import Pending

if TYPE_CHECKING:
    from stateline.agent.executor import ToolExecutor, ToolResponse
    from stateline.agent.voice import VoiceSession
    from stateline.state_manager import StateManager
    from stateline.tools.recall import recall
else:
    __getattr__ = lazily(
        __name__,
        StateManager="state_manager",
        ToolExecutor="agent.executor",
        ToolResponse="agent.executor",
        VoiceSession="agent.voice",
        recall="tools.recall",
    )

__all__ = [
    "DELETE",
    "AIMessageEvent",
    "Add",
    "Agent",
    "Append",
    "Blocked",
    "Commit",
    "Compaction",
    "ConflictError",
    "Context",
    "ContextOverflowError",
    "Delivery",
    "Draft",
    "Edge",
    "EncryptionKeyError",
    "ErrorEvent",
    "Event",
    "Flow",
    "Hit",
    "InitEvent",
    "Message",
    "Model",
    "ModelError",
    "Node",
    "Pending",
    "PerApp",
    "PerOwner",
    "PricedUsage",
    "ReasoningDelta",
    "Reducer",
    "RemoveMessage",
    "Replace",
    "Role",
    "RoleChanged",
    "SchemaError",
    "Session",
    "SessionBusyError",
    "SessionExistsError",
    "SessionNotFoundError",
    "Sessions",
    "SharedMemory",
    "State",
    "StateChangedEvent",
    "StateManager",
    "StateValidationError",
    "StatelineError",
    "Store",
    "StoreError",
    "SubAgentEvent",
    "TextDelta",
    "Timer",
    "Tool",
    "ToolExecutor",
    "ToolFinished",
    "ToolResponse",
    "ToolResult",
    "ToolResultEvent",
    "ToolStarted",
    "TriggerEvent",
    "Turn",
    "TurnEndEvent",
    "Usage",
    "VoiceSession",
    "Wait",
    "iter_sync",
    "recall",
    "run_sync",
    "tool",
]
