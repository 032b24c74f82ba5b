"""The tables and functions in Postgres, and the migrations that create them.

Each write is one function call, so the server never waits for a client while it holds a row lock.
"""

import functools
import hashlib
import itertools
import re
from typing import TYPE_CHECKING

from stateline.state.errors import StoreError
from stateline.stores.postgres.index import index_tables
from stateline.stores.postgres.rewriting import rewrite_functions
from stateline.stores.sql import INDEXES, pending_migrations
from stateline.stores.sql_backlog import ON_MOVE, TABLES

if TYPE_CHECKING:
    from stateline.stores.postgres.connection import Connection

# Sequential scans are off, because a plan that is cached while the tables are small is kept as they grow.
# The lock timeout ends a call that would go on waiting in the server after its client has given up.
_OPTIONS = """LANGUAGE plpgsql SET search_path = {schema}, pg_temp
    SET enable_seqscan = off SET lock_timeout = '2s'"""

# A write within a turn leaves `updated` as it is, so that no index changes. `token` identifies one append:
# a retry waits for the first try's row lock, is refused, and then finds the token and reports success.
_APPEND = f"""
CREATE FUNCTION {{s}}stateline_append(token bigint, writes json) RETURNS boolean {_OPTIONS} AS $$
DECLARE
    w record;
    moment float8;
BEGIN
    FOR w IN SELECT * FROM json_to_recordset(writes) AS _(
        id bigint, after bigint, upto bigint, waiting boolean, wake float8, tip text, records json,
        creates boolean, namespace text, session text, name text, parent bigint, base bigint,
        owner text, ttl float8, leases boolean, lease_by text, holder text, seconds float8)
    LOOP
        moment := date_part('epoch', clock_timestamp());
        IF w.creates THEN
            INSERT INTO branches (id, namespace, session, name, parent, base, owner, ttl,
                                  version, updated, waiting, first_token)
            VALUES (w.id, w.namespace, w.session, w.name, w.parent, w.base, w.owner, w.ttl,
                    w.base, 0, false, token);
        END IF;
        UPDATE branches SET
            version = w.upto, waiting = w.waiting, wake_at = moment + w.wake, tip = w.tip,
            updated = CASE WHEN holder = w.holder THEN updated ELSE moment END,
            last_token = token, holder = CASE WHEN w.leases THEN w.holder ELSE holder END,
            lease_until = CASE WHEN w.leases IS NULL THEN lease_until
                               WHEN w.holder IS NOT NULL THEN moment + w.seconds END
        WHERE id = w.id AND version = w.after
            AND (w.leases IS NULL OR holder IS NULL OR holder = w.lease_by OR lease_until <= moment);
        IF NOT FOUND THEN
            RAISE 'refused';
        END IF;
        WITH r AS (
            SELECT * FROM json_to_recordset(w.records)
            AS _(version bigint, has_messages boolean, body text, snapshot text, marks bigint[])
        ), marked AS (
            INSERT INTO marks SELECT w.id, unnest(r.marks), r.version FROM r
        )
        INSERT INTO commits
        SELECT w.id, r.version, token, r.has_messages, decode(r.body, 'hex'), decode(r.snapshot, 'hex')
        FROM r;
    END LOOP;
    RETURN true;
EXCEPTION WHEN raise_exception OR unique_violation OR foreign_key_violation THEN
    RETURN EXISTS (
        SELECT FROM json_to_recordset(writes) AS tried(id bigint, upto bigint)
        WHERE (SELECT token IN (first_token, last_token) FROM branches WHERE id = tried.id)
            OR (SELECT append_token = token FROM commits WHERE branch = tried.id AND version = tried.upto));
END $$"""

# This function returns NULL if none of the branches exists, as happens when an erasure is retried.
_ERASE = f"""
CREATE FUNCTION {{s}}stateline_erase(ids bigint[], versions bigint[]) RETURNS boolean {_OPTIONS} AS $$
DECLARE
    erased bigint;
BEGIN
    PERFORM FROM branches WHERE id = ANY (ids) ORDER BY id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    DELETE FROM branches WHERE id = ANY (ids) AND version = versions[array_position(ids, id)];
    GET DIAGNOSTICS erased = ROW_COUNT;
    IF erased < cardinality(ids) THEN
        RAISE 'refused';
    END IF;
    DELETE FROM commits WHERE branch = ANY (ids);
    DELETE FROM marks WHERE branch = ANY (ids);
    RETURN true;
EXCEPTION WHEN raise_exception OR foreign_key_violation THEN
    RETURN false;
END $$"""

