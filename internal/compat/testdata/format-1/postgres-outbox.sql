CREATE TABLE "outbox" (
    -- Producers write these.
    id            text COLLATE "C" PRIMARY KEY DEFAULT (
                      -- A UUIDv7: the time, the version, and the tail of a random UUID.
                      lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
                      || '7' || right(replace(gen_random_uuid()::text, '-', ''), 19)
                  )::uuid::text,
    topic         text COLLATE "C" NOT NULL,
    payload       bytea NOT NULL,
    ordering_key  text COLLATE "C",
    headers       jsonb,
    priority      smallint NOT NULL DEFAULT 0,
    deliver_after timestamptz,

    -- The rest belong to the store. A sequence cache above 1 would let one
    -- connection draw a lower number after another had committed a higher one.
    seq           bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- One of new, ready, waiting, parked, shelved, abandoned and published.
    state         text COLLATE "C" NOT NULL DEFAULT 'new',
    started       integer NOT NULL DEFAULT 0,
    finished      integer NOT NULL DEFAULT 0,
    failed        integer NOT NULL DEFAULT 0,
    replays       integer NOT NULL DEFAULT 0,
    interrupted   boolean NOT NULL DEFAULT false,
    frees_key     boolean NOT NULL DEFAULT false,
    claim         uuid,
    claimed_at    timestamptz,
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
    bad_text CONSTANT text := '[\x01-\x1f\x7f]|^ | $';
    -- These are control characters only where they are not parts of others.
    bad_multibyte_text CONSTANT text := '[\x80-\x9f]';
    size bigint := octet_length(NEW.id) + octet_length(NEW.topic) + coalesce(octet_length(NEW.ordering_key), 0);
    field text;
    fault text;
BEGIN
    -- Short printable ASCII, the usual case, needs no closer look.
    IF size > 255 OR NEW.id = '' OR NEW.topic = '' OR NEW.id || NEW.topic || coalesce(NEW.ordering_key, '') ~ '[^!-~]' THEN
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
END
$$;

CREATE TRIGGER evtoutbox_guard BEFORE INSERT ON "outbox"
    FOR EACH ROW EXECUTE FUNCTION "outbox_guard"();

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
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.state = 'new') EXECUTE FUNCTION "outbox_notify"();

