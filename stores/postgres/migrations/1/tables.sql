CREATE TABLE {outbox} (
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

CREATE INDEX {ready index} ON {outbox} (priority DESC, seq)
    WHERE {is ready};
CREATE INDEX {timed index} ON {outbox} (coalesce(retry_at, deliver_after))
    WHERE {is timed};
CREATE INDEX {line index} ON {outbox} (ordering_key, seq)
    WHERE {is in line};
CREATE INDEX {parked index} ON {outbox} (ordering_key, seq)
    WHERE state = 'parked';
CREATE INDEX {shelved index} ON {outbox} (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX {interrupted index} ON {outbox} (priority DESC, seq)
    WHERE interrupted;
CREATE INDEX {outcome index} ON {outbox} ({outcome}, seq)
    WHERE {has outcome};
CREATE INDEX {expiry index} ON {outbox} (expires_at)
    WHERE state = 'published';

-- One row for each open claim, so that renewing a lease or finding an expired
-- one costs the same whatever the backlog.
CREATE TABLE {claims} (
    token       uuid PRIMARY KEY,
    lease_until timestamptz NOT NULL,
    ids         text[] COLLATE "C" NOT NULL,
    -- Where the rows were as they were claimed, for reading them just afterwards.
    addresses   tid[] NOT NULL
);
ALTER TABLE {claims} ALTER ids SET STORAGE EXTERNAL, ALTER addresses SET STORAGE EXTERNAL;

CREATE TABLE {paused} (
    topic text COLLATE "C" PRIMARY KEY
);

CREATE TABLE {format} (
    kind              text PRIMARY KEY,
    version           integer NOT NULL,
    oldest_compatible integer NOT NULL
);
INSERT INTO {format} (kind, version, oldest_compatible) VALUES ('{kind}', 1, 1);
