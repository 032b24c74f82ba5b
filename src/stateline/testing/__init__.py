"""Test an agent without a provider or on stored sessions, and a store against its contracts."""

from stateline.state.messages import ToolCall
from stateline.testing.backlog_contract import BacklogContract
from stateline.testing.claim_contract import ClaimContract
from stateline.testing.models import FunctionModel, ScriptedModel
from stateline.testing.replaying import replay
from stateline.testing.replaying.report import ReplayedCall, ReplayedTurn, ReplayReport, TurnOutcome
from stateline.testing.rewrite_contract import RewriteContract
from stateline.testing.store_contract import StoreContract

__all__ = [
    "BacklogContract",
    "ClaimContract",
    "FunctionModel",
    "ReplayReport",
    "ReplayedCall",
    "ReplayedTurn",
    "RewriteContract",
    "ScriptedModel",
    "StoreContract",
    "ToolCall",
    "TurnOutcome",
    "replay",
]
