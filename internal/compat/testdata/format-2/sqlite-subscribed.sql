CREATE TABLE "outbox" (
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
, cleared INTEGER NOT NULL DEFAULT 0);
CREATE UNIQUE INDEX "outbox_id" ON "outbox" (id);
CREATE INDEX "outbox_ready" ON "outbox" (priority DESC, seq)
    WHERE (state = 'ready' OR state = 'new' AND deliver_after IS NULL);
CREATE INDEX "outbox_timed" ON "outbox" (coalesce(retry_at, deliver_after))
    WHERE (state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL);
CREATE INDEX "outbox_line" ON "outbox" (ordering_key, seq)
    WHERE (ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND frees_key = 0);
CREATE INDEX "outbox_parked" ON "outbox" (ordering_key)
    WHERE state = 'parked';
CREATE INDEX "outbox_shelved" ON "outbox" (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX "outbox_isolated" ON "outbox" (started - finished)
    WHERE state = 'isolated';
CREATE INDEX "outbox_interrupted" ON "outbox" (priority DESC, seq)
    WHERE (started > finished AND state <> 'claimed' AND state <> 'abandoned' AND state <> 'published');
CREATE INDEX "outbox_claimed" ON "outbox" (claim)
    WHERE state = 'claimed';
CREATE INDEX "outbox_abandoned" ON "outbox" (seq)
    WHERE state = 'abandoned';
CREATE INDEX "outbox_expiry" ON "outbox" (expires_at)
    WHERE state = 'published';
CREATE TABLE "outbox_claims" (
    token       INTEGER PRIMARY KEY,
    lease_until INTEGER NOT NULL
);
CREATE TABLE "outbox_paused" (
    topic TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
CREATE TABLE "outbox_format" (
    kind              TEXT NOT NULL,
    version           INTEGER NOT NULL,
    oldest_compatible INTEGER NOT NULL
, repairs INTEGER NOT NULL DEFAULT 0);
CREATE TABLE "outbox_relays" (
    id       TEXT NOT NULL PRIMARY KEY,
    saved_at INTEGER NOT NULL,
    record   TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE "outbox_to_audit" (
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
, cleared INTEGER NOT NULL DEFAULT 0);
CREATE UNIQUE INDEX "outbox_to_audit_id" ON "outbox_to_audit" (id);
CREATE INDEX "outbox_to_audit_ready" ON "outbox_to_audit" (priority DESC, seq)
    WHERE (state = 'ready' OR state = 'new' AND deliver_after IS NULL);
CREATE INDEX "outbox_to_audit_timed" ON "outbox_to_audit" (coalesce(retry_at, deliver_after))
    WHERE (state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL);
CREATE INDEX "outbox_to_audit_line" ON "outbox_to_audit" (ordering_key, seq)
    WHERE (ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND frees_key = 0);
CREATE INDEX "outbox_to_audit_parked" ON "outbox_to_audit" (ordering_key)
    WHERE state = 'parked';
CREATE INDEX "outbox_to_audit_shelved" ON "outbox_to_audit" (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX "outbox_to_audit_isolated" ON "outbox_to_audit" (started - finished)
    WHERE state = 'isolated';
CREATE INDEX "outbox_to_audit_interrupted" ON "outbox_to_audit" (priority DESC, seq)
    WHERE (started > finished AND state <> 'claimed' AND state <> 'abandoned' AND state <> 'published');
CREATE INDEX "outbox_to_audit_claimed" ON "outbox_to_audit" (claim)
    WHERE state = 'claimed';
CREATE INDEX "outbox_to_audit_abandoned" ON "outbox_to_audit" (seq)
    WHERE state = 'abandoned';
CREATE INDEX "outbox_to_audit_expiry" ON "outbox_to_audit" (expires_at)
    WHERE state = 'published';
CREATE TABLE "outbox_to_audit_claims" (
    token       INTEGER PRIMARY KEY,
    lease_until INTEGER NOT NULL
);
CREATE TABLE "outbox_to_audit_paused" (
    topic TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
CREATE TABLE "outbox_to_audit_format" (
    kind              TEXT NOT NULL,
    version           INTEGER NOT NULL,
    oldest_compatible INTEGER NOT NULL
, repairs INTEGER NOT NULL DEFAULT 0);
CREATE TABLE "outbox_subscriptions" (
    name          TEXT NOT NULL PRIMARY KEY,
    topic_pattern TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE "outbox_to_partner" (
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
, cleared INTEGER NOT NULL DEFAULT 0);
CREATE UNIQUE INDEX "outbox_to_partner_id" ON "outbox_to_partner" (id);
CREATE INDEX "outbox_to_partner_ready" ON "outbox_to_partner" (priority DESC, seq)
    WHERE (state = 'ready' OR state = 'new' AND deliver_after IS NULL);
CREATE INDEX "outbox_to_partner_timed" ON "outbox_to_partner" (coalesce(retry_at, deliver_after))
    WHERE (state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL);
CREATE INDEX "outbox_to_partner_line" ON "outbox_to_partner" (ordering_key, seq)
    WHERE (ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND frees_key = 0);
CREATE INDEX "outbox_to_partner_parked" ON "outbox_to_partner" (ordering_key)
    WHERE state = 'parked';
CREATE INDEX "outbox_to_partner_shelved" ON "outbox_to_partner" (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX "outbox_to_partner_isolated" ON "outbox_to_partner" (started - finished)
    WHERE state = 'isolated';
CREATE INDEX "outbox_to_partner_interrupted" ON "outbox_to_partner" (priority DESC, seq)
    WHERE (started > finished AND state <> 'claimed' AND state <> 'abandoned' AND state <> 'published');
CREATE INDEX "outbox_to_partner_claimed" ON "outbox_to_partner" (claim)
    WHERE state = 'claimed';
CREATE INDEX "outbox_to_partner_abandoned" ON "outbox_to_partner" (seq)
    WHERE state = 'abandoned';
CREATE INDEX "outbox_to_partner_expiry" ON "outbox_to_partner" (expires_at)
    WHERE state = 'published';
CREATE TABLE "outbox_to_partner_claims" (
    token       INTEGER PRIMARY KEY,
    lease_until INTEGER NOT NULL
);
CREATE TABLE "outbox_to_partner_paused" (
    topic TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
CREATE TABLE "outbox_to_partner_format" (
    kind              TEXT NOT NULL,
    version           INTEGER NOT NULL,
    oldest_compatible INTEGER NOT NULL
, repairs INTEGER NOT NULL DEFAULT 0);
INSERT INTO outbox (seq, created_at, state, started, finished, failed, replays, frees_key, claim, retry_at, reason, published_at, expires_at, id, topic, ordering_key, priority, deliver_after, last_error, headers, payload, cleared) VALUES
(1, 1735689600141, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600167, 4889289600167, 'sent', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'31', 0),
(2, 1735689600169, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600180, 4889289600180, 'stuck', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'32', 0),
(3, 1735689600185, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600197, 4889289600197, 'behind', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'33', 0),
(4, 1735689600200, 'published', 1, 1, 0, 1, 0, NULL, NULL, NULL, 1735689600253, 4889289600253, 'twice', 'orders.lost', 'clé', 3, NULL, NULL, '{"a.b":"\"é\""}', X'00FF', 0),
(5, 1735689600212, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600220, 4889289600220, 'for-audit', 'logins', NULL, 0, NULL, NULL, NULL, X'34', 0),
(7, 1735689600289, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'uncopied', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'35', 0),
(8, 1735689600297, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'paused', 'mail.welcome', NULL, 0, NULL, NULL, NULL, X'36', 0);
INSERT INTO outbox_format (kind, version, oldest_compatible, repairs) VALUES
('outbox', 2, 1, 1);
INSERT INTO outbox_paused (topic) VALUES
('pattern:mail.*');
INSERT INTO outbox_relays (id, saved_at, record) VALUES
('run-1', 1735689600301, '{"id":"run-1","name":"relay-0","version":"v1.4.0","started":"2024-12-31T23:00:00Z","reported":"2025-01-01T00:00:00Z","stopped":true,"error":"it''s «closed»","copies":true,"routes":[{"subscription":"partner","topic":"orders.*","rate":100,"limited":true,"published":5120,"failed":3,"abandoned":1,"per_second":49.5,"last_success":"2024-12-31T23:59:00Z"}],"outages":[{"scope":"topic","subscription":"partner","route":"orders.*","topic":"orders.paid","error":"503","began":"2024-12-31T23:59:59Z"}]}');
INSERT INTO outbox_subscriptions (name, topic_pattern) VALUES
('audit', '*'),
('partner', 'orders.*');
INSERT INTO outbox_to_audit (seq, created_at, state, started, finished, failed, replays, frees_key, claim, retry_at, reason, published_at, expires_at, id, topic, ordering_key, priority, deliver_after, last_error, headers, payload, cleared) VALUES
(1, 1735689600141, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'sent', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'31', 0),
(2, 1735689600169, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'stuck', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'32', 0),
(3, 1735689600185, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'behind', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'33', 0),
(4, 1735689600200, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'twice', 'orders.lost', 'clé', 3, NULL, NULL, '{"a.b":"\"é\""}', X'00FF', 0),
(5, 1735689600212, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'for-audit', 'logins', NULL, 0, NULL, NULL, NULL, X'34', 0),
(6, 1735689600200, 'new', 0, 0, 0, 1, 0, NULL, NULL, NULL, NULL, NULL, 'twice~copy-7e029bf4b4ab062d', 'orders.lost', 'clé', 3, NULL, NULL, '{"a.b":"\"é\""}', X'00FF', 0);
INSERT INTO outbox_to_audit_format (kind, version, oldest_compatible, repairs) VALUES
('queue', 2, 1, 0);
INSERT INTO outbox_to_audit_paused (topic) VALUES
('pattern:mail.*');
INSERT INTO outbox_to_partner (seq, created_at, state, started, finished, failed, replays, frees_key, claim, retry_at, reason, published_at, expires_at, id, topic, ordering_key, priority, deliver_after, last_error, headers, payload, cleared) VALUES
(1, 1735689600141, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600266, 4889289600266, 'sent', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'31', 0),
(2, 1735689600169, 'abandoned', 1, 1, 1, 0, 0, NULL, NULL, 'permanent', NULL, NULL, 'stuck', 'orders.paid', 'held', 0, NULL, 'too large', NULL, X'32', 0),
(3, 1735689600185, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'behind', 'orders.paid', 'held', 0, NULL, NULL, NULL, X'33', 0),
(4, 1735689600200, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'twice', 'orders.lost', 'clé', 3, NULL, NULL, '{"a.b":"\"é\""}', X'00FF', 0),
(5, 1735689600200, 'new', 0, 0, 0, 1, 0, NULL, NULL, NULL, NULL, NULL, 'twice~copy-95312af827fe8117', 'orders.lost', 'clé', 3, NULL, NULL, '{"a.b":"\"é\""}', X'00FF', 0);
INSERT INTO outbox_to_partner_format (kind, version, oldest_compatible, repairs) VALUES
('queue', 2, 1, 0);
INSERT INTO outbox_to_partner_paused (topic) VALUES
('pattern:mail.*');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence (name, seq) VALUES
('outbox', 8),
('outbox_to_audit', 6),
('outbox_to_partner', 5);
CREATE TRIGGER "outbox_guard" BEFORE INSERT ON "outbox" BEGIN
    SELECT CASE
        WHEN typeof(NEW.id) <> 'text' OR length(CAST(NEW.id AS BLOB)) NOT BETWEEN 1 AND 255
            THEN RAISE(ABORT, 'invalid message: id must be 1 to 255 bytes of text')
        WHEN typeof(NEW.topic) <> 'text' OR length(CAST(NEW.topic AS BLOB)) NOT BETWEEN 1 AND 255
            THEN RAISE(ABORT, 'invalid message: topic must be 1 to 255 bytes of text')
        WHEN typeof(NEW.ordering_key) = 'blob' OR length(CAST(NEW.ordering_key AS BLOB)) > 255
            THEN RAISE(ABORT, 'invalid message: ordering_key must be null or at most 255 bytes of text')

        -- GLOB stops at a NUL, so that is looked for apart.
        WHEN instr(NEW.id, char(0)) OR NEW.id GLOB char(42, 91, 1, 45, 31, 127, 45, 159, 93, 42) OR NEW.id <> trim(NEW.id)
            THEN RAISE(ABORT, 'invalid message: id must have no control characters and no space at either end')
        WHEN instr(NEW.topic, char(0)) OR NEW.topic GLOB char(42, 91, 1, 45, 31, 127, 45, 159, 93, 42) OR NEW.topic <> trim(NEW.topic)
            THEN RAISE(ABORT, 'invalid message: topic must have no control characters and no space at either end')
        WHEN instr(NEW.ordering_key, char(0)) OR NEW.ordering_key GLOB char(42, 91, 1, 45, 31, 127, 45, 159, 93, 42) OR NEW.ordering_key <> trim(NEW.ordering_key)
            THEN RAISE(ABORT, 'invalid message: ordering_key must have no control characters and no space at either end')

        WHEN typeof(NEW.priority) <> 'integer' OR NEW.priority NOT BETWEEN -32768 AND 32767
            THEN RAISE(ABORT, 'invalid message: priority must be a whole number from -32768 to 32767')
        WHEN typeof(NEW.deliver_after) NOT IN ('null', 'integer') OR NEW.deliver_after NOT BETWEEN -62135596799999 AND 253402300799999
            THEN RAISE(ABORT, 'invalid message: deliver_after must be null or whole Unix milliseconds in the years 1 to 9999')
        WHEN typeof(NEW.payload) NOT IN ('blob', 'text')
            THEN RAISE(ABORT, 'invalid message: payload must be a blob or text')

        WHEN length(CAST(NEW.id || NEW.topic || coalesce(NEW.ordering_key, '') AS BLOB)) + length(CAST(NEW.payload AS BLOB)) + CASE
            WHEN NEW.headers IS NULL OR NEW.headers = 'null' THEN 0
            WHEN length(CAST(NEW.headers AS BLOB)) > 262144
                THEN RAISE(ABORT, 'invalid message: headers must hold at most 32768 bytes, in at most 262144 bytes of JSON')
            WHEN typeof(NEW.headers) <> 'text' OR instr(NEW.headers, char(0)) OR NOT json_valid(NEW.headers) OR json_type(NEW.headers) <> 'object'
                THEN RAISE(ABORT, 'invalid message: headers must be a JSON object of strings, as text')
            ELSE (
                SELECT CASE
                    WHEN max(type <> 'text')
                        THEN RAISE(ABORT, 'invalid message: headers must be a JSON object of strings')
                    WHEN count(*) > 128
                        THEN RAISE(ABORT, 'invalid message: headers must have at most 128 entries')
                    WHEN total(length(CAST(key || value AS BLOB))) > 32768
                        THEN RAISE(ABORT, 'invalid message: headers must hold at most 32768 bytes')
                    WHEN max(key = '' OR key GLOB '*[^A-Za-z0-9!#$%&''*+.^_`|~-]*')
                        THEN RAISE(ABORT, 'invalid message: headers must have names that are HTTP tokens')
                    WHEN max(lower(key) GLOB 'outbox-*')
                        THEN RAISE(ABORT, 'invalid message: headers must have no name that begins with Outbox-')
                    WHEN count(DISTINCT lower(key)) < count(*)
                        THEN RAISE(ABORT, 'invalid message: headers must have names that differ by more than case')
                    WHEN max(value GLOB char(42, 91, 1, 45, 31, 127, 45, 159, 93, 42) OR value <> trim(value)) OR instr(replace(NEW.headers, '\\', ''), '\u0000')
                        THEN RAISE(ABORT, 'invalid message: headers must have values with no control characters and no space at either end')
                    ELSE total(length(CAST(key || value AS BLOB)))
                END
                FROM json_each(NEW.headers)
            )
        END > 8388608
            THEN RAISE(ABORT, 'invalid message: payload must leave the whole message within 8388608 bytes')
    END;
END;
CREATE TRIGGER "outbox_reset" AFTER UPDATE OF reason ON "outbox" WHEN NEW.started = 0 AND NEW.cleared <> 0 BEGIN
    UPDATE "outbox" SET cleared = 0 WHERE seq = NEW.seq;
END;
CREATE TRIGGER "outbox_guard_columns" BEFORE INSERT ON "outbox" BEGIN
    SELECT CASE
        WHEN typeof(NEW.created_at) <> 'integer' OR NEW.created_at NOT BETWEEN 0 AND 253402300799999
            THEN RAISE(ABORT, 'invalid message: created_at belongs to the store; leave it out, or give whole Unix milliseconds')
        WHEN NEW.seq <> -1 THEN CASE
            WHEN NEW.seq > 9007199254740991 OR NEW.seq <= (SELECT max(seq) FROM "outbox")
                THEN RAISE(ABORT, 'invalid message: seq belongs to the store; leave it out, or copy rows in order of seq into an empty table')
            WHEN coalesce(NEW.state, '') NOT IN ('new', 'ready', 'waiting', 'parked', 'shelved', 'isolated', 'claimed', 'abandoned', 'published')
                THEN RAISE(ABORT, 'invalid message: state belongs to the store; leave it out')
        END
        -- This is how an ID is marked as seen.
        WHEN 'outbox' = 'inbox' AND NEW.state = 'published' AND typeof(NEW.published_at) = 'integer' AND typeof(NEW.expires_at) = 'integer'
            THEN NULL
        -- As seconds, these are the years 2001 to 2286. As milliseconds they are early in 1970, and due at once.
        WHEN 'outbox' = 'outbox' AND NEW.deliver_after BETWEEN 1000000000 AND 9999999999
            THEN RAISE(ABORT, 'invalid message: deliver_after looks like Unix seconds; give milliseconds')
        WHEN NEW.state IS NOT 'new'
            THEN RAISE(ABORT, 'invalid message: state belongs to the store; leave it out')
        WHEN NEW.started IS NOT 0 OR NEW.finished IS NOT 0 OR NEW.failed IS NOT 0 OR NEW.cleared IS NOT 0 OR NEW.replays IS NOT 0 OR NEW.frees_key IS NOT 0
            THEN RAISE(ABORT, 'invalid message: started, finished, failed, cleared, replays and frees_key belong to the store; leave them out')
        WHEN coalesce(NEW.claim, NEW.retry_at, NEW.reason, NEW.last_error, NEW.published_at, NEW.expires_at) IS NOT NULL
            THEN RAISE(ABORT, 'invalid message: claim, retry_at, reason, last_error, published_at and expires_at belong to the store; leave them out')
    END;
END;
CREATE TRIGGER "outbox_guard_seq" AFTER INSERT ON "outbox" WHEN NEW.seq < 1 BEGIN
    SELECT RAISE(ABORT, 'invalid message: seq belongs to the store; leave it out');
END;
CREATE TRIGGER "outbox_to_audit_reset" AFTER UPDATE OF reason ON "outbox_to_audit" WHEN NEW.started = 0 AND NEW.cleared <> 0 BEGIN
    UPDATE "outbox_to_audit" SET cleared = 0 WHERE seq = NEW.seq;
END;
CREATE TRIGGER "outbox_subscribed" BEFORE INSERT ON "outbox_claims"
WHEN NEW.token >= 0 AND EXISTS (SELECT 1 FROM "outbox_subscriptions") BEGIN
    SELECT RAISE(ABORT, 'this outbox has subscriptions, and this relay has none; upgrade it, and give it those that `evtoutbox status` lists');
END;
CREATE TRIGGER "outbox_to_partner_reset" AFTER UPDATE OF reason ON "outbox_to_partner" WHEN NEW.started = 0 AND NEW.cleared <> 0 BEGIN
    UPDATE "outbox_to_partner" SET cleared = 0 WHERE seq = NEW.seq;
END;
