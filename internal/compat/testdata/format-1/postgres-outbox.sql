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

-- The rows, which no trigger may change.
SET LOCAL session_replication_role = replica;
DELETE FROM outbox;
INSERT INTO outbox (seq, priority, interrupted, frees_key, started, finished, failed, created_at, replays, state, id, topic, ordering_key, deliver_after, claim, claimed_at, payload, headers, retry_at, last_error, reason, published_at, expires_at) OVERRIDING SYSTEM VALUE VALUES
('1', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.491993+00', '0', 'published', 'retained', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.544011+00', E'\\x626f6479206f662072657461696e6564', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.545467+00', '2124-12-08 00:00:00.545467+00'),
('10', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.498059+00', '0', 'ready', 'behind-skipped', 'orders', 'freed', NULL, NULL, '2025-01-01 00:00:00.557402+00', E'\\x626f6479206f6620626568696e642d736b6970706564', NULL, NULL, NULL, NULL, NULL, NULL),
('11', '0', 'false', 'false', '1', '1', '1', '2025-01-01 00:00:00.498604+00', '0', 'abandoned', 'abandoned', 'orders', 'held', NULL, NULL, '2025-01-01 00:00:00.554603+00', E'\\x626f6479206f66206162616e646f6e6564', NULL, NULL, 'it''s «broken»', 'exhausted', NULL, NULL),
('12', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.499055+00', '0', 'parked', 'parked-0', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d30', NULL, NULL, NULL, NULL, NULL, NULL),
('13', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.499905+00', '0', 'parked', 'parked-1', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d31', NULL, NULL, NULL, NULL, NULL, NULL),
('14', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.50053+00', '0', 'parked', 'parked-2', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d32', NULL, NULL, NULL, NULL, NULL, NULL),
('15', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.501023+00', '0', 'parked', 'parked-3', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d33', NULL, NULL, NULL, NULL, NULL, NULL),
('16', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.501602+00', '0', 'parked', 'parked-4', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d34', NULL, NULL, NULL, NULL, NULL, NULL),
('17', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.502055+00', '0', 'parked', 'parked-5', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d35', NULL, NULL, NULL, NULL, NULL, NULL),
('18', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.502539+00', '0', 'parked', 'parked-6', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d36', NULL, NULL, NULL, NULL, NULL, NULL),
('19', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.503481+00', '0', 'parked', 'parked-7', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d37', NULL, NULL, NULL, NULL, NULL, NULL),
('2', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.493491+00', '0', 'published', 'expired', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.54749+00', E'\\x626f6479206f662065787069726564', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.548221+00', '2025-01-01 00:00:00.549221+00'),
('20', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.503966+00', '0', 'parked', 'parked-8', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d38', NULL, NULL, NULL, NULL, NULL, NULL),
('21', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.504467+00', '0', 'parked', 'parked-9', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d39', NULL, NULL, NULL, NULL, NULL, NULL),
('22', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.504937+00', '0', 'parked', 'parked-10', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3130', NULL, NULL, NULL, NULL, NULL, NULL),
('23', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.505652+00', '0', 'parked', 'parked-11', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3131', NULL, NULL, NULL, NULL, NULL, NULL),
('24', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.50617+00', '0', 'parked', 'parked-12', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3132', NULL, NULL, NULL, NULL, NULL, NULL),
('25', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.506641+00', '0', 'parked', 'parked-13', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3133', NULL, NULL, NULL, NULL, NULL, NULL),
('26', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.507182+00', '0', 'parked', 'parked-14', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3134', NULL, NULL, NULL, NULL, NULL, NULL),
('27', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.507749+00', '0', 'parked', 'parked-15', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3135', NULL, NULL, NULL, NULL, NULL, NULL),
('28', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.50828+00', '0', 'parked', 'parked-16', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3136', NULL, NULL, NULL, NULL, NULL, NULL),
('29', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.509312+00', '0', 'parked', 'parked-17', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3137', NULL, NULL, NULL, NULL, NULL, NULL),
('3', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.494311+00', '1', 'ready', 'replayed', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.557402+00', E'\\x626f6479206f66207265706c61796564', NULL, NULL, NULL, NULL, NULL, NULL),
('30', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.509832+00', '0', 'parked', 'parked-18', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3138', NULL, NULL, NULL, NULL, NULL, NULL),
('31', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.510354+00', '0', 'parked', 'parked-19', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3139', NULL, NULL, NULL, NULL, NULL, NULL),
('32', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.512004+00', '0', 'shelved', 'shelved-0', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d30', NULL, NULL, NULL, NULL, NULL, NULL),
('33', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.51264+00', '0', 'shelved', 'shelved-1', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d31', NULL, NULL, NULL, NULL, NULL, NULL),
('34', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.513163+00', '0', 'shelved', 'shelved-2', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d32', NULL, NULL, NULL, NULL, NULL, NULL),
('35', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.513684+00', '0', 'shelved', 'shelved-3', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d33', NULL, NULL, NULL, NULL, NULL, NULL),
('36', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.514164+00', '0', 'shelved', 'shelved-4', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d34', NULL, NULL, NULL, NULL, NULL, NULL),
('37', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.515049+00', '0', 'shelved', 'shelved-5', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d35', NULL, NULL, NULL, NULL, NULL, NULL),
('38', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.515803+00', '0', 'shelved', 'shelved-6', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d36', NULL, NULL, NULL, NULL, NULL, NULL),
('39', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.516328+00', '0', 'shelved', 'shelved-7', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d37', NULL, NULL, NULL, NULL, NULL, NULL),
('4', '0', 'true', 'false', '2', '0', '0', '2025-01-01 00:00:00.494779+00', '0', 'ready', 'suspect', 'orders', 'crash', NULL, NULL, '2025-01-01 00:00:00.536804+00', E'\\x626f6479206f662073757370656374', NULL, NULL, NULL, NULL, NULL, NULL),
('40', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.516842+00', '0', 'shelved', 'shelved-8', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d38', NULL, NULL, NULL, NULL, NULL, NULL),
('41', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.517468+00', '0', 'shelved', 'shelved-9', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d39', NULL, NULL, NULL, NULL, NULL, NULL),
('42', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.518072+00', '0', 'shelved', 'shelved-10', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3130', NULL, NULL, NULL, NULL, NULL, NULL),
('43', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.518589+00', '0', 'shelved', 'shelved-11', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3131', NULL, NULL, NULL, NULL, NULL, NULL),
('44', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.519104+00', '0', 'shelved', 'shelved-12', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3132', NULL, NULL, NULL, NULL, NULL, NULL),
('45', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.519753+00', '0', 'shelved', 'shelved-13', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3133', NULL, NULL, NULL, NULL, NULL, NULL),
('46', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.520287+00', '0', 'shelved', 'shelved-14', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3134', NULL, NULL, NULL, NULL, NULL, NULL),
('47', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.521071+00', '0', 'shelved', 'shelved-15', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3135', NULL, NULL, NULL, NULL, NULL, NULL),
('48', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.521634+00', '0', 'shelved', 'shelved-16', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3136', NULL, NULL, NULL, NULL, NULL, NULL),
('49', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.522126+00', '0', 'shelved', 'shelved-17', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3137', NULL, NULL, NULL, NULL, NULL, NULL),
('5', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.495472+00', '0', 'parked', 'behind-suspect', 'orders', 'crash', NULL, NULL, NULL, E'\\x626f6479206f6620626568696e642d73757370656374', NULL, NULL, NULL, NULL, NULL, NULL),
('50', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.522639+00', '0', 'shelved', 'shelved-18', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3138', NULL, NULL, NULL, NULL, NULL, NULL),
('51', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.52321+00', '0', 'shelved', 'shelved-19', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3139', NULL, NULL, NULL, NULL, NULL, NULL),
('52', '0', 'false', 'false', '1', '0', '0', '2025-01-01 00:00:00.523985+00', '0', 'ready', 'claimed-0', 'orders', 'open', NULL, '7567cf26-c0ca-4d5f-ba75-278a388186eb', '2025-01-01 00:00:00.564508+00', E'\\x626f6479206f6620636c61696d65642d30', NULL, NULL, NULL, NULL, NULL, NULL),
('53', '0', 'false', 'false', '1', '0', '0', '2025-01-01 00:00:00.524572+00', '0', 'ready', 'claimed-1', 'orders', 'open', NULL, '7567cf26-c0ca-4d5f-ba75-278a388186eb', '2025-01-01 00:00:00.564508+00', E'\\x626f6479206f6620636c61696d65642d31', NULL, NULL, NULL, NULL, NULL, NULL),
('54', '9', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.525129+00', '0', 'ready', 'behind-claim', 'orders', 'open', NULL, NULL, '2025-01-01 00:00:00.557402+00', E'\\x626f6479206f6620626568696e642d636c61696d', NULL, NULL, NULL, NULL, NULL, NULL),
('55', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.525716+00', '0', 'waiting', 'scheduled', 'orders', 'held', '2200-01-02 03:04:05.006+00', NULL, NULL, E'\\x626f6479206f66207363686564756c6564', NULL, NULL, NULL, NULL, NULL, NULL),
('56', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.526502+00', '0', 'ready', 'come-due', 'orders', 'held', '2020-01-02 03:04:05.006+00', NULL, '2025-01-01 00:00:00.557402+00', E'\\x626f6479206f6620636f6d652d647565', NULL, NULL, NULL, NULL, NULL, NULL),
('57', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.527121+00', '0', 'ready', 'empty', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.557402+00', E'\\x', NULL, NULL, NULL, NULL, NULL, NULL),
('58', '-7', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.527801+00', '0', 'ready', 'full', 'orders', 'clé', NULL, NULL, '2025-01-01 00:00:00.557402+00', E'\\x00ff275c0a', E'{"a.b": "\\"é\\" \\\\", "Content-Type": "image/png"}', NULL, NULL, NULL, NULL, NULL),
('59', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.565516+00', '0', 'new', 'foreign-due', 'orders', 'other', NULL, NULL, NULL, E'\\x626f6479206f6620666f726569676e2d647565', NULL, NULL, NULL, NULL, NULL, NULL),
('6', '0', 'false', 'false', '1', '1', '1', '2025-01-01 00:00:00.495947+00', '0', 'waiting', 'retrying', 'orders', 'retry', NULL, NULL, '2025-01-01 00:00:00.551365+00', E'\\x626f6479206f66207265747279696e67', NULL, '2124-12-08 00:00:00.552624+00', 'timed out', NULL, NULL, NULL),
('60', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.566394+00', '0', 'new', 'foreign-later', 'orders', 'other', '2200-01-01 00:00:00+00', NULL, NULL, E'\\x626f6479206f6620666f726569676e2d6c61746572', NULL, NULL, NULL, NULL, NULL, NULL),
('7', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.496424+00', '0', 'parked', 'behind-retry', 'orders', 'retry', NULL, NULL, NULL, E'\\x626f6479206f6620626568696e642d7265747279', NULL, NULL, NULL, NULL, NULL, NULL),
('8', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.496901+00', '0', 'waiting', 'retry-due', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.56334+00', E'\\x626f6479206f662072657472792d647565', NULL, '2025-01-01 00:00:00.565062+00', 'broker down', NULL, NULL, NULL),
('9', '0', 'false', 'true', '1', '1', '1', '2025-01-01 00:00:00.497477+00', '0', 'abandoned', 'skipped', 'orders', 'freed', NULL, NULL, '2025-01-01 00:00:00.553291+00', E'\\x626f6479206f6620736b6970706564', NULL, NULL, 'too large', 'permanent', NULL, NULL);
DELETE FROM outbox_claims;
INSERT INTO outbox_claims (token, lease_until, ids, addresses) OVERRIDING SYSTEM VALUE VALUES
('7567cf26-c0ca-4d5f-ba75-278a388186eb', '2025-01-01 00:01:00.56482+00', '{claimed-0,claimed-1}', '{"(1,50)","(1,51)"}');
DELETE FROM outbox_format;
INSERT INTO outbox_format (kind, version, oldest_compatible) OVERRIDING SYSTEM VALUE VALUES
('outbox', '1', '1');
DELETE FROM outbox_paused;
INSERT INTO outbox_paused (topic) OVERRIDING SYSTEM VALUE VALUES
('mail');
SELECT setval('outbox_seq_seq', 60);
