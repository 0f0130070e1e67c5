-- Text is compared byte for byte, and a time that Go could not read is refused. So is
-- Go's zero time, which storekit would take for NULL while the queries did not.
CREATE TABLE IF NOT EXISTS {table} (
    seq           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp() CHECK (isfinite(created_at)),

    -- What a producer writes.
    id            text COLLATE "C" NOT NULL UNIQUE DEFAULT gen_random_uuid()::text,
    topic         text COLLATE "C" NOT NULL,
    ordering_key  text COLLATE "C" NOT NULL DEFAULT '',
    headers       text,
    priority      smallint NOT NULL DEFAULT 0,
    deliver_after timestamptz CHECK (isfinite(deliver_after) AND deliver_after <> '0001-01-01 00:00:00Z'),
    payload       bytea NOT NULL,

    -- storekit.State
    owner         text NOT NULL DEFAULT '',
    lease_until   timestamptz,
    started       integer NOT NULL DEFAULT 0,
    finished      integer NOT NULL DEFAULT 0,
    failed        integer NOT NULL DEFAULT 0,
    cleared       integer NOT NULL DEFAULT 0,
    replays       integer NOT NULL DEFAULT 0,
    retry_at      timestamptz,
    last_error    text NOT NULL DEFAULT '',
    reason        text NOT NULL DEFAULT '',
    frees_key     boolean NOT NULL DEFAULT false,
    published_at  timestamptz,
    expires_at    timestamptz,

    in_line       boolean GENERATED ALWAYS AS
        (ordering_key <> '' AND deliver_after IS NULL AND published_at IS NULL AND NOT frees_key) STORED
);

-- One for each kind of query.
CREATE INDEX IF NOT EXISTS {table}_heads ON {table} ((-priority::integer), seq) WHERE owner = '' AND reason = '' AND published_at IS NULL;
CREATE INDEX IF NOT EXISTS {table}_lines ON {table} (ordering_key, seq) WHERE in_line;
CREATE INDEX IF NOT EXISTS {table}_owned ON {table} (owner) WHERE owner <> '';
CREATE INDEX IF NOT EXISTS {table}_expiry ON {table} (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS {table}_paused (topic text COLLATE "C" PRIMARY KEY);

CREATE TABLE IF NOT EXISTS {table}_format AS SELECT '{kind}'::text AS kind, 1 AS version, 1 AS oldest_compatible;
