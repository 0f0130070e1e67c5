CREATE TABLE "inbox" (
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
CREATE UNIQUE INDEX "inbox_id" ON "inbox" (id);
CREATE INDEX "inbox_ready" ON "inbox" (priority DESC, seq)
    WHERE (state = 'ready' OR state = 'new' AND deliver_after IS NULL);
CREATE INDEX "inbox_timed" ON "inbox" (coalesce(retry_at, deliver_after))
    WHERE (state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL);
CREATE INDEX "inbox_line" ON "inbox" (ordering_key, seq)
    WHERE (ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND frees_key = 0);
CREATE INDEX "inbox_parked" ON "inbox" (ordering_key)
    WHERE state = 'parked';
CREATE INDEX "inbox_shelved" ON "inbox" (topic, priority DESC, seq)
    WHERE state = 'shelved';
CREATE INDEX "inbox_isolated" ON "inbox" (started - finished)
    WHERE state = 'isolated';
CREATE INDEX "inbox_interrupted" ON "inbox" (priority DESC, seq)
    WHERE (started > finished AND state <> 'claimed' AND state <> 'abandoned' AND state <> 'published');
CREATE INDEX "inbox_claimed" ON "inbox" (claim)
    WHERE state = 'claimed';
CREATE INDEX "inbox_abandoned" ON "inbox" (seq)
    WHERE state = 'abandoned';
CREATE INDEX "inbox_expiry" ON "inbox" (expires_at)
    WHERE state = 'published';
CREATE TABLE "inbox_claims" (
    token       INTEGER PRIMARY KEY,
    lease_until INTEGER NOT NULL
);
CREATE TABLE "inbox_paused" (
    topic TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
CREATE TABLE "inbox_format" (
    kind              TEXT NOT NULL,
    version           INTEGER NOT NULL,
    oldest_compatible INTEGER NOT NULL
, repairs INTEGER NOT NULL DEFAULT 0);
CREATE TABLE "inbox_relays" (
    id       TEXT NOT NULL PRIMARY KEY,
    saved_at INTEGER NOT NULL,
    record   TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO inbox (seq, created_at, state, started, finished, failed, replays, frees_key, claim, retry_at, reason, published_at, expires_at, id, topic, ordering_key, priority, deliver_after, last_error, headers, payload, cleared) VALUES
(1, 1735689599707, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600330, 4889289600330, 'retained', 'orders', NULL, 0, NULL, NULL, NULL, X'626F6479206F662072657461696E6564', 0),
(2, 1735689599718, 'published', 1, 1, 0, 0, 0, NULL, NULL, NULL, 1735689600489, 1735689600490, 'expired', 'orders', NULL, 0, NULL, NULL, NULL, X'626F6479206F662065787069726564', 0),
(3, 1735689599723, 'ready', 0, 0, 0, 1, 0, NULL, NULL, NULL, NULL, NULL, 'replayed', 'orders', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207265706C61796564', 0),
(4, 1735689599736, 'isolated', 2, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'suspect', 'orders', 'crash', 0, NULL, NULL, NULL, X'626F6479206F662073757370656374', 0),
(5, 1735689599740, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'behind-suspect', 'orders', 'crash', 0, NULL, NULL, NULL, X'626F6479206F6620626568696E642D73757370656374', 0),
(6, 1735689599746, 'waiting', 1, 1, 1, 0, 0, NULL, 4889289600368, NULL, NULL, NULL, 'retrying', 'orders', 'retry', 0, NULL, 'timed out', NULL, X'626F6479206F66207265747279696E67', 0),
(7, 1735689599752, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'behind-retry', 'orders', 'retry', 0, NULL, NULL, NULL, X'626F6479206F6620626568696E642D7265747279', 0),
(8, 1735689599758, 'waiting', 1, 1, 0, 0, 0, NULL, 1735689600450, NULL, NULL, NULL, 'retry-due', 'orders', NULL, 0, NULL, 'broker down', NULL, X'626F6479206F662072657472792D647565', 0),
(9, 1735689599761, 'abandoned', 1, 1, 1, 0, 1, NULL, NULL, 'permanent', NULL, NULL, 'skipped', 'orders', 'freed', 0, NULL, 'too large', NULL, X'626F6479206F6620736B6970706564', 0),
(10, 1735689599770, 'ready', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'behind-skipped', 'orders', 'freed', 0, NULL, NULL, NULL, X'626F6479206F6620626568696E642D736B6970706564', 0),
(11, 1735689599778, 'abandoned', 1, 1, 1, 0, 0, NULL, NULL, 'exhausted', NULL, NULL, 'abandoned', 'orders', 'held', 0, NULL, 'it''s «broken»', NULL, X'626F6479206F66206162616E646F6E6564', 0),
(12, 1735689599783, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-0', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D30', 0),
(13, 1735689599799, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-1', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D31', 0),
(14, 1735689599806, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-2', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D32', 0),
(15, 1735689599812, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-3', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D33', 0),
(16, 1735689599830, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-4', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D34', 0),
(17, 1735689599831, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-5', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D35', 0),
(18, 1735689599837, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-6', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D36', 0),
(19, 1735689599848, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-7', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D37', 0),
(20, 1735689599854, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-8', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D38', 0),
(21, 1735689599872, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-9', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D39', 0),
(22, 1735689599892, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-10', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3130', 0),
(23, 1735689599900, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-11', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3131', 0),
(24, 1735689599906, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-12', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3132', 0),
(25, 1735689599907, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-13', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3133', 0),
(26, 1735689599914, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-14', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3134', 0),
(27, 1735689599927, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-15', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3135', 0),
(28, 1735689599934, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-16', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3136', 0),
(29, 1735689599946, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-17', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3137', 0),
(30, 1735689599954, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-18', 'orders', 'held', 0, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3138', 0),
(31, 1735689599960, 'parked', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'parked-19', 'orders', 'held', 1, NULL, NULL, NULL, X'626F6479206F66207061726B65642D3139', 0),
(32, 1735689599967, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-0', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D30', 0),
(33, 1735689599978, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-1', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D31', 0),
(34, 1735689599986, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-2', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D32', 0),
(35, 1735689600006, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-3', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D33', 0),
(36, 1735689600023, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-4', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D34', 0),
(37, 1735689600033, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-5', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D35', 0),
(38, 1735689600039, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-6', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D36', 0),
(39, 1735689600053, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-7', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D37', 0),
(40, 1735689600068, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-8', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D38', 0),
(41, 1735689600079, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-9', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D39', 0),
(42, 1735689600086, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-10', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3130', 0),
(43, 1735689600093, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-11', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3131', 0),
(44, 1735689600106, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-12', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3132', 0),
(45, 1735689600130, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-13', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3133', 0),
(46, 1735689600152, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-14', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3134', 0),
(47, 1735689600157, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-15', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3135', 0),
(48, 1735689600163, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-16', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3136', 0),
(49, 1735689600168, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-17', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3137', 0),
(50, 1735689600173, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-18', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3138', 0),
(51, 1735689600190, 'shelved', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'shelved-19', 'mail', NULL, 0, NULL, NULL, NULL, X'626F6479206F66207368656C7665642D3139', 0),
(52, 1735689600198, 'claimed', 1, 0, 0, 0, 0, 4033723076950921615, NULL, NULL, NULL, NULL, 'claimed-0', 'orders', 'open', 0, NULL, NULL, NULL, X'626F6479206F6620636C61696D65642D30', 0),
(53, 1735689600208, 'claimed', 1, 0, 0, 0, 0, 4033723076950921615, NULL, NULL, NULL, NULL, 'claimed-1', 'orders', 'open', 0, NULL, NULL, NULL, X'626F6479206F6620636C61696D65642D31', 0),
(54, 1735689600213, 'ready', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'behind-claim', 'orders', 'open', 9, NULL, NULL, NULL, X'626F6479206F6620626568696E642D636C61696D', 0),
(55, 1735689600222, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'scheduled', 'orders', 'held', 0, 7258215845006, NULL, NULL, X'626F6479206F66207363686564756C6564', 0),
(56, 1735689600235, 'ready', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'come-due', 'orders', 'held', 0, 1577934245006, NULL, NULL, X'626F6479206F6620636F6D652D647565', 0),
(57, 1735689600240, 'ready', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'empty', 'orders', NULL, 0, NULL, NULL, NULL, X'', 0),
(58, 1735689600254, 'ready', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'full', 'orders', 'clé', -7, NULL, NULL, '{"Content-Type":"image/png","a.b":"\"é\" \\"}', X'00FF275C0A', 0),
(60, 1735689600464, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'foreign-due', 'orders', 'other', 0, NULL, NULL, NULL, X'626F6479206F6620666F726569676E2D647565', 0),
(61, 1735689600469, 'new', 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, 'foreign-later', 'orders', 'other', 0, 7258118400000, NULL, NULL, X'626F6479206F6620666F726569676E2D6C61746572', 0),
(63, 1735689600476, 'abandoned', 0, 0, 0, 0, 0, NULL, NULL, 'invalid', NULL, NULL, 'set-aside-311b26b11b0ff63e0fd3fd2eb77b2eec', 'refunds', NULL, 0, NULL, 'arrived with the ID "full": message ID conflict: it already names a message with another topic or key', NULL, X'616E6F74686572', 0),
(64, 1735689600481, 'published', 0, 0, 0, 0, 0, NULL, NULL, NULL, 1735689600481, 4889289600481, 'seen', 'outbox.seen', NULL, 0, NULL, NULL, NULL, X'', 0);
INSERT INTO inbox_claims (token, lease_until) VALUES
(4033723076950921615, 1735689660454);
INSERT INTO inbox_format (kind, version, oldest_compatible, repairs) VALUES
('inbox', 2, 1, 1);
INSERT INTO inbox_paused (topic) VALUES
('mail');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence (name, seq) VALUES
('inbox', 64);
CREATE TRIGGER "inbox_guard" BEFORE INSERT ON "inbox" BEGIN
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
CREATE TRIGGER "inbox_purge" AFTER INSERT ON "inbox" WHEN NEW.state = 'published' BEGIN
    DELETE FROM "inbox" WHERE seq IN (
        SELECT seq FROM "inbox" INDEXED BY "inbox_expiry"
        WHERE state = 'published' AND expires_at < strftime('%s', 'now') * 1000
        ORDER BY expires_at LIMIT 2
    );
END;
CREATE TRIGGER "inbox_reset" AFTER UPDATE OF reason ON "inbox" WHEN NEW.started = 0 AND NEW.cleared <> 0 BEGIN
    UPDATE "inbox" SET cleared = 0 WHERE seq = NEW.seq;
END;
CREATE TRIGGER "inbox_guard_columns" BEFORE INSERT ON "inbox" BEGIN
    SELECT CASE
        WHEN typeof(NEW.created_at) <> 'integer' OR NEW.created_at NOT BETWEEN 0 AND 253402300799999
            THEN RAISE(ABORT, 'invalid message: created_at belongs to the store; leave it out, or give whole Unix milliseconds')
        WHEN NEW.seq <> -1 THEN CASE
            WHEN NEW.seq > 9007199254740991 OR NEW.seq <= (SELECT max(seq) FROM "inbox")
                THEN RAISE(ABORT, 'invalid message: seq belongs to the store; leave it out, or copy rows in order of seq into an empty table')
            WHEN coalesce(NEW.state, '') NOT IN ('new', 'ready', 'waiting', 'parked', 'shelved', 'isolated', 'claimed', 'abandoned', 'published')
                THEN RAISE(ABORT, 'invalid message: state belongs to the store; leave it out')
        END
        -- This is how an ID is marked as seen.
        WHEN 'inbox' = 'inbox' AND NEW.state = 'published' AND typeof(NEW.published_at) = 'integer' AND typeof(NEW.expires_at) = 'integer'
            THEN NULL
        -- As seconds, these are the years 2001 to 2286. As milliseconds they are early in 1970, and due at once.
        WHEN 'inbox' = 'outbox' AND NEW.deliver_after BETWEEN 1000000000 AND 9999999999
            THEN RAISE(ABORT, 'invalid message: deliver_after looks like Unix seconds; give milliseconds')
        WHEN NEW.state IS NOT 'new'
            THEN RAISE(ABORT, 'invalid message: state belongs to the store; leave it out')
        WHEN NEW.started IS NOT 0 OR NEW.finished IS NOT 0 OR NEW.failed IS NOT 0 OR NEW.cleared IS NOT 0 OR NEW.replays IS NOT 0 OR NEW.frees_key IS NOT 0
            THEN RAISE(ABORT, 'invalid message: started, finished, failed, cleared, replays and frees_key belong to the store; leave them out')
        WHEN coalesce(NEW.claim, NEW.retry_at, NEW.reason, NEW.last_error, NEW.published_at, NEW.expires_at) IS NOT NULL
            THEN RAISE(ABORT, 'invalid message: claim, retry_at, reason, last_error, published_at and expires_at belong to the store; leave them out')
    END;
END;
CREATE TRIGGER "inbox_guard_seq" AFTER INSERT ON "inbox" WHEN NEW.seq < 1 BEGIN
    SELECT RAISE(ABORT, 'invalid message: seq belongs to the store; leave it out');
END;
