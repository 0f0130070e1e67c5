CREATE TABLE "outbox" (
    -- Producers write id, topic, payload, ordering_key, headers, priority and
    -- deliver_after. The rest belong to the store. The order is for speed: a column
    -- is found by stepping over those before it, and claims read the indexed ones most.

    -- A sequence cache above 1 would let one connection draw a lower number after
    -- another had committed a higher one.
    seq           bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
    priority      smallint NOT NULL DEFAULT 0,
    interrupted   boolean NOT NULL DEFAULT false,
    frees_key     boolean NOT NULL DEFAULT false,
    started       integer NOT NULL DEFAULT 0,
    finished      integer NOT NULL DEFAULT 0,
    failed        integer NOT NULL DEFAULT 0,
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    replays       integer NOT NULL DEFAULT 0,
    -- One of new, ready, waiting, parked, shelved, abandoned and published.
    state         text COLLATE "C" NOT NULL DEFAULT 'new',
    id            text COLLATE "C" PRIMARY KEY DEFAULT (
                      -- A UUIDv7: the time, the version, and the tail of a random UUID.
                      lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
                      || '7' || right(replace(gen_random_uuid()::text, '-', ''), 19)
                  )::uuid::text,
    topic         text COLLATE "C" NOT NULL,
    ordering_key  text COLLATE "C",
    deliver_after timestamptz,
    claim         uuid,
    claimed_at    timestamptz,
    payload       bytea NOT NULL,
    headers       jsonb,
    retry_at      timestamptz,
    last_error    text,
    reason        text,
    published_at  timestamptz,
    expires_at    timestamptz
) WITH (
    -- A claim changes no indexed column, so with room for a second version of
    -- each row on its page it touches no index.
    fillfactor = 45,
    -- Truncating an emptied table would lock producers out.
    vacuum_truncate = false,
    vacuum_index_cleanup = on,
    autovacuum_vacuum_scale_factor = 0.02
);

CREATE INDEX "outbox_ready" ON "outbox" (priority DESC, seq)
    WHERE (state = 'ready' OR state = 'new' AND deliver_after IS NULL);
CREATE INDEX "outbox_timed" ON "outbox" (coalesce(retry_at, deliver_after))
    WHERE (state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL);
CREATE INDEX "outbox_line" ON "outbox" (ordering_key, seq)
    WHERE (ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND NOT frees_key);
CREATE INDEX "outbox_parked" ON "outbox" (ordering_key, seq)
    WHERE state = 'parked';
