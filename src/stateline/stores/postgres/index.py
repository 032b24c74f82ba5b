"""The search index on Postgres: a table of entries, and a GIN index over their terms.

It indexes an array and not a `tsvector`, which holds at most 1 MB and so could not take every message.
Each write locks the namespace's row of `indexes` first, so writes to one index take turns.
"""

import json
from collections.abc import Callable, Sequence

from stateline.stores.backlog import Backlog
from stateline.stores.index import (
    FOLLOWER,
    INDEXES_TABLE,
    IS_FOLLOWED,
    VALUES,
    IndexChange,
    SearchIndex,
    queue,
)
from stateline.stores.sql_backlog import Run

_RANDOM = "(random() * 1e15)::bigint"
_LISTED = "SELECT json_array_elements_text(?::json)::bigint"
_TERMS = """string_to_array(terms COLLATE "C", ' ')"""

_MATCHES = f"""
DECLARE
    every text[] := string_to_array(split_part(pattern, '|', 1), ' ');
    either text[] := string_to_array(split_part(pattern, '|', 2), ' ');
BEGIN
    IF either = ARRAY[]::text[] THEN
        RETURN QUERY SELECT id FROM entries WHERE {_TERMS} @> every ORDER BY id + 0 DESC LIMIT most;
    ELSIF every = ARRAY[]::text[] THEN
        RETURN QUERY SELECT id FROM entries WHERE {_TERMS} && either ORDER BY id + 0 DESC LIMIT most;
    ELSE
        RETURN QUERY SELECT id FROM entries WHERE {_TERMS} @> every AND {_TERMS} && either
        ORDER BY id + 0 DESC LIMIT most;
    END IF;
END"""

_UNINDEX = f"""
BEGIN
    PERFORM FROM indexes WHERE namespace = space FOR UPDATE;
    IF FOUND THEN
        WITH gone AS (DELETE FROM entries WHERE branch = ANY (ids) RETURNING slot, length)
        UPDATE indexes SET messages = messages - (SELECT count(*) FROM gone WHERE slot <> {VALUES}),
                           words = words - (SELECT coalesce(sum(length), 0) FROM gone)
        WHERE namespace = space;
    END IF;
END"""

# A lag that an append or an erasure has locked is passed over, so that this cannot deadlock with them.
# Appends wait for the lags that this has locked, so it is given few at a time.
_APPLY = f"""
DECLARE
    c record;
    message_count bigint := 0;
    word_count bigint := 0;
BEGIN
    PERFORM FROM indexes WHERE namespace = space AND ready FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR c IN SELECT * FROM json_to_recordset(changes) AS _(
        branch bigint, delivered bigint, upto bigint, cleared bigint[], entries json, requeues_forks boolean)
    LOOP
        PERFORM FROM backlog WHERE branch = c.branch AND follower = '{FOLLOWER}' AND delivered = c.delivered
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        DELETE FROM backlog WHERE branch = c.branch AND follower = '{FOLLOWER}' AND newest <= c.upto;
        IF NOT FOUND THEN
            UPDATE backlog SET delivered = c.upto WHERE branch = c.branch AND follower = '{FOLLOWER}';
        END IF;
        IF c.requeues_forks THEN
            {queue(_RANDOM, "parent = c.branch FOR KEY SHARE", "")};
        END IF;
        IF c.delivered < 0 THEN
            c.cleared := ARRAY(SELECT slot FROM entries WHERE branch = c.branch);
        END IF;
        WITH gone AS (DELETE FROM entries WHERE branch = c.branch AND slot = ANY (c.cleared) RETURNING *)
        SELECT message_count - count(*) FILTER (WHERE slot <> {VALUES}), word_count - coalesce(sum(length), 0)
        INTO message_count, word_count FROM gone;
        WITH added AS (
            INSERT INTO entries (branch, slot, version, time, length, guarded, counts, terms)
            SELECT c.branch, slot, version, time, length, guarded, decode(counts, 'hex'), terms
            FROM json_to_recordset(c.entries) AS _(
                slot bigint, version bigint, time float8, length integer, guarded boolean,
                counts text, terms text)
            RETURNING slot, length)
        SELECT message_count + count(*) FILTER (WHERE slot <> {VALUES}), word_count + coalesce(sum(length), 0)
        INTO message_count, word_count FROM added;
    END LOOP;
    UPDATE indexes SET messages = messages + message_count, words = words + word_count
    WHERE namespace = space;
END"""


