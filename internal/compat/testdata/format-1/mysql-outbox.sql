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

REPLACE INTO outbox (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('abandoned', 'orders', 'held', 'body of abandoned', NULL, '0', NULL, '11', '2025-01-01 00:00:00.277295', '2567734577059966347', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.381028', 0x6974277320C2AB62726F6B656EC2BB, 'exhausted', '0', NULL, NULL),
('behind-claim', 'orders', 'open', 'body of behind-claim', NULL, '9', NULL, '54', '2025-01-01 00:00:00.319658', '927571445572860575', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-retry', 'orders', 'retry', 'body of behind-retry', NULL, '0', NULL, '7', '2025-01-01 00:00:00.273109', '3109849750474156834', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-skipped', 'orders', 'freed', 'body of behind-skipped', NULL, '0', NULL, '10', '2025-01-01 00:00:00.276211', '4007591212187344798', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-suspect', 'orders', 'crash', 'body of behind-suspect', NULL, '0', NULL, '5', '2025-01-01 00:00:00.271178', '367929389597501755', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-0', 'orders', 'open', 'body of claimed-0', NULL, '0', NULL, '52', '2025-01-01 00:00:00.317412', '2449452642500239570', '947894423492846889', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-1', 'orders', 'open', 'body of claimed-1', NULL, '0', NULL, '53', '2025-01-01 00:00:00.318446', '372314661042720367', '947894423492846889', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('come-due', 'orders', 'held', 'body of come-due', NULL, '0', '2020-01-02 03:04:05.006000', '56', '2025-01-01 00:00:00.321425', '994483556201842259', '0', '1', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('empty', 'orders', NULL, '', NULL, '0', NULL, '57', '2025-01-01 00:00:00.322486', '2665609109940813095', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('expired', 'orders', NULL, 'body of expired', NULL, '0', NULL, '2', '2025-01-01 00:00:00.266685', '4562892653331782023', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.409368', '2025-01-01 00:00:00.410368'),
('foreign-due', 'orders', 'other', 'body of foreign-due', NULL, '0', NULL, '59', '2025-01-01 00:00:00.405000', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('foreign-later', 'orders', 'other', 'body of foreign-later', NULL, '0', '2200-01-01 00:00:00.000000', '60', '2025-01-01 00:00:00.405396', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('full', 'orders', 0x636CC3A9, 0x00FF275C0A, 0x7B22436F6E74656E742D54797065223A22696D6167652F706E67222C22612E62223A225C22C3A95C22205C5C227D, '-7', NULL, '58', '2025-01-01 00:00:00.323520', '313749897272665184', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-0', 'orders', 'held', 'body of parked-0', NULL, '0', NULL, '12', '2025-01-01 00:00:00.278402', '546081949106882287', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-1', 'orders', 'held', 'body of parked-1', NULL, '1', NULL, '13', '2025-01-01 00:00:00.279540', '3185823635443292327', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-10', 'orders', 'held', 'body of parked-10', NULL, '0', NULL, '22', '2025-01-01 00:00:00.288180', '2831519576502341745', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-11', 'orders', 'held', 'body of parked-11', NULL, '1', NULL, '23', '2025-01-01 00:00:00.289182', '1603575131374651245', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-12', 'orders', 'held', 'body of parked-12', NULL, '0', NULL, '24', '2025-01-01 00:00:00.290118', '2357066020161947583', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-13', 'orders', 'held', 'body of parked-13', NULL, '1', NULL, '25', '2025-01-01 00:00:00.290886', '3160462218765636203', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-14', 'orders', 'held', 'body of parked-14', NULL, '0', NULL, '26', '2025-01-01 00:00:00.291808', '3881683715569964976', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-15', 'orders', 'held', 'body of parked-15', NULL, '1', NULL, '27', '2025-01-01 00:00:00.292678', '1497089403599886027', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-16', 'orders', 'held', 'body of parked-16', NULL, '0', NULL, '28', '2025-01-01 00:00:00.293675', '2317054139496037723', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-17', 'orders', 'held', 'body of parked-17', NULL, '1', NULL, '29', '2025-01-01 00:00:00.294414', '3860501159926637827', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-18', 'orders', 'held', 'body of parked-18', NULL, '0', NULL, '30', '2025-01-01 00:00:00.295298', '2823320157264084207', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-19', 'orders', 'held', 'body of parked-19', NULL, '1', NULL, '31', '2025-01-01 00:00:00.296080', '3779188818935300225', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-2', 'orders', 'held', 'body of parked-2', NULL, '0', NULL, '14', '2025-01-01 00:00:00.280263', '1692337744633811148', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-3', 'orders', 'held', 'body of parked-3', NULL, '1', NULL, '15', '2025-01-01 00:00:00.281112', '4237886860323289059', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-4', 'orders', 'held', 'body of parked-4', NULL, '0', NULL, '16', '2025-01-01 00:00:00.282009', '3372535370170744524', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-5', 'orders', 'held', 'body of parked-5', NULL, '1', NULL, '17', '2025-01-01 00:00:00.283054', '4198360914698243594', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-6', 'orders', 'held', 'body of parked-6', NULL, '0', NULL, '18', '2025-01-01 00:00:00.284163', '215668005544210647', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-7', 'orders', 'held', 'body of parked-7', NULL, '1', NULL, '19', '2025-01-01 00:00:00.285301', '552803688269205244', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-8', 'orders', 'held', 'body of parked-8', NULL, '0', NULL, '20', '2025-01-01 00:00:00.286464', '1764533011465172118', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-9', 'orders', 'held', 'body of parked-9', NULL, '1', NULL, '21', '2025-01-01 00:00:00.287351', '2132889007067103713', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('replayed', 'orders', NULL, 'body of replayed', NULL, '0', NULL, '3', '2025-01-01 00:00:00.268643', '1270567264359605943', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL),
('retained', 'orders', NULL, 'body of retained', NULL, '0', NULL, '1', '2025-01-01 00:00:00.264916', '2984502063033557285', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.348952', '2124-12-08 00:00:00.348952'),
('retry-due', 'orders', NULL, 'body of retry-due', NULL, '0', NULL, '8', '2025-01-01 00:00:00.274107', '3403065923713657901', '0', '0', '1', '1', '0', '0', '0', '2025-01-01 00:00:00.400026', 'broker down', NULL, '0', NULL, NULL),
('retrying', 'orders', 'retry', 'body of retrying', NULL, '0', NULL, '6', '2025-01-01 00:00:00.272027', '4321693419888558490', '0', '0', '1', '1', '1', '0', '0', '2124-12-08 00:00:00.365449', 'timed out', NULL, '0', NULL, NULL),
('scheduled', 'orders', 'held', 'body of scheduled', NULL, '0', '2200-01-02 03:04:05.006000', '55', '2025-01-01 00:00:00.320423', '4241996915512263940', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-0', 'mail', NULL, 'body of shelved-0', NULL, '0', NULL, '32', '2025-01-01 00:00:00.297129', '4532071504748237213', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-1', 'mail', NULL, 'body of shelved-1', NULL, '0', NULL, '33', '2025-01-01 00:00:00.297933', '4272797811992391289', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-10', 'mail', NULL, 'body of shelved-10', NULL, '0', NULL, '42', '2025-01-01 00:00:00.306868', '1317501340576064291', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-11', 'mail', NULL, 'body of shelved-11', NULL, '0', NULL, '43', '2025-01-01 00:00:00.307966', '42406993186426727', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-12', 'mail', NULL, 'body of shelved-12', NULL, '0', NULL, '44', '2025-01-01 00:00:00.308974', '1740192234698030641', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-13', 'mail', NULL, 'body of shelved-13', NULL, '0', NULL, '45', '2025-01-01 00:00:00.310106', '4192322539054964020', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-14', 'mail', NULL, 'body of shelved-14', NULL, '0', NULL, '46', '2025-01-01 00:00:00.310888', '532025622644508576', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-15', 'mail', NULL, 'body of shelved-15', NULL, '0', NULL, '47', '2025-01-01 00:00:00.311773', '1041283771280736329', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-16', 'mail', NULL, 'body of shelved-16', NULL, '0', NULL, '48', '2025-01-01 00:00:00.312951', '3789262633954430256', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-17', 'mail', NULL, 'body of shelved-17', NULL, '0', NULL, '49', '2025-01-01 00:00:00.314269', '1442087155813621731', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-18', 'mail', NULL, 'body of shelved-18', NULL, '0', NULL, '50', '2025-01-01 00:00:00.315274', '3739115627046267494', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-19', 'mail', NULL, 'body of shelved-19', NULL, '0', NULL, '51', '2025-01-01 00:00:00.316208', '1631311972318339405', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-2', 'mail', NULL, 'body of shelved-2', NULL, '0', NULL, '34', '2025-01-01 00:00:00.299000', '2744907510309735044', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-3', 'mail', NULL, 'body of shelved-3', NULL, '0', NULL, '35', '2025-01-01 00:00:00.299932', '1382184619484408819', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-4', 'mail', NULL, 'body of shelved-4', NULL, '0', NULL, '36', '2025-01-01 00:00:00.300809', '1522984240137965986', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-5', 'mail', NULL, 'body of shelved-5', NULL, '0', NULL, '37', '2025-01-01 00:00:00.301743', '656517160478948701', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-6', 'mail', NULL, 'body of shelved-6', NULL, '0', NULL, '38', '2025-01-01 00:00:00.302751', '70039540679298277', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-7', 'mail', NULL, 'body of shelved-7', NULL, '0', NULL, '39', '2025-01-01 00:00:00.303569', '2331354589592008552', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-8', 'mail', NULL, 'body of shelved-8', NULL, '0', NULL, '40', '2025-01-01 00:00:00.304800', '2157518486272785750', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-9', 'mail', NULL, 'body of shelved-9', NULL, '0', NULL, '41', '2025-01-01 00:00:00.305692', '3554932509727919613', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('skipped', 'orders', 'freed', 'body of skipped', NULL, '0', NULL, '9', '2025-01-01 00:00:00.275105', '2995022953584523538', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.373795', 'too large', 'permanent', '1', NULL, NULL),
('suspect', 'orders', 'crash', 'body of suspect', NULL, '0', NULL, '4', '2025-01-01 00:00:00.270195', '4417872699994737884', '0', '0', '2', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO outbox_claims (token, taken_at, lease_until, freed, seqs) VALUES
('947894423492846889', '2025-01-01 00:00:00.404330', '2025-01-01 00:01:00.404330', '0', '52,53');

REPLACE INTO outbox_settings (setting, name, value) VALUES
('format', 'kind', 'outbox'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'mail', NULL);
