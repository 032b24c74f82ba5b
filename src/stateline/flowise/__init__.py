"""State declared as in Flowise: by a table, by JavaScript, or by an exported flow."""

from stateline.flowise.code import state_from_code
from stateline.flowise.export import state_from_export
from stateline.flowise.node import StateNode
from stateline.flowise.table import state_from_table

__all__ = ["StateNode", "state_from_code", "state_from_export", "state_from_table"]
