"""Rewriting on Postgres, and the trigger by which an encrypted database refuses plain text."""

from collections.abc import Sequence

from stateline.stores.index import IS_FOLLOWED, queue
from stateline.stores.sql import UNSEALED

UNSEALED_STATE = "SL001"

# Locking a row also holds up a fork of it. A retry finds its own `token` in the commits, and reports success.
_REWRITE = f"""
DECLARE
    w record;
BEGIN
    PERFORM FROM branches WHERE id = ANY (ARRAY(SELECT id FROM json_to_recordset(rewrites) AS _(id bigint)))
    ORDER BY id FOR UPDATE;
    FOR w IN SELECT * FROM json_to_recordset(rewrites)
        AS _(id bigint, version bigint, children bigint, versions bigint[], records json)
    LOOP
        PERFORM FROM branches WHERE id = w.id AND version = w.version
            AND (w.children IS NULL OR w.children = (SELECT count(*) FROM branches WHERE parent = w.id));
        IF NOT FOUND THEN
            RAISE 'refused';
        END IF;
        DELETE FROM marks WHERE branch = w.id AND version = ANY (w.versions);
        WITH r AS (
            SELECT * FROM json_to_recordset(w.records)
            AS _(version bigint, has_messages boolean, body text, snapshot text, marks bigint[])
        ), marked AS (
            INSERT INTO marks SELECT w.id, unnest(r.marks), r.version FROM r
        )
        UPDATE commits c
        SET has_messages = r.has_messages, body = decode(r.body, 'hex'), snapshot = decode(r.snapshot, 'hex')
        FROM r WHERE c.branch = w.id AND c.version = r.version AND c.version = ANY (w.versions);
        PERFORM stateline_unindex(namespace, ARRAY[id]) FROM branches WHERE id = w.id;
        {queue("(random() * 1e15)::bigint", f"id = w.id AND {IS_FOLLOWED.replace('new.', 'b.')}", "")};
    END LOOP;
    IF NOT stateline_append(token, writes) THEN
        RAISE 'refused';
    END IF;
    RETURN true;
EXCEPTION WHEN raise_exception THEN
    RETURN EXISTS (
        SELECT FROM json_to_recordset(writes) AS tried(id bigint, upto bigint)
        WHERE (SELECT append_token = token FROM commits WHERE branch = tried.id AND version = tried.upto));
END"""


def rewrite_functions(options: str) -> list[str]:
    """This module's part of the migration to format 2. `options` are those that every function has."""
    functions = {
        "stateline_rewrite(token bigint, rewrites json, writes json) RETURNS boolean": _REWRITE,
        "stateline_unsealed() RETURNS trigger": (
            f"BEGIN RAISE '{UNSEALED}' USING ERRCODE = '{UNSEALED_STATE}'; END"
        ),
    }
    return [f"CREATE FUNCTION {{s}}{head} {options} AS $$ {body} $$" for head, body in functions.items()]


def accept_only(start: bytes, but: Sequence[bytes]) -> str:
    """The lock waits for the appends in progress. Its timeout is short, because new ones wait behind it."""
    tests = (f"substr(new.body, 1, {len(b)}) = decode('{b.hex()}', 'hex')" for b in (start, *but))
    return f"""
        BEGIN; SET LOCAL lock_timeout = '200ms'; LOCK TABLE {{s}}commits IN SHARE ROW EXCLUSIVE MODE;
        DROP TRIGGER IF EXISTS sealed_only ON {{s}}commits;
        CREATE TRIGGER sealed_only BEFORE INSERT ON {{s}}commits
        FOR EACH ROW WHEN (NOT {" OR ".join(tests)}) EXECUTE FUNCTION {{s}}stateline_unsealed();
        COMMIT"""
