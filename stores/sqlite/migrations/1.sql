-- Every program that opens the file has to parse this, so it uses nothing newer
-- than SQLite 3.9. Times are Unix milliseconds.
CREATE TABLE {outbox} (
    -- These belong to the store. With one writer at a time, seq is commit order.
    seq           INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at    INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    -- One of new, ready, waiting, parked, shelved, isolated, claimed, abandoned
    -- and published.
    state         TEXT NOT NULL DEFAULT 'new',
    started       INTEGER NOT NULL DEFAULT 0,
    finished      INTEGER NOT NULL DEFAULT 0,
    failed        INTEGER NOT NULL DEFAULT 0,
    replays       INTEGER NOT NULL DEFAULT 0,
    frees_key     INTEGER NOT NULL DEFAULT 0,
    claim         INTEGER,
    retry_at      INTEGER,
    reason        TEXT,
    published_at  INTEGER,
    expires_at    INTEGER,

    -- Producers write these, and headers and payload.
    id            TEXT NOT NULL DEFAULT (
                      -- A UUIDv7: the time, the version, and random bits.
                      printf('%08x-%04x-7%03x-%04x-%012x',
                          CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) >> 16,
                          CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) & 65535,
                          random() & 4095, 32768 + (random() & 16383), random() & 281474976710655)
                  ),
    topic         TEXT NOT NULL,
    ordering_key  TEXT,
    priority      INTEGER NOT NULL DEFAULT 0,
    deliver_after INTEGER,

    -- Long values come last, since reading a column means walking past those
    -- before it.
    last_error    TEXT,
    headers       TEXT,
    payload       BLOB NOT NULL
);

CREATE UNIQUE INDEX {id index} ON {outbox} (id);
CREATE INDEX {ready index} ON {outbox} (priority DESC, seq)
    WHERE {is ready};
CREATE INDEX {timed index} ON {outbox} (coalesce(retry_at, deliver_after))
    WHERE {is timed};
CREATE INDEX {line index} ON {outbox} (ordering_key, seq)
    WHERE {is in line};
CREATE INDEX {parked index} ON {outbox} (ordering_key)
    WHERE state = 'parked';
CREATE INDEX {shelved index} ON {outbox} (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX {isolated index} ON {outbox} (started - finished)
    WHERE state = 'isolated';
CREATE INDEX {interrupted index} ON {outbox} (priority DESC, seq)
    WHERE {is interrupted};
CREATE INDEX {claimed index} ON {outbox} (claim)
    WHERE state = 'claimed';
CREATE INDEX {abandoned index} ON {outbox} (seq)
    WHERE state = 'abandoned';
CREATE INDEX {expiry index} ON {outbox} (expires_at)
    WHERE state = 'published';

-- One row for each open claim, so that renewing a lease or finding an expired
-- one costs the same whatever the backlog.
CREATE TABLE {claims} (
    token       INTEGER PRIMARY KEY,
    lease_until INTEGER NOT NULL
);

CREATE TABLE {paused} (
    topic TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE {format} (
    kind              TEXT NOT NULL,
    version           INTEGER NOT NULL,
    oldest_compatible INTEGER NOT NULL
);
INSERT INTO {format} (kind, version, oldest_compatible) VALUES ('{kind}', 1, 1);
