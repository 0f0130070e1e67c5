CREATE TABLE IF NOT EXISTS `inbox` (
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

    CONSTRAINT `inbox_id` CHECK (LENGTH(id) BETWEEN 1 AND 255),
    CONSTRAINT `inbox_topic` CHECK (LENGTH(topic) BETWEEN 1 AND 255),
    CONSTRAINT `inbox_ordering_key` CHECK (LENGTH(ordering_key) <= 255),
    CONSTRAINT `inbox_payload` CHECK (payload IS NOT NULL AND LENGTH(payload) <= 8388608),
    CONSTRAINT `inbox_headers` CHECK (LENGTH(headers) <= 262144),
    CONSTRAINT `inbox_priority` CHECK (priority BETWEEN -32768 AND 32767),
    CONSTRAINT `inbox_deliver_after` CHECK (deliver_after IS NULL OR TO_DAYS(deliver_after) IS NOT NULL)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'evtoutbox inbox';

CREATE TABLE IF NOT EXISTS `inbox_claims` (
    token       BIGINT NOT NULL PRIMARY KEY,
    taken_at    DATETIME(6) NOT NULL,
    lease_until DATETIME(6) NOT NULL,
    freed       TINYINT NOT NULL DEFAULT 0,
    seqs        BLOB NOT NULL
) ENGINE = InnoDB COMMENT = 'evtoutbox claims';

CREATE TABLE IF NOT EXISTS `inbox_relays` (
    id       VARBINARY(64) NOT NULL PRIMARY KEY,
    saved_at DATETIME(6) NOT NULL,
    record   MEDIUMBLOB NOT NULL
) ENGINE = InnoDB COMMENT = 'evtoutbox relays';

CREATE TABLE IF NOT EXISTS `inbox_settings` (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings';

INSERT IGNORE INTO `inbox_settings` VALUES ('format', 'kind', 'inbox'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1');

REPLACE INTO inbox (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('abandoned', 'orders', 'held', 'body of abandoned', NULL, '0', NULL, '11', '2025-01-01 00:00:00.277323', '1402818953450226120', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.390298', 0x6974277320C2AB62726F6B656EC2BB, 'exhausted', '0', NULL, NULL),
('behind-claim', 'orders', 'open', 'body of behind-claim', NULL, '9', NULL, '54', '2025-01-01 00:00:00.333445', '926785938783243856', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-retry', 'orders', 'retry', 'body of behind-retry', NULL, '0', NULL, '7', '2025-01-01 00:00:00.272189', '4001672572859492409', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-skipped', 'orders', 'freed', 'body of behind-skipped', NULL, '0', NULL, '10', '2025-01-01 00:00:00.276169', '3650516649696115744', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-suspect', 'orders', 'crash', 'body of behind-suspect', NULL, '0', NULL, '5', '2025-01-01 00:00:00.269665', '1675546217967758800', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-0', 'orders', 'open', 'body of claimed-0', NULL, '0', NULL, '52', '2025-01-01 00:00:00.331349', '3760182265841458031', '2773174023270539202', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-1', 'orders', 'open', 'body of claimed-1', NULL, '0', NULL, '53', '2025-01-01 00:00:00.332498', '748799253412939337', '2773174023270539202', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('come-due', 'orders', 'held', 'body of come-due', NULL, '0', '2020-01-02 03:04:05.006000', '56', '2025-01-01 00:00:00.336311', '2393997104694200469', '0', '1', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('empty', 'orders', NULL, '', NULL, '0', NULL, '57', '2025-01-01 00:00:00.337599', '4505794622358774862', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('expired', 'orders', NULL, 'body of expired', NULL, '0', NULL, '2', '2025-01-01 00:00:00.264962', '1341467657154260204', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.423733', '2025-01-01 00:00:00.424733'),
('foreign-due', 'orders', 'other', 'body of foreign-due', NULL, '0', NULL, '59', '2025-01-01 00:00:00.412605', '2999894936113162708', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('foreign-later', 'orders', 'other', 'body of foreign-later', NULL, '0', '2200-01-01 00:00:00.000000', '60', '2025-01-01 00:00:00.413665', '760039190162121847', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('full', 'orders', 0x636CC3A9, 0x00FF275C0A, 0x7B22436F6E74656E742D54797065223A22696D6167652F706E67222C22612E62223A225C22C3A95C22205C5C227D, '-7', NULL, '58', '2025-01-01 00:00:00.338948', '103957368583184261', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-0', 'orders', 'held', 'body of parked-0', NULL, '0', NULL, '12', '2025-01-01 00:00:00.278817', '959236044612526276', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-1', 'orders', 'held', 'body of parked-1', NULL, '1', NULL, '13', '2025-01-01 00:00:00.280337', '1187631502681905157', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-10', 'orders', 'held', 'body of parked-10', NULL, '0', NULL, '22', '2025-01-01 00:00:00.292227', '312696057817529923', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-11', 'orders', 'held', 'body of parked-11', NULL, '1', NULL, '23', '2025-01-01 00:00:00.293696', '1152746872269229574', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-12', 'orders', 'held', 'body of parked-12', NULL, '0', NULL, '24', '2025-01-01 00:00:00.295204', '1979316165386844062', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-13', 'orders', 'held', 'body of parked-13', NULL, '1', NULL, '25', '2025-01-01 00:00:00.296798', '2107897268067893469', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-14', 'orders', 'held', 'body of parked-14', NULL, '0', NULL, '26', '2025-01-01 00:00:00.298305', '763491596202273662', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-15', 'orders', 'held', 'body of parked-15', NULL, '1', NULL, '27', '2025-01-01 00:00:00.299764', '4002013832470968792', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-16', 'orders', 'held', 'body of parked-16', NULL, '0', NULL, '28', '2025-01-01 00:00:00.301017', '3234932235226313196', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-17', 'orders', 'held', 'body of parked-17', NULL, '1', NULL, '29', '2025-01-01 00:00:00.302445', '1218820510722123019', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-18', 'orders', 'held', 'body of parked-18', NULL, '0', NULL, '30', '2025-01-01 00:00:00.303873', '2592010632729871685', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-19', 'orders', 'held', 'body of parked-19', NULL, '1', NULL, '31', '2025-01-01 00:00:00.305536', '2625788832269564824', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-2', 'orders', 'held', 'body of parked-2', NULL, '0', NULL, '14', '2025-01-01 00:00:00.281686', '1730692763358417938', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-3', 'orders', 'held', 'body of parked-3', NULL, '1', NULL, '15', '2025-01-01 00:00:00.283308', '142075137836395730', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-4', 'orders', 'held', 'body of parked-4', NULL, '0', NULL, '16', '2025-01-01 00:00:00.284739', '205421343457564852', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-5', 'orders', 'held', 'body of parked-5', NULL, '1', NULL, '17', '2025-01-01 00:00:00.285981', '1943389610638830258', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-6', 'orders', 'held', 'body of parked-6', NULL, '0', NULL, '18', '2025-01-01 00:00:00.287134', '2190706309955949492', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-7', 'orders', 'held', 'body of parked-7', NULL, '1', NULL, '19', '2025-01-01 00:00:00.288496', '4045021031468344113', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-8', 'orders', 'held', 'body of parked-8', NULL, '0', NULL, '20', '2025-01-01 00:00:00.289576', '1124199417735317554', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-9', 'orders', 'held', 'body of parked-9', NULL, '1', NULL, '21', '2025-01-01 00:00:00.291020', '1387455870648173108', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('replayed', 'orders', NULL, 'body of replayed', NULL, '0', NULL, '3', '2025-01-01 00:00:00.266414', '744503989159111110', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL),
('retained', 'orders', NULL, 'body of retained', NULL, '0', NULL, '1', '2025-01-01 00:00:00.263532', '1379920859960506109', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.362332', '2124-12-08 00:00:00.362332'),
('retry-due', 'orders', NULL, 'body of retry-due', NULL, '0', NULL, '8', '2025-01-01 00:00:00.273717', '2226938354125349039', '0', '0', '1', '1', '0', '0', '0', '2025-01-01 00:00:00.408468', 'broker down', NULL, '0', NULL, NULL),
('retrying', 'orders', 'retry', 'body of retrying', NULL, '0', NULL, '6', '2025-01-01 00:00:00.270984', '4173892632093755152', '0', '0', '1', '1', '1', '0', '0', '2124-12-08 00:00:00.376986', 'timed out', NULL, '0', NULL, NULL),
('scheduled', 'orders', 'held', 'body of scheduled', NULL, '0', '2200-01-02 03:04:05.006000', '55', '2025-01-01 00:00:00.334471', '3907331439852671282', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('seen', 'outbox.seen', NULL, '', NULL, '0', NULL, '64', '2025-01-01 00:00:00.417873', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.417873', '2124-12-08 00:00:00.417873'),
('set-aside-311b26b11b0ff63e0fd3fd2eb77b2eec', 'refunds', NULL, 'another', NULL, '0', NULL, '63', '2025-01-01 00:00:00.417053', '3977928004320485883', '0', '0', '0', '0', '0', '0', '0', NULL, 'arrived with the ID "full": message ID conflict: it already names a message with another topic or key', 'invalid', '0', NULL, NULL),
('shelved-0', 'mail', NULL, 'body of shelved-0', NULL, '0', NULL, '32', '2025-01-01 00:00:00.306832', '1484140061642174727', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-1', 'mail', NULL, 'body of shelved-1', NULL, '0', NULL, '33', '2025-01-01 00:00:00.308126', '1674826068699924183', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-10', 'mail', NULL, 'body of shelved-10', NULL, '0', NULL, '42', '2025-01-01 00:00:00.319637', '2209204867090477667', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-11', 'mail', NULL, 'body of shelved-11', NULL, '0', NULL, '43', '2025-01-01 00:00:00.320819', '2856684348239302715', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-12', 'mail', NULL, 'body of shelved-12', NULL, '0', NULL, '44', '2025-01-01 00:00:00.322343', '1184774343669697436', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-13', 'mail', NULL, 'body of shelved-13', NULL, '0', NULL, '45', '2025-01-01 00:00:00.323815', '1105596203711026291', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-14', 'mail', NULL, 'body of shelved-14', NULL, '0', NULL, '46', '2025-01-01 00:00:00.325921', '525076907515049800', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-15', 'mail', NULL, 'body of shelved-15', NULL, '0', NULL, '47', '2025-01-01 00:00:00.326825', '4486214131635812036', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-16', 'mail', NULL, 'body of shelved-16', NULL, '0', NULL, '48', '2025-01-01 00:00:00.327661', '452947470979384048', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-17', 'mail', NULL, 'body of shelved-17', NULL, '0', NULL, '49', '2025-01-01 00:00:00.328479', '734129083640804339', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-18', 'mail', NULL, 'body of shelved-18', NULL, '0', NULL, '50', '2025-01-01 00:00:00.329571', '2658129654193985021', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-19', 'mail', NULL, 'body of shelved-19', NULL, '0', NULL, '51', '2025-01-01 00:00:00.330487', '3143710323733392438', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-2', 'mail', NULL, 'body of shelved-2', NULL, '0', NULL, '34', '2025-01-01 00:00:00.309529', '2992615502963399101', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-3', 'mail', NULL, 'body of shelved-3', NULL, '0', NULL, '35', '2025-01-01 00:00:00.311005', '4486472231389225730', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-4', 'mail', NULL, 'body of shelved-4', NULL, '0', NULL, '36', '2025-01-01 00:00:00.312440', '1929456624273331826', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-5', 'mail', NULL, 'body of shelved-5', NULL, '0', NULL, '37', '2025-01-01 00:00:00.314299', '675032463345512060', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-6', 'mail', NULL, 'body of shelved-6', NULL, '0', NULL, '38', '2025-01-01 00:00:00.315474', '245776557611098565', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-7', 'mail', NULL, 'body of shelved-7', NULL, '0', NULL, '39', '2025-01-01 00:00:00.316467', '3280647575666965266', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-8', 'mail', NULL, 'body of shelved-8', NULL, '0', NULL, '40', '2025-01-01 00:00:00.317393', '2703152818419743213', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-9', 'mail', NULL, 'body of shelved-9', NULL, '0', NULL, '41', '2025-01-01 00:00:00.318600', '2593849436697834174', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('skipped', 'orders', 'freed', 'body of skipped', NULL, '0', NULL, '9', '2025-01-01 00:00:00.274975', '1729821240383398964', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.383919', 'too large', 'permanent', '1', NULL, NULL),
('suspect', 'orders', 'crash', 'body of suspect', NULL, '0', NULL, '4', '2025-01-01 00:00:00.268285', '1928195963030221637', '0', '0', '2', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO inbox_claims (token, taken_at, lease_until, freed, seqs) VALUES
('2773174023270539202', '2025-01-01 00:00:00.411732', '2025-01-01 00:01:00.411732', '0', '52,53');

REPLACE INTO inbox_settings (setting, name, value) VALUES
('format', 'kind', 'inbox'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'mail', NULL);
