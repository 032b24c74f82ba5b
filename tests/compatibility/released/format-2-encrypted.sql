SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA released_sample;
CREATE FUNCTION released_sample.stateline_append(token bigint, writes json) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$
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
END $$;
CREATE FUNCTION released_sample.stateline_erase(ids bigint[], versions bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$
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
END $$;
CREATE FUNCTION released_sample.stateline_erased() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ BEGIN PERFORM stateline_unindex(old.namespace, ARRAY[old.id]); RETURN NULL; END $$;
CREATE FUNCTION released_sample.stateline_follow(text, text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '200ms'
    AS $_$
BEGIN
    LOCK TABLE branches IN SHARE MODE;
    INSERT INTO followers VALUES ($1, $2) ON CONFLICT DO NOTHING;
END $_$;
CREATE FUNCTION released_sample.stateline_index(space text, changes json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ 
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
        PERFORM FROM backlog WHERE branch = c.branch AND follower = 'index' AND delivered = c.delivered
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        DELETE FROM backlog WHERE branch = c.branch AND follower = 'index' AND newest <= c.upto;
        IF NOT FOUND THEN
            UPDATE backlog SET delivered = c.upto WHERE branch = c.branch AND follower = 'index';
        END IF;
        IF c.requeues_forks THEN
            
        INSERT INTO backlog (branch, follower, namespace, delivered, newest, due_at)
        SELECT id, 'index', namespace, -1 - (random() * 1e15)::bigint, version, updated - 1000000000
        FROM branches b WHERE parent = c.branch FOR KEY SHARE
        ON CONFLICT (branch, follower) DO UPDATE SET delivered = excluded.delivered;
        END IF;
        IF c.delivered < 0 THEN
            c.cleared := ARRAY(SELECT slot FROM entries WHERE branch = c.branch);
        END IF;
        WITH gone AS (DELETE FROM entries WHERE branch = c.branch AND slot = ANY (c.cleared) RETURNING *)
        SELECT message_count - count(*) FILTER (WHERE slot <> -1), word_count - coalesce(sum(length), 0)
        INTO message_count, word_count FROM gone;
        WITH added AS (
            INSERT INTO entries (branch, slot, version, time, length, guarded, counts, terms)
            SELECT c.branch, slot, version, time, length, guarded, decode(counts, 'hex'), terms
            FROM json_to_recordset(c.entries) AS _(
                slot bigint, version bigint, time float8, length integer, guarded boolean,
                counts text, terms text)
            RETURNING slot, length)
        SELECT message_count + count(*) FILTER (WHERE slot <> -1), word_count + coalesce(sum(length), 0)
        INTO message_count, word_count FROM added;
    END LOOP;
    UPDATE indexes SET messages = messages + message_count, words = words + word_count
    WHERE namespace = space;
END $$;
CREATE FUNCTION released_sample.stateline_matches(pattern text, most bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ 
DECLARE
    every text[] := string_to_array(split_part(pattern, '|', 1), ' ');
    either text[] := string_to_array(split_part(pattern, '|', 2), ' ');
BEGIN
    IF either = ARRAY[]::text[] THEN
        RETURN QUERY SELECT id FROM entries WHERE string_to_array(terms COLLATE "C", ' ') @> every ORDER BY id + 0 DESC LIMIT most;
    ELSIF every = ARRAY[]::text[] THEN
        RETURN QUERY SELECT id FROM entries WHERE string_to_array(terms COLLATE "C", ' ') && either ORDER BY id + 0 DESC LIMIT most;
    ELSE
        RETURN QUERY SELECT id FROM entries WHERE string_to_array(terms COLLATE "C", ' ') @> every AND string_to_array(terms COLLATE "C", ' ') && either
        ORDER BY id + 0 DESC LIMIT most;
    END IF;
END $$;
CREATE FUNCTION released_sample.stateline_moved() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$
BEGIN
    
    INSERT INTO backlog (branch, follower, namespace, delivered, newest, due_at)
    SELECT new.id, name, namespace, old.version, new.version, new.updated - 1000000000
    FROM followers WHERE namespace = new.namespace
    ON CONFLICT (branch, follower) DO UPDATE SET newest = excluded.newest;
    RETURN NULL;
END $$;
CREATE FUNCTION released_sample.stateline_queue() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ BEGIN 
        INSERT INTO backlog (branch, follower, namespace, delivered, newest, due_at)
        SELECT id, 'index', namespace, -1 - (random() * 1e15)::bigint, version, updated - 1000000000
        FROM branches b WHERE id = new.id AND EXISTS (SELECT 1 FROM followers WHERE namespace = new.namespace AND name = 'index')
        ON CONFLICT (branch, follower) DO UPDATE SET delivered = excluded.delivered; RETURN NULL; END $$;
CREATE FUNCTION released_sample.stateline_rewrite(token bigint, rewrites json, writes json) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ 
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
        
        INSERT INTO backlog (branch, follower, namespace, delivered, newest, due_at)
        SELECT id, 'index', namespace, -1 - (random() * 1e15)::bigint, version, updated - 1000000000
        FROM branches b WHERE id = w.id AND EXISTS (SELECT 1 FROM followers WHERE namespace = b.namespace AND name = 'index')
        ON CONFLICT (branch, follower) DO UPDATE SET delivered = excluded.delivered;
    END LOOP;
    IF NOT stateline_append(token, writes) THEN
        RAISE 'refused';
    END IF;
    RETURN true;
EXCEPTION WHEN raise_exception THEN
    RETURN EXISTS (
        SELECT FROM json_to_recordset(writes) AS tried(id bigint, upto bigint)
        WHERE (SELECT append_token = token FROM commits WHERE branch = tried.id AND version = tried.upto));
END $$;
CREATE FUNCTION released_sample.stateline_unindex(space text, ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ 
BEGIN
    PERFORM FROM indexes WHERE namespace = space FOR UPDATE;
    IF FOUND THEN
        WITH gone AS (DELETE FROM entries WHERE branch = ANY (ids) RETURNING slot, length)
        UPDATE indexes SET messages = messages - (SELECT count(*) FROM gone WHERE slot <> -1),
                           words = words - (SELECT coalesce(sum(length), 0) FROM gone)
        WHERE namespace = space;
    END IF;
END $$;
CREATE FUNCTION released_sample.stateline_unsealed() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'released_sample', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET lock_timeout TO '2s'
    AS $$ BEGIN RAISE 'The store is encrypted, and this process has no key, or its first key has been retired by rekey. Nothing was written' USING ERRCODE = 'SL001'; END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE released_sample.backlog (
    branch bigint NOT NULL,
    follower text NOT NULL,
    namespace text NOT NULL,
    delivered bigint NOT NULL,
    newest bigint NOT NULL,
    due_at double precision NOT NULL,
    holder text DEFAULT ''::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text DEFAULT ''::text NOT NULL
);
CREATE TABLE released_sample.branches (
    id bigint NOT NULL,
    namespace text NOT NULL COLLATE pg_catalog."C",
    session text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    parent bigint,
    base bigint NOT NULL,
    owner text COLLATE pg_catalog."C",
    ttl double precision,
    version bigint NOT NULL,
    updated double precision NOT NULL,
    waiting boolean NOT NULL,
    wake_at double precision,
    holder text,
    lease_until double precision,
    first_token bigint NOT NULL,
    last_token bigint,
    tip text
);
CREATE TABLE released_sample.commits (
    branch bigint NOT NULL,
    version bigint NOT NULL,
    append_token bigint NOT NULL,
    has_messages boolean NOT NULL,
    body bytea NOT NULL,
    snapshot bytea
);
CREATE TABLE released_sample.entries (
    id bigint NOT NULL,
    branch bigint NOT NULL,
    slot bigint NOT NULL,
    version bigint NOT NULL,
    "time" double precision NOT NULL,
    length integer NOT NULL,
    guarded boolean NOT NULL,
    counts bytea NOT NULL,
    terms text NOT NULL
);
ALTER TABLE released_sample.entries ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME released_sample.entries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE released_sample.followers (
    namespace text NOT NULL,
    name text NOT NULL
);
CREATE TABLE released_sample.indexes (
    namespace text NOT NULL COLLATE pg_catalog."C",
    generation bigint DEFAULT 0 NOT NULL,
    ready boolean DEFAULT false NOT NULL,
    messages bigint DEFAULT 0 NOT NULL,
    words bigint DEFAULT 0 NOT NULL
);
CREATE TABLE released_sample.marks (
    branch bigint NOT NULL,
    mark bigint NOT NULL,
    version bigint NOT NULL
);
CREATE TABLE released_sample.stateline (
    format integer NOT NULL
);
INSERT INTO released_sample.backlog VALUES (7843691068516157349, 'crm', 'default', 2, 4, 1798754743.580084, '', 1, 'sealed:5TGzosaQHV0rSjbISsKQzTr0zXFL15MklDyewBCmXa6ioW3VZGBk8SffC/vkG5oLg8jtwUBq/wGJGPim0w==');
INSERT INTO released_sample.backlog VALUES (7654770087888877992, 'crm', 'default', 0, 5, 798754742.591219, '', 0, '');
INSERT INTO released_sample.backlog VALUES (5090777359356900509, 'crm', 'default', 5, 6, 798754742.620256, '', 0, '');
INSERT INTO released_sample.backlog VALUES (3451814150020702648, 'crm', 'default', 0, 3, 798754742.605617, '', 0, '');
INSERT INTO released_sample.backlog VALUES (6974815281948675316, 'crm', 'default', 0, 5, 798754742.605989, '', 0, '');
INSERT INTO released_sample.backlog VALUES (8555595717247720046, 'crm', 'default', 0, 7, 798754742.630111, '', 0, '');
INSERT INTO released_sample.backlog VALUES (5981546333105114193, 'crm', 'default', 0, 6, 798754742.6441889, '', 0, '');
INSERT INTO released_sample.backlog VALUES (7510602019148290547, 'crm', 'default', 0, 7, 798754742.713419, '', 0, '');
INSERT INTO released_sample.backlog VALUES (6906057058030589793, 'crm', 'default', 0, 5, 798754742.7565911, '', 0, '');
INSERT INTO released_sample.backlog VALUES (7542975631010960086, 'crm', 'default', 0, 4, 798754742.791964, '', 0, '');
INSERT INTO released_sample.backlog VALUES (3988190355432847821, 'crm', 'default', 0, 5, 798754742.7800081, '', 0, '');
INSERT INTO released_sample.backlog VALUES (5606031350167338318, 'crm', 'default', 0, 3, 798754742.8136449, '', 0, '');
INSERT INTO released_sample.backlog VALUES (2983221923452044656, 'crm', 'default', 0, 14, 798754742.82319, '', 0, '');
INSERT INTO released_sample.backlog VALUES (3531348795754790810, 'crm', 'default', 0, 6, 798754742.869199, '', 0, '');
INSERT INTO released_sample.backlog VALUES (4784278181860311504, 'crm', 'default', 0, 3, 798754745.5600791, '', 0, '');
INSERT INTO released_sample.backlog VALUES (2590551564699801872, 'crm', 'default', 0, 4, 798754742.883091, '', 0, '');
INSERT INTO released_sample.backlog VALUES (3374005252784466295, 'crm', 'default', 0, 2, 798754751.5354869, '', 0, '');
INSERT INTO released_sample.branches VALUES (3256725491244777179, 'encryption', 'keys', 'main', NULL, 0, NULL, NULL, 1, 1798754742.521792, false, NULL, NULL, NULL, 8320906103287911423, 8320906103287911423, '');
INSERT INTO released_sample.branches VALUES (7843691068516157349, 'default', 'events', 'main', NULL, 0, NULL, NULL, 4, 1798754742.550797, false, NULL, NULL, NULL, 6059154183959433508, 5498836689822268789, 'cpCf');
INSERT INTO released_sample.branches VALUES (7542975631010960086, 'default', 'below', 'clerk:8035dc0ad19a92583bbd.0', 3988190355432847821, 0, 'ann', NULL, 4, 1798754742.800215, true, NULL, NULL, NULL, 6211714941857809462, 3341165876100382174, 'ljuG');
INSERT INTO released_sample.branches VALUES (7654770087888877992, 'default', 'shared', 'main', NULL, 0, 'ann', NULL, 5, 1798754742.608222, false, NULL, NULL, NULL, 9094715398571850114, 4536222497663939855, 'SBWR');
INSERT INTO released_sample.branches VALUES (5090777359356900509, 'default', 'shared', 'side', 7654770087888877992, 5, 'ann', NULL, 6, 1798754742.620256, false, NULL, NULL, NULL, 690789451886164054, 1294950377209507513, 'N7cU');
INSERT INTO released_sample.branches VALUES (3988190355432847821, 'default', 'below', 'main', NULL, 0, 'ann', NULL, 5, 1798754742.812143, true, NULL, NULL, NULL, 6365912668646608301, 6226017193230821059, 'GbnG');
INSERT INTO released_sample.branches VALUES (3451814150020702648, 'default', 'app', 'app', NULL, 0, NULL, NULL, 3, 1798754742.655399, false, NULL, NULL, NULL, 3703329344822616338, 1226058985671637481, 'MDOF');
INSERT INTO released_sample.branches VALUES (6974815281948675316, 'default', 'owner:ann', 'owner', NULL, 0, 'ann', NULL, 5, 1798754742.676205, false, NULL, NULL, NULL, 3703329344822616338, 8624503325329376463, 'Xw7r');
INSERT INTO released_sample.branches VALUES (8555595717247720046, 'default', 'guest', 'main', NULL, 0, 'ann', NULL, 7, 1798754742.67639, false, NULL, NULL, NULL, 4069390907095801720, 8624503325329376463, '50aX');
INSERT INTO released_sample.branches VALUES (5981546333105114193, 'default', 'guest', 'clerk:0c3c948a76b9aafce38b.0', 8555595717247720046, 0, 'ann', NULL, 6, 1798754742.691215, false, NULL, NULL, NULL, 1756907395963715589, 9114060864863889107, 'rbGf');
INSERT INTO released_sample.branches VALUES (7510602019148290547, 'default', 'approval', 'main', NULL, 0, NULL, NULL, 7, 1798754742.746249, true, NULL, NULL, NULL, 4103749846201650829, 2988072505629689176, '7RqR');
INSERT INTO released_sample.branches VALUES (5606031350167338318, 'default', 'timers', 'main', NULL, 0, NULL, NULL, 3, 1798754742.817612, false, 1798754742.8151472, NULL, NULL, 8859151144793911445, 4183471717913020770, 'x0eH');
INSERT INTO released_sample.branches VALUES (6906057058030589793, 'default', 'question', 'main', NULL, 0, NULL, NULL, 5, 1798754742.769191, true, NULL, NULL, NULL, 5344360812118795371, 4980122675681525675, 'FL2p');
INSERT INTO released_sample.branches VALUES (2983221923452044656, 'default', 'long', 'main', NULL, 0, NULL, NULL, 14, 1798754742.866901, false, NULL, NULL, NULL, 4490201918961846559, 6475733426465018671, 'RH+a');
INSERT INTO released_sample.branches VALUES (3531348795754790810, 'default', 'private', 'main', NULL, 0, NULL, NULL, 6, 1798754742.879344, false, NULL, NULL, NULL, 3058557187179713392, 5808801698163437952, 'Nraa');
INSERT INTO released_sample.branches VALUES (4784278181860311504, 'default', 'killed', 'clerk:67313feb09b929493232.0', 2590551564699801872, 0, 'ann', NULL, 3, 1798754745.560079, false, NULL, '2586dcbc1d535ad2af98', 1798754775.567423, 3030147954909107017, 7764830111728265480, 'uUfP');
INSERT INTO released_sample.branches VALUES (2590551564699801872, 'default', 'killed', 'main', NULL, 0, 'ann', NULL, 4, 1798754748.486328, false, NULL, 'aac2672d7176e4ec8196', 1798754752.247945, 1697969316628012161, 3163562891637363175, '3CaE');
INSERT INTO released_sample.branches VALUES (3374005252784466295, 'default', 'unindexed', 'main', NULL, 0, NULL, NULL, 2, 1798754751.540996, false, NULL, NULL, NULL, 1902019554329688692, 8671791588698089100, 'ra7a');
INSERT INTO released_sample.branches VALUES (6030966365543599389, 'graphs', 't1', 'main', NULL, 0, NULL, NULL, 5, 1798754751.623719, false, NULL, NULL, NULL, 6120825445112675527, 905707904007940395, 'LOgd');
INSERT INTO released_sample.commits VALUES (3256725491244777179, 1, 8320906103287911423, false, '\xe531b3a2c678e8cb93d30f588ef41950b59398ca9c9768a1630d3480b569c5b74d7160fb47b1faab33f61ffe46d78f9abcf10d638cef2f6abbd0', NULL);
INSERT INTO released_sample.commits VALUES (7843691068516157349, 1, 6059154183959433508, false, '\xe531b3a2c6ea5de9be8835b10723899af2ca34efd82060be98a673dfb2095b7eb198a12379850556772fcc9a4efe5af96ddd2df011839a88d3b63b59d3633c2644b5c6834340d12c3452added2159e7a8f9f10631b28c5d728aec3fc5dbde16c48bb4e2ba98e429440ed858be1883bf450c8b136a2364c9a33cd608f3d54bdcb60bb166b64e534473d68b097112bcb5d0ce2d746d11a2585fccffa0eceec59bbd41c62141c12d0f196ab25caf95d2a0939ab625cc2710dc8eef9c8db97ffbb4a3c9169a6f6744d1f9f806fcdbdec422b43730a5813cd38076ed2e40b4dd641934f8adefb968c2a6866389f4000203fba89f3f385880cec3eb05346423de58fc770499f566c471b65e1871e16', NULL);
INSERT INTO released_sample.commits VALUES (7843691068516157349, 2, 1196481901700075600, false, '\xe531b3a2c6ee942843a745bd660ab63e2cbad9d584cc106d08a7628aaf8c816dfabaf5eed2cae77b7ee2e72d625f0733f99d0738df77c9265d59ae478247fa543556b8f3873c6a89a3601f748488ce1b24e7059f0373778028c4d17ea4f82f54907d7b818c6864b55633acd9', NULL);
INSERT INTO released_sample.commits VALUES (7843691068516157349, 3, 2958086035549285971, false, '\xe531b3a2c6fcca64a9f62030df0dd05b690a3b1efff233c22944725fc472bdd7916b519c0cd10c1e77c2321e6e5a60c66bbb0aa1aeebb503ea01655a4b174584b1d3e9f50e35169d69cb059cc252b16df27484ffe902196b4dda4c6b04b4e3a8b35bffa2bb1b48fa6f', NULL);
INSERT INTO released_sample.commits VALUES (7843691068516157349, 4, 5498836689822268789, false, '\xe531b3a2c6204975f1f0deb3eecb085f489703d7af8885d971f6fa80e0602a3b31b0fc1b058278a021207402b8267985abefdca57b0d45fcbda32b4d21a9e2c6c2c9ece1133914b2721fed2dfbdb311e4fafdd73b44ff248ca3b210fc1d74d6c97aa2c71e79f932563bf29', NULL);
INSERT INTO released_sample.commits VALUES (7654770087888877992, 1, 9094715398571850114, false, '\xe531b3a2c6ac068ed17c3fdf9f18c6c7470eec0465d4da3a70a275b1ac3f3b54b8c2cf2493c7561568cff006fbf3330cb02403a8c48e74828c5388f88634f4665828ee475908f9849ce0bd504d5950cad5521132d9519205fdeb3fe20f3c7575c7539b8d778711f1ad7b7a25c43fad65215bc79fd965cf1308584666f18b572ce85ee6ed4a5bb792ea0ae005d2ddf15d67c4f4d8d449a0770c4ce55c9385a281bad92f40f6d5815037f5473b232e4280940caa0b2d42d0b5f44438e21d08b590eb389df67f900ba7650f86d71baac36099fc23d4d01caf08c4724c916d65465f9c2c77488c0d4eeb3a48602feeb88d6d9aa0969781120a7edce16b00f92ac3f9c84bb8dcc631b207b4e8a70db4e3cfb2dcc483c35296', NULL);
INSERT INTO released_sample.commits VALUES (7654770087888877992, 2, 9094715398571850114, true, '\xe531b3a2c638b2e80e5267d6e1d6e169a76de5a2d7442dc7e77b1afb487fdd7b83844edc2a06352a3d7b83f9c7ec02aaed8f2c276795f67fd91c5977d394c06b103329d40fdc2847ad3ad3d9c2ed930f72a83d5ed05395f2b33ae24341ce05d3191e9d0f903cc2e1c34f1946a0864c6d47da4050907f7a0daadce2e00af1b226cf866608fc089bd599b55eb2732dcc4c0f8017b0e312b05db74cf3ea0b668407877160d134a5633d9620c4583017d120b9185f42ab9d34124852d4555a92e395433a', NULL);
INSERT INTO released_sample.commits VALUES (7654770087888877992, 3, 7099957820094836587, true, '\xe531b3a2c6d1762532fe7cd1d6d92c9ffe18148661755a144c11a0c22c3a0e88a9af2d0303f1f1ad7e6bc20bc3f5785c40553586032d918c9b4e71b0a0722639ed7237faa85d98b1af7cf5f207a24c30fc4c7a922678e8aac3f3a733a973e131a7bf7763de89203da885ea4beacfe9b40221d70572983aa5b7c45c964f5cd46374ae5fec306f24af6a1060bbabe90efd41fdf24c808ccc4c07816ce8d08df0957bdfacafc1d0d225a4286c636f8598dce72ed6fa8bdc1f922c7542e4170555a8af4c861cb9eadfb4004c21a84c6ca3e9fd32f54ec35535559fc12460f5e998852647dd0eb88aba1fe58a13f0e7c3eeac6175dd02b829c1eb', NULL);
INSERT INTO released_sample.commits VALUES (3451814150020702648, 1, 3703329344822616338, false, '\xe531b3a2c6c816345870f0e2b5ddfeee9f3c9a1e3567d3aca920e8362c5c7ae2676d0f94501f6437915e84a207cd511f0432496714137cc91e0e132598ae5d8d021efce8d672ce18e33f9ed7c0f8a50fa2e4b32d3c1788e45637360d698bcbce9180ccf6112c490c60f5514edf20b022d7c3eb9548f4179a1acb3e556c2ed20aaf28ea392a4a19f9c24518a6d7c2c7609a5636597c984c9f3aa0b8a17bba876f6b9e99ca43b65bd9cf529e2dff297a6fe45a5457357f4a9c5d7c491aabb5e7ae1d0d83cc50b08d8234af4f979be0d3b38dfdb789bafc073f78', NULL);
INSERT INTO released_sample.commits VALUES (3451814150020702648, 2, 3703329344822616338, false, '\xe531b3a2c68dba73ac9713475e34bb668df71eac5d4bf61c223eb42cb9138d7edd6700121afa292df4b570f0876d6987b0da8c82d207b3aa0dc64dd8dede480d07b6a179fd984b5bc13f80f94d047a8a2a7ebd616361b17c30d8d34e214f668f1f725b2cf0355cfff6433a82faab812652fba452a222179a57616cff0d78d64a52da91390470c38a0386e9fff049b9d93c2317ee0a58bd01c935f7393a7921438efab9debaaaf1740619111ed7ec9e4dfd', NULL);
INSERT INTO released_sample.commits VALUES (6974815281948675316, 1, 3703329344822616338, false, '\xe531b3a2c6acca70b8955608e4dce3540af2196e469c0f95a298473ef8a4fc41f96b5150e1818b8da52d5d7864f0968bbfd137691b495f53b50466a0efa3631051563acae3138d7ac2c72bfedffa92727198e4836737a7c9a1fc93d37679e7deb622fb1d02998f6f20e99628fd7131a258a664576ae8f0f164e435f348c42dfeeabfd8bb927aa723334bc0356fbfb84e26aa74301b865361682f75ae207dc079763607c2798ff09ff60d67d97fd1a0464796e40cddff623ed8d8b9bf195d346ae6455adbabea5241e53a87a17367200746cab43ba4d3619e7fb92d', NULL);
INSERT INTO released_sample.commits VALUES (6974815281948675316, 2, 3703329344822616338, false, '\xe531b3a2c6d10be7b987aa14e6e328d9a2404abbf11ae26a8a2c310cd33bbe307337d12ef84d31d1139c3a099968928dfc44fc2882aa399c5cb57fc945243c8d5899163073ea0fb51467224f6424b102c8a4841bd8579ace8809d276f347248122a26bf4ccb4904996f4e18e32a432f57305779e262f18eb3899f7d9709d62335bdda82328ff843856b8ee83520a0177b71872003d76e53133cef1757b84b2ddaf6715a63f5e266f2eb7b6994d86bdd14dc583ef571cadd0', NULL);
INSERT INTO released_sample.commits VALUES (7654770087888877992, 4, 3703329344822616338, true, '\xe531b3a2c64636d9cc908c69512fbbeaa2258837b43810f68319cc439c32bd889193274b55154628b84e22726e5fe7e74e0a780d6d45834691d0c2ca67070ff9302d38211b31233f25b3a00137a496db268a1b7c17f8eacd2f8cc485c690f1eb344a3a7b2e5798e06e8f19f2d150c70d6ace03b6240c6ab58ff2e4275c31b81b5cc166b65f369d1cbed07ea67b96bf4339c29aadb388c96421592f1e34daaa4fa63d9797d976e719de80f83da9500a140610e218d83047c4b6496c505760874d8e014b01086f31a0dc83b49fbbb92ad377e855b0c44fbaa7d2c205828148e284ad6e32ffb19970632be6ad80a3f3ea21815c3f94c9432f322a5e535924906517437ed69c727e3ba4b06e7f1898', NULL);
INSERT INTO released_sample.commits VALUES (7654770087888877992, 5, 4536222497663939855, true, '\xe531b3a2c6f2e74240b928c8098e1e1047701000a909fab154ff7e130622f8a28c5fb921020074e69bfce45b2c8bec1cc5978fe8dd5f7efd83a358a03c1f9cff8be92025d3dcea693e3e93b0c5895c987cca436f3f39ad7c93b5da3b134407224dfdaf9c24ebacbc61da553d14f67f26b6ae98a8dba9057685fde26592f2de6d8b109baf38b41880d48f3cb733fb2939b3d17076212c5b15fcbacd240b76fcdf5db98d1bc83218a1d1d51731a91276ff6d', NULL);
INSERT INTO released_sample.commits VALUES (5090777359356900509, 6, 1294950377209507513, false, '\xe531b3a2c6598482a2acab0c38a68644c4def2424c600a489ec763aa05b1fd2e20eaf315e698b49454e086767b2171f83c491d29166d43b3b1c577e9b2fd32457ed62bbe359c9d8f1d8749f91c9a8bcf77e43dae80e19b4fb4e945f627a9554c7bdb6fec1059a7ca4895895d465378188fe0df4da4144b89f125e6c80cc55458152cb1b8ae93f0', NULL);
INSERT INTO released_sample.commits VALUES (6974815281948675316, 3, 1294950377209507513, false, '\xe531b3a2c6e82386cc6de74974d37a306c4a7c46d20fba2a99314d21dcc201d42406700096fb6d949dd2d78517b6caad5fad398efa793e21d8e1124c9e2fdbac98e1ad169cf9c9a25b492ac67e39e37b85b49b5f71d299ebe64973bb794c61898163376cc3c75c438bc659118bead9551fdaea5dcfd8e58d8014a5411fbe32ae2c1b266b8d6794534a2d199338c2a71c1cc117', NULL);
INSERT INTO released_sample.commits VALUES (6974815281948675316, 4, 3261091444019359920, false, '\xe531b3a2c60023e6eb2b849a94165b4e4aef6c58dbfd31fa91c71fefb9c62b0e5ac619e9ca879724ede658ef13eab01d2d612bf6965e56a5f653049ace24293856dfb0d5b5d76c6f259d7d5bb7f9f1e84912b0661657b54d6037c63e2b2780750236aa7e99f014af260c395fb7e499439b735a4eaa835ffca99e96872f', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 1, 4069390907095801720, false, '\xe531b3a2c6d770b9731746e59fe47b4c923f5bbd038b302c6d844a7a753d84aa2d145937ce09274f774381f07c20d3ff1e5d230ecc7f6c74f09179193366d661457e7458e5308d212ef33afd54f47e98833862ac8f2bd36b01e38893469ec5c0963ef06906e68356f05ee96aa73ae6cfa87a5f7a79f2aad3acc4c779fac07115dce5b966993da24a27907a1e8bb6317c2947c52ac39bd4888b93de50233e187878b48159b6fef50d19a8beb985e9ca31fb31d403000107fbc86af3a56758f3a6d6e7074e65b76c96990faa51ab73ee255fcae82df5e75978dc71eeeb30d5f98270804e0fa6075d109b36fcc0d277eadd5ae9a21aeb7cbdf1d6332b4e7f5150877b83b4e54618ff9d116292c2', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 2, 4069390907095801720, true, '\xe531b3a2c6be41fc97942d90ac0b41f45296b973fb6c800cf4421f179e8d7adace926c3fadd598d890e7bfd7c58c327502d0002e69f15782ecf7f13a099f40b37b72a2243d3358814a0a41a88c54c433592959bba37b0ba5b0d0cd8ff2e3c61b76d5004e51e6191a328bd8eafd84687cfe2b0b4ef76f40f72977fbc3597e08ca9ec63c8587740a8e07e181d01eb85d1045ba8608a28f64582362a730e7a0d09cfa5aec28b1ddc8ac8f', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 3, 2166296054144414920, true, '\xe531b3a2c6de923af22124aa57e8867493b020086cd022cad0c05474a45bb16508a47c027ef399fb661cb8d7d102957ab34576bfa1b548a0eacdc971c89a140716c4c9c07738704146d6b98488cb22c600e7e998ee85321d86e92f930b57f7adcb4386899c292edb251166160fec451c2113f080c938211ed3808a864818e3c230bff03b3db8a403d89f0c5421be2566ca43a1a2eade022c63a1516eeb7ca9a276c38cc96b69e0df18ae7d8cca80c110eada36318ef3a645bd1b2e36cfa71689740ac9e237dbb2b623cdeacf7c2b7da25be76e365428ee6fbf0d7d6edfbdc146a84f69b6012c043cbe4d4dd436649f79b9d6bc04a6e10c62a14412d0d7f9c6bcc3e029893cf5d81b2b3903f53fa1a8ba45', NULL);
INSERT INTO released_sample.commits VALUES (5981546333105114193, 1, 1756907395963715589, false, '\xe531b3a2c6aa1e823878ead7e1ac74bc5a2feca888e40a8db6d4a0493b2d135799aa5efe9b79e2d888086907ab6d52cba4f57b69ea9d517da1500812fe87f0069da5574de787278fda6212a344466f6ecb81e7c85c3282b3f9a08601265f4cf9df68fbe9a95e346f4a9e0b0042f1068b399dbb966b5f2667d400966c3a6c0e3b5523648b70b2b3f4c42adda707a61b27da9ec9934c6d3584ceb293765076f8d24665c351e8621e288b189de278badb68a58c6701240aceb13eab1c53b8d64c50ffcab138b2389c8654eb7fe879507e4140e6e155f6d194404e4814a5', NULL);
INSERT INTO released_sample.commits VALUES (5981546333105114193, 2, 1756907395963715589, true, '\xe531b3a2c6c078c6b5965ecaa8be058efc4a9dd72aee81351df1a8f2378008979de1a538d5253d9de36258fabc522df6e79a9180bb60fecead0318503c4e93b32317f5c7ff4faefa50055a348eeb3e8250c3353eaefa4ea77241f560b55d79bc9d8a90945bef151c56c06748a9a3cdaf53c3577f3f315b80652ce909db38e421c8d3ea6f9a8a9e7fbda5a6abd3c638b54a9d61fb5ce3d96eb0a8ac02e7aa0f7943e60aab17c5d4c2bdc268962abe8b031be7e7b7f28c51215fa2a848fcb6b6512a1c', NULL);
INSERT INTO released_sample.commits VALUES (5981546333105114193, 3, 2869068090878463505, true, '\xe531b3a2c6f57dd5ec90796a9ab8e79e0ecd81904bf48811e0505f6e2c69b8a8c9c7fa2dfb9f5446f08135e5cfd5a2af5e57d073e9961fb98ed0813f038c581241414fcfe1e00fb94518cf98ad6eb0eb38d4b28253910834b471a94b98045deb366d1b40ef2d429b690d445ce6cf8b4a153f44f4971d2ad74bafa5d62e36c36ad6dc56bd1d892a94acab99820dd54a3a1035c0271afc32aef1af0e21b996fb0b214097e4a4d1a708c60231d3dda1e19694e01ecab6bdb11d340e04ebc05f45742d5a0e8459fda0af4867a62f297ce22340eb9ae16912d09963a0b8bf73bcec4c9f30684a071855768ea2c2701979c141fa82', NULL);
INSERT INTO released_sample.commits VALUES (3451814150020702648, 3, 1226058985671637481, false, '\xe531b3a2c67837ecc14316561ed8fb76edfaae7d897a45f56855befab971cece4dd23081da17568ecb899d70edc3baab777eaaff6076ff93dc79355eb573470f7f89008a4a59049bba8cf065e1053b496d92ee3854d06afbe2688e4ce110c510f7dcdead79ad7962c3012c65ac42293b79fb81d9af205f16292df3fb4224a268481567912c6491649f28ef557f3dda4a932bb5919d50010b35adccf1b7f488f2f754bf04cca26bf12fc459eafe3fd225e882ceefce87c8cdf810170b2b88c37ef8ffd53e8f2bf044544675f243b758a1624c323c41', NULL);
INSERT INTO released_sample.commits VALUES (5981546333105114193, 4, 1226058985671637481, true, '\xe531b3a2c673a7b30565fbd1b991cabbd5a7f0cc88f5f793dc355467a5f589a6f530763b2216e675c8ae22d75f086e50984cf55252b01d3045d83572f812c67cc933e876d793cbe0ce845aa75a747eb43960d60f9fc1ba322b9268197d8c927e31bdfa2542678418a24f5b112795a548435de943ce74929f8565edf533e4b595d3905c4c5cd5ca1bdd659813b2f7849f87fa025e975c6d18bd95707c1d7f59f634953c5da839b3bfb833a962c4fca9fc4bcec11e7b1d8dec9522f921f3575aa99d2654bdb13551c821497ccdef5bad2df530f667625d8cae9d109c26c63bb2bdfb6840c9b12747ed664f988ce520da6788d20e4bd23c59df428f155cce8b2fa8ef', NULL);
INSERT INTO released_sample.commits VALUES (5981546333105114193, 5, 9008915854039086923, true, '\xe531b3a2c6395af26ff040d43804a20787600a1dade00488382383d84e118ae1992bb42c7d71b7e1f09b855619352309f0881ebda55c18eeddc16b5410fad08ec4421bd671ad579f672474c955ee7f6a2b0cbbbd71f4a8b1d072f1ec6c8e51521cbd2d6b7d83e3b4e62559f1cacd1a080db2a2e97794b62e6dbafc69355fbf2bee2740bbe4db96efff6a288b9fbaa3c367697d5d36f114ed08227f08803ea256c646092b5f5534', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 4, 1889296267375132708, true, '\xe531b3a2c604d8d8a25e0e92e3aa273fdf67f8309d76dec46803b00751ff636d8abfb22a0ef89c306e28c2355a8c8122518b0477b50951e2a9221b430b06c34c027fc33a303180062ab8911fb81833805c8ccb59ae6220c5c509f60dc7e918698e3b67417fdc8288eea7ac6e198f0c72c64ecdfebdb0d2b38271cfeab10c8e7c44a2db169072dfcdce8819eaabdea9aa5ea1180a2110663566b77e90d45d154f816db263ab577b7adeb511ed7c79c5999aacd40aa7d65f62b89a4f32209e7044ba052bbfab3b4a6d45864546132c59ddf70c7ac441ef5026c61de4a94830613705f04c6bf7e82240def3c6d00be571a35af40a7fa9d81b056e6b8584dc2591a0d9a11b6d32d4e74c6837991a72a495981a47b883a5aeee9d88607f', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 5, 9053216712372607968, true, '\xe531b3a2c6aa4e53883be87840b2e0b21d27d49e970ce292a3f0b7656f061efaf50ad9c3254673d7456035858cdcd93e3a1bc7232e6a61e3c726760b4d40f63f5832f7e16f87f9ac10a5fef9697ab06ebad6af12bb02e7510f9f38ef507f86a35a6793895543b4f1c31306c49115bcb310325b105c1676e857782fc69df6f05d394da976842aedbdc8a27e717af32ee82d1ffc26014803e2be2a3f4f881137e1b0f00307a9f0ff145cd38cc0296423d8f2a2e6', NULL);
INSERT INTO released_sample.commits VALUES (6974815281948675316, 5, 8624503325329376463, false, '\xe531b3a2c639d365a8dd91c4cc8cc9c7feb968624b1b00af405408f25c3b33b25ae5bbf51e0c6797a6e2d181165a2525454d771f182f9d127aad2cbc8f655bd6b88c28a702cf30b552b09bebefa7fb1682d02d117eb0e2e62cf7157379c358b1576bdc3287ba311e8bc2e57a583a575f7c1bce2d9530575ead1fc8124c103ec99f444d1ff53d917cfac4feaae0b85dca13115ac2df6188856c01d0e300d71ef2', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 6, 8624503325329376463, false, '\xe531b3a2c6a8dbfdccee7e074e60cd42cc89f50a056cdbd15f002c67fc9330b1763f81af0ed31486b9f1523df750d00178e5bd487a96559e6691fe7377418d776c5206c9477d7ff544c4b76019d77cb82ef95e75960394d039154591cf4fed676eefb3cc9061eb52965e850eb4e2f152dacbe5fad11ead1ab155d2803c9037929d73508e829d3b3ec8bb46c0a4213274f3d2686a96cb3e6b5d6a31704c35d4afec23bddceb251f9bd7c7100651ed8a28c172b3eb74100a84723325f3', NULL);
INSERT INTO released_sample.commits VALUES (8555595717247720046, 7, 8624503325329376463, false, '\xe531b3a2c68a8ba927f5fc2a260b254cb0a50e013d4eb1ee2967a1752a1a624ac8b8518645ec366529fb8e68bfab2dfb91b131d4ce71dfd13d24213480e2e4bc8556fe252acabea850dc1a9a8e0d5b2b81509f6e00a3ef307aef273fd3f6f18ff89ec11d9a1722b23545201172a93f', NULL);
INSERT INTO released_sample.commits VALUES (5981546333105114193, 6, 9114060864863889107, false, '\xe531b3a2c6caba9aff5c30c0e4eee1cf1f514cc8d15ccf7c40c3cbd60d3da1706b3fc35c42865d8791ba37af3e718d1e55a07e0382eca509acc8f11d35ecfa50605f86b19cefbc0ea925e8834f87b8838ef49a979c1f05e8bd70f87354e35adafb032c87b3d88890d93a2f11c69855', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 1, 4103749846201650829, false, '\xe531b3a2c6b305f4462e814c423d8d0b5fc8843c2d3c6f91585676e59c6dbb6a6fdd5a1a085cb614c53f7224163a5f3edfbeeb6bf6535d1a65045509daf19a8f582167662883dee54b45a9e881a73bb5b637cc4f2c0879ef2c48a37d3ac6da9431dc13aa281e59c43bebcc05d83baf7376943035a3dfb37ff9aba71576e930274d3c11fbca9f2be3132ece815e0f67ee99a87527c7a0e76ba38b5291b80554df01723150598872ae972f9dfdaed644775383a590d0a30f4c1acabd42bb5cccbff187f8b57a7a91bb53caf2201101de6406c21c1ca9e91297fbf89cbcfbd4860df173f0044a12a250463d7c760161b7de909ab8eab4eb1f7f4d0dea68bab7eaf541d606d7baca9f317ed83c', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 2, 4103749846201650829, true, '\xe531b3a2c67a86e0b7cc1e020963cffc91365aed2053c9859baa169782e7db50581cfd23787f5da824bd64247829d3b4c01e40c69cf207d7199c1cf5cb652f1510354a79277bb4e282dfa5a4df0e9424a1e3fbe14e2627d898154b75ed2f2d9daa23dfdbbb2a583dfa18978ce6996c11465f2400f5348f8d8b4567d950d267024408b2854c8e8fbd08dcffe1be23165021d51bdbbd352ce33c68c464235a66cc2947bc5547fe8891cce7c4b533f376c2025b72', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 3, 9125883970790518840, true, '\xe531b3a2c66103f8de97d500a23de6dded8afea3baf91a6425379a7c4370b9acfe53e1448b7dd5812c2a7fd0bae26294bd8e02080dc55fd0a71a31d3aea172ef24a25c844bcb7786e3cafcd55f94df0c1995639e2a9ab1b1b6a7582faa1fef5c536e511561abf80b63cc50b61da3b16bd4995b3c751d26ba3d681b68e322323ed02a0f4055a668b894589ac9f0122a4d75e9e6d0492523e4af7f86a8ccbab3ddf51c7b41594063c0f9215a014182c397838575b3a1ba416850e111d9427b3e54e1562d596b16d2a5b32e0148b9f5af05b91ffbbbe2c780dfa41b4c157821b8eea0aed650a8a065cb3be89fe0ad4c8eec5e4a51c5e744fdfec0d5e9d2160eb20e9f5a4a30a1c9f477830b793a30cff136448bcd6ca697b8b468d54b9608f41e873a7263b4a0f22e99b29c4c7283da79e015a8477e9eb706de82a5990dc6de412182221a58a498475a28b19d94f7dd674d3289e4c4', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 4, 2995829237330567218, true, '\xe531b3a2c6e5cd64addcd22be27133b7ba14a432960631f5cba4c35051606a0346423a1df7c1db28b2b7353ddc18514242f1373d9c5798ace5a79056c0013a1708d8fe4292764144ed3670a13a1ec2b7900d46032ea903716d2f9315375e3b035a77d5f60b87d7ba475225f4cf3f3c65a7de8e80c4c067fb401d5abff1de3c190adec610ab70a36bb1e162608d7ca1d74fdaad5e09da99ea7618212095176977389737672200779ef07df1d1e670f46c1fa490f7fc3fc5b6dd60434ad5cb320c6e563cb6f58a5ab7c251f4e2c905c3b8fef1247c16d345', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 5, 524278706755460802, true, '\xe531b3a2c609b17d307d739ef05748a65d38d3b1a4352389a4f8f26812039bff9bb5d1eb332b678485d80039b7cabda360acdbbf62a4316b08481ee8c85cb7af03b23f4862f419a03a630bc6ef4f4e207f1781041f793f93c391d386beffbabac9592c45cdbe62e054a277c68ec40b0254d7ed7edd58cbee009ac90a2a5fe9fcdecc341ce0568fedc8c3a165c584699476540af92df949be5cd85c979d6f801e5fe00f350c', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 6, 4856523867548215554, true, '\xe531b3a2c620f25c1d53e2ecb9d8a24389ed6b80c02805610766542aafdab68893c8b6d9799ce591615054e183b1ecae63dea73fec57c8d99b29324a8a01566a8ee00b7afb4a6f59424d92cf545dfd5e415c36a8c2220bcfefe235b250cabe119ae543adc63eda6046312043377369157abc5f041e5f0a0b13b603b9f559abc0e8ab405dc1c606e1c824b05e881c3cc76f29311a66673b682bd52de5d6981541ec3c55ae5af106bcf0411903adc44a9fb465a2f3261f6dee9c05bcd38f728efb443813bc3245018950b78937fdaa1ff41d88a207fe78533ee1acf34ad61bea5b820a8f2417338f1d4126afcc5c518b980d70f3886d9c6f14e7ab31bd6ee08678f761c0fae5fb3c7647ad2df21ebce668832d1432ce00d0291e3f38482c', NULL);
INSERT INTO released_sample.commits VALUES (7510602019148290547, 7, 2988072505629689176, false, '\xe531b3a2c608c7c75012576f9a5660ea039c3a85bccf2fc9e9ed238591bf34c10be06503177d29cb6a383f6fe693733b734d8b6ead6718469495782a96b6205bb424fcde8411d6d5e8747bc4be032da9bfe532cc3a5274b7253b428c297f050dcc92c54f7de5d632b72a62bb8f848815598e7371c38ee9aa34b246e84f', NULL);
INSERT INTO released_sample.commits VALUES (6906057058030589793, 1, 5344360812118795371, false, '\xe531b3a2c6d7ac049ee848c51f63f9cec98004bbbb98e4f70d6578e723a0b0242d497381b54ab19bfbcc844f51cda35e95ab1e3bcbef73f1b310f93b38772a808d432d88d07e7bf8e5a47587f9a8a70a2a972cb28aa381ba6f27bc3edb04c8ff8522e20469d54136c5de1d68f34526647ea9839d212f02c0541e1f3a535eaaa92660218a76e4b46dc004a3647078bb8523caea7b5eac6f5f71af8c23c7a142deca71a104c626cd62958fd6153842f38877acca3821094bcd6f8d50b17a6c3491ea3e1e6fa53ff4410d570757a80e55d16d34621e2e9258eeff160fcd12a1f10fd9f223e09a38fdd7e428b1311a40fd9e64b5b0e277622b605df5698c510c4aae03cd9d01913383ba62bd9d75', NULL);
INSERT INTO released_sample.commits VALUES (6906057058030589793, 2, 5344360812118795371, true, '\xe531b3a2c6fc8df988caa32921804073a4799837769c02012c7d7f6cfc541a99dd59b3198929cc3223f361fe573aadc507a947373193ff105412ec638ab0dcea458a357b71db564ed52d6bd887b0ba780eba8fe6f9180402f204e3bcabc4cdd5ba701dc0a99dc4b0ba422a34f91899620512d431ec45a812e7559f40f113ae2d008c9fff8a62ebf8a88e4090f5fdb5803afc6113e7d0b3066ab83f2cc469c9da42006820', NULL);
INSERT INTO released_sample.commits VALUES (6906057058030589793, 3, 1491706686151873075, true, '\xe531b3a2c689486c7afe32fc554a36310f49a584885a34d3714b6d57494d5084da461142ff7dc7355cfefe6025a6ac60de19bfcbedbaceb090c76a84f3eb1edbbab4ba55414ac05f1f83aab0bf9265ac0231b67716d0b666efebdcf70a09944395bc0b5f44942b22f076fc90a3e12d563cba4de210bac8d529d0d4050db5f20d2cc787cf5457e4324b731b7b0fceed16e9196d4620051dd4dfea5d8b1257038655831c5cfbb8515bc00dfb9e50b5732aebafdd891984a68b6dd1ec62201bd600cf7b59c015d03f2db69a4cfbd38b4b31a80e2d35d993c85cb18a23443a96c5eee9315edf2af6b2b7735980b5591f3db9f7e836a2a1f4d58536279026caca296a', NULL);
INSERT INTO released_sample.commits VALUES (6906057058030589793, 4, 1285391412556536194, false, '\xe531b3a2c63414e9400dfb460a2fa29a5bb001120b46ae41a5eec0f433d908c3a251c292f14adb4458c80dad11179ccb1ca0c317875cfa54b1f3f6c92b362241ef2389a81c0d1838b2d65c6f6391a2b303b4958fef6e7953d6b67607ba1c6d6e3314dfda643a4973c3e05fcd334d9a8632d9c2023c480d64401c15689ab0519477a9a405021ab4cfbf3776251367e005febd72315b28006ea99760f9a1a5dc306d227ae033bd15369ff0d79466f286a3e6b3f3b4560d735f564a10c54008c833602e80f98e9dd2c52f26572428de087835347ac7535857cb23e2ddab9db296ec04933cf23254dcc1366f1d41359440f2389150bd8a58be2e19', NULL);
INSERT INTO released_sample.commits VALUES (6906057058030589793, 5, 4980122675681525675, false, '\xe531b3a2c6f740db5286fb1edeece37d5e42386030ee71099ee34e923ad9d90c86c634d59ec707b1a65ad8e47d9fe841530052d6bd77b587db2dfecfb43bf35fc5bc4c2ad5d19d9a90c3b257d9332c85662ef1e0ba9489b8ebc94699af618a5e1735f0a1b1f13bb79140b56da822a8845ab44785ff8aa9378a5e07b1aff66a', NULL);
INSERT INTO released_sample.commits VALUES (3988190355432847821, 1, 6365912668646608301, false, '\xe531b3a2c691013ed0238c04baee1eed6f79e34324c4d291835eec9ea03880c40fc54c3f0717f85ba18d30e4b253e1532a6acebc3b139ed5fa820849cff4fc39e41d2228181f7af10feb7f31fdec8e86f32e788f3764f6df6914660b152dc3a5d22c629e7bfc2e6039986b2f4384711965fd85f585a82ed03ffb2671aaa7ea4d15398285a5cc2d54cab6ad2baf2207da336776a72327116af72c9d8edf1672933dbfe66e92ad29a3478648cbffcc00c5d747821482a5ca2b5d875b2669186710d80914d2d799d28e5b873276f842b1886241804407ff712edac583f2b552a379877912470782bd9301e08fce34623da5a5217ee16182779326a26dc82c0858a24b30cd83867f1b7df60bb0f9438614ecd17da3581dfbca03', NULL);
INSERT INTO released_sample.commits VALUES (3988190355432847821, 2, 6365912668646608301, true, '\xe531b3a2c6bb7f3cbed2328343f8bbbd84c31871ebe1753231f489f9e70e822427b1919adeb866831a24ddccec6fea3c238101ca8c160408c3694df422fcb0322fbf38c08ddf253bafee221454627f84348f81afbca972125eb7fc8601e24da138d8165e6e59f059edee0fcf0dd4c8c9f7afebac45b6e5e1096dbb7eac332ffd67e2f5901f3eb7f82d84672d807a6af57ec327cdb82ff4bb0bdb03cb37b86ff9f6021c0f855139', NULL);
INSERT INTO released_sample.commits VALUES (3988190355432847821, 3, 5781677685373238436, true, '\xe531b3a2c67a4518b10634af38d6010ebd9b15d53e797cb66fa6eefdb02e69cf0ab9fdba076ace4d1a8e0dcaf5ef074acc5537872dd0ceb4a346c0e83fb7df71f301c2f0380b7b41b428f6664542a385ebb668f8b27df19f21b1a98feffc76d9d0a3ccf1feaaa6535e6824716e475df61f05a5689b0383ceacf14d422ae1c63f04b47c30f7a94405e5ae7a1fbbd0254f4634604b5a6a3a18a63ec8250e192b3b0b5e8ee6427ba84591c2771a7d51a844badb2a5a33b1bec89172ec352aebf1995623362be533ae2c38fbc7ec0d8e8ccbf4673a78505733ef71a485d59c56a240cbaa405ff766d0c8dbff82bb7594524c74bed68b20bb005cf68bda280d3bb8a9f1cfafd612740bcbcfb7a02f7da4a5db', NULL);
INSERT INTO released_sample.commits VALUES (7542975631010960086, 1, 6211714941857809462, false, '\xe531b3a2c6af2c7ae9acff730a035d515875636a893c2b75d8a7352b1ad7276709002a534aaa1872d47b8f9f429489408f1eba909ea5b4a629a3459941add308cdfe32465468d2619d922f8cd119a2b53716c88e6189fc67810a294efdb3c79b6bfdf87e8e4473a9fab8a418147876a59423fda738b217019bd9b67ef1878739b595390a9fca29f91df043bc228394daf2ec8186517a40c76d01c85af624450dfa3fcd19d6403a11c17882d430dc73dd414a226b0efba623c17992de95bf6f6f821c877a4143af170b6fe68f64c6fa7ea0b090715957c1eae52103b2487cfb1d58011078e1', NULL);
INSERT INTO released_sample.commits VALUES (7542975631010960086, 2, 6211714941857809462, true, '\xe531b3a2c606390043c373b029f9f1bb2fd4861277632341d0e12b90744d79004df217b0eee73c36a60c7eca003211440ab66342085de6caebb0acddf7aff7ed066b267a751e2512980e30c18f86f84f30b6a1fcc3e32629bf5a79366e56b92880eaaa1bc7ffc10c51a0f79cd1c7e8fd8162b7c390db4a7d5800812c350a1f0a57011b27e230ea3089a862c24a09c355f6915ef1f5e6400582194eb68221768728ebbc177d5700023b28f6bbf9f7fd4f7723afbc7223cc9f7d8607dcf7', NULL);
INSERT INTO released_sample.commits VALUES (7542975631010960086, 3, 1028490308305034484, true, '\xe531b3a2c611306c628289028bb8ab7dd121b24175462718310728a87023ee77e46c3f98a6f028388a19a9f346d315b439b7be26b544b29c7c5c1d52f66845643687b265aceadf3adbcd567876bbe3780854a3256341b893b4b0b3cecdfdeef2086ff44e6fe0973fa4c3fec4348488ab4a5aec586e9cb038bf0931106b903d2788286ec64780b25cf25d6d6780226445b3f8ca293d245c70aea48d446ce6012e254123afd590cbbb3eafc3506147bf09623fd477a84eb0daf783139118d0565554fba9fca9c37d595da99be84c29fda687bb1df26b906af089cf97dd36fbc489d8d74541411d70018ff6486ef34a7fc358f26fba358b7cc5570034202a48461154e9fe253de548bf697e76', NULL);
INSERT INTO released_sample.commits VALUES (7542975631010960086, 4, 3341165876100382174, false, '\xe531b3a2c6bb335290e13a21116f986cb7ac4292b57c47a93b0f0dfb2fbb6001e8cea73b95ac9697f949e2bab160f5807f4be1f7c7e2d10eae8652ca6e2ac5a74bc52723e5f7272071ba4c9b575c4c5076340e44851a5554d86a1c2e060586e6af11d384d0ed7fcdcaa5fd3471c4e748d240c9e7e9735e5d5725a59d43aca6', NULL);
INSERT INTO released_sample.commits VALUES (3988190355432847821, 4, 3934727385555993226, false, '\xe531b3a2c63c3269e4095ebd0c6d34364edc75edde72caf96fc25e2e63f464b32db41006da5c9665426eea77ae31aa8377ab1c0dab92cd1deea81c83ba7cab5a3ec099718aa4cce9fbd8efeb7df58c29c8acdc1dde5466e7dde549b67a2afb1ca03e793489d9300c4e63074f95aaa285d48f37b30f53ce26d42863ed1887955d74b88dbc53900db1959a076864190d7c6239c71fda68db3edcc1c1e139bec84d76600a06377e7ddcc7f28c61f836d172e69d12c79357cdffa04013662bb1fa772a8f0a7753f2b2e3ece7f71fdae0f29ef529698ace06f4d5482c5d8c69452d5bea2264f08203c486a9da209b3401b3b8043b5a38ac5166449cc52dda71691d4110972860b3b2d124fd2ddcbf8c6177a5637850ca1664a63239ec60fa50ba9820c0687c67393d1e551b303c85fea40bbb61553b24f11167bda111633507ef8d8eaaa4946e8ce576b0c827bd99fa14870a09', NULL);
INSERT INTO released_sample.commits VALUES (3988190355432847821, 5, 6226017193230821059, false, '\xe531b3a2c624555e8a753a73cb69344a9e8b114875a524576871e9fffbc2f908c15cb5da26aa77dec373d5119709b5d587ed9695fc9a838fb96b5b7c8d4846a809732feafd1bc9377a101f3658ad3092ea4b625ef949e654b65e0f9f2847fe4f4ea6ea3069587c3549090052de6aefdfc8f2e1819b0ad4e64b0e15d7dc', NULL);
INSERT INTO released_sample.commits VALUES (5606031350167338318, 1, 8859151144793911445, false, '\xe531b3a2c6324edb2fc6f2fd22e5163be90bc51256c1d41be074d1ce38be9ef7bfb88faf001de26dea67c8db8c37cfe00aa265e5ef9743750ee55be4d28eff6f153103072b516596e5a33e2c23bb62ba982153c4964c332c6a4d5041f79f9dc5288c3a6bac1dd33dc816e7277a205f0d939bb9133a5591a65b3a00f76fa7a4507c3f1de00d7773e23f1e4019c1d40599aebb3cc93155903495daa1459e748db2ae16886b03aca5d1ff09a0967ab5786df8b36622808ec56270b65cfa4da09e242d70e3d9d86319c47284b19a3a688c32aeab108ccec42c76d69e587cac866b070bb72b6791e2ee2c8cd0e4a63d808b730c2ea500fb3ad500778e6250a818bfb3f14b570d3bc3289dd458a5', NULL);
INSERT INTO released_sample.commits VALUES (5606031350167338318, 2, 5360388822485854682, false, '\xe531b3a2c62fa47ce8c1f2d21b6ebd3cd784cf6c7a757613c643a541e36b3858e62e9d11bde93a5c62413a956a9d66d5a5b773a853b6d4c18797bf745be032fa309bf35f956dfe3277587be681fffc94457b85d66faaba2ed94066bd62913977e69977c5fd934f1dcceb1790059d75cfc8571b0c6c6054d081b38332b215fb2af96764e189028848620b179c78f5abc8559faf7e1cece34ab9546e455999ec5f439e5ea279054dc148a1908b316b026f9aecb5389131c73ef140cb', NULL);
INSERT INTO released_sample.commits VALUES (5606031350167338318, 3, 4183471717913020770, false, '\xe531b3a2c620cf5da2557d861efd34eb9fa54e2012901baf29e0ad75fa4a6d868a921963ead3a1a7f2f455c1bc4e544da51ebbd9b3cb4b30313326f98e14e45a49de301a1558514279b8d8228cae6fe7d0623389bfc135b22149ce41a5e04bc692dbe8a00c3845cba60ddd8f8b74336cf8a6aa0512731a6b9a4740ef7da89339068c51429dfc1384d8255abc0f54f3d7ba3ba029ef2fe8e9d3fdbbc72b7e915e1e9a9cac62b2808552781a07f98fcc34', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 1, 4490201918961846559, false, '\xe531b3a2c63b031c6e1c715cc3a73ed898e1911a78826239d394213d15581132a10e8a24bc5dc7b302692ff05f246d26e1b0f214aeb359e3b2401fa642423248d8fdfbcf4fa3c88a9ff327a5f7bb32ded1240b5471128503502b140e1646a427735347d400f4b3ce622100a6e7ba3e7d3887fd417c915485520a9e7028e61b985ff8b5af053676e64a7b75fbb3118605c8aa49893f888f4dc72f26642060c49f9b1e99fd27a4e8ee4dde3b471d867d9fb672e33d300b11772dbcd2dcb127a3add06388e1ecb78f0b7125879e730c1f1b5b13a347d861ac1f7629f2fb99791de29907c3b25052fbb51bfc1c9f30dbaed13b12e67be607edccf05b7483c4499d440550a2dce53e8c5e552a57bf', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 2, 4490201918961846559, true, '\xe531b3a2c65e7f4bf1bb83b91035ab0d6c12daf89fbd867f85bef51bfc87825251fce9accff848c78a29f7fc770eae10137b64ad3aaeb4d004c6ec50eb4fefe832673e2ebed4e3fb33e950c9960d514d64e4c4adb537ca9ce53c87fda00f241d36f03fb9c9e3812f39346cd8ae06438192d760e8ded92f686f878dcad97a158f065702d0d022c8e5125685c30a78e7cbfe569c374177238b290b069807de6a78f59c6f79c3878f8f', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 3, 3240795950767988504, true, '\xe531b3a2c6e2e9247d32828c1f639d9542216b79bc59f0cc1d9a7b57d74e43e93ffdcffa451b439915846d14f6996e01b390e509b28c260b424bd9831d36be96f2b51dcdf71001ae71cf178596064962d1d8dbf2304df65c80125546d2564f4897ec1ddea05a2ab85c2aeab11a243b32e85a52ea1bd1801ab23529e32bbaa0a99981a76c40bdf89f0c29c901482b357202f991fa05633a671ea47d58784ed9dc637a577d05c733f4a26ee16dbfac7f5f4bcf2b94bcda', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 4, 5142219324553976278, true, '\xe531b3a2c6195ff30ed18ddbc93e4cf4517184bbee1da45b834e66ddf1895a8a27ceb615dd67dc4e2e545f5ac34e81fc4fd607755ef3d1c30c2dd258c20e7e9e83745734481df93128a9e264f61acb8fa5a8a84f63e776cd33508f4e2d51352cb6c1cc308b3e6787caa10cdd5f56d80f129403c904d98d73c7aec34f8749c30f7f07a61f167fd68b10425da73d53c5249320619a1d05dc23cd8630688c68fde6c23aea720a0710', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 5, 5365565047134597513, true, '\xe531b3a2c681a035f8a12ab3d48459c6b40db8de725808f48eac0aadfe26ffca0224f25f0fea4883e65e64b659c7cd92653090db4374683604056060edaa5049d222f8e0101dae0122c2f431754f86f92f4bd4dbcfcaf2e5c204434d8bb6d148d6b54996f85011b9fb08a248dce2cdcce77aec6708f8a1b0d7c4dccfc85d0cde7417007a4594d4fdb5f83d1479c0d3f2d3a08bb4c68dcb6269a3d6464107df07a2f256672c175d3fd2da535efad3c752ead8e14fd8', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 6, 693857509790131529, true, '\xe531b3a2c6d402d63f55be658367328d1f67bf366e3a0618d76796058730129568fc0a17b5d9fbf155578d691a57b63ae1d80cc5c71d8f0c4b8fe1923e033d605e6eeadeb299be025dc30f25b45e8194fb85a6f000c78cc6dd4584986b961b9a9360998c3a61f3fba626b70d7c3a365b0f80ed4594d09515e75c696ca6cb584bd1aea86215a7bb852cff370473775d00683bb30ab1421f2e2e54d1b77a2808b8f59b4fef8ad18d0e37', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 7, 5234873876707068164, true, '\xe531b3a2c6a9db3ab1c3032053eed6e56a4e1d266c9bd65b907d14aad8d5a2cef0ca533a020744f89beaba93f32f51db2f610c965bd48a9a30d45613906e6fda0b6955c22888a7ba1431d8c354438062a3c670c4c8404b49db237a2d0e8bb6027f7dda94645545897230267b3fd897023faa766c234ce7319de2971f7954fe7dee7d056001cbe9664b53f160b3f25a596f5c2b71a0f73763b808a367db7aba1cc7648466eeb1f98f78a2806f957bc53a35f512976c', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 8, 2686308869091772628, true, '\xe531b3a2c6bdce90f283ee7f37854d8dfab71282d4ce2d15e0f635ecb0dbe54ec7478df4d17b8547a95c4ab26628f69b61291c00ddb87c22c73cf08e6446363f8f754f84bbf54e95ef8983dc4e34e0a74c0e42c6da8f56094eec0544149a32423b68eded2f6847438ea45573c68b7d5b0f8723960254913c0d75eff2a66f240a8ed2b622f382d7604dbe12745e52364e0fb11ada87147b3bcf701526046a94a7ab849b66a684a1', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 9, 877991479538396077, false, '\xe531b3a2c6da34f86b4de59fc5608d41457ceec11cb30caa7b649f7ad550cfc1926c167ce4f2e1226ed760134d761e6618bfffaf63826e3fb582eb289c275c8e4bee65e5df373da5476a90939fdce9b2d5531d97b8f49af43271fe4a4c04f5d9f3483bb3bd350a1c586ecb6d7a6141083b40162c1389279ec9261f765ffeb1b8c3f98db7c615163e0e5d81d20d2ca39caa9612cd32317d7215c4fecea7fa8912eed34a8b479f8cbaae7b5131f357d2dbbd268f9ee072f8d015a5827bccaf6473bcc656fc', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 10, 122978369954025786, true, '\xe531b3a2c6e90ca9ac56b1e8401cf032ff499dbf8c8ec63d9acaf2e97e5a82129a3da00b2faebaf37e90619125e7c57fef4357b445c62e0184d365fc8fb974c253fe84b40466310de827716b826b51f87db7e8f347605a762d25abd2ff89b18610b4eb0273ced51081d2d51628ffaa3b591949de236d4b3abd7734f85a50cf7152a687573effb4d37ddbd24e328640df60605feccadf2fbd5bdc4d8b7dde45f2af48f26ab6f9935a9d437b0b684bb9f7e363c1b80b', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 11, 3732387474848048008, true, '\xe531b3a2c69b5a648474ff8174e9d14e0540400e18742f6c532e2ad366dc955c584eda8a5ca94adc5604aee085330d130de5f2de7920b00bf62295acf220c56a1fab097c10aa70b4bbfe8af2883c711b18020c747d1a8c869efaf3ef542862d78f26089b7b0ca17dc757ee547d2b74dd484c410a42663b05bb9b6109800b78cbd3dc568f8d84f30f9e46a9fe77341bfe85092597f996ee8e1c2812efcc9eef8a23f8e2d5f8e6a1ad', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 12, 1164697688015841077, true, '\xe531b3a2c6cfd1df14281ebb96b747280486320d107dcade11f78e01f13920afef34b47ca53f951fd209c21216d1839df8a0a274abf593a908a5051eb93ab45e0c49adacb6e141cf8a1dbdf66edf5d500d147e73ab410285cde062390df25ba0a870e3c2219ef0bf7fb7d3714d336e02c2b486750a605f57b27afefea7654b976fab4cde2820ab27ee8c0925967f23645aab65105326436623eac026cf51f4f355831002432ee33f6649bb6a75dd1cc1f9e3e64d21a1', '\xe531b3a2c676153be5a604586a2bb6fc17287e3ac8ff5d92361c84be8c107d10b4564acd55e404027e034cc4c9d766411c7d266a8058c92793cc2c05dd95dd9c29fe9b9ab0b86626125b37520b4faebd457fe188188ba808cf228b3db002fb507fce051a3fbb485a81746b3c8cadd074f7a70199179cc8f7d15bc09e710db56750d8707d208cf643471f7f60825eb8b2297e08207df4575d883d87d45a88484ac8fe44fd6d78864cca3628740d580ef3dee0b1e4cb151a749408e6a637bee5bbab5d03d13e47df099f00ba6824d1');
INSERT INTO released_sample.commits VALUES (2983221923452044656, 13, 1439968133845962562, true, '\xe531b3a2c64fc2d9f873d89b99f8c1f5ea8abd805649b03f5294f3a6bc7e08d014ab7d216cca7b0726630a30a3e0b64f8f3bc25f3ae9b0d0db84fbcb64c8bdfe80cc9b4ac374b84af29345067b3eb7dde64fa7ad9578e50e537eaedcee223e9d6d4372c3e56e3ba79fc2cc39c6eb1d3111392a30833d6e876409e4abe715a61fb239b60ce80046b2cdc26086e5bcb297b5b98a800adafdc80ae992a294555c85a0445c56094dcfc19e', NULL);
INSERT INTO released_sample.commits VALUES (2983221923452044656, 14, 6475733426465018671, true, '\xe531b3a2c6f66b7df54bf211884151e983e89d5e211584e77f82aa5cd3b64b63045aa6cf6fd443f45910ed834a0e279aa264684e5515e02d7e623176f6717c3d3f8b4b0ae049dd90d95d6b1d03638fb44df9cf428798d47f3d2408e3472abbde0e97621d8b9fb4398e960663b7e19690dd49e13360482dd97b1f957b67e567d64b3d369c177b15986f8253990dc9686517a7cd83f4733a3aead0c4773e0398d37fb965ab624b9c4b81743038122c6576a48eb0081ff60495', NULL);
INSERT INTO released_sample.commits VALUES (3531348795754790810, 1, 3058557187179713392, false, '\xe531b3a2c618318f12113a7ebaa035b451c8c24c7a0983ec6494f2a4d64db131f8086922be8879ce340deb7f053a818e58cb986a3326136e8fe94db9fcb744e558a8f0d2741a1c30997fed4939eff6478175b21033c4fb786a201cc78d230d7d3194e867cea209ad741b30abd2a72631cd2abba738c0578c9fe85e5f5e813fd1ccdb028f5440541b8cfec958e116aa64c4a6336d5885ef9a37d9179ef999aba6fd36f6cb0c0547665ae3ded42cb7b932d63b02718ed837cdcfd99bfe355c616131649c09f4d060eecd1498de9fbd86548660851ab291213db05d36375bc8a9f4a996af73bd8bd60da0357753921fee9f89cde17ff8882eee3f24559660a344df90d5b00454134d3eab5701c2', NULL);
INSERT INTO released_sample.commits VALUES (3531348795754790810, 4, 8426347886640554059, false, '\xe531b3a2c6bfa3c9f648a6a5d82bda7dfeee797ed3980d4bcff37bc359de7e7a8f5224dc5ea58f831f2fb13fe8b951369499b7212d57c2c19b5eb3efe1881c406ae5bc427d0ddd9127fd60d63ced5b8cbd1a4366a12a56d31b25822f2285c9b1b937f998f15272b3062b569f27f28ad4a6f256ded3f47e01d3a709121dfcd9e2308c29172b75d4e26f8738299b2706a5cf68f3e08e486c15007c17d7a0b6368a5d412de77f8fec8e2f5234509650534e928bc5cf9ba2efa3ad5bad14e33e53f317b4b2e7973e0a3190cd27f69f37a7b56263fdb525c5d8c40f6193ccbe9bfae2562a8205c8c764a763666499', NULL);
INSERT INTO released_sample.commits VALUES (3531348795754790810, 5, 1577194496855176969, true, '\xe531b3a2c60b01bdaf90f950e4c23d777891a0d6d1ec7bba6b7ccc2fae2660e2844ddc13b2157508601cdabb51dc47de5f1fa3c211d4466217047d5d57a8e1330aa0c0e044e0bf2ad58198b559322793d9783692b61c54c43d3b2b13d1bdcc78a68dc57538191d8f4fd24b76276b7b12c44e2fa8f64a1156fb1fdd5494a3deba33cf4c4df1180c65bb5c2de9e6ede2be8c424313a85e2aae26b075e13ff20fc86a1544c2a419a1a8b63146232b33f6adaecc2f', NULL);
INSERT INTO released_sample.commits VALUES (3531348795754790810, 2, 3058557187179713392, true, '\xe531b3a2c6a283824a597a68167b2b2f1976b4cc2d92c11d465534bc2d06ff7f994a89fc8bf8afb77c25a0236b33f1f54a074449cd05de4b6c8476892da715d1c49dab6a246295526c4e750c4cb872a566f2270b6f8ab99109d462798338d3e0d047c703a4464aae58011ff4e595903ab6bff8f4ebb5bc58bea896780b4c7a2cea1a97c14ca1dd141b08d950932910e1ea727dcc997266debbd5a7bbe18e4e0501306f76321993432166d00eda104f9c18f3208f3b64e7225af6c1a06cc3a2b3e93e57e43bc7eaba6a52f985a83ddd263f80b7113813aaf3e1f8f5', NULL);
INSERT INTO released_sample.commits VALUES (3531348795754790810, 3, 6503983752791545973, true, '\xe531b3a2c652690d06d201cf2ebeca44560eb28ad1b82a63a038e8d476e250efc5032a61a8e34b42c667b1f0595be31df2f6bf6847fdaa9668d7fce9943f9ef9da752fde0705a30bb804c957640f6a5e2e1a3674459f7e5abc64ae287c4ea1b199db97df078c4476e4076bdb1a98433d97003ed6c6442894da70e395a3b0bef2b7d7594bd456de9de50d554e193dc697299284b92cd2bf9d53d747a9ee6d92839e2ff5f4733266986dc6ea385c52bc7621d1c69081fed48d61f931126a13bfef16c7bfe5b7c6170f17a7f9', NULL);
INSERT INTO released_sample.commits VALUES (3531348795754790810, 6, 5808801698163437952, false, '\xe531b3a2c6f093992423f5fb167d31b14b1c72fb82ba45c1e7cd26af5bebb0203d8a608a9fd3c023f614d145052f2f9fa74667168b10ceb2b51c40efef9576c8a78cf6b1600f5bf9f2db6563ef7fbb13cd7c59a412ed69e28ffac020f9793135dc80f8fa', NULL);
INSERT INTO released_sample.commits VALUES (2590551564699801872, 1, 1697969316628012161, false, '\xe531b3a2c6f60268071e7b5df57a1de322ee73ad8ee01fbe45bbaa255922f42c5057fe04eb08733555a8186d6f02d62bce30a5d332beaabdd86b9996cdb4d7c4926236e3834d5e58b940d594323a7ab81f458dc23c069be7201ae688e924844b647f898c17c2956e8e55199436a3aad8c69be768bfd6bd12eae9e9d1398fa51a01550a6ab754d2d669cd73015ed3c0efa6243b3a171a02089df748b839401ccd707ad606ea1b8b95378beed528874371d4f2f62945df56a4e65328d503f88da380d42c5cb2dbb9715e9e3c36f596a2d0621ec9d5fad0a53b2bbc97dacdfc52d2b56be1bcfb8fa2b542e8a06699b17f9dc7c0b39ab59387da2049af5c19b14b5ef03c93054e6ce506a8e0c1a00a356ef7646406ed681dfe4442', NULL);
INSERT INTO released_sample.commits VALUES (2590551564699801872, 2, 7338217898694669872, true, '\xe531b3a2c6cf0b22c99fc656595ad57e23d1ffdfe0a069f8f651c5a5371f348d1a4beaa3391e8c7b8d13c2019c425aef6f85935f18631da982ce4e7df5c9e043221e112682dc30735144838c47060c145f7fe2e2a11f094c7f545e6b33b3b06f897f610dbd1292391b07e87f9e1a93634c4c7d9e5f69fde0ba2fc8fb999b90d285d6d21cbc5ba8c728106c31cd4f16661ab769f32f63c7df87dd19df2e9f3b56cb77065884102491606d', NULL);
INSERT INTO released_sample.commits VALUES (2590551564699801872, 3, 2973760155060946801, true, '\xe531b3a2c65f9a4f7f66e1c95ec2cd005c3a90817425ab435288cc1c9457becc0b836f67cc6595dcc55997d99067de8608354f989061577bb2129dffdd57ccaa278d2e8d28cf773c3c6a88add49b760fead071090143f34b57d885ed0c183b9b351583703efa891bcc17998e38faf0c86d7ebe8557efb690f460918182739087bccbace2dd101906646840850ba861547792af0a53f4baa0a44749e4256cf6a3634e06eba580e54070b6583462b4680881f344cfe1167f9467de2a3c7104aaff889a6101f831e8f959c4e85619ba4d7bedc9a0d0037443c6c2e1dcdebe339aecfa7e226846412276a498807bdbdd51927c905e5689ff67cefee339855896a55c67bcbe48201b28562a925d844c6978af68', NULL);
INSERT INTO released_sample.commits VALUES (4784278181860311504, 1, 3030147954909107017, false, '\xe531b3a2c62f54db748708bdba714cea6586d3b76d9c4973915de0856170ebe14a7c7c2357a554653f60dc28826893403d7af6f77afcca17592515d4e045eab52465ead53456ffd184b31b5014006bc70d2bc772d7250165134f2f44c82a12728464659d0bf4c3e938bf73a2e5200f80fa0cdb2c043a5323f6e2e904eb0a5092b9e60871fa39063a43eaac51adb56568aa395a3bcd55c59bf8f64d18e681388e4f110661b8806f2a0267708ebbedc4bcdd7d671f0c653ebc602c073e177478f671b94959daab283fb19ba701c35382fd9f08f94845c1624a19da8f65066e3d1dbdb73a9c34', NULL);
INSERT INTO released_sample.commits VALUES (4784278181860311504, 2, 3030147954909107017, true, '\xe531b3a2c656821bd83d9d6f812862e762d5e5ba05b913ac73c5981102fce399b4e16a414afe89130e0b2b2c6384492bc6dd3a3031ede35cfbe7fc22a81f21249d260a4c147aa32e5ab5687295446f04da1a45eb35c1ad84a6ffdea41a32fd21b1c10c94c022b3e21077067c316e8c3b5abf80efdf28cdcb1324510701f87bc36cfc607cd47deb09bc92f9cedf5299a8437b36b65f34693b2019ebf7f6f2893d9ea89bb6350668b7c694c90fe9b71f5b2d93ad000f8cef009efd600443', NULL);
INSERT INTO released_sample.commits VALUES (4784278181860311504, 3, 7764830111728265480, true, '\xe531b3a2c6efb7464518ae918e0b82193159063effb7090cc7edeaa8746bb5adc08b5c7efa9c15018108ea7e4cb2ade77bffc8a28cd412911064b60421a232d8cc683f606fbd5c56a366c52557c62da871df5125921ce0ae5bd0bfe11934b9c066124ffa5487d3c3093649ca9a0e51f4824f644f0aec3a7872fa863fb093db126d3f020ef8389ec713081cf6f4d4e02ab053c4ad32be506bc4f7b2a5403ae318e86784684e62c4ed608e31c821a8f322e89e9f1dd030ab6fb607c57e41d7ac7c4d6e08cd372a5a2b9c580bfbb1a986fe5cc713b02cf56e26ffcebd5c61c78217f4d34abf25249dae9bbc36950357fa56ff1d66811f85', NULL);
INSERT INTO released_sample.commits VALUES (2590551564699801872, 4, 3163562891637363175, false, '\xe531b3a2c65e17352770d9eae8000dffbd00d2661447593d1dced3e6dd139e635276e0a54b07a61281766935345150fe59b27200bcc93a0b6b5d30e0a65ec347741e90aaf672ea4f33fc781732746d7f9ac30ee6a9fd3d41ca4c6ae2fc392ab6280afee8f070cce3978e59db1fa23b41d76f5b37152a276b9c610c0bd08328bfe08f829b28fe580064a78fc9ce9ddfa7e9c62c08adbe952234dff41c124828f9079ca75d93602705d9e6440460d67be218d3ef9dc0438734', NULL);
INSERT INTO released_sample.commits VALUES (3374005252784466295, 1, 1902019554329688692, false, '\xe531b3a2c6ca27fd79734f19fd56574f0590702a9ff4216e032a035a5f3224a48c9525e519467df4b7f20f6813e07f987fd079ae136bbbbacefa2784d84cd8423979502c8ecdd7d4ba6779db279841c1dac793a716dca0bce8314497a20a32ac24d4aedd06babc236e74f43cc8ab2b1604b7a2aa313888a9ec3162f453a4560cbf39045ca6e6540b206df293fbb2b6c9024bfe7badfa8f99b37ccee7a8310d427b9c76fa77d51518027a61b3a7efea3f688e5af55a60054a4b955b989a02238d356303915a1fcf409738473749fdfde86225f0a3291d4eadaff4ee829cc9eafae01ac8735fa23dc93a12406fb9cc32db8082c52bdc7b46b3b6afdbe9254f9141babf973d75944541307f2dce', NULL);
INSERT INTO released_sample.commits VALUES (3374005252784466295, 2, 8671791588698089100, true, '\xe531b3a2c64ae9c940ddcaffa433dd5e7974df61a2509fd1fa6a9b8a1d784eb1bb4301138ab3e8e636f345a9108cdefecb19c13b8b090f0b470da8ef28eacdcd4a7861dbd078f08725b896d0b50f34dea3271a22f263bb7bc2e91bbddf0c4f2cef740484f9f6ac68c961528ca6f1ce27b4910985d952e2f15bea109ddc91bf', NULL);
INSERT INTO released_sample.commits VALUES (6030966365543599389, 1, 6120825445112675527, false, '\xe531b3a2c62005a17ea5b6eef2b3a6d364eef65c97d5da3c48d45203d73b943a707470259c272ac0cae0ae727bb0565baf7c901cfa4821ce0b773537a738bd946ece1224289210944b177f1b73fed53cadfc2671babf1e42eafd8ec01c6a916ee7a3e6a75483b5786a5beb6d0f79c3c1c637bdbd630f8054cb20e025966f4829cfa5dcede4f841ce7067bf0076972ee85e', NULL);
INSERT INTO released_sample.commits VALUES (6030966365543599389, 2, 7599546995372880272, false, '\xe531b3a2c67534941be45798ca049defd8395e97efd8d015c50f1ec7e1468879e42c738e9b9047a6fc75f0bd05e97204c83ce124d166cc9e835a00c716e69c9ce4e4a00aee893037cb7fb3138ffca4e33c0174d0b507f684f0538ae1fa75b0a45c22b9947accdfb91bc72626ccbafbfaebc6b22b4a8303905f3b08f38888465db586449316ca00966df44cc5a72e0aa76a0d414e7be1bc5487fdc858939061ca0e0ff7e2a1056f86551600306de797553101befc48d8be77f240499c665684d8c21376581bb4ab15e21ede3fc1229e9c060d0fb2d9996e80adbcb1d8a3e1b7cf8e76e690ef71e3702b87756bbfee1c5361f1a1b627cbe3907f8de19ab0fc87622366c8d46770ea5adf4e8eee8f7ada6e6258f61b31f99fcce7bc246bfd414224736f8731f5e146977d9a572ace10068e806713904d3f9299db1f2d0c8b6a9cbd216a6688f4c92d3f78a3289ab99c41570e82b4f1499af980d32527fba1d37eb4e810463a274895543bf6c511b25c402eba2fdd64504cbd9a6256d28c0a29bf3f', NULL);
INSERT INTO released_sample.commits VALUES (6030966365543599389, 3, 6920063307485524694, false, '\xe531b3a2c6660e35a7039f104f1ff4150c3494b07b49e8fc581186462675d8281b81c087677c550517c912566fad779685dc1f7f33aff8ab3370e3d2d4690bf265d70629e558bf562bbf45f1959587b48ae5bcc9ee7315a02dd5007fd94ea81765557a04bebd2657947f1f3867a77ebc1ebd916685b537de71996b5b500e5d7abb9bdd0ec3348b6487f316f0205fc21eeeef455bc59390867304cff9ea1a7111faa28643e08c4f9b3419aa71da461fed9557a6a0eca033b72ec885e0ad3c8095a0ba153901a2f116ff21c813578d92444420f8e82ef703fd0dafc5b1ae5af759f8fefe0d0b42b21b234c2f4ff20f71b7ab8aca8bf7544eade9f3cb07cb7887938cb2c481a8ce7fa425f8ce49edfe6966ecd7d5e81f35f6e60917bddd969eeab664e450732eba6a6f7f88e60360bacac103b2a65c766c6fd6b5644089c4ef8b64c5110a4ae2212096459ada03f6d1f8d35e678639ecf0319e264a2f80487eaa2071ea5dd1a589370da00d1149c7cfcb0ddd39cc3d15c2', NULL);
INSERT INTO released_sample.commits VALUES (6030966365543599389, 4, 8020762987712303394, true, '\xe531b3a2c622f3f4b1bad3584358e399e6c57d2eb345c3836a2eac9a2daed71db9ca1df5e6a26ce592bb8efb856f9e543973606221ecd5cb25077a063309a099b0e0308a37def5cf4bb59bdb8ad9319a478f51c126d2a07006537c2eb386e93e176eb03a29d20d19c93fb18b03c328228a4da151f13c3d2f72469031711be7aa0c490ba5084bec9c467c74e3a01c88446c7d5d6a28c3c6083801e745d22a6125e15c0b7f648ca922d12284f09162b84aa4d756500794e06bbd9b40bc4ffa7e462fb8ea4891647051f96978e07cebcacea6867328d2e60bdd79df53e8196e2c436d84401054449a6ecdc41097e9467005f8b0d1086296af77eb708e81ac232d253bb9f7b8dab0d65ac0e23ef1b62f48fea5463042fb6022b44709167e54a142491b6a8a448d1531251cab9d3a1d39c508b315f0d28300a0e209a0f928d035ae850752d61adf903de736a74e6059e04474fc32bd79eb29480adb91038f3d4894b1142bf06f46728bbdab80bc0cb4726d3cb31d453df2d3b53876c419df820f0592e3e1f60a68efccaaea44f89921f64e48015e2a437ac32303607dd6138fea183a4685f7fc46fb778cdb6ef9943f6d406b6d35c1af14587e457be2546590fc89a0e8458f80c8c83f57508a49c009d7c0264caa3a6c86357160154ed4a0b9a504427f9439dc38cd012a9f81cdca0e7e3d327c1fe8bfe180c83333de9538cdbc2e2fa2db4b3edadacc62a9be4a936cc5a964d2fa055fa5377568e2a704e6cebcf932542618deb9ef6298993ae05e213fc68158', NULL);
INSERT INTO released_sample.commits VALUES (6030966365543599389, 5, 905707904007940395, true, '\xe531b3a2c6b95809e0739fa059abdc57c96c65badc8084845ab9ae02b66c4aec48e65025225f7ddd872be48bf4d936f552973d1b7913435390902a5fb651f5ae44107a08ec22b44d2dc316b9b6f7b8f4908c498f42b6fa9f768ad244ca357cd017150aae5e5cfa06278a8cc6c95eddd99aeef7627f78a3cdeb00b1145759468291bdca9eb03d5361c0e00191b4b2821f0fa63ebe4c110719e5a628745b9f7ab490fbd9aa12bd2f485c2d6e88500b66cfdc1efc426363bf6e9fe4a0ba676324fbc27377a8a9688b6c18dce0b185453d7637fa8fd04c259c552634376a70187457379dc5809d246c7c153fc21f543fc0e160f9fc8b24d4961683232f3831a7015447599e74d1417c8f7c65d3a426927f75131a9d5d43eebacb4fbd120ea175f675d06ea58ff1b37b4073bb2365bba9752ce4fab1a49b4d19ec0def7441af91b5e65111e1b252e140073cc30e5c1e762eefdd150edd779f40a30df0e301d9dc73e07f635a546c2ce272851a18fbfbffb0a3f169f4c5a6883eb8746f231fe6827c2c74da2635c945139074a72151e3fb142bdc64aa1f747c91515994a6ae8e4777b0587ba6ca96f2d35344ade6bdc4ec5ea800b03819ef666618a9e6389251330eae26f0c4819a9c56fb383ad65273ecbe9394ee2ad43af7b2d607c91ed8e78f923eb3eef9069792d21d4e584b3d98f37415ae17f305d54d48e6b0fbc9e72be7c319730c6141b64d94fc8c378b065a78e7a25e2879bd96d77f62ff2dece75f75bd63174f57459ebe455a89feccbd8f73ed8f612750d414f9e81071c5979e12fa0113e3876591d8d70c3de6ed9ccb64b7be83097ef0ea042c', NULL);
INSERT INTO released_sample.followers VALUES ('default', 'crm');
INSERT INTO released_sample.marks VALUES (7843691068516157349, 4013622977923537483, 1);
INSERT INTO released_sample.marks VALUES (7654770087888877992, 23454987849015169, 1);
INSERT INTO released_sample.marks VALUES (7654770087888877992, 5802824956731627140, 2);
INSERT INTO released_sample.marks VALUES (7654770087888877992, -2785879421931954822, 2);
INSERT INTO released_sample.marks VALUES (7654770087888877992, 1489945786990890773, 3);
INSERT INTO released_sample.marks VALUES (7654770087888877992, -866893737768489443, 4);
INSERT INTO released_sample.marks VALUES (7654770087888877992, 8660085870349470430, 5);
INSERT INTO released_sample.marks VALUES (8555595717247720046, -7990901046428563585, 1);
INSERT INTO released_sample.marks VALUES (8555595717247720046, 6531833788945217612, 2);
INSERT INTO released_sample.marks VALUES (8555595717247720046, -8041228433539277342, 3);
INSERT INTO released_sample.marks VALUES (5981546333105114193, -931688690729807941, 2);
INSERT INTO released_sample.marks VALUES (5981546333105114193, 4940439198149982800, 2);
INSERT INTO released_sample.marks VALUES (5981546333105114193, 1283822604565909553, 3);
INSERT INTO released_sample.marks VALUES (5981546333105114193, 1255688461451467403, 4);
INSERT INTO released_sample.marks VALUES (5981546333105114193, -3315428178404087214, 5);
INSERT INTO released_sample.marks VALUES (8555595717247720046, -3715933134181275564, 4);
INSERT INTO released_sample.marks VALUES (8555595717247720046, -7100482591557469604, 5);
INSERT INTO released_sample.marks VALUES (8555595717247720046, -6049568316040095803, 7);
INSERT INTO released_sample.marks VALUES (5981546333105114193, -4900509185065388246, 6);
INSERT INTO released_sample.marks VALUES (7510602019148290547, 5575529388668419073, 1);
INSERT INTO released_sample.marks VALUES (7510602019148290547, -6007712969232906801, 2);
INSERT INTO released_sample.marks VALUES (7510602019148290547, -5442483047380559233, 3);
INSERT INTO released_sample.marks VALUES (7510602019148290547, -417623237589642373, 3);
INSERT INTO released_sample.marks VALUES (7510602019148290547, -7701200714812220509, 4);
INSERT INTO released_sample.marks VALUES (7510602019148290547, 2996214498829738241, 5);
INSERT INTO released_sample.marks VALUES (7510602019148290547, 164425885261464373, 6);
INSERT INTO released_sample.marks VALUES (6906057058030589793, -8450825195442936603, 1);
INSERT INTO released_sample.marks VALUES (6906057058030589793, -7857435985860928768, 2);
INSERT INTO released_sample.marks VALUES (6906057058030589793, 6156895397878205347, 3);
INSERT INTO released_sample.marks VALUES (3988190355432847821, 863980738046635123, 1);
INSERT INTO released_sample.marks VALUES (3988190355432847821, -3643608620955494596, 2);
INSERT INTO released_sample.marks VALUES (3988190355432847821, -8091028593440099371, 3);
INSERT INTO released_sample.marks VALUES (7542975631010960086, 4635072503919640038, 2);
INSERT INTO released_sample.marks VALUES (7542975631010960086, 2141254528481434197, 2);
INSERT INTO released_sample.marks VALUES (7542975631010960086, 4184782962520022447, 3);
INSERT INTO released_sample.marks VALUES (5606031350167338318, 83104033001465265, 1);
INSERT INTO released_sample.marks VALUES (2983221923452044656, 7103941088992988007, 1);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -1219851734997320654, 2);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -2643952249155852239, 3);
INSERT INTO released_sample.marks VALUES (2983221923452044656, 8701603610920509680, 4);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -7188995117093340258, 5);
INSERT INTO released_sample.marks VALUES (2983221923452044656, 2490524917331616861, 6);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -4960210265632778217, 7);
INSERT INTO released_sample.marks VALUES (2983221923452044656, 5665686278768773730, 8);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -7512863060597456050, 10);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -4559424540137024586, 11);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -2858202003982036000, 12);
INSERT INTO released_sample.marks VALUES (2983221923452044656, 765088910243675050, 13);
INSERT INTO released_sample.marks VALUES (2983221923452044656, -806421606486822582, 14);
INSERT INTO released_sample.marks VALUES (3531348795754790810, 7501271172096185634, 1);
INSERT INTO released_sample.marks VALUES (3531348795754790810, -820868071418292794, 5);
INSERT INTO released_sample.marks VALUES (3531348795754790810, 915219210049941472, 2);
INSERT INTO released_sample.marks VALUES (3531348795754790810, 3688799643152726108, 3);
INSERT INTO released_sample.marks VALUES (3531348795754790810, -763022103874995441, 6);
INSERT INTO released_sample.marks VALUES (2590551564699801872, -5669073396265574394, 1);
INSERT INTO released_sample.marks VALUES (2590551564699801872, 6652052533906369546, 2);
INSERT INTO released_sample.marks VALUES (2590551564699801872, 7445780296816980422, 3);
INSERT INTO released_sample.marks VALUES (4784278181860311504, 8219484882053466945, 2);
INSERT INTO released_sample.marks VALUES (4784278181860311504, -4751229786065129628, 2);
INSERT INTO released_sample.marks VALUES (4784278181860311504, 5190192224762143668, 3);
INSERT INTO released_sample.marks VALUES (3374005252784466295, -7104040623871441634, 1);
INSERT INTO released_sample.marks VALUES (3374005252784466295, -4032986622617844531, 2);
INSERT INTO released_sample.marks VALUES (6030966365543599389, 3694795079617289508, 4);
INSERT INTO released_sample.marks VALUES (6030966365543599389, 5239162907729043444, 5);
INSERT INTO released_sample.stateline VALUES (2);
SELECT pg_catalog.setval('released_sample.entries_id_seq', 1, false);
ALTER TABLE ONLY released_sample.backlog
    ADD CONSTRAINT backlog_pkey PRIMARY KEY (branch, follower);
