CREATE TABLE IF NOT EXISTS `outbox` (
    id            VARBINARY(278) NOT NULL DEFAULT (LOWER(CONCAT( -- A UUIDv7. MySQL 8.0 would repeat RANDOM_BYTES from row to row.
        INSERT(LPAD(HEX(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000), 12, '0'), 9, 0, '-'),
        '-7', LEFT(SHA2(UUID(), 256), 3), '-8', LEFT(SHA2(UUID(), 256), 3), '-', LEFT(SHA2(UUID(), 256), 12)))),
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
    token       BIGINT NOT NULL PRIMARY KEY,
    taken_at    DATETIME(6) NOT NULL,
    lease_until DATETIME(6) NOT NULL,
    freed       TINYINT NOT NULL DEFAULT 0,
    seqs        BLOB NOT NULL
) ENGINE = InnoDB COMMENT = 'evtoutbox claims';

CREATE TABLE IF NOT EXISTS `outbox_settings` (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings';

INSERT IGNORE INTO `outbox_settings` VALUES ('format', 'kind', 'outbox'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1');

REPLACE INTO outbox (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('abandoned', 'orders', 'held', 'body of abandoned', NULL, '0', NULL, '11', '2024-12-31 23:59:59.067946', '1770162355623003280', '0', '0', '1', '1', '1', '0', '0', '2024-12-31 23:59:59.774465', 0x6974277320C2AB62726F6B656EC2BB, 'exhausted', '0', NULL, NULL),
('behind-claim', 'orders', 'open', 'body of behind-claim', NULL, '9', NULL, '54', '2024-12-31 23:59:59.338698', '3234065221183386705', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-retry', 'orders', 'retry', 'body of behind-retry', NULL, '0', NULL, '7', '2024-12-31 23:59:59.046471', '324712596499815888', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-skipped', 'orders', 'freed', 'body of behind-skipped', NULL, '0', NULL, '10', '2024-12-31 23:59:59.062566', '2713904156031407961', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-suspect', 'orders', 'crash', 'body of behind-suspect', NULL, '0', NULL, '5', '2024-12-31 23:59:59.038805', '2287026610573170005', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-0', 'orders', 'open', 'body of claimed-0', NULL, '0', NULL, '52', '2024-12-31 23:59:59.324062', '1931976648322542544', '3162419955567076503', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-1', 'orders', 'open', 'body of claimed-1', NULL, '0', NULL, '53', '2024-12-31 23:59:59.328848', '3543241070031933456', '3162419955567076503', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('come-due', 'orders', 'held', 'body of come-due', NULL, '0', '2020-01-02 03:04:05.006000', '56', '2024-12-31 23:59:59.355086', '3800405202094596068', '0', '1', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('empty', 'orders', NULL, '', NULL, '0', NULL, '57', '2024-12-31 23:59:59.362195', '2109674337549142997', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('expired', 'orders', NULL, 'body of expired', NULL, '0', NULL, '2', '2024-12-31 23:59:59.019550', '3182548917679757342', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.047812', '2025-01-01 00:00:00.048812'),
('foreign-due', 'orders', 'other', 'body of foreign-due', NULL, '0', NULL, '59', '2025-01-01 00:00:00.003251', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('foreign-later', 'orders', 'other', 'body of foreign-later', NULL, '0', '2200-01-01 00:00:00.000000', '60', '2025-01-01 00:00:00.009956', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('full', 'orders', 0x636CC3A9, 0x00FF275C0A, 0x7B22436F6E74656E742D54797065223A22696D6167652F706E67222C22612E62223A225C22C3A95C22205C5C227D, '-7', NULL, '58', '2024-12-31 23:59:59.367029', '4248501542062290699', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-0', 'orders', 'held', 'body of parked-0', NULL, '0', NULL, '12', '2024-12-31 23:59:59.072855', '1030607729149884131', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-1', 'orders', 'held', 'body of parked-1', NULL, '1', NULL, '13', '2024-12-31 23:59:59.077622', '4369904018389616143', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-10', 'orders', 'held', 'body of parked-10', NULL, '0', NULL, '22', '2024-12-31 23:59:59.138393', '1732087832625888405', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-11', 'orders', 'held', 'body of parked-11', NULL, '1', NULL, '23', '2024-12-31 23:59:59.143824', '3324983842168495628', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-12', 'orders', 'held', 'body of parked-12', NULL, '0', NULL, '24', '2024-12-31 23:59:59.151113', '2538113351439296692', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-13', 'orders', 'held', 'body of parked-13', NULL, '1', NULL, '25', '2024-12-31 23:59:59.156503', '735359141845766374', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-14', 'orders', 'held', 'body of parked-14', NULL, '0', NULL, '26', '2024-12-31 23:59:59.162257', '513078252781624246', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-15', 'orders', 'held', 'body of parked-15', NULL, '1', NULL, '27', '2024-12-31 23:59:59.165465', '961693938736184582', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-16', 'orders', 'held', 'body of parked-16', NULL, '0', NULL, '28', '2024-12-31 23:59:59.169269', '3486123304505806802', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-17', 'orders', 'held', 'body of parked-17', NULL, '1', NULL, '29', '2024-12-31 23:59:59.173395', '3044791595894317079', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-18', 'orders', 'held', 'body of parked-18', NULL, '0', NULL, '30', '2024-12-31 23:59:59.179487', '4596955407732716342', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-19', 'orders', 'held', 'body of parked-19', NULL, '1', NULL, '31', '2024-12-31 23:59:59.183336', '2920789429625122997', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-2', 'orders', 'held', 'body of parked-2', NULL, '0', NULL, '14', '2024-12-31 23:59:59.083899', '3276691021975460227', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-3', 'orders', 'held', 'body of parked-3', NULL, '1', NULL, '15', '2024-12-31 23:59:59.089493', '1686678078236161423', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-4', 'orders', 'held', 'body of parked-4', NULL, '0', NULL, '16', '2024-12-31 23:59:59.091995', '4027415386751187656', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-5', 'orders', 'held', 'body of parked-5', NULL, '1', NULL, '17', '2024-12-31 23:59:59.098633', '3406033227848393825', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-6', 'orders', 'held', 'body of parked-6', NULL, '0', NULL, '18', '2024-12-31 23:59:59.103679', '974999652311434571', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-7', 'orders', 'held', 'body of parked-7', NULL, '1', NULL, '19', '2024-12-31 23:59:59.113503', '2299663320274142783', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-8', 'orders', 'held', 'body of parked-8', NULL, '0', NULL, '20', '2024-12-31 23:59:59.121014', '787526022431773458', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-9', 'orders', 'held', 'body of parked-9', NULL, '1', NULL, '21', '2024-12-31 23:59:59.130129', '1848286299265967662', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('replayed', 'orders', NULL, 'body of replayed', NULL, '0', NULL, '3', '2024-12-31 23:59:59.025355', '3990583435430845671', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL),
('retained', 'orders', NULL, 'body of retained', NULL, '0', NULL, '1', '2024-12-31 23:59:59.014794', '820120403470500129', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2024-12-31 23:59:59.563243', '2124-12-07 23:59:59.563243'),
('retry-due', 'orders', NULL, 'body of retry-due', NULL, '0', NULL, '8', '2024-12-31 23:59:59.051473', '1019756055808698999', '0', '0', '1', '1', '0', '0', '0', '2024-12-31 23:59:59.948904', 'broker down', NULL, '0', NULL, NULL),
('retrying', 'orders', 'retry', 'body of retrying', NULL, '0', NULL, '6', '2024-12-31 23:59:59.040240', '3484508795717492043', '0', '0', '1', '1', '1', '0', '0', '2124-12-07 23:59:59.690914', 'timed out', NULL, '0', NULL, NULL),
('scheduled', 'orders', 'held', 'body of scheduled', NULL, '0', '2200-01-02 03:04:05.006000', '55', '2024-12-31 23:59:59.345615', '4333890764301835957', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-0', 'mail', NULL, 'body of shelved-0', NULL, '0', NULL, '32', '2024-12-31 23:59:59.188434', '4257772855988516131', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-1', 'mail', NULL, 'body of shelved-1', NULL, '0', NULL, '33', '2024-12-31 23:59:59.193311', '2372487576477272881', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-10', 'mail', NULL, 'body of shelved-10', NULL, '0', NULL, '42', '2024-12-31 23:59:59.250644', '2725170886113816373', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-11', 'mail', NULL, 'body of shelved-11', NULL, '0', NULL, '43', '2024-12-31 23:59:59.257686', '1383808272633248535', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-12', 'mail', NULL, 'body of shelved-12', NULL, '0', NULL, '44', '2024-12-31 23:59:59.267716', '3935078960865005750', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-13', 'mail', NULL, 'body of shelved-13', NULL, '0', NULL, '45', '2024-12-31 23:59:59.276356', '2916352471421292132', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-14', 'mail', NULL, 'body of shelved-14', NULL, '0', NULL, '46', '2024-12-31 23:59:59.286863', '1075071837562533390', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-15', 'mail', NULL, 'body of shelved-15', NULL, '0', NULL, '47', '2024-12-31 23:59:59.290669', '3489297996855899554', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-16', 'mail', NULL, 'body of shelved-16', NULL, '0', NULL, '48', '2024-12-31 23:59:59.297570', '1951822165700821186', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-17', 'mail', NULL, 'body of shelved-17', NULL, '0', NULL, '49', '2024-12-31 23:59:59.302246', '2682847650017730494', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-18', 'mail', NULL, 'body of shelved-18', NULL, '0', NULL, '50', '2024-12-31 23:59:59.309654', '3693713563498629403', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-19', 'mail', NULL, 'body of shelved-19', NULL, '0', NULL, '51', '2024-12-31 23:59:59.313137', '1038507526573805514', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-2', 'mail', NULL, 'body of shelved-2', NULL, '0', NULL, '34', '2024-12-31 23:59:59.199614', '583336913184720634', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-3', 'mail', NULL, 'body of shelved-3', NULL, '0', NULL, '35', '2024-12-31 23:59:59.205084', '3272622825034673916', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-4', 'mail', NULL, 'body of shelved-4', NULL, '0', NULL, '36', '2024-12-31 23:59:59.213636', '472968980874951458', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-5', 'mail', NULL, 'body of shelved-5', NULL, '0', NULL, '37', '2024-12-31 23:59:59.219184', '4518029236137585530', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-6', 'mail', NULL, 'body of shelved-6', NULL, '0', NULL, '38', '2024-12-31 23:59:59.224450', '3907869637076988847', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-7', 'mail', NULL, 'body of shelved-7', NULL, '0', NULL, '39', '2024-12-31 23:59:59.228390', '4502201997348651834', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-8', 'mail', NULL, 'body of shelved-8', NULL, '0', NULL, '40', '2024-12-31 23:59:59.236399', '4609885971575417913', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-9', 'mail', NULL, 'body of shelved-9', NULL, '0', NULL, '41', '2024-12-31 23:59:59.242305', '2936720797326082299', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('skipped', 'orders', 'freed', 'body of skipped', NULL, '0', NULL, '9', '2024-12-31 23:59:59.057081', '3776037392428402136', '0', '0', '1', '1', '1', '0', '0', '2024-12-31 23:59:59.728595', 'too large', 'permanent', '1', NULL, NULL),
('suspect', 'orders', 'crash', 'body of suspect', NULL, '0', NULL, '4', '2024-12-31 23:59:59.033222', '1982083285320462764', '0', '0', '2', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO outbox_claims (token, taken_at, lease_until, freed, seqs) VALUES
('3162419955567076503', '2024-12-31 23:59:59.998042', '2025-01-01 00:00:59.998042', '0', '52,53');

REPLACE INTO outbox_settings (setting, name, value) VALUES
('format', 'kind', 'outbox'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'mail', NULL);
