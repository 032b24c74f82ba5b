"""Test an agent without a provider, and a store against its contract."""

from stateline.state.messages import ToolCall
from stateline.testing.models import FunctionModel, ScriptedModel
from stateline.testing.store_contract import StoreContract

__all__ = ["FunctionModel", "ScriptedModel", "StoreContract", "ToolCall"]