def index_tables(options: str) -> list[str]:
    """The index's part of the migration to format 2. `options` are those that every function has."""
    functions = {
        "stateline_matches(pattern text, most bigint) RETURNS SETOF bigint STABLE": _MATCHES,
        "stateline_unindex(space text, ids bigint[]) RETURNS void": _UNINDEX,
        "stateline_index(space text, changes json) RETURNS void": _APPLY,
        "stateline_erased() RETURNS trigger": (
            "BEGIN PERFORM stateline_unindex(old.namespace, ARRAY[old.id]); RETURN NULL; END"
        ),
        "stateline_queue() RETURNS trigger": (
            f"BEGIN {queue(_RANDOM, f'id = new.id AND {IS_FOLLOWED}', '')}; RETURN NULL; END"
        ),
    }
    return [
        f"CREATE TABLE {{s}}{INDEXES_TABLE}",
        # With another collation than the branches have, a trigger could not use the primary key.
        'ALTER TABLE {s}indexes ALTER namespace TYPE text COLLATE "C"',
        """CREATE TABLE {s}entries (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, branch bigint NOT NULL, slot bigint NOT NULL,
            version bigint NOT NULL, time float8 NOT NULL, length integer NOT NULL, guarded boolean NOT NULL,
            counts bytea NOT NULL, terms text NOT NULL, UNIQUE (branch, slot))""",
        # Each search reads the whole list of pending insertions, so keep that short.
        f"""CREATE INDEX entries_by_term ON {{s}}entries USING gin ({_TERMS})
            WITH (gin_pending_list_limit = 512)""",
        *(f"CREATE FUNCTION {{s}}{head} {options} AS $$ {body} $$" for head, body in functions.items()),
        """CREATE TRIGGER on_erase AFTER DELETE ON {s}branches
           FOR EACH ROW EXECUTE FUNCTION {s}stateline_erased()""",
        """CREATE TRIGGER on_claim AFTER UPDATE OF owner ON {s}branches
           FOR EACH ROW EXECUTE FUNCTION {s}stateline_queue()""",
        # A fork may have no commit of its own.
        """CREATE TRIGGER on_fork AFTER INSERT ON {s}branches
           FOR EACH ROW WHEN (new.parent IS NOT NULL) EXECUTE FUNCTION {s}stateline_queue()""",
    ]


class PostgresIndex(SearchIndex):
    _AMONG, _IDS = "= ANY (ARRAY({}))", _LISTED
    _MATCHING = "SELECT {s}stateline_matches(?, ?)"
    _QUEUE = queue(_RANDOM, f"id = ANY (ARRAY({_LISTED})) FOR KEY SHARE")

    def __init__(self, query: Run, backlog: Backlog, upgrade: Callable[[], None]) -> None:
        super().__init__(query, query, backlog)
        self._upgrade = upgrade

    def apply(self, namespace: str, changes: Sequence[IndexChange]) -> None:
        encoded = [
            change._asdict() | {"entries": [e._asdict() | {"counts": e.counts.hex()} for e in change.entries]}
            for change in changes
        ]
        self._change("SELECT {s}stateline_index(?, ?::json)", (namespace, json.dumps(encoded)))

    def purge(self) -> None:
        """Erasure deletes the entries, and Postgres's own vacuum does the rest."""

    def _exists(self) -> bool:
        return bool(self._query("SELECT 1 FROM {s}stateline WHERE format >= 2", ()))

    def _create(self) -> None:
        self._upgrade()

    def _clear_dropped(self, namespace: str, branches: Sequence[int]) -> None:
        sql = f"""SELECT {{s}}stateline_unindex(namespace, ARRAY({_LISTED})) FROM (
                  SELECT namespace FROM {{s}}indexes WHERE namespace = ? AND NOT ready FOR UPDATE) AS _"""
        self._change(sql, (json.dumps(branches), namespace))

    def _pattern(self, every: Sequence[str], some: Sequence[str]) -> str:
        return f"{' '.join(every)}|{' '.join(some)}"
