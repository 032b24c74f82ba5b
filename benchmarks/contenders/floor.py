"""The least that a durable turn can cost: four commits, each a log row and a compare-and-set of the head."""

import json
import sqlite3
from typing import Any

from benchmarks import workload
from benchmarks.contenders.base import Contender, is_postgres
from benchmarks.workload import Json


class Floor(Contender):
    def __init__(self, location: str) -> None:
        self.heads: dict[str, tuple[int, Json]] = {}
        if is_postgres(location):
            import psycopg

            self.db: Any = psycopg.connect(location, autocommit=True)
            self.placeholder = "%s"
        else:
            self.db = sqlite3.connect(location, isolation_level=None)
            self.placeholder = "?"
            self.sql("PRAGMA journal_mode = WAL")
            self.sql("PRAGMA synchronous = FULL")
        self.sql(
            "CREATE TABLE IF NOT EXISTS heads (id TEXT PRIMARY KEY, version INT, memory TEXT, base TEXT)"
        )
        self.sql(
            "CREATE TABLE IF NOT EXISTS log (id TEXT, version INT, body TEXT, PRIMARY KEY (id, version))"
        )

    def sql(self, statement: str, *values: object) -> Any:
        return self.db.execute(statement.replace("?", self.placeholder), values)

    async def create(self, session: str) -> None:
        memory = workload.first_memory()
        self.sql("INSERT INTO heads VALUES (?, 0, ?, NULL)", session, json.dumps(memory))
        self.heads[session] = 0, memory

    async def turn(self, session: str, turn: int) -> None:
        call = {"id": f"call_{turn}", "name": "lookup", "arguments": {"turn": turn}}
        self.commit(session, {"role": "user", "content": workload.question(turn)})
        self.commit(session, {"role": "assistant", "call": call})
        memory = workload.changed(self.heads[session][1], turn)
        self.commit(session, {"role": "tool", "id": call["id"], "content": workload.lookup(turn)}, memory)
        self.commit(session, {"role": "assistant", "content": workload.reply(turn)})

    def commit(self, session: str, message: Json, memory: Json | None = None) -> None:
        version, old = self.heads[session]
        self.sql("BEGIN")
        moved = self.sql(
            "UPDATE heads SET version = ?, memory = COALESCE(?, memory) WHERE id = ? AND version = ?",
            version + 1,
            memory and json.dumps(memory),
            session,
            version,
        )
        assert moved.rowcount == 1, "The floor has one writer."
        self.sql("INSERT INTO log VALUES (?, ?, ?)", session, version + 1, json.dumps(message))
        self.sql("COMMIT")
        self.heads[session] = version + 1, memory or old

    async def read(self, session: str) -> tuple[list[Json], Json]:
        [(memory,)] = self.sql("SELECT memory FROM heads WHERE id = ?", session).fetchall()
        rows = self.sql("SELECT body FROM log WHERE id = ? ORDER BY version", session).fetchall()
        return [json.loads(body) for (body,) in rows], json.loads(memory)

    def text(self, message: Json) -> str:
        return message.get("content", "")

    async def fork(self, session: str, name: str) -> None:
        self.sql("INSERT INTO heads SELECT ?, version, NULL, id FROM heads WHERE id = ?", name, session)

    async def close(self) -> None:
        self.db.close()