ALTER TABLE ONLY released_sample.branches
    ADD CONSTRAINT branches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY released_sample.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (branch, version);
ALTER TABLE ONLY released_sample.entries
    ADD CONSTRAINT entries_branch_slot_key UNIQUE (branch, slot);
ALTER TABLE ONLY released_sample.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY released_sample.followers
    ADD CONSTRAINT followers_pkey PRIMARY KEY (namespace, name);
ALTER TABLE ONLY released_sample.indexes
    ADD CONSTRAINT indexes_pkey PRIMARY KEY (namespace);
ALTER TABLE ONLY released_sample.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (branch, mark, version);
ALTER TABLE ONLY released_sample.stateline
    ADD CONSTRAINT stateline_pkey PRIMARY KEY (format);
CREATE INDEX backlog_by_time ON released_sample.backlog USING btree (namespace, follower, due_at);
CREATE INDEX branches_by_activity ON released_sample.branches USING btree (namespace, name, updated, id) WHERE (base >= 0);
CREATE INDEX branches_by_expiry ON released_sample.branches USING btree (namespace, ((updated + ttl))) WHERE (ttl IS NOT NULL);
CREATE UNIQUE INDEX branches_by_name ON released_sample.branches USING btree (namespace, session, name);
CREATE INDEX branches_by_owner ON released_sample.branches USING btree (namespace, owner, name, updated, id) WHERE (owner IS NOT NULL);
CREATE INDEX branches_by_parent ON released_sample.branches USING btree (parent) WHERE (parent IS NOT NULL);
CREATE INDEX branches_by_wake ON released_sample.branches USING btree (namespace, wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX branches_running ON released_sample.branches USING btree (namespace, name) WHERE (holder IS NOT NULL);
CREATE INDEX branches_waiting ON released_sample.branches USING btree (namespace, name, updated, id) WHERE waiting;
CREATE INDEX commits_with_snapshot ON released_sample.commits USING btree (branch, version) WHERE (snapshot IS NOT NULL);
CREATE INDEX entries_by_term ON released_sample.entries USING gin (string_to_array((terms COLLATE "C"), ' '::text)) WITH (gin_pending_list_limit='512');
CREATE TRIGGER on_claim AFTER UPDATE OF owner ON released_sample.branches FOR EACH ROW EXECUTE FUNCTION released_sample.stateline_queue();
CREATE TRIGGER on_erase AFTER DELETE ON released_sample.branches FOR EACH ROW EXECUTE FUNCTION released_sample.stateline_erased();
CREATE TRIGGER on_fork AFTER INSERT ON released_sample.branches FOR EACH ROW WHEN ((new.parent IS NOT NULL)) EXECUTE FUNCTION released_sample.stateline_queue();
CREATE TRIGGER on_move AFTER UPDATE OF version ON released_sample.branches FOR EACH ROW WHEN ((new.version > old.version)) EXECUTE FUNCTION released_sample.stateline_moved();
CREATE TRIGGER sealed_only BEFORE INSERT ON released_sample.commits FOR EACH ROW WHEN ((NOT (substr(new.body, 1, 1) = decode('e5'::text, 'hex'::text)))) EXECUTE FUNCTION released_sample.stateline_unsealed();
ALTER TABLE ONLY released_sample.backlog
    ADD CONSTRAINT backlog_branch_fkey FOREIGN KEY (branch) REFERENCES released_sample.branches(id) ON DELETE CASCADE;
ALTER TABLE ONLY released_sample.branches
    ADD CONSTRAINT branches_parent_fkey FOREIGN KEY (parent) REFERENCES released_sample.branches(id);