_ON_MOVE = f"""
CREATE FUNCTION {{s}}stateline_moved() RETURNS trigger {_OPTIONS} AS $$
BEGIN
    {ON_MOVE};
    RETURN NULL;
END $$"""

# The lock waits for the appends in progress, so each commit is either made before this or heard after it.
# Its timeout is short, because new appends wait behind it.
_FOLLOW = f"""
CREATE FUNCTION {{s}}stateline_follow(text, text) RETURNS void {_OPTIONS.replace("2s", "200ms")} AS $$
BEGIN
    LOCK TABLE branches IN SHARE MODE;
    INSERT INTO followers VALUES ($1, $2) ON CONFLICT DO NOTHING;
END $$"""

_MIGRATIONS = [
    (
        "CREATE TABLE {s}stateline (format integer PRIMARY KEY)",
        "INSERT INTO {s}stateline VALUES (0)",
        """CREATE TABLE {s}branches (
            id bigint PRIMARY KEY, namespace text COLLATE "C" NOT NULL, session text COLLATE "C" NOT NULL,
            name text COLLATE "C" NOT NULL, parent bigint REFERENCES {s}branches, base bigint NOT NULL,
            owner text COLLATE "C", ttl float8, version bigint NOT NULL, updated float8 NOT NULL,
            waiting boolean NOT NULL, wake_at float8, holder text, lease_until float8,
            first_token bigint NOT NULL, last_token bigint, tip text)""",
        """CREATE TABLE {s}commits (
            branch bigint, version bigint, append_token bigint NOT NULL, has_messages boolean NOT NULL,
            body bytea NOT NULL, snapshot bytea, PRIMARY KEY (branch, version))""",
        """CREATE TABLE {s}marks (
            branch bigint, mark bigint, version bigint, PRIMARY KEY (branch, mark, version))""",
        *INDEXES,
        _APPEND,
        _ERASE,
    ),
    (
        "SET LOCAL lock_timeout = '200ms'",
        *TABLES,
        "ALTER TABLE {s}backlog ADD FOREIGN KEY (branch) REFERENCES {s}branches ON DELETE CASCADE",
        _ON_MOVE,
        """CREATE TRIGGER on_move AFTER UPDATE OF version ON {s}branches FOR EACH ROW
           WHEN (new.version > old.version) EXECUTE FUNCTION {s}stateline_moved()""",
        _FOLLOW,
        *index_tables(_OPTIONS),
        *rewrite_functions(_OPTIONS),
    ),
]
NEWEST_FORMAT = len(_MIGRATIONS)


@functools.lru_cache(512)
def dialect(sql: str, schema: str) -> str:
    numbers, quoted = itertools.count(1), '"' + schema.replace('"', '""') + '"'
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)  # Do this first: the schema may hold a "?".
    now = "date_part('epoch', statement_timestamp())"
    return sql.format(s=f"{quoted}.", schema=quoted, now=now, skip_locked="FOR UPDATE SKIP LOCKED")


def schema_key(schema: str) -> int:
    """Return the number that names the schema's advisory lock and its notification channel."""
    return int.from_bytes(hashlib.sha256(f"stateline {schema}".encode()).digest()[:7])


def prepare(db: "Connection", *, schema: str, location: str, create: bool, wanted: int = 1) -> None:
    """Check the schema's format and migrate it. After an error the caller closes `db`, which rolls back."""
    found = _read_format(db, schema)
    if not found and not create:
        raise StoreError(f"There is no Stateline database at {location}.")
    if not list(pending_migrations(found, wanted, _MIGRATIONS, location)):
        return
    db.execute(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s';"
        f" SELECT pg_advisory_xact_lock({schema_key(schema)})"
    )
    statements = list(pending_migrations(_read_format(db, schema), wanted, _MIGRATIONS, location))
    # IF NOT EXISTS would need the right to create schemas even where an administrator has made this one.
    if not db.fetch("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema]):
        statements.insert(0, "CREATE SCHEMA {schema}")
    db.execute(";".join(dialect(statement, schema) for statement in [*statements, "COMMIT"]))


def _read_format(db: "Connection", schema: str) -> int:
    if not db.fetch("SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'stateline'", [schema]):
        return 0
    return int(db.fetch(dialect("SELECT max(format) FROM {s}stateline", schema))[0][0] or 0)