CREATE INDEX "outbox_shelved" ON "outbox" (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX "outbox_interrupted" ON "outbox" (priority DESC, seq)
    WHERE interrupted;
CREATE INDEX "outbox_outcome" ON "outbox" ((CASE WHEN retry_at IS NOT NULL THEN 'retrying' ELSE state END), seq)
    WHERE (published_at IS NOT NULL OR reason IS NOT NULL OR retry_at IS NOT NULL);
CREATE INDEX "outbox_expiry" ON "outbox" (expires_at)
    WHERE state = 'published';

-- One row for each open claim, so that renewing a lease or finding an expired
-- one costs the same whatever the backlog.
CREATE TABLE "outbox_claims" (
    token       uuid PRIMARY KEY,
    lease_until timestamptz NOT NULL,
    ids         text[] COLLATE "C" NOT NULL,
    -- Where the rows were as they were claimed, for reading them just afterwards.
    addresses   tid[] NOT NULL
);
ALTER TABLE "outbox_claims" ALTER ids SET STORAGE EXTERNAL, ALTER addresses SET STORAGE EXTERNAL;

CREATE TABLE "outbox_paused" (
    topic text COLLATE "C" PRIMARY KEY
);

CREATE TABLE "outbox_format" (
    kind              text PRIMARY KEY,
    version           integer NOT NULL,
    oldest_compatible integer NOT NULL
);
INSERT INTO "outbox_format" (kind, version, oldest_compatible) VALUES ('outbox', 1, 1);

-- Refuses a bad message inside its producer's transaction. CHECK constraints
-- would run again on every claim, and could not say what is wrong.
CREATE OR REPLACE FUNCTION "outbox_guard"() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    -- Short printable ASCII, the usual case, needs no closer look.
    plain CONSTANT boolean := NEW.id <> '' AND NEW.topic <> ''
        AND octet_length(NEW.id || NEW.topic || coalesce(NEW.ordering_key, '')) <= 255
        AND NEW.id || NEW.topic || coalesce(NEW.ordering_key, '') !~ '[^!-~]';
BEGIN
    IF plain AND NEW.headers IS NULL AND NEW.deliver_after IS NULL AND octet_length(NEW.payload) <= 8388608 - 255 THEN
        RETURN NEW;
    END IF;
    DECLARE
        bad_text CONSTANT text := '[\x01-\x1f\x7f]|^ | $';
        -- These are control characters only where they are not parts of others.
        bad_multibyte_text CONSTANT text := '[\x80-\x9f]';
        size bigint := octet_length(NEW.id) + octet_length(NEW.topic) + coalesce(octet_length(NEW.ordering_key), 0);
        field text;
        fault text;
    BEGIN
        IF NOT plain THEN
            SELECT name, why INTO field, fault
            FROM (VALUES ('id', NEW.id), ('topic', NEW.topic), ('ordering_key', nullif(NEW.ordering_key, ''))) AS given (name, value),
            LATERAL (SELECT CASE
                WHEN octet_length(value) NOT BETWEEN 1 AND 255 THEN 'must be 1 to 255 bytes long'
                WHEN value ~ bad_text OR octet_length(value) > length(value) AND value ~ bad_multibyte_text
                    THEN 'must have no control characters and no space at either end'
            END) AS verdict (why)
            WHERE why IS NOT NULL;
        END IF;

        IF fault IS NULL AND jsonb_typeof(NEW.headers) NOT IN ('object', 'null') THEN
            field := 'headers';
            fault := 'must be a JSON object of strings';
        ELSIF fault IS NULL AND jsonb_typeof(NEW.headers) = 'object' THEN
            SELECT 'headers', size + coalesce(sum(bytes), 0), CASE
                WHEN bool_or(jsonb_typeof(value) <> 'string') THEN 'must be a JSON object of strings'
                WHEN count(*) > 128 THEN 'must have at most 128 entries'
                WHEN sum(bytes) > 32768 THEN 'must hold at most 32768 bytes'
                WHEN bool_or(name !~ '^[A-Za-z0-9!#$%&''*+.^_`|~-]+$') THEN 'must have names that are HTTP tokens'
                WHEN bool_or(name LIKE 'outbox-%') THEN 'must have no name that begins with Outbox-'
                WHEN count(DISTINCT name) < count(*) THEN 'must have names that differ by more than case'
                WHEN bool_or(content ~ bad_text OR octet_length(content) > length(content) AND content ~ bad_multibyte_text)
                    THEN 'must have values with no control characters and no space at either end'
            END INTO field, size, fault
            FROM jsonb_each(NEW.headers),
            LATERAL (SELECT lower(key COLLATE "C"), value #>> '{}', octet_length(key) + octet_length(value #>> '{}')) AS header (name, content, bytes);
        END IF;

        IF fault IS NULL AND size + octet_length(NEW.payload) > 8388608 THEN
            field := 'payload';
            fault := 'must leave the whole message within 8388608 bytes';
        ELSIF fault IS NULL AND NEW.deliver_after NOT BETWEEN '0001-01-01 00:00:00.001Z' AND '9999-12-31 23:59:59.999Z' THEN
            field := 'deliver_after';
            fault := 'must be null or lie in the years 1 to 9999';
        END IF;

        IF fault IS NOT NULL THEN
            RAISE check_violation USING MESSAGE = 'invalid message: ' || field || ' ' || fault,
                SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, COLUMN = field;
        END IF;
        RETURN NEW;
    END;
END
$$;

CREATE TRIGGER evtoutbox_guard BEFORE INSERT ON "outbox"
    FOR EACH ROW WHEN (NEW.state = 'new') EXECUTE FUNCTION "outbox_guard"();

-- Enqueues text as its UTF-8 bytes. A cast to bytea would read its backslashes as
-- escapes. An ID that is stored with another topic or key raises unique_violation.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload text, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
#variable_conflict use_variable
DECLARE
    same boolean;
BEGIN
    duplicate := false;
    IF id IS NULL THEN
        INSERT INTO "outbox" AS stored (topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (topic, convert_to(payload, 'UTF8'), ordering_key, headers, priority, deliver_after)
        RETURNING stored.id INTO id;
        RETURN;
    END IF;
    -- The row that is in the way may be published and deleted before it is read.
    FOR round IN 1..5 LOOP
        INSERT INTO "outbox" (id, topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (id, topic, convert_to(payload, 'UTF8'), ordering_key, headers, priority, deliver_after)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN;
        END IF;
        SELECT stored.topic = topic COLLATE "C" AND coalesce(stored.ordering_key, '') = coalesce(ordering_key, '') COLLATE "C" INTO same
        FROM "outbox" AS stored WHERE stored.id = id COLLATE "C";
        EXIT WHEN FOUND;
    END LOOP;
    IF same IS NOT TRUE THEN
        RAISE unique_violation USING COLUMN = 'id',
            MESSAGE = format('message ID conflict: id %L already names a message with another topic or key', id);
    END IF;
    duplicate := true;
END
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload json, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload jsonb, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;

-- NOTIFY holds a cluster-wide lock until its commit is on disk, which would make
-- producers commit one at a time. So only one at a time notifies, at the last
-- moment, and a relay that it wakes looks again shortly for the others.
CREATE OR REPLACE FUNCTION "outbox_notify"() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(1702261871, TG_RELID::integer) THEN
        PERFORM pg_notify('evtoutbox_' || TG_RELID, '');
    END IF;
    RETURN NULL;
END
$$;

CREATE CONSTRAINT TRIGGER evtoutbox_notify AFTER INSERT ON "outbox"
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.published_at IS NULL) EXECUTE FUNCTION "outbox_notify"();

DO $body$
BEGIN
    PERFORM set_config('evtoutbox.search_path', current_setting('search_path'), false);
    PERFORM set_config('search_path', relnamespace::regnamespace || ', pg_temp', false)
    FROM pg_class WHERE oid = E'"outbox"'::regclass;
END
$body$;

-- Has a row from when messages are copied in with their own numbers until
-- `evtoutbox migrate` has put them in order. Nothing is claimed meanwhile.
CREATE TABLE IF NOT EXISTS "outbox_copied" (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    copies   bigint NOT NULL DEFAULT 1
);

-- Its value means nothing. Setting it is the cheapest write that takes no lock.
CREATE SEQUENCE IF NOT EXISTS "outbox_commit_barrier" OWNED BY "outbox_copied".copies;

-- Each retry or replay draws a number, by which relays know that old messages may be back in line.
CREATE SEQUENCE IF NOT EXISTS "outbox_repairs" OWNED BY "outbox_copied".copies;

-- A commit waits for the disk and the standby only if its transaction wrote something.
-- An insert that meets a duplicate writes nothing, and would vouch for a first copy
-- that a failover can still undo.
CREATE OR REPLACE FUNCTION "outbox_durable"() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    PERFORM setval(to_regclass(format('%I.%I', TG_TABLE_SCHEMA, TG_TABLE_NAME || '_commit_barrier')), 1);
    RETURN NEW;
END
$body$;

-- Gives a null ID or priority its default. Notes a row that was copied in, as by COPY or
-- logical replication, and refuses any other that sets the store's columns so that it would
-- be lost or stuck. It has only its caller's rights, since anyone can attach it to a table
-- whose types run their code.
CREATE OR REPLACE FUNCTION "outbox_admit"() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    noted CONSTANT text := 'evtoutbox.copying_' || TG_RELID;
    numbered_here boolean := true;
    fault text;
BEGIN
    NEW.priority := coalesce(NEW.priority, 0);
    NEW.id := coalesce(NEW.id, (lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
                                || '7' || right(replace(gen_random_uuid()::text, '-', ''), 19))::uuid::text);
    IF current_setting(noted, true) = 'on' THEN
        RETURN NEW;
    END IF;
    IF NEW.created_at NOT BETWEEN statement_timestamp() AND clock_timestamp() THEN
        BEGIN
            numbered_here := NEW.seq = currval(pg_get_serial_sequence(TG_RELID::regclass::text, 'seq'));
        EXCEPTION
            WHEN object_not_in_prerequisite_state THEN numbered_here := false;
            -- A restore without privileges must not fail a producer that gives its own time.
            WHEN insufficient_privilege THEN NULL;
        END;
    END IF;
    IF NOT numbered_here THEN
        EXECUTE format('INSERT INTO %I.%I AS note DEFAULT VALUES ON CONFLICT (only_row) DO UPDATE SET copies = note.copies + 1',
                       TG_TABLE_SCHEMA, TG_TABLE_NAME || '_copied');
        PERFORM set_config(noted, 'on', true);
        RETURN NEW;
    END IF;

    SELECT CASE WHEN claim IS NOT NULL THEN 'claim' ELSE (CASE
        WHEN created_at NOT BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN 'created_at'
        WHEN retry_at NOT BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN 'retry_at'
        WHEN least(started, finished, failed, replays) < 0 OR greatest(started, finished, failed, replays) > 1000000000
            OR started > finished AND NOT interrupted AND state NOT IN ('abandoned', 'published') THEN 'counter'
        WHEN frees_key AND state NOT IN ('abandoned', 'published') THEN 'frees_key'
        WHEN (CASE state
            WHEN 'new' THEN true
            WHEN 'ready' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'shelved' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'waiting' THEN coalesce(retry_at, deliver_after) BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00'
            WHEN 'parked' THEN ordering_key <> '' AND deliver_after IS NULL
            WHEN 'abandoned' THEN reason IS NOT NULL AND retry_at IS NULL
            WHEN 'published' THEN published_at IS NOT NULL AND expires_at IS NOT NULL
        END) IS NOT TRUE THEN 'state'
    END) END INTO fault FROM (SELECT NEW.*) AS message;
    IF fault IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = 'invalid message: ' || fault || ' belongs to the store; leave it out of the insert',
            SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, COLUMN = fault;
    END IF;
    RETURN NEW;
END
$body$;

-- In a database that is not UTF-8, text is stored as its UTF-8 bytes all the same,
-- which is how drivers that name no encoding send it. This undoes the conversion
-- that other drivers get.
CREATE OR REPLACE FUNCTION "outbox_utf8"(value text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    PERFORM convert(convert_to(value, (CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END)), 'UTF8', 'UTF8');
    RETURN value;
EXCEPTION WHEN character_not_in_repertoire THEN
    RETURN convert_from(convert_to(value, 'UTF8'), (CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END));
END
$body$;

CREATE OR REPLACE FUNCTION "outbox_encode"() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    IF concat(NEW.id, NEW.topic, NEW.ordering_key, NEW.headers) ~ '[^ -~]' THEN
        EXECUTE format('SELECT %1$I.%2$I($1), %1$I.%2$I($2), %1$I.%2$I($3), %1$I.%2$I($4::text)::jsonb', TG_TABLE_SCHEMA, TG_TABLE_NAME || '_utf8')
        INTO NEW.id, NEW.topic, NEW.ordering_key, NEW.headers USING NEW.id, NEW.topic, NEW.ordering_key, NEW.headers;
    END IF;
    RETURN NEW;
END
$body$;

-- Its patterns have backslashes.
ALTER FUNCTION "outbox_guard"() SET standard_conforming_strings = on;

-- Deletes a scheduled message that is not yet due and was never attempted, and returns
-- cancelled, too_late or not_found. It lends its caller just that right. Every function
-- and operator here has an exact match in pg_catalog, so nothing can stand in for one.
CREATE OR REPLACE FUNCTION "outbox_cancel"(id text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET row_security = off SET enable_seqscan = off AS $body$
#variable_conflict use_variable
DECLARE
    stored_id text := id;
    in_time boolean;
BEGIN
    -- Another role's table could have a trigger, which would run with the lent rights.
    IF (SELECT pg_get_userbyid(relowner) <> current_user FROM pg_class WHERE oid = E'"outbox"'::regclass::oid) THEN
        RAISE insufficient_privilege USING MESSAGE = 'the cancel function and its outbox have different owners; run ALTER FUNCTION with OWNER TO';
    END IF;
    IF getdatabaseencoding() <> 'UTF8' THEN
        stored_id := "outbox_utf8"(id);
    END IF;
    -- Another transaction may reschedule the message between the two statements.
    FOR round IN 1..100 LOOP
        SELECT (deliver_after > clock_timestamp() AND state = ANY ('{new,waiting}'::text[]) AND claim IS NULL AND started = 0 AND retry_at IS NULL) INTO in_time FROM "outbox" AS stored WHERE stored.id = stored_id COLLATE "C";
        IF NOT FOUND THEN
            RETURN 'not_found';
        ELSIF in_time IS NOT TRUE THEN
            RETURN 'too_late';
        END IF;
        BEGIN
            DELETE FROM "outbox" AS stored WHERE stored.id = stored_id COLLATE "C" AND (deliver_after > clock_timestamp() AND state = ANY ('{new,waiting}'::text[]) AND claim IS NULL AND started = 0 AND retry_at IS NULL);
            IF FOUND THEN
                RETURN 'cancelled';
            END IF;
            -- A delete that loses to a claim still locks the row, and the ack of that
            -- whole batch would wait for the caller. Only a rollback lets go.
            RAISE no_data_found;
        EXCEPTION WHEN no_data_found THEN NULL;
        END;
    END LOOP;
    RAISE serialization_failure USING MESSAGE = 'the message kept changing while it was being cancelled; try again';
END
$body$;

-- It goes to the roles that can enqueue now, unless row-level security confines them.
-- Default privileges count for nothing, since they are often wider for functions.
DO $body$
DECLARE
    made CONSTANT regprocedure := (E'"outbox_cancel"' || '(text)')::regprocedure;
    command text;
BEGIN
    REVOKE ALL ON FUNCTION "outbox_cancel"(text) FROM PUBLIC;
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', made, grantee::regrole)
        FROM pg_proc, aclexplode(proacl) WHERE oid = made AND grantee <> proowner
    LOOP
        EXECUTE command;
    END LOOP;
    FOR command IN
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s', made, grantee::regrole)
        FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = oid) AS given (acl), aclexplode(acl)
        WHERE oid = E'"outbox"'::regclass AND privilege_type = 'INSERT' AND grantee NOT IN (0, relowner) AND NOT relrowsecurity
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;

CREATE TABLE IF NOT EXISTS "outbox_subscriptions" (
    name  text COLLATE "C" PRIMARY KEY,
    topic text COLLATE "C" NOT NULL
);

-- Refuses a claim that would deliver messages in place of copying them. Its trigger
-- comes with the first subscription.
CREATE OR REPLACE FUNCTION "outbox_subscribed"() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    any_stored boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM %I.%I)', TG_TABLE_SCHEMA, regexp_replace(TG_TABLE_NAME, 'claims$', 'subscriptions')) INTO any_stored;
    IF any_stored THEN
        RAISE SQLSTATE 'OB001' USING MESSAGE = 'this outbox has subscriptions, and this relay has none; upgrade it, and give it those that `evtoutbox status` lists';
    END IF;
    RETURN NEW;
END
$body$;

DO $body$
DECLARE
    owner CONSTANT text := (SELECT relowner::regrole::text FROM pg_class WHERE oid = E'"outbox"'::regclass);
BEGIN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', E'"outbox_subscriptions"', owner);
    -- Relays and operators keep working with the grants that they have.
    GRANT SELECT ON "outbox_subscriptions" TO PUBLIC;
END
$body$;

-- One row for each relay, which it replaces every few seconds. This can be run again.
DO $body$
DECLARE
    model CONSTANT regclass := E'"outbox"'::regclass;
    owner CONSTANT regrole := (SELECT relowner FROM pg_class WHERE oid = model);
    made regclass := to_regclass(E'"outbox_relays"');
    command text;
BEGIN
    IF made IS NULL THEN
        -- Only the ID is indexed, so a replacement stays on its page. No plan needs statistics.
        CREATE TABLE "outbox_relays" (
            id       text COLLATE "C" PRIMARY KEY,
            saved_at timestamptz NOT NULL,
            record   bytea NOT NULL
        ) WITH (vacuum_truncate = false, autovacuum_analyze_threshold = 1000000);
        ALTER TABLE "outbox_relays" ALTER record SET STATISTICS 0;
        made := E'"outbox_relays"'::regclass;
        EXECUTE format('ALTER TABLE %s OWNER TO %s', made, owner);
        -- Default privileges may be wider than what the outbox has been left with.
        FOR command IN
            SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', made, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM pg_class, aclexplode(relacl) WHERE oid = made AND grantee <> relowner
        LOOP
            EXECUTE command;
        END LOOP;
    ELSIF (SELECT count(*) FROM pg_attribute WHERE attrelid = made AND attname IN ('id', 'saved_at', 'record')) < 3 THEN
        RAISE duplicate_table USING MESSAGE = made || ' exists but was not made by evtoutbox for its relays; rename it, and migrate again';
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = made) THEN
        RETURN;
    END IF;

    -- A record can quote a destination's reply, so a role that policies confine must not read it.
    IF (SELECT relrowsecurity FROM pg_class WHERE oid = model) AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = made) THEN
        ALTER TABLE "outbox_relays" ENABLE ROW LEVEL SECURITY;
    END IF;
    -- Whoever can read all of a message can read the records, and whoever can claim can save one.
    FOR command IN
        SELECT format('GRANT %s ON %s TO %s', privilege, made, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (
            SELECT grantee, unnest(privileges)
            FROM (VALUES (model, 'SELECT', '{SELECT}'::text[]), (E'"outbox_claims"'::regclass, 'INSERT', '{SELECT,INSERT,UPDATE,DELETE}')) AS rule (source, held, privileges)
            JOIN pg_class ON oid = source, aclexplode(coalesce(relacl, acldefault('r', relowner)))
            WHERE privilege_type = held
            EXCEPT
            SELECT grantee, privilege_type FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = made
        ) AS lacking (grantee, privilege)
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;

-- An ID that is stored with another topic or key raises unique_violation.
-- The search path makes it the table beside this function, whoever calls.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload text, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
#variable_conflict use_variable
DECLARE
    body bytea;
    stored_id text := id;
    same boolean;
BEGIN
    priority := coalesce(priority, 0);
    IF priority NOT BETWEEN -32768 AND 32767 THEN
        RAISE check_violation USING COLUMN = 'priority', MESSAGE = 'invalid message: priority must be a whole number from -32768 to 32767';
    END IF;
    IF getdatabaseencoding() <> 'UTF8' THEN
        SELECT "outbox_utf8"(id), "outbox_utf8"(topic), "outbox_utf8"(ordering_key), "outbox_utf8"(payload) INTO stored_id, topic, ordering_key, payload;
    END IF;
    body := convert_to(payload, (CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END));
    duplicate := false;
    IF id IS NULL THEN
        INSERT INTO "outbox" AS stored (topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (topic, body, ordering_key, headers, priority, deliver_after)
        RETURNING stored.id INTO id;
        RETURN;
    END IF;
    -- The row that is in the way may be published and deleted before it is read.
    FOR round IN 1..5 LOOP
        INSERT INTO "outbox" (id, topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (stored_id, topic, body, ordering_key, headers, priority, deliver_after)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN;
        END IF;
        SELECT stored.topic = topic COLLATE "C" AND coalesce(stored.ordering_key, '') = coalesce(ordering_key, '') COLLATE "C" INTO same
        FROM "outbox" AS stored WHERE stored.id = stored_id COLLATE "C";
        EXIT WHEN FOUND;
    END LOOP;
    IF same IS NOT TRUE THEN
        RAISE unique_violation USING COLUMN = 'id',
            MESSAGE = format('message ID conflict: id %L already names a message with another topic or key', id);
    END IF;
    duplicate := true;
END
$body$;

DO $body$ BEGIN CREATE DOMAIN "outbox_as_text" AS text; EXCEPTION WHEN duplicate_object THEN NULL; END $body$;

-- These take the types that PostgreSQL will not cast by itself. It ranks a domain below its
-- base type, so of the functions that fit a call, the one with the fewest domains gets it.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload text, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::text, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload "outbox_as_text", ordering_key text DEFAULT NULL, headers json DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::text, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

-- An ID that is stored with another topic or key raises unique_violation.
-- The search path makes it the table beside this function, whoever calls.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload bytea, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
#variable_conflict use_variable
DECLARE
    body bytea;
    stored_id text := id;
    same boolean;
BEGIN
    priority := coalesce(priority, 0);
    IF priority NOT BETWEEN -32768 AND 32767 THEN
        RAISE check_violation USING COLUMN = 'priority', MESSAGE = 'invalid message: priority must be a whole number from -32768 to 32767';
    END IF;
    IF getdatabaseencoding() <> 'UTF8' THEN
        SELECT "outbox_utf8"(id), "outbox_utf8"(topic), "outbox_utf8"(ordering_key), payload INTO stored_id, topic, ordering_key, payload;
    END IF;
    body := payload;
    duplicate := false;
    IF id IS NULL THEN
        INSERT INTO "outbox" AS stored (topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (topic, body, ordering_key, headers, priority, deliver_after)
        RETURNING stored.id INTO id;
        RETURN;
    END IF;
    -- The row that is in the way may be published and deleted before it is read.
    FOR round IN 1..5 LOOP
        INSERT INTO "outbox" (id, topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (stored_id, topic, body, ordering_key, headers, priority, deliver_after)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN;
        END IF;
        SELECT stored.topic = topic COLLATE "C" AND coalesce(stored.ordering_key, '') = coalesce(ordering_key, '') COLLATE "C" INTO same
        FROM "outbox" AS stored WHERE stored.id = stored_id COLLATE "C";
        EXIT WHEN FOUND;
    END LOOP;
    IF same IS NOT TRUE THEN
        RAISE unique_violation USING COLUMN = 'id',
            MESSAGE = format('message ID conflict: id %L already names a message with another topic or key', id);
    END IF;
    duplicate := true;
END
$body$;

DO $body$ BEGIN CREATE DOMAIN "outbox_as_bytea" AS bytea; EXCEPTION WHEN duplicate_object THEN NULL; END $body$;

-- These take the types that PostgreSQL will not cast by itself. It ranks a domain below its
-- base type, so of the functions that fit a call, the one with the fewest domains gets it.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload bytea, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::bytea, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload "outbox_as_bytea", ordering_key text DEFAULT NULL, headers json DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::bytea, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload json, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;

DO $body$ BEGIN CREATE DOMAIN "outbox_as_json" AS json; EXCEPTION WHEN duplicate_object THEN NULL; END $body$;

-- These take the types that PostgreSQL will not cast by itself. It ranks a domain below its
-- base type, so of the functions that fit a call, the one with the fewest domains gets it.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload json, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::json, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload "outbox_as_json", ordering_key text DEFAULT NULL, headers json DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::json, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic text, payload jsonb, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;

DO $body$ BEGIN CREATE DOMAIN "outbox_as_jsonb" AS jsonb; EXCEPTION WHEN duplicate_object THEN NULL; END $body$;

-- These take the types that PostgreSQL will not cast by itself. It ranks a domain below its
-- base type, so of the functions that fit a call, the one with the fewest domains gets it.
CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload jsonb, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::jsonb, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION "outbox_enqueue"(
    topic "outbox_as_text", payload "outbox_as_jsonb", ordering_key text DEFAULT NULL, headers json DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM "outbox_enqueue"(topic::text, payload::jsonb, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

DO $body$
DECLARE
    owner CONSTANT text := (SELECT relowner::regrole::text FROM pg_class WHERE oid = E'"outbox"'::regclass);
    made regprocedure;
    domain regtype;
BEGIN
    -- Whoever runs this, what it made belongs with the table.
    EXECUTE format('ALTER TABLE %s OWNER TO %s', E'"outbox_copied"', owner);
    FOR made IN SELECT oid FROM pg_proc WHERE pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = E'"outbox"'::regclass)
        AND proname IN (SELECT relname || suffix FROM pg_class, unnest('{_admit,_cancel,_durable,_encode,_enqueue,_purge,_subscribed,_utf8}'::text[]) AS suffix
                        WHERE pg_class.oid = E'"outbox"'::regclass)
    LOOP
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', made, owner);
    END LOOP;
    FOR domain IN SELECT pg_type.oid FROM pg_type, pg_class, unnest('{_as_text,_as_bytea,_as_json,_as_jsonb}'::text[]) AS suffix
        WHERE pg_class.oid = E'"outbox"'::regclass AND typnamespace = relnamespace AND typname = relname || suffix AND typtype = 'd'
    LOOP
        EXECUTE format('ALTER DOMAIN %s OWNER TO %s', domain, owner);
    END LOOP;
    -- Relays keep working with the grants that they have. These show only how many messages and repairs there have been.
    GRANT SELECT ON "outbox_copied" TO PUBLIC;
    EXECUTE format('GRANT SELECT ON SEQUENCE %s TO PUBLIC', pg_get_serial_sequence(E'"outbox"', 'seq'));
    GRANT USAGE ON SEQUENCE "outbox_repairs" TO PUBLIC;
    -- Inserts keep working if the tables are given to another owner, and the functions are not.
    GRANT UPDATE ON SEQUENCE "outbox_commit_barrier" TO PUBLIC;
END
$body$;

-- Frees messages whose claim is not there to expire.
UPDATE "outbox" SET claim = NULL, interrupted = true
WHERE claim IS NOT NULL AND claim NOT IN (SELECT token FROM "outbox_claims");

UPDATE "outbox" SET state = 'new' WHERE state = 'pending';

-- Shows an operator the other rows that no relay would get to, in a state from which they can be retried.
UPDATE "outbox"
SET state = 'abandoned', reason = 'invalid', last_error = 'invalid message: it was inserted with a bad ' || (CASE
        WHEN created_at NOT BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN 'created_at'
        WHEN retry_at NOT BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN 'retry_at'
        WHEN least(started, finished, failed, replays) < 0 OR greatest(started, finished, failed, replays) > 1000000000
            OR started > finished AND NOT interrupted AND state NOT IN ('abandoned', 'published') THEN 'counter'
        WHEN frees_key AND state NOT IN ('abandoned', 'published') THEN 'frees_key'
        WHEN (CASE state
            WHEN 'new' THEN true
            WHEN 'ready' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'shelved' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'waiting' THEN coalesce(retry_at, deliver_after) BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00'
            WHEN 'parked' THEN ordering_key <> '' AND deliver_after IS NULL
            WHEN 'abandoned' THEN reason IS NOT NULL AND retry_at IS NULL
            WHEN 'published' THEN published_at IS NOT NULL AND expires_at IS NOT NULL
        END) IS NOT TRUE THEN 'state'
    END),
    created_at = CASE WHEN created_at BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN created_at ELSE now() END,
    started = 0, finished = 0, failed = 0, replays = 0, interrupted = false, frees_key = false,
    retry_at = NULL, published_at = NULL, expires_at = NULL
WHERE claim IS NULL AND (CASE
        WHEN created_at NOT BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN 'created_at'
        WHEN retry_at NOT BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00' THEN 'retry_at'
        WHEN least(started, finished, failed, replays) < 0 OR greatest(started, finished, failed, replays) > 1000000000
            OR started > finished AND NOT interrupted AND state NOT IN ('abandoned', 'published') THEN 'counter'
        WHEN frees_key AND state NOT IN ('abandoned', 'published') THEN 'frees_key'
        WHEN (CASE state
            WHEN 'new' THEN true
            WHEN 'ready' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'shelved' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'waiting' THEN coalesce(retry_at, deliver_after) BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00'
            WHEN 'parked' THEN ordering_key <> '' AND deliver_after IS NULL
            WHEN 'abandoned' THEN reason IS NOT NULL AND retry_at IS NULL
            WHEN 'published' THEN published_at IS NOT NULL AND expires_at IS NOT NULL
        END) IS NOT TRUE THEN 'state'
    END) IS NOT NULL;

-- Text that was converted on its way in, before there was a trigger to undo that.
UPDATE "outbox"
SET id = CASE WHEN claim IS NULL THEN "outbox_utf8"(id) ELSE id END, topic = "outbox_utf8"(topic),
    ordering_key = "outbox_utf8"(ordering_key), headers = "outbox_utf8"(headers::text)::jsonb
WHERE getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII')
  AND CASE WHEN concat(id, topic, ordering_key, headers) ~ '[^ -~]'
           THEN "outbox_utf8"(concat(id, topic, ordering_key, headers)) <> concat(id, topic, ordering_key, headers) END;

-- Messages that were copied in before there was a trigger to notice.
INSERT INTO "outbox_copied" (copies)
SELECT 1 FROM "outbox"
HAVING max(seq) > coalesce(pg_sequence_last_value(pg_get_serial_sequence(E'"outbox"', 'seq')), 0) OR count(DISTINCT seq) < count(*)
ON CONFLICT DO NOTHING;

-- The rest holds producers up, so it comes last and is quick.
DO $body$
BEGIN
    -- This lock holds no producer up, and ends any autovacuum that is in the way.
    LOCK TABLE "outbox" IN SHARE UPDATE EXCLUSIVE MODE;
    DECLARE
        usual CONSTANT text := current_setting('lock_timeout');
    BEGIN
        FOR attempt IN 1..60 LOOP
            BEGIN
                SET LOCAL lock_timeout = '300ms';
                LOCK TABLE "outbox" IN ACCESS EXCLUSIVE MODE;
                EXIT;
            EXCEPTION WHEN lock_not_available THEN
                IF attempt = 60 THEN
                    RAISE lock_not_available USING MESSAGE =
                        'a transaction has been using ' || E'"outbox"' || ' for a minute; let it end, and migrate again';
                END IF;
                PERFORM pg_sleep(0.7);
            END;
        END LOOP;
        PERFORM set_config('lock_timeout', usual, true);
    END;

    -- The part of started - finished that a later attempt has cleared of suspicion.
    ALTER TABLE "outbox" ADD COLUMN cleared integer NOT NULL DEFAULT 0;

    CREATE TRIGGER evtoutbox_admit BEFORE INSERT ON "outbox" FOR EACH ROW
    WHEN ((NEW.state <> 'new' AND (NEW.state <> 'ready' OR NEW.deliver_after IS NOT NULL)
          OR NEW.created_at NOT BETWEEN statement_timestamp() AND clock_timestamp()
          OR num_nonnulls(NEW.claim, NEW.retry_at) > 0 OR NEW.frees_key OR NEW.id IS NULL OR NEW.priority IS NULL
          OR NEW.started | NEW.finished | NEW.failed | NEW.replays <> 0))
    EXECUTE FUNCTION "outbox_admit"();
    -- Logical replication fires no other kind.
    ALTER TABLE "outbox" ENABLE ALWAYS TRIGGER evtoutbox_admit;

    CREATE TRIGGER evtoutbox_durable BEFORE INSERT ON "outbox" FOR EACH ROW
    WHEN (pg_current_xact_id_if_assigned() IS NULL) EXECUTE FUNCTION "outbox_durable"();

    IF getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') THEN
        CREATE TRIGGER evtoutbox_encode BEFORE INSERT ON "outbox" FOR EACH ROW EXECUTE FUNCTION "outbox_encode"();
    END IF;

    IF 'outbox' = 'inbox' THEN
        -- Under SERIALIZABLE two purges that overlap can fail a commit, so there they are rarer and larger.
        CREATE TRIGGER evtoutbox_purge AFTER INSERT ON "outbox" FOR EACH ROW
        WHEN (NEW.state = 'published' AND NEW.created_at >= statement_timestamp()
              AND random() * CASE current_setting('transaction_isolation') WHEN 'serializable' THEN 256 ELSE 16 END < 1)
        EXECUTE FUNCTION "outbox_purge"();
    END IF;

    UPDATE "outbox_format" SET version = 2;
END
$body$;

DO $body$ BEGIN PERFORM set_config('search_path', current_setting('evtoutbox.search_path'), false); END $body$;

-- The rows, which no trigger may see.
SET LOCAL session_replication_role = replica;
ALTER TABLE outbox DISABLE TRIGGER evtoutbox_admit;
DELETE FROM outbox;
INSERT INTO outbox (seq, priority, interrupted, frees_key, started, finished, failed, created_at, replays, state, id, topic, ordering_key, deliver_after, claim, claimed_at, payload, headers, retry_at, last_error, reason, published_at, expires_at, cleared) OVERRIDING SYSTEM VALUE VALUES
('1', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.427391+00', '0', 'published', 'retained', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.534455+00', E'\\x626f6479206f662072657461696e6564', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.5361+00', '2124-12-08 00:00:00.5361+00', '0'),
('10', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.436664+00', '0', 'ready', 'behind-skipped', 'orders', 'freed', NULL, NULL, '2025-01-01 00:00:00.556583+00', E'\\x626f6479206f6620626568696e642d736b6970706564', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('11', '0', 'false', 'false', '1', '1', '1', '2025-01-01 00:00:00.43783+00', '0', 'abandoned', 'abandoned', 'orders', 'held', NULL, NULL, '2025-01-01 00:00:00.549402+00', E'\\x626f6479206f66206162616e646f6e6564', NULL, NULL, 'it''s «broken»', 'exhausted', NULL, NULL, '0'),
('12', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.43857+00', '0', 'parked', 'parked-0', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d30', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('13', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.441211+00', '0', 'parked', 'parked-1', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d31', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('14', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.443656+00', '0', 'parked', 'parked-2', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d32', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('15', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.44623+00', '0', 'parked', 'parked-3', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d33', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('16', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.44983+00', '0', 'parked', 'parked-4', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d34', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('17', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.45461+00', '0', 'parked', 'parked-5', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d35', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('18', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.456339+00', '0', 'parked', 'parked-6', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d36', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('19', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.457542+00', '0', 'parked', 'parked-7', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d37', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('2', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.428453+00', '0', 'published', 'expired', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.58235+00', E'\\x626f6479206f662065787069726564', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.583609+00', '2025-01-01 00:00:00.584609+00', '0'),
('20', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.458734+00', '0', 'parked', 'parked-8', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d38', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('21', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.459895+00', '0', 'parked', 'parked-9', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d39', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('22', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.463881+00', '0', 'parked', 'parked-10', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3130', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('23', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.465444+00', '0', 'parked', 'parked-11', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3131', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('24', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.466817+00', '0', 'parked', 'parked-12', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3132', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('25', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.468438+00', '0', 'parked', 'parked-13', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3133', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('26', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.469732+00', '0', 'parked', 'parked-14', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3134', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('27', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.47224+00', '0', 'parked', 'parked-15', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3135', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('28', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.473871+00', '0', 'parked', 'parked-16', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3136', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('29', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.475194+00', '0', 'parked', 'parked-17', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3137', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('3', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.42928+00', '1', 'ready', 'replayed', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.556583+00', E'\\x626f6479206f66207265706c61796564', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('30', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.476033+00', '0', 'parked', 'parked-18', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3138', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('31', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.478002+00', '0', 'parked', 'parked-19', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3139', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('32', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.478602+00', '0', 'shelved', 'shelved-0', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d30', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('33', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.480612+00', '0', 'shelved', 'shelved-1', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d31', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('34', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.483174+00', '0', 'shelved', 'shelved-2', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d32', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('35', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.484163+00', '0', 'shelved', 'shelved-3', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d33', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('36', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.484997+00', '0', 'shelved', 'shelved-4', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d34', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('37', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.48589+00', '0', 'shelved', 'shelved-5', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d35', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('38', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.486717+00', '0', 'shelved', 'shelved-6', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d36', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('39', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.48778+00', '0', 'shelved', 'shelved-7', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d37', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('4', '0', 'true', 'false', '2', '0', '0', '2025-01-01 00:00:00.429981+00', '0', 'ready', 'suspect', 'orders', 'crash', NULL, NULL, '2025-01-01 00:00:00.53205+00', E'\\x626f6479206f662073757370656374', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('40', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.488775+00', '0', 'shelved', 'shelved-8', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d38', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('41', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.489557+00', '0', 'shelved', 'shelved-9', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d39', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('42', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.490432+00', '0', 'shelved', 'shelved-10', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3130', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('43', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.492057+00', '0', 'shelved', 'shelved-11', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3131', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('44', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.492616+00', '0', 'shelved', 'shelved-12', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3132', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('45', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.493182+00', '0', 'shelved', 'shelved-13', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3133', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('46', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.499155+00', '0', 'shelved', 'shelved-14', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3134', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('47', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.503988+00', '0', 'shelved', 'shelved-15', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3135', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('48', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.504688+00', '0', 'shelved', 'shelved-16', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3136', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('49', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.505273+00', '0', 'shelved', 'shelved-17', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3137', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('5', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.430728+00', '0', 'parked', 'behind-suspect', 'orders', 'crash', NULL, NULL, NULL, E'\\x626f6479206f6620626568696e642d73757370656374', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('50', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.505818+00', '0', 'shelved', 'shelved-18', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3138', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('51', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.506564+00', '0', 'shelved', 'shelved-19', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3139', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('52', '0', 'false', 'false', '1', '0', '0', '2025-01-01 00:00:00.507171+00', '0', 'ready', 'claimed-0', 'orders', 'open', NULL, '0366c082-000c-4c71-936e-b3f80ffafd45', '2025-01-01 00:00:00.576862+00', E'\\x626f6479206f6620636c61696d65642d30', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('53', '0', 'false', 'false', '1', '0', '0', '2025-01-01 00:00:00.507755+00', '0', 'ready', 'claimed-1', 'orders', 'open', NULL, '0366c082-000c-4c71-936e-b3f80ffafd45', '2025-01-01 00:00:00.576862+00', E'\\x626f6479206f6620636c61696d65642d31', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('54', '9', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.50852+00', '0', 'ready', 'behind-claim', 'orders', 'open', NULL, NULL, '2025-01-01 00:00:00.556583+00', E'\\x626f6479206f6620626568696e642d636c61696d', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('55', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.509318+00', '0', 'waiting', 'scheduled', 'orders', 'held', '2200-01-02 03:04:05.006+00', NULL, NULL, E'\\x626f6479206f66207363686564756c6564', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('56', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.510904+00', '0', 'ready', 'come-due', 'orders', 'held', '2020-01-02 03:04:05.006+00', NULL, '2025-01-01 00:00:00.556583+00', E'\\x626f6479206f6620636f6d652d647565', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('57', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.515874+00', '0', 'ready', 'empty', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.556583+00', E'\\x', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('58', '-7', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.519428+00', '0', 'ready', 'full', 'orders', 'clé', NULL, NULL, '2025-01-01 00:00:00.556583+00', E'\\x00ff275c0a', E'{"a.b": "\\"é\\" \\\\", "Content-Type": "image/png"}', NULL, NULL, NULL, NULL, NULL, '0'),
('59', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.579202+00', '0', 'new', 'foreign-due', 'orders', 'other', NULL, NULL, NULL, E'\\x626f6479206f6620666f726569676e2d647565', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('6', '0', 'false', 'false', '1', '1', '1', '2025-01-01 00:00:00.431566+00', '0', 'waiting', 'retrying', 'orders', 'retry', NULL, NULL, '2025-01-01 00:00:00.542898+00', E'\\x626f6479206f66207265747279696e67', NULL, '2124-12-08 00:00:00.544701+00', 'timed out', NULL, NULL, NULL, '0'),
('60', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.580891+00', '0', 'new', 'foreign-later', 'orders', 'other', '2200-01-01 00:00:00+00', NULL, NULL, E'\\x626f6479206f6620666f726569676e2d6c61746572', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('7', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.433191+00', '0', 'parked', 'behind-retry', 'orders', 'retry', NULL, NULL, NULL, E'\\x626f6479206f6620626568696e642d7265747279', NULL, NULL, NULL, NULL, NULL, NULL, '0'),
('8', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.433992+00', '0', 'waiting', 'retry-due', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.570452+00', E'\\x626f6479206f662072657472792d647565', NULL, '2025-01-01 00:00:00.574538+00', 'broker down', NULL, NULL, NULL, '0'),
('9', '0', 'false', 'true', '1', '1', '1', '2025-01-01 00:00:00.435735+00', '0', 'abandoned', 'skipped', 'orders', 'freed', NULL, NULL, '2025-01-01 00:00:00.54606+00', E'\\x626f6479206f6620736b6970706564', NULL, NULL, 'too large', 'permanent', NULL, NULL, '0');
DELETE FROM outbox_claims;
INSERT INTO outbox_claims (token, lease_until, ids, addresses) OVERRIDING SYSTEM VALUE VALUES
('0366c082-000c-4c71-936e-b3f80ffafd45', '2025-01-01 00:01:00.577318+00', '{claimed-0,claimed-1}', '{"(1,59)","(1,60)"}');
DELETE FROM outbox_copied;
DELETE FROM outbox_format;
INSERT INTO outbox_format (kind, version, oldest_compatible) OVERRIDING SYSTEM VALUE VALUES
('outbox', '2', '1');
DELETE FROM outbox_paused;
INSERT INTO outbox_paused (topic) OVERRIDING SYSTEM VALUE VALUES
('mail');
DELETE FROM outbox_relays;
DELETE FROM outbox_subscriptions;
ALTER TABLE outbox ENABLE ALWAYS TRIGGER evtoutbox_admit;
SELECT setval('outbox_commit_barrier', 1);
SELECT setval('outbox_repairs', 1);
SELECT setval('outbox_seq_seq', 60);
