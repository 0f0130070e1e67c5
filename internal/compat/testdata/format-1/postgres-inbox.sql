CREATE TABLE "inbox" (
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

CREATE INDEX "inbox_ready" ON "inbox" (priority DESC, seq)
    WHERE (state = 'ready' OR state = 'new' AND deliver_after IS NULL);
CREATE INDEX "inbox_timed" ON "inbox" (coalesce(retry_at, deliver_after))
    WHERE (state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL);
CREATE INDEX "inbox_line" ON "inbox" (ordering_key, seq)
    WHERE (ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND NOT frees_key);
CREATE INDEX "inbox_parked" ON "inbox" (ordering_key, seq)
    WHERE state = 'parked';
CREATE INDEX "inbox_shelved" ON "inbox" (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX "inbox_interrupted" ON "inbox" (priority DESC, seq)
    WHERE interrupted;
CREATE INDEX "inbox_outcome" ON "inbox" ((CASE WHEN retry_at IS NOT NULL THEN 'retrying' ELSE state END), seq)
    WHERE (published_at IS NOT NULL OR reason IS NOT NULL OR retry_at IS NOT NULL);
CREATE INDEX "inbox_expiry" ON "inbox" (expires_at)
    WHERE state = 'published';

-- One row for each open claim, so that renewing a lease or finding an expired
-- one costs the same whatever the backlog.
CREATE TABLE "inbox_claims" (
    token       uuid PRIMARY KEY,
    lease_until timestamptz NOT NULL,
    ids         text[] COLLATE "C" NOT NULL,
    -- Where the rows were as they were claimed, for reading them just afterwards.
    addresses   tid[] NOT NULL
);
ALTER TABLE "inbox_claims" ALTER ids SET STORAGE EXTERNAL, ALTER addresses SET STORAGE EXTERNAL;

CREATE TABLE "inbox_paused" (
    topic text COLLATE "C" PRIMARY KEY
);

CREATE TABLE "inbox_format" (
    kind              text PRIMARY KEY,
    version           integer NOT NULL,
    oldest_compatible integer NOT NULL
);
INSERT INTO "inbox_format" (kind, version, oldest_compatible) VALUES ('inbox', 1, 1);

-- Refuses a bad message inside its producer's transaction. CHECK constraints
-- would run again on every claim, and could not say what is wrong.
CREATE OR REPLACE FUNCTION "inbox_guard"() RETURNS trigger LANGUAGE plpgsql AS $$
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

CREATE TRIGGER evtoutbox_guard BEFORE INSERT ON "inbox"
    FOR EACH ROW WHEN (NEW.state = 'new') EXECUTE FUNCTION "inbox_guard"();

-- NOTIFY holds a cluster-wide lock until its commit is on disk, which would make
-- producers commit one at a time. So only one at a time notifies, at the last
-- moment, and a relay that it wakes looks again shortly for the others.
CREATE OR REPLACE FUNCTION "inbox_notify"() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(1702261871, TG_RELID::integer) THEN
        PERFORM pg_notify('evtoutbox_' || TG_RELID, '');
    END IF;
    RETURN NULL;
END
$$;

CREATE CONSTRAINT TRIGGER evtoutbox_notify AFTER INSERT ON "inbox"
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.published_at IS NULL) EXECUTE FUNCTION "inbox_notify"();

-- The rows, which no trigger may change.
SET LOCAL session_replication_role = replica;
DELETE FROM inbox;
INSERT INTO inbox (seq, priority, interrupted, frees_key, started, finished, failed, created_at, replays, state, id, topic, ordering_key, deliver_after, claim, claimed_at, payload, headers, retry_at, last_error, reason, published_at, expires_at) OVERRIDING SYSTEM VALUE VALUES
('1', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.576355+00', '0', 'published', 'retained', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.634312+00', E'\\x626f6479206f662072657461696e6564', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.635534+00', '2124-12-08 00:00:00.635534+00'),
('10', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.584048+00', '0', 'ready', 'behind-skipped', 'orders', 'freed', NULL, NULL, '2025-01-01 00:00:00.650595+00', E'\\x626f6479206f6620626568696e642d736b6970706564', NULL, NULL, NULL, NULL, NULL, NULL),
('11', '0', 'false', 'false', '1', '1', '1', '2025-01-01 00:00:00.584685+00', '0', 'abandoned', 'abandoned', 'orders', 'held', NULL, NULL, '2025-01-01 00:00:00.64635+00', E'\\x626f6479206f66206162616e646f6e6564', NULL, NULL, 'it''s «broken»', 'exhausted', NULL, NULL),
('12', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.585298+00', '0', 'parked', 'parked-0', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d30', NULL, NULL, NULL, NULL, NULL, NULL),
('13', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.585967+00', '0', 'parked', 'parked-1', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d31', NULL, NULL, NULL, NULL, NULL, NULL),
('14', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.586506+00', '0', 'parked', 'parked-2', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d32', NULL, NULL, NULL, NULL, NULL, NULL),
('15', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.587052+00', '0', 'parked', 'parked-3', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d33', NULL, NULL, NULL, NULL, NULL, NULL),
('16', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.587972+00', '0', 'parked', 'parked-4', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d34', NULL, NULL, NULL, NULL, NULL, NULL),
('17', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.588696+00', '0', 'parked', 'parked-5', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d35', NULL, NULL, NULL, NULL, NULL, NULL),
('18', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.58944+00', '0', 'parked', 'parked-6', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d36', NULL, NULL, NULL, NULL, NULL, NULL),
('19', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.59006+00', '0', 'parked', 'parked-7', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d37', NULL, NULL, NULL, NULL, NULL, NULL),
('2', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.578005+00', '0', 'published', 'expired', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.637421+00', E'\\x626f6479206f662065787069726564', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.638097+00', '2025-01-01 00:00:00.639097+00'),
('20', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.591234+00', '0', 'parked', 'parked-8', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d38', NULL, NULL, NULL, NULL, NULL, NULL),
('21', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.591953+00', '0', 'parked', 'parked-9', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d39', NULL, NULL, NULL, NULL, NULL, NULL),
('22', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.592978+00', '0', 'parked', 'parked-10', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3130', NULL, NULL, NULL, NULL, NULL, NULL),
('23', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.593617+00', '0', 'parked', 'parked-11', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3131', NULL, NULL, NULL, NULL, NULL, NULL),
('24', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.594591+00', '0', 'parked', 'parked-12', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3132', NULL, NULL, NULL, NULL, NULL, NULL),
('25', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.595826+00', '0', 'parked', 'parked-13', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3133', NULL, NULL, NULL, NULL, NULL, NULL),
('26', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.596949+00', '0', 'parked', 'parked-14', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3134', NULL, NULL, NULL, NULL, NULL, NULL),
('27', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.597567+00', '0', 'parked', 'parked-15', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3135', NULL, NULL, NULL, NULL, NULL, NULL),
('28', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.598482+00', '0', 'parked', 'parked-16', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3136', NULL, NULL, NULL, NULL, NULL, NULL),
('29', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.599017+00', '0', 'parked', 'parked-17', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3137', NULL, NULL, NULL, NULL, NULL, NULL),
('3', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.579078+00', '1', 'ready', 'replayed', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.650595+00', E'\\x626f6479206f66207265706c61796564', NULL, NULL, NULL, NULL, NULL, NULL),
('30', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.599706+00', '0', 'parked', 'parked-18', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3138', NULL, NULL, NULL, NULL, NULL, NULL),
('31', '1', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.60032+00', '0', 'parked', 'parked-19', 'orders', 'held', NULL, NULL, NULL, E'\\x626f6479206f66207061726b65642d3139', NULL, NULL, NULL, NULL, NULL, NULL),
('32', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.601612+00', '0', 'shelved', 'shelved-0', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d30', NULL, NULL, NULL, NULL, NULL, NULL),
('33', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.602707+00', '0', 'shelved', 'shelved-1', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d31', NULL, NULL, NULL, NULL, NULL, NULL),
('34', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.603335+00', '0', 'shelved', 'shelved-2', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d32', NULL, NULL, NULL, NULL, NULL, NULL),
('35', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.604316+00', '0', 'shelved', 'shelved-3', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d33', NULL, NULL, NULL, NULL, NULL, NULL),
('36', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.605521+00', '0', 'shelved', 'shelved-4', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d34', NULL, NULL, NULL, NULL, NULL, NULL),
('37', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.606602+00', '0', 'shelved', 'shelved-5', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d35', NULL, NULL, NULL, NULL, NULL, NULL),
('38', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.607289+00', '0', 'shelved', 'shelved-6', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d36', NULL, NULL, NULL, NULL, NULL, NULL),
('39', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.608337+00', '0', 'shelved', 'shelved-7', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d37', NULL, NULL, NULL, NULL, NULL, NULL),
('4', '0', 'true', 'false', '2', '0', '0', '2025-01-01 00:00:00.579814+00', '0', 'ready', 'suspect', 'orders', 'crash', NULL, NULL, '2025-01-01 00:00:00.627809+00', E'\\x626f6479206f662073757370656374', NULL, NULL, NULL, NULL, NULL, NULL),
('40', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.60901+00', '0', 'shelved', 'shelved-8', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d38', NULL, NULL, NULL, NULL, NULL, NULL),
('41', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.60962+00', '0', 'shelved', 'shelved-9', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d39', NULL, NULL, NULL, NULL, NULL, NULL),
('42', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.610353+00', '0', 'shelved', 'shelved-10', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3130', NULL, NULL, NULL, NULL, NULL, NULL),
('43', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.610859+00', '0', 'shelved', 'shelved-11', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3131', NULL, NULL, NULL, NULL, NULL, NULL),
('44', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.611444+00', '0', 'shelved', 'shelved-12', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3132', NULL, NULL, NULL, NULL, NULL, NULL),
('45', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.611976+00', '0', 'shelved', 'shelved-13', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3133', NULL, NULL, NULL, NULL, NULL, NULL),
('46', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.612595+00', '0', 'shelved', 'shelved-14', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3134', NULL, NULL, NULL, NULL, NULL, NULL),
('47', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.613216+00', '0', 'shelved', 'shelved-15', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3135', NULL, NULL, NULL, NULL, NULL, NULL),
('48', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.614224+00', '0', 'shelved', 'shelved-16', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3136', NULL, NULL, NULL, NULL, NULL, NULL),
('49', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.614774+00', '0', 'shelved', 'shelved-17', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3137', NULL, NULL, NULL, NULL, NULL, NULL),
('5', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.580541+00', '0', 'parked', 'behind-suspect', 'orders', 'crash', NULL, NULL, NULL, E'\\x626f6479206f6620626568696e642d73757370656374', NULL, NULL, NULL, NULL, NULL, NULL),
('50', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.615441+00', '0', 'shelved', 'shelved-18', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3138', NULL, NULL, NULL, NULL, NULL, NULL),
('51', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.616253+00', '0', 'shelved', 'shelved-19', 'mail', NULL, NULL, NULL, NULL, E'\\x626f6479206f66207368656c7665642d3139', NULL, NULL, NULL, NULL, NULL, NULL),
('52', '0', 'false', 'false', '1', '0', '0', '2025-01-01 00:00:00.616866+00', '0', 'ready', 'claimed-0', 'orders', 'open', NULL, 'de15ce9c-0436-48e5-aff2-9d8b5eec171d', '2025-01-01 00:00:00.657346+00', E'\\x626f6479206f6620636c61696d65642d30', NULL, NULL, NULL, NULL, NULL, NULL),
('53', '0', 'false', 'false', '1', '0', '0', '2025-01-01 00:00:00.617469+00', '0', 'ready', 'claimed-1', 'orders', 'open', NULL, 'de15ce9c-0436-48e5-aff2-9d8b5eec171d', '2025-01-01 00:00:00.657346+00', E'\\x626f6479206f6620636c61696d65642d31', NULL, NULL, NULL, NULL, NULL, NULL),
('54', '9', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.618078+00', '0', 'ready', 'behind-claim', 'orders', 'open', NULL, NULL, '2025-01-01 00:00:00.650595+00', E'\\x626f6479206f6620626568696e642d636c61696d', NULL, NULL, NULL, NULL, NULL, NULL),
('55', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.618648+00', '0', 'waiting', 'scheduled', 'orders', 'held', '2200-01-02 03:04:05.006+00', NULL, NULL, E'\\x626f6479206f66207363686564756c6564', NULL, NULL, NULL, NULL, NULL, NULL),
('56', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.61936+00', '0', 'ready', 'come-due', 'orders', 'held', '2020-01-02 03:04:05.006+00', NULL, '2025-01-01 00:00:00.650595+00', E'\\x626f6479206f6620636f6d652d647565', NULL, NULL, NULL, NULL, NULL, NULL),
('57', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.619962+00', '0', 'ready', 'empty', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.650595+00', E'\\x', NULL, NULL, NULL, NULL, NULL, NULL),
('58', '-7', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.6206+00', '0', 'ready', 'full', 'orders', 'clé', NULL, NULL, '2025-01-01 00:00:00.650595+00', E'\\x00ff275c0a', E'{"a.b": "\\"é\\" \\\\", "Content-Type": "image/png"}', NULL, NULL, NULL, NULL, NULL),
('59', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.658392+00', '0', 'ready', 'foreign-due', 'orders', 'other', NULL, NULL, NULL, E'\\x626f6479206f6620666f726569676e2d647565', NULL, NULL, NULL, NULL, NULL, NULL),
('6', '0', 'false', 'false', '1', '1', '1', '2025-01-01 00:00:00.581535+00', '0', 'waiting', 'retrying', 'orders', 'retry', NULL, NULL, '2025-01-01 00:00:00.641108+00', E'\\x626f6479206f66207265747279696e67', NULL, '2124-12-08 00:00:00.642422+00', 'timed out', NULL, NULL, NULL),
('60', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.659084+00', '0', 'waiting', 'foreign-later', 'orders', 'other', '2200-01-01 00:00:00+00', NULL, NULL, E'\\x626f6479206f6620666f726569676e2d6c61746572', NULL, NULL, NULL, NULL, NULL, NULL),
('62', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.660987+00', '0', 'abandoned', 'set-aside-311b26b11b0ff63e0fd3fd2eb77b2eec', 'refunds', NULL, NULL, NULL, NULL, E'\\x616e6f74686572', NULL, NULL, 'arrived with the ID "full": message ID conflict: it already names a message with topic "orders" and key "clé"', 'invalid', NULL, NULL),
('63', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.661808+00', '0', 'published', 'seen', 'outbox.seen', NULL, NULL, NULL, NULL, E'\\x', NULL, NULL, NULL, NULL, '2025-01-01 00:00:00.661413+00', '2124-12-08 00:00:00.661413+00'),
('7', '0', 'false', 'false', '0', '0', '0', '2025-01-01 00:00:00.582104+00', '0', 'parked', 'behind-retry', 'orders', 'retry', NULL, NULL, NULL, E'\\x626f6479206f6620626568696e642d7265747279', NULL, NULL, NULL, NULL, NULL, NULL),
('8', '0', 'false', 'false', '1', '1', '0', '2025-01-01 00:00:00.582729+00', '0', 'waiting', 'retry-due', 'orders', NULL, NULL, NULL, '2025-01-01 00:00:00.656154+00', E'\\x626f6479206f662072657472792d647565', NULL, '2025-01-01 00:00:00.657886+00', 'broker down', NULL, NULL, NULL),
('9', '0', 'false', 'true', '1', '1', '1', '2025-01-01 00:00:00.583331+00', '0', 'abandoned', 'skipped', 'orders', 'freed', NULL, NULL, '2025-01-01 00:00:00.6431+00', E'\\x626f6479206f6620736b6970706564', NULL, NULL, 'too large', 'permanent', NULL, NULL);
DELETE FROM inbox_claims;
INSERT INTO inbox_claims (token, lease_until, ids, addresses) OVERRIDING SYSTEM VALUE VALUES
('de15ce9c-0436-48e5-aff2-9d8b5eec171d', '2025-01-01 00:01:00.657588+00', '{claimed-0,claimed-1}', '{"(1,50)","(1,51)"}');
DELETE FROM inbox_format;
INSERT INTO inbox_format (kind, version, oldest_compatible) OVERRIDING SYSTEM VALUE VALUES
('inbox', '1', '1');
DELETE FROM inbox_paused;
INSERT INTO inbox_paused (topic) OVERRIDING SYSTEM VALUE VALUES
('mail');
SELECT setval('inbox_seq_seq', 63);
