"""Test an agent without a provider, and a store against its contracts."""

from stateline.state.messages import ToolCall
from stateline.testing.backlog_contract import BacklogContract
from stateline.testing.claim_contract import ClaimContract
from stateline.testing.models import FunctionModel, ScriptedModel
from stateline.testing.store_contract import StoreContract

__all__ = ["BacklogContract", "ClaimContract", "FunctionModel", "ScriptedModel", "StoreContract", "ToolCall"]
