"""One LangGraph graph on `StatelineSaver` and on `SqliteSaver`, side by side."""

from dataclasses import replace

from benchmarks import turns
from benchmarks.contenders import CONTENDERS
from benchmarks.databases import Database
from benchmarks.workload import Json

TURNS = 300
# Both run in Stateline's own environment, so that they have the same LangGraph.
_THEIRS = replace(CONTENDERS["langgraph"], label="SqliteSaver", peer=False)
_OURS = replace(_THEIRS, label="StatelineSaver", driver="benchmarks.contenders.langgraph:OnStateline")


def measure(database: Database, shrink: int, rounds: int) -> Json:
    entries = {entry.label: entry for entry in (_OURS, _THEIRS)}
    return turns.measure(entries, database, max(TURNS // shrink, 2), rounds)
