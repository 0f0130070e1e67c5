CREATE TABLE IF NOT EXISTS `outbox` (
    id            VARBINARY(278) NOT NULL DEFAULT (LOWER(CONCAT( -- A UUIDv7. MySQL 8.0 would repeat RANDOM_BYTES from row to row.
        INSERT(LPAD(HEX(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000), 12, '0'), 9, 0, '-'),
        '-7', INSERT(INSERT(LEFT(SHA2(UUID(), 256), 18), 4, 0, '-8'), 9, 0, '-')))),
    topic         VARBINARY(256) NOT NULL,
    ordering_key  VARBINARY(256),
    payload       MEDIUMBLOB,
    headers       MEDIUMBLOB,
    priority      INT NOT NULL DEFAULT 0,
    deliver_after DATETIME(6),

    seq           BIGINT NOT NULL AUTO_INCREMENT,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    revision      BIGINT NOT NULL DEFAULT 0,
    claim         BIGINT NOT NULL DEFAULT 0,
    placed        TINYINT NOT NULL DEFAULT 0,
    started       INT NOT NULL DEFAULT 0,
    finished      INT NOT NULL DEFAULT 0,
    failed        INT NOT NULL DEFAULT 0,
    cleared       INT NOT NULL DEFAULT 0,
    replays       INT NOT NULL DEFAULT 0,
    retry_at      DATETIME(6),
    last_error    VARBINARY(4096),
    reason        VARBINARY(255),
    frees_key     TINYINT NOT NULL DEFAULT 0,
    published_at  DATETIME(6),
    expires_at    DATETIME(6),

    size  INT AS (LENGTH(id) + LENGTH(topic) + COALESCE(LENGTH(ordering_key), 0) + COALESCE(LENGTH(headers), 0) + COALESCE(LENGTH(payload), 0)) STORED,
    line  VARBINARY(256) AS (IF(LENGTH(ordering_key) > 0 AND deliver_after IS NULL AND published_at IS NULL AND frees_key = 0, ordering_key, NULL)) STORED,
    lane  TINYINT AS (CASE
        WHEN published_at IS NOT NULL THEN 6
        WHEN reason IS NOT NULL THEN 5
        WHEN placed = 0 AND COALESCE(retry_at, deliver_after) IS NOT NULL THEN 0
        WHEN started - finished - cleared > (claim <> 0) THEN 2
        WHEN placed IN (3, 4) THEN placed
        ELSE 1 END) STORED,
    shelf VARBINARY(256) AS (CASE lane WHEN 3 THEN topic WHEN 4 THEN COALESCE(line, LEFT(topic, 0)) ELSE LEFT(topic, 0) END) STORED,
    turn  BIGINT AS (CASE lane
        WHEN 0 THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', COALESCE(retry_at, deliver_after))
        WHEN 6 THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
        ELSE -priority END) STORED,

    PRIMARY KEY (id),
    KEY seq (seq),
    KEY line (line, seq),
    KEY lanes (lane, shelf, turn, seq, topic, line),

    CONSTRAINT `outbox_id` CHECK (LENGTH(id) BETWEEN 1 AND 255),
    CONSTRAINT `outbox_topic` CHECK (LENGTH(topic) BETWEEN 1 AND 255),
    CONSTRAINT `outbox_ordering_key` CHECK (LENGTH(ordering_key) <= 255),
    CONSTRAINT `outbox_payload` CHECK (payload IS NOT NULL AND LENGTH(payload) <= 8388608),
    CONSTRAINT `outbox_headers` CHECK (LENGTH(headers) <= 262144),
    CONSTRAINT `outbox_priority` CHECK (priority BETWEEN -32768 AND 32767),
    CONSTRAINT `outbox_deliver_after` CHECK (deliver_after IS NULL OR TO_DAYS(deliver_after) IS NOT NULL)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'evtoutbox outbox';

CREATE TABLE IF NOT EXISTS `outbox_claims` (
    slot            BIGINT NOT NULL PRIMARY KEY,
    token           BIGINT NOT NULL,
    taken_at        DATETIME(6) NOT NULL,
    lease_until     DATETIME(6) NOT NULL,
    freed           TINYINT NOT NULL DEFAULT 0,
    seqs            BLOB NOT NULL,
    ready_from      BIGINT,
    committed_below BIGINT
) ENGINE = InnoDB COMMENT = 'evtoutbox claims';

CREATE TABLE IF NOT EXISTS `outbox_relays` (
    id       VARBINARY(64) NOT NULL PRIMARY KEY,
    saved_at DATETIME(6) NOT NULL,
    record   MEDIUMBLOB NOT NULL
) ENGINE = InnoDB COMMENT = 'evtoutbox relays';

CREATE TABLE IF NOT EXISTS `outbox_settings` (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings';

INSERT IGNORE INTO `outbox_settings` VALUES ('format', 'kind', 'outbox'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1');

CREATE TABLE IF NOT EXISTS `outbox_to_audit` (
    id            VARBINARY(278) NOT NULL DEFAULT (LOWER(CONCAT( -- A UUIDv7. MySQL 8.0 would repeat RANDOM_BYTES from row to row.
        INSERT(LPAD(HEX(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000), 12, '0'), 9, 0, '-'),
        '-7', INSERT(INSERT(LEFT(SHA2(UUID(), 256), 18), 4, 0, '-8'), 9, 0, '-')))),
    topic         VARBINARY(256) NOT NULL,
    ordering_key  VARBINARY(256),
    payload       MEDIUMBLOB,
    headers       MEDIUMBLOB,
    priority      INT NOT NULL DEFAULT 0,
    deliver_after DATETIME(6),

    seq           BIGINT NOT NULL AUTO_INCREMENT,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    revision      BIGINT NOT NULL DEFAULT 0,
    claim         BIGINT NOT NULL DEFAULT 0,
    placed        TINYINT NOT NULL DEFAULT 0,
    started       INT NOT NULL DEFAULT 0,
    finished      INT NOT NULL DEFAULT 0,
    failed        INT NOT NULL DEFAULT 0,
    cleared       INT NOT NULL DEFAULT 0,
    replays       INT NOT NULL DEFAULT 0,
    retry_at      DATETIME(6),
    last_error    VARBINARY(4096),
    reason        VARBINARY(255),
    frees_key     TINYINT NOT NULL DEFAULT 0,
    published_at  DATETIME(6),
    expires_at    DATETIME(6),

    size  INT AS (LENGTH(id) + LENGTH(topic) + COALESCE(LENGTH(ordering_key), 0) + COALESCE(LENGTH(headers), 0) + COALESCE(LENGTH(payload), 0)) STORED,
    line  VARBINARY(256) AS (IF(LENGTH(ordering_key) > 0 AND deliver_after IS NULL AND published_at IS NULL AND frees_key = 0, ordering_key, NULL)) STORED,
    lane  TINYINT AS (CASE
        WHEN published_at IS NOT NULL THEN 6
        WHEN reason IS NOT NULL THEN 5
        WHEN placed = 0 AND COALESCE(retry_at, deliver_after) IS NOT NULL THEN 0
        WHEN started - finished - cleared > (claim <> 0) THEN 2
        WHEN placed IN (3, 4) THEN placed
        ELSE 1 END) STORED,
    shelf VARBINARY(256) AS (CASE lane WHEN 3 THEN topic WHEN 4 THEN COALESCE(line, LEFT(topic, 0)) ELSE LEFT(topic, 0) END) STORED,
    turn  BIGINT AS (CASE lane
        WHEN 0 THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', COALESCE(retry_at, deliver_after))
        WHEN 6 THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
        ELSE -priority END) STORED,

    PRIMARY KEY (id),
    KEY seq (seq),
    KEY line (line, seq),
    KEY lanes (lane, shelf, turn, seq, topic, line),

    CONSTRAINT `outbox_to_audit_id` CHECK (LENGTH(id) BETWEEN 1 AND 277),
    CONSTRAINT `outbox_to_audit_topic` CHECK (LENGTH(topic) BETWEEN 1 AND 255),
    CONSTRAINT `outbox_to_audit_ordering_key` CHECK (LENGTH(ordering_key) <= 255),
    CONSTRAINT `outbox_to_audit_payload` CHECK (payload IS NOT NULL AND LENGTH(payload) <= 8388608),
    CONSTRAINT `outbox_to_audit_headers` CHECK (LENGTH(headers) <= 262144),
    CONSTRAINT `outbox_to_audit_priority` CHECK (priority BETWEEN -32768 AND 32767),
    CONSTRAINT `outbox_to_audit_deliver_after` CHECK (deliver_after IS NULL OR TO_DAYS(deliver_after) IS NOT NULL)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'evtoutbox queue';

CREATE TABLE IF NOT EXISTS `outbox_to_audit_claims` (
    slot            BIGINT NOT NULL PRIMARY KEY,
    token           BIGINT NOT NULL,
    taken_at        DATETIME(6) NOT NULL,
    lease_until     DATETIME(6) NOT NULL,
    freed           TINYINT NOT NULL DEFAULT 0,
    seqs            BLOB NOT NULL,
    ready_from      BIGINT,
    committed_below BIGINT
) ENGINE = InnoDB COMMENT = 'evtoutbox claims';

CREATE TABLE IF NOT EXISTS `outbox_to_audit_settings` (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings';

INSERT IGNORE INTO `outbox_to_audit_settings` VALUES ('format', 'kind', 'queue'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1');

INSERT INTO `outbox_settings` VALUES ('subscription', 'audit', x'2a') ON DUPLICATE KEY UPDATE value = x'2a';

CREATE TABLE IF NOT EXISTS `outbox_to_partner` (
    id            VARBINARY(278) NOT NULL DEFAULT (LOWER(CONCAT( -- A UUIDv7. MySQL 8.0 would repeat RANDOM_BYTES from row to row.
        INSERT(LPAD(HEX(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000), 12, '0'), 9, 0, '-'),
        '-7', INSERT(INSERT(LEFT(SHA2(UUID(), 256), 18), 4, 0, '-8'), 9, 0, '-')))),
    topic         VARBINARY(256) NOT NULL,
    ordering_key  VARBINARY(256),
    payload       MEDIUMBLOB,
    headers       MEDIUMBLOB,
    priority      INT NOT NULL DEFAULT 0,
    deliver_after DATETIME(6),

    seq           BIGINT NOT NULL AUTO_INCREMENT,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    revision      BIGINT NOT NULL DEFAULT 0,
    claim         BIGINT NOT NULL DEFAULT 0,
    placed        TINYINT NOT NULL DEFAULT 0,
    started       INT NOT NULL DEFAULT 0,
    finished      INT NOT NULL DEFAULT 0,
    failed        INT NOT NULL DEFAULT 0,
    cleared       INT NOT NULL DEFAULT 0,
    replays       INT NOT NULL DEFAULT 0,
    retry_at      DATETIME(6),
    last_error    VARBINARY(4096),
    reason        VARBINARY(255),
    frees_key     TINYINT NOT NULL DEFAULT 0,
    published_at  DATETIME(6),
    expires_at    DATETIME(6),

    size  INT AS (LENGTH(id) + LENGTH(topic) + COALESCE(LENGTH(ordering_key), 0) + COALESCE(LENGTH(headers), 0) + COALESCE(LENGTH(payload), 0)) STORED,
    line  VARBINARY(256) AS (IF(LENGTH(ordering_key) > 0 AND deliver_after IS NULL AND published_at IS NULL AND frees_key = 0, ordering_key, NULL)) STORED,
    lane  TINYINT AS (CASE
        WHEN published_at IS NOT NULL THEN 6
        WHEN reason IS NOT NULL THEN 5
        WHEN placed = 0 AND COALESCE(retry_at, deliver_after) IS NOT NULL THEN 0
        WHEN started - finished - cleared > (claim <> 0) THEN 2
        WHEN placed IN (3, 4) THEN placed
        ELSE 1 END) STORED,
    shelf VARBINARY(256) AS (CASE lane WHEN 3 THEN topic WHEN 4 THEN COALESCE(line, LEFT(topic, 0)) ELSE LEFT(topic, 0) END) STORED,
    turn  BIGINT AS (CASE lane
        WHEN 0 THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', COALESCE(retry_at, deliver_after))
        WHEN 6 THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
        ELSE -priority END) STORED,

    PRIMARY KEY (id),
    KEY seq (seq),
    KEY line (line, seq),
    KEY lanes (lane, shelf, turn, seq, topic, line),

    CONSTRAINT `outbox_to_partner_id` CHECK (LENGTH(id) BETWEEN 1 AND 277),
    CONSTRAINT `outbox_to_partner_topic` CHECK (LENGTH(topic) BETWEEN 1 AND 255),
    CONSTRAINT `outbox_to_partner_ordering_key` CHECK (LENGTH(ordering_key) <= 255),
    CONSTRAINT `outbox_to_partner_payload` CHECK (payload IS NOT NULL AND LENGTH(payload) <= 8388608),
    CONSTRAINT `outbox_to_partner_headers` CHECK (LENGTH(headers) <= 262144),
    CONSTRAINT `outbox_to_partner_priority` CHECK (priority BETWEEN -32768 AND 32767),
    CONSTRAINT `outbox_to_partner_deliver_after` CHECK (deliver_after IS NULL OR TO_DAYS(deliver_after) IS NOT NULL)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'evtoutbox queue';

CREATE TABLE IF NOT EXISTS `outbox_to_partner_claims` (
    slot            BIGINT NOT NULL PRIMARY KEY,
    token           BIGINT NOT NULL,
    taken_at        DATETIME(6) NOT NULL,
    lease_until     DATETIME(6) NOT NULL,
    freed           TINYINT NOT NULL DEFAULT 0,
    seqs            BLOB NOT NULL,
    ready_from      BIGINT,
    committed_below BIGINT
) ENGINE = InnoDB COMMENT = 'evtoutbox claims';

CREATE TABLE IF NOT EXISTS `outbox_to_partner_settings` (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings';

INSERT IGNORE INTO `outbox_to_partner_settings` VALUES ('format', 'kind', 'queue'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1');

INSERT INTO `outbox_settings` VALUES ('subscription', 'partner', x'6f72646572732e2a') ON DUPLICATE KEY UPDATE value = x'6f72646572732e2a';

REPLACE INTO outbox (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('behind', 'orders.paid', 'held', '3', NULL, '0', NULL, '3', '2025-01-01 00:00:00.315453', '391057644564869913', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.322426', '2124-12-08 00:00:00.322426'),
('for-audit', 'logins', NULL, '4', NULL, '0', NULL, '5', '2025-01-01 00:00:00.329097', '3431308349562558448', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.332664', '2124-12-08 00:00:00.332664'),
('paused', 'mail.welcome', NULL, '6', NULL, '0', NULL, '7', '2025-01-01 00:00:00.350234', '2545987483525439052', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('sent', 'orders.paid', 'held', '1', NULL, '0', NULL, '1', '2025-01-01 00:00:00.296636', '3544782857789210934', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.306869', '2124-12-08 00:00:00.306869'),
('stuck', 'orders.paid', 'held', '2', NULL, '0', NULL, '2', '2025-01-01 00:00:00.309128', '1350697383987528867', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.314264', '2124-12-08 00:00:00.314264'),
('twice', 'orders.lost', 0x636CC3A9, 0x00FF, 0x7B22612E62223A225C22C3A95C22227D, '3', NULL, '4', '2025-01-01 00:00:00.323589', '1260056669253267142', '0', '0', '1', '1', '0', '0', '1', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.340188', '2124-12-08 00:00:00.340188'),
('uncopied', 'orders.paid', 'held', '5', NULL, '0', NULL, '6', '2025-01-01 00:00:00.349671', '1611541114651335054', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO outbox_relays (id, saved_at, record) VALUES
('run-1', '2025-01-01 00:00:00.351499', 0x7B226964223A2272756E2D31222C226E616D65223A2272656C61792D30222C2276657273696F6E223A2276312E342E30222C2273746172746564223A22323032342D31322D33315432333A30303A30305A222C227265706F72746564223A22323032352D30312D30315430303A30303A30305A222C2273746F70706564223A747275652C226572726F72223A226974277320C2AB636C6F736564C2BB222C22636F70696573223A747275652C22726F75746573223A5B7B22737562736372697074696F6E223A22706172746E6572222C22746F706963223A226F72646572732E2A222C2272617465223A3130302C226C696D69746564223A747275652C227075626C6973686564223A353132302C226661696C6564223A332C226162616E646F6E6564223A312C227065725F7365636F6E64223A34392E352C226C6173745F73756363657373223A22323032342D31322D33315432333A35393A30305A227D5D2C226F757461676573223A5B7B2273636F7065223A22746F706963222C22737562736372697074696F6E223A22706172746E6572222C22726F757465223A226F72646572732E2A222C22746F706963223A226F72646572732E70616964222C226572726F72223A22353033222C22626567616E223A22323032342D31322D33315432333A35393A35395A227D5D7D);

REPLACE INTO outbox_settings (setting, name, value) VALUES
('format', 'kind', 'outbox'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'pattern:mail.*', NULL),
('subscription', 'audit', '*'),
('subscription', 'partner', 'orders.*');

REPLACE INTO outbox_to_audit (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('behind', 'orders.paid', 'held', '3', NULL, '0', NULL, '3', '2025-01-01 00:00:00.315453', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('for-audit', 'logins', NULL, '4', NULL, '0', NULL, '5', '2025-01-01 00:00:00.329097', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('sent', 'orders.paid', 'held', '1', NULL, '0', NULL, '1', '2025-01-01 00:00:00.296636', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('stuck', 'orders.paid', 'held', '2', NULL, '0', NULL, '2', '2025-01-01 00:00:00.309128', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('twice', 'orders.lost', 0x636CC3A9, 0x00FF, 0x7B22612E62223A225C22C3A95C22227D, '3', NULL, '4', '2025-01-01 00:00:00.323589', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('twice~copy-651c5f3aae70dbc9', 'orders.lost', 0x636CC3A9, 0x00FF, 0x7B22612E62223A225C22C3A95C22227D, '3', NULL, '6', '2025-01-01 00:00:00.323589', '0', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO outbox_to_audit_settings (setting, name, value) VALUES
('format', 'kind', 'queue'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'pattern:mail.*', NULL);

REPLACE INTO outbox_to_partner (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('behind', 'orders.paid', 'held', '3', NULL, '0', NULL, '3', '2025-01-01 00:00:00.315453', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('sent', 'orders.paid', 'held', '1', NULL, '0', NULL, '1', '2025-01-01 00:00:00.296636', '1', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.345608', '2124-12-08 00:00:00.345608'),
('stuck', 'orders.paid', 'held', '2', NULL, '0', NULL, '2', '2025-01-01 00:00:00.309128', '2', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.346783', 'too large', 'permanent', '0', NULL, NULL),
('twice', 'orders.lost', 0x636CC3A9, 0x00FF, 0x7B22612E62223A225C22C3A95C22227D, '3', NULL, '4', '2025-01-01 00:00:00.323589', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('twice~copy-9b72ae2997bf2c33', 'orders.lost', 0x636CC3A9, 0x00FF, 0x7B22612E62223A225C22C3A95C22227D, '3', NULL, '5', '2025-01-01 00:00:00.323589', '0', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO outbox_to_partner_settings (setting, name, value) VALUES
('format', 'kind', 'queue'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'pattern:mail.*', NULL);