-- The rows, which no trigger may change.
SET LOCAL session_replication_role = replica;
DELETE FROM outbox;
INSERT INTO outbox (id, topic, payload, ordering_key, headers, priority, deliver_after, seq, created_at, state, started, finished, failed, replays, interrupted, frees_key, claim, claimed_at, retry_at, last_error, reason, published_at, expires_at) OVERRIDING SYSTEM VALUE VALUES
('abandoned', 'orders', E'\\x626f6479206f66206162616e646f6e6564', 'held', NULL, '0', NULL, '11', '2025-01-01 00:00:00.100489+00', 'abandoned', '1', '1', '1', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.193782+00', NULL, 'it''s «broken»', 'exhausted', NULL, NULL),
('behind-claim', 'orders', E'\\x626f6479206f6620626568696e642d636c61696d', 'open', NULL, '9', NULL, '54', '2025-01-01 00:00:00.153585+00', 'new', '0', '0', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.198564+00', NULL, NULL, NULL, NULL, NULL),
('behind-retry', 'orders', E'\\x626f6479206f6620626568696e642d7265747279', 'retry', NULL, '0', NULL, '7', '2025-01-01 00:00:00.097732+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('behind-skipped', 'orders', E'\\x626f6479206f6620626568696e642d736b6970706564', 'freed', NULL, '0', NULL, '10', '2025-01-01 00:00:00.099825+00', 'new', '0', '0', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.198564+00', NULL, NULL, NULL, NULL, NULL),
('behind-suspect', 'orders', E'\\x626f6479206f6620626568696e642d73757370656374', 'crash', NULL, '0', NULL, '5', '2025-01-01 00:00:00.095185+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('claimed-0', 'orders', E'\\x626f6479206f6620636c61696d65642d30', 'open', NULL, '0', NULL, '52', '2025-01-01 00:00:00.152554+00', 'new', '1', '0', '0', '0', 'false', 'false', 'f472f75d-e7f5-446f-b0be-08994147a42c', '2025-01-01 00:00:00.208745+00', NULL, NULL, NULL, NULL, NULL),
('claimed-1', 'orders', E'\\x626f6479206f6620636c61696d65642d31', 'open', NULL, '0', NULL, '53', '2025-01-01 00:00:00.153071+00', 'new', '1', '0', '0', '0', 'false', 'false', 'f472f75d-e7f5-446f-b0be-08994147a42c', '2025-01-01 00:00:00.208745+00', NULL, NULL, NULL, NULL, NULL),
('come-due', 'orders', E'\\x626f6479206f6620636f6d652d647565', 'held', NULL, '0', '2020-01-02 03:04:05.006+00', '56', '2025-01-01 00:00:00.155933+00', 'ready', '0', '0', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.198564+00', NULL, NULL, NULL, NULL, NULL),
('empty', 'orders', E'\\x', NULL, NULL, '0', NULL, '57', '2025-01-01 00:00:00.15644+00', 'new', '0', '0', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.198564+00', NULL, NULL, NULL, NULL, NULL),
('expired', 'orders', E'\\x626f6479206f662065787069726564', NULL, NULL, '0', NULL, '2', '2025-01-01 00:00:00.092367+00', 'published', '1', '1', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.183386+00', NULL, NULL, NULL, '2025-01-01 00:00:00.184289+00', '2025-01-01 00:00:00.185289+00'),
('full', 'orders', E'\\x00ff275c0a', 'clé', E'{"a.b": "\\"é\\" \\\\", "Content-Type": "image/png"}', '-7', NULL, '58', '2025-01-01 00:00:00.157129+00', 'new', '0', '0', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.198564+00', NULL, NULL, NULL, NULL, NULL),
('parked-0', 'orders', E'\\x626f6479206f66207061726b65642d30', 'held', NULL, '0', NULL, '12', '2025-01-01 00:00:00.102433+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-1', 'orders', E'\\x626f6479206f66207061726b65642d31', 'held', NULL, '1', NULL, '13', '2025-01-01 00:00:00.102943+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-10', 'orders', E'\\x626f6479206f66207061726b65642d3130', 'held', NULL, '0', NULL, '22', '2025-01-01 00:00:00.111297+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-11', 'orders', E'\\x626f6479206f66207061726b65642d3131', 'held', NULL, '1', NULL, '23', '2025-01-01 00:00:00.114536+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-12', 'orders', E'\\x626f6479206f66207061726b65642d3132', 'held', NULL, '0', NULL, '24', '2025-01-01 00:00:00.115086+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-13', 'orders', E'\\x626f6479206f66207061726b65642d3133', 'held', NULL, '1', NULL, '25', '2025-01-01 00:00:00.117126+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-14', 'orders', E'\\x626f6479206f66207061726b65642d3134', 'held', NULL, '0', NULL, '26', '2025-01-01 00:00:00.117646+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-15', 'orders', E'\\x626f6479206f66207061726b65642d3135', 'held', NULL, '1', NULL, '27', '2025-01-01 00:00:00.118387+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-16', 'orders', E'\\x626f6479206f66207061726b65642d3136', 'held', NULL, '0', NULL, '28', '2025-01-01 00:00:00.119495+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-17', 'orders', E'\\x626f6479206f66207061726b65642d3137', 'held', NULL, '1', NULL, '29', '2025-01-01 00:00:00.122205+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-18', 'orders', E'\\x626f6479206f66207061726b65642d3138', 'held', NULL, '0', NULL, '30', '2025-01-01 00:00:00.122956+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-19', 'orders', E'\\x626f6479206f66207061726b65642d3139', 'held', NULL, '1', NULL, '31', '2025-01-01 00:00:00.123611+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-2', 'orders', E'\\x626f6479206f66207061726b65642d32', 'held', NULL, '0', NULL, '14', '2025-01-01 00:00:00.103742+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-3', 'orders', E'\\x626f6479206f66207061726b65642d33', 'held', NULL, '1', NULL, '15', '2025-01-01 00:00:00.104372+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-4', 'orders', E'\\x626f6479206f66207061726b65642d34', 'held', NULL, '0', NULL, '16', '2025-01-01 00:00:00.104948+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-5', 'orders', E'\\x626f6479206f66207061726b65642d35', 'held', NULL, '1', NULL, '17', '2025-01-01 00:00:00.105529+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-6', 'orders', E'\\x626f6479206f66207061726b65642d36', 'held', NULL, '0', NULL, '18', '2025-01-01 00:00:00.107143+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-7', 'orders', E'\\x626f6479206f66207061726b65642d37', 'held', NULL, '1', NULL, '19', '2025-01-01 00:00:00.10809+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-8', 'orders', E'\\x626f6479206f66207061726b65642d38', 'held', NULL, '0', NULL, '20', '2025-01-01 00:00:00.109962+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('parked-9', 'orders', E'\\x626f6479206f66207061726b65642d39', 'held', NULL, '1', NULL, '21', '2025-01-01 00:00:00.11072+00', 'parked', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('replayed', 'orders', E'\\x626f6479206f66207265706c61796564', NULL, NULL, '0', NULL, '3', '2025-01-01 00:00:00.093768+00', 'ready', '0', '0', '0', '1', 'false', 'false', NULL, '2025-01-01 00:00:00.198564+00', NULL, NULL, NULL, NULL, NULL),
('retained', 'orders', E'\\x626f6479206f662072657461696e6564', NULL, NULL, '0', NULL, '1', '2025-01-01 00:00:00.088753+00', 'published', '1', '1', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.178153+00', NULL, NULL, NULL, '2025-01-01 00:00:00.179865+00', '2124-12-08 00:00:00.179865+00'),
('retry-due', 'orders', E'\\x626f6479206f662072657472792d647565', NULL, NULL, '0', NULL, '8', '2025-01-01 00:00:00.098178+00', 'waiting', '1', '1', '0', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.205744+00', '2025-01-01 00:00:00.208192+00', 'broker down', NULL, NULL, NULL),
('retrying', 'orders', E'\\x626f6479206f66207265747279696e67', 'retry', NULL, '0', NULL, '6', '2025-01-01 00:00:00.097171+00', 'waiting', '1', '1', '1', '0', 'false', 'false', NULL, '2025-01-01 00:00:00.188676+00', '2124-12-08 00:00:00.190019+00', 'timed out', NULL, NULL, NULL),
('scheduled', 'orders', E'\\x626f6479206f66207363686564756c6564', 'held', NULL, '0', '2200-01-02 03:04:05.006+00', '55', '2025-01-01 00:00:00.155114+00', 'new', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-0', 'mail', E'\\x626f6479206f66207368656c7665642d30', NULL, NULL, '0', NULL, '32', '2025-01-01 00:00:00.126835+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-1', 'mail', E'\\x626f6479206f66207368656c7665642d31', NULL, NULL, '0', NULL, '33', '2025-01-01 00:00:00.127952+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-10', 'mail', E'\\x626f6479206f66207368656c7665642d3130', NULL, NULL, '0', NULL, '42', '2025-01-01 00:00:00.135164+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-11', 'mail', E'\\x626f6479206f66207368656c7665642d3131', NULL, NULL, '0', NULL, '43', '2025-01-01 00:00:00.135696+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-12', 'mail', E'\\x626f6479206f66207368656c7665642d3132', NULL, NULL, '0', NULL, '44', '2025-01-01 00:00:00.137489+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-13', 'mail', E'\\x626f6479206f66207368656c7665642d3133', NULL, NULL, '0', NULL, '45', '2025-01-01 00:00:00.139513+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-14', 'mail', E'\\x626f6479206f66207368656c7665642d3134', NULL, NULL, '0', NULL, '46', '2025-01-01 00:00:00.14064+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-15', 'mail', E'\\x626f6479206f66207368656c7665642d3135', NULL, NULL, '0', NULL, '47', '2025-01-01 00:00:00.145747+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-16', 'mail', E'\\x626f6479206f66207368656c7665642d3136', NULL, NULL, '0', NULL, '48', '2025-01-01 00:00:00.147946+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-17', 'mail', E'\\x626f6479206f66207368656c7665642d3137', NULL, NULL, '0', NULL, '49', '2025-01-01 00:00:00.14918+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-18', 'mail', E'\\x626f6479206f66207368656c7665642d3138', NULL, NULL, '0', NULL, '50', '2025-01-01 00:00:00.150825+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-19', 'mail', E'\\x626f6479206f66207368656c7665642d3139', NULL, NULL, '0', NULL, '51', '2025-01-01 00:00:00.151956+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-2', 'mail', E'\\x626f6479206f66207368656c7665642d32', NULL, NULL, '0', NULL, '34', '2025-01-01 00:00:00.12883+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-3', 'mail', E'\\x626f6479206f66207368656c7665642d33', NULL, NULL, '0', NULL, '35', '2025-01-01 00:00:00.129386+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-4', 'mail', E'\\x626f6479206f66207368656c7665642d34', NULL, NULL, '0', NULL, '36', '2025-01-01 00:00:00.130018+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-5', 'mail', E'\\x626f6479206f66207368656c7665642d35', NULL, NULL, '0', NULL, '37', '2025-01-01 00:00:00.131053+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-6', 'mail', E'\\x626f6479206f66207368656c7665642d36', NULL, NULL, '0', NULL, '38', '2025-01-01 00:00:00.131699+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-7', 'mail', E'\\x626f6479206f66207368656c7665642d37', NULL, NULL, '0', NULL, '39', '2025-01-01 00:00:00.132254+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-8', 'mail', E'\\x626f6479206f66207368656c7665642d38', NULL, NULL, '0', NULL, '40', '2025-01-01 00:00:00.132797+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('shelved-9', 'mail', E'\\x626f6479206f66207368656c7665642d39', NULL, NULL, '0', NULL, '41', '2025-01-01 00:00:00.133669+00', 'shelved', '0', '0', '0', '0', 'false', 'false', NULL, NULL, NULL, NULL, NULL, NULL, NULL),
('skipped', 'orders', E'\\x626f6479206f6620736b6970706564', 'freed', NULL, '0', NULL, '9', '2025-01-01 00:00:00.099122+00', 'abandoned', '1', '1', '1', '0', 'false', 'true', NULL, '2025-01-01 00:00:00.190765+00', NULL, 'too large', 'permanent', NULL, NULL),
('suspect', 'orders', E'\\x626f6479206f662073757370656374', 'crash', NULL, '0', NULL, '4', '2025-01-01 00:00:00.094374+00', 'new', '2', '0', '0', '0', 'true', 'false', NULL, '2025-01-01 00:00:00.169277+00', NULL, NULL, NULL, NULL, NULL);
DELETE FROM outbox_claims;
INSERT INTO outbox_claims (token, lease_until, ids, addresses) OVERRIDING SYSTEM VALUE VALUES
('f472f75d-e7f5-446f-b0be-08994147a42c', '2025-01-01 00:01:00.209136+00', '{claimed-0,claimed-1}', '{"(1,50)","(1,51)"}');
DELETE FROM outbox_format;
INSERT INTO outbox_format (kind, version, oldest_compatible) OVERRIDING SYSTEM VALUE VALUES
('outbox', '1', '1');
DELETE FROM outbox_paused;
INSERT INTO outbox_paused (topic) OVERRIDING SYSTEM VALUE VALUES
('mail');
SELECT setval('outbox_seq_seq', 58);
