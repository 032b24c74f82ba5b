"""Who runs the support turn, and with what settings. Importing this imports none of them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    label: str
    driver: str
    """The module and class of its `Contender`."""
    imports: str
    """What a program imports to do this job."""
    note: str
    peer: bool = True
    commit: str | None = None
    """Run Stateline as it was at this commit, in place of the working tree."""
    experimental: bool = False
    """Try a turn first, and skip the contender on a database where that fails."""
    forks: bool = True
    stores_memory: bool = True
    options: dict[str, Any] = field(default_factory=dict)
    crash_options: dict[str, Any] = field(default_factory=dict)
    """Added for the safety tests."""
    shared_driver: str | None = None
    """If its sessions can share state, a `Contender` whose `count` is shared by one user's sessions."""


_LANGGRAPH = "import langgraph.graph, langgraph.prebuilt, langgraph.checkpoint.sqlite"

CONTENDERS = {
    "stateline": Entry(
        "Stateline",
        "benchmarks.contenders.stateline:Stateline",
        "from stateline import Agent",
        "Defaults, with a pydantic schema that validates each write. Stores every version. "
        "The safety tests shorten its lease from 30 to 3 seconds.",
        peer=False,
        crash_options={"lease_seconds": 3},
        shared_driver="benchmarks.contenders.stateline_shared:StatelineShared",
    ),
    "encrypted": Entry(
        "Stateline, encrypted",
        "benchmarks.contenders.stateline:Stateline",
        "from stateline import Agent; import cryptography.hazmat.primitives.ciphers.aead",
        "Stateline with one key in `encryption_keys`.",
        peer=False,
        options={"encryption_keys": ["slk1_" + "A" * 43]},
    ),
    "first-release": Entry(
        "First release",
        "benchmarks.contenders.stateline:Stateline",
        "from stateline import Agent",
        "Stateline at commit da6b9c8, with the same settings and today's dependencies. It is not a peer.",
        peer=False,
        commit="da6b9c8",
    ),
    "floor": Entry(
        "Floor",
        "benchmarks.contenders.floor:Floor",
        "import json, sqlite3",
        "The bare driver making four commits. No loop, model, validation or earlier versions of the memory.",
        peer=False,
    ),
    "langgraph": Entry(
        "LangGraph",
        "benchmarks.contenders.langgraph:LangGraph",
        _LANGGRAPH,
        "`SqliteSaver` or `PostgresSaver`, with reducers on messages and memory. Its default durability "
        "writes each step in the background, and all before the turn returns. Does not validate the state.",
        shared_driver="benchmarks.contenders.langgraph:SharedLangGraph",
    ),
    "langgraph-delta": Entry(
        "LangGraph Delta",
        "benchmarks.contenders.langgraph:LangGraph",
        _LANGGRAPH,
        "LangGraph with `DeltaChannel` (beta) on messages, so that a step does not store the history again.",
        options={"channel": "delta"},
    ),
    "langgraph-transcript": Entry(
        "LangGraph Transcript",
        "benchmarks.contenders.langgraph:LangGraph",
        _LANGGRAPH,
        "LangGraph with `TranscriptChannel` (beta) on messages, which stores each message once.",
        experimental=True,
        options={"channel": "transcript"},
    ),
    "pydantic-ai": Entry(
        "pydantic-ai",
        "benchmarks.contenders.pydantic_ai:PydanticAI",
        "import pydantic_ai, pydantic_ai_harness.conversation_store",
        "`SqliteConversationStore` on one open connection in WAL mode, or `PostgresConversationStore` on a "
        "pool. Saves once, after the turn, and stores no memory. The conversation stays in memory, so a turn "
        "does not load it. After a kill the message is sent again.",
        stores_memory=False,
    ),
    "openai-agents": Entry(
        "OpenAI Agents",
        "benchmarks.contenders.openai_agents:OpenAIAgents",
        "from agents import Agent, Runner, SQLiteSession",
        "`SQLiteSession` or `SQLAlchemySession`, tracing off. Stores no memory and no versions. Only "
        "`AdvancedSQLiteSession`, which is not measured, can branch. After a kill the message is sent again.",
        forks=False,
        stores_memory=False,
    ),
    "adk": Entry(
        "Google ADK",
        "benchmarks.contenders.adk:ADK",
        "import google.adk.agents.llm_agent, google.adk.runners, google.adk.sessions.sqlite_session_service",
        "`SqliteSessionService` or `DatabaseSessionService`. Stores events with the state's changed keys, "
        "unvalidated, and has no fork. It is resumable in the safety tests only, since that adds events.",
        forks=False,
        crash_options={"resumable": True},
        shared_driver="benchmarks.contenders.adk:SharedADK",
    ),
    "burr": Entry(
        "Burr",
        "benchmarks.contenders.burr:Burr",
        "import burr.core, burr.core.persistence",
        "`SQLitePersister` in WAL mode, or `PostgreSQLPersister`. Stores the whole state after each action, "
        "unvalidated. The application stays in memory, so a turn does not see other processes' writes.",
    ),
}
