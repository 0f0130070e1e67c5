CREATE TABLE IF NOT EXISTS `inbox` (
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

    CONSTRAINT `inbox_id` CHECK (LENGTH(id) BETWEEN 1 AND 255),
    CONSTRAINT `inbox_topic` CHECK (LENGTH(topic) BETWEEN 1 AND 255),
    CONSTRAINT `inbox_ordering_key` CHECK (LENGTH(ordering_key) <= 255),
    CONSTRAINT `inbox_payload` CHECK (payload IS NOT NULL AND LENGTH(payload) <= 8388608),
    CONSTRAINT `inbox_headers` CHECK (LENGTH(headers) <= 262144),
    CONSTRAINT `inbox_priority` CHECK (priority BETWEEN -32768 AND 32767),
    CONSTRAINT `inbox_deliver_after` CHECK (deliver_after IS NULL OR TO_DAYS(deliver_after) IS NOT NULL)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'evtoutbox inbox';

CREATE TABLE IF NOT EXISTS `inbox_claims` (
    slot            BIGINT NOT NULL PRIMARY KEY,
    token           BIGINT NOT NULL,
    taken_at        DATETIME(6) NOT NULL,
    lease_until     DATETIME(6) NOT NULL,
    freed           TINYINT NOT NULL DEFAULT 0,
    seqs            BLOB NOT NULL,
    ready_from      BIGINT,
    committed_below BIGINT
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
('abandoned', 'orders', 'held', 'body of abandoned', NULL, '0', NULL, '11', '2025-01-01 00:00:00.604819', '2841436651257384928', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.708308', 0x6974277320C2AB62726F6B656EC2BB, 'exhausted', '0', NULL, NULL),
('behind-claim', 'orders', 'open', 'body of behind-claim', NULL, '9', NULL, '54', '2025-01-01 00:00:00.650456', '2360299889252009040', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-retry', 'orders', 'retry', 'body of behind-retry', NULL, '0', NULL, '7', '2025-01-01 00:00:00.601988', '503836155216542927', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-skipped', 'orders', 'freed', 'body of behind-skipped', NULL, '0', NULL, '10', '2025-01-01 00:00:00.604148', '1216379217995827503', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-suspect', 'orders', 'crash', 'body of behind-suspect', NULL, '0', NULL, '5', '2025-01-01 00:00:00.600387', '2189859957426273273', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-0', 'orders', 'open', 'body of claimed-0', NULL, '0', NULL, '52', '2025-01-01 00:00:00.647613', '2086956379744535066', '4505634254271109267', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-1', 'orders', 'open', 'body of claimed-1', NULL, '0', NULL, '53', '2025-01-01 00:00:00.649437', '2166012266671636611', '4505634254271109267', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('come-due', 'orders', 'held', 'body of come-due', NULL, '0', '2020-01-02 03:04:05.006000', '56', '2025-01-01 00:00:00.655675', '187499939631323095', '0', '1', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('empty', 'orders', NULL, '', NULL, '0', NULL, '57', '2025-01-01 00:00:00.657494', '3702175927754440463', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('expired', 'orders', NULL, 'body of expired', NULL, '0', NULL, '2', '2025-01-01 00:00:00.598295', '2901893146955466620', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.751197', '2025-01-01 00:00:00.752197'),
('foreign-due', 'orders', 'other', 'body of foreign-due', NULL, '0', NULL, '59', '2025-01-01 00:00:00.734953', '822465486376230952', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('foreign-later', 'orders', 'other', 'body of foreign-later', NULL, '0', '2200-01-01 00:00:00.000000', '60', '2025-01-01 00:00:00.736409', '1255765291440687125', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('full', 'orders', 0x636CC3A9, 0x00FF275C0A, 0x7B22436F6E74656E742D54797065223A22696D6167652F706E67222C22612E62223A225C22C3A95C22205C5C227D, '-7', NULL, '58', '2025-01-01 00:00:00.658910', '3308110509777502256', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-0', 'orders', 'held', 'body of parked-0', NULL, '0', NULL, '12', '2025-01-01 00:00:00.605664', '3307782816960717684', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-1', 'orders', 'held', 'body of parked-1', NULL, '1', NULL, '13', '2025-01-01 00:00:00.606841', '1375246856536796241', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-10', 'orders', 'held', 'body of parked-10', NULL, '0', NULL, '22', '2025-01-01 00:00:00.618495', '1173098704345689147', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-11', 'orders', 'held', 'body of parked-11', NULL, '1', NULL, '23', '2025-01-01 00:00:00.619679', '3877203927823832754', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-12', 'orders', 'held', 'body of parked-12', NULL, '0', NULL, '24', '2025-01-01 00:00:00.620836', '2112217800032136859', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-13', 'orders', 'held', 'body of parked-13', NULL, '1', NULL, '25', '2025-01-01 00:00:00.622281', '4108393729154073922', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-14', 'orders', 'held', 'body of parked-14', NULL, '0', NULL, '26', '2025-01-01 00:00:00.623138', '3198907020533960929', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-15', 'orders', 'held', 'body of parked-15', NULL, '1', NULL, '27', '2025-01-01 00:00:00.624058', '2978162121511922712', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-16', 'orders', 'held', 'body of parked-16', NULL, '0', NULL, '28', '2025-01-01 00:00:00.624769', '2703715402785539530', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-17', 'orders', 'held', 'body of parked-17', NULL, '1', NULL, '29', '2025-01-01 00:00:00.625425', '974971993343933288', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-18', 'orders', 'held', 'body of parked-18', NULL, '0', NULL, '30', '2025-01-01 00:00:00.626227', '4292449399477106680', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-19', 'orders', 'held', 'body of parked-19', NULL, '1', NULL, '31', '2025-01-01 00:00:00.627069', '644398398123120920', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-2', 'orders', 'held', 'body of parked-2', NULL, '0', NULL, '14', '2025-01-01 00:00:00.608353', '2995256409656026852', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-3', 'orders', 'held', 'body of parked-3', NULL, '1', NULL, '15', '2025-01-01 00:00:00.610152', '1807361970270703258', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-4', 'orders', 'held', 'body of parked-4', NULL, '0', NULL, '16', '2025-01-01 00:00:00.611346', '3888208286697028246', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-5', 'orders', 'held', 'body of parked-5', NULL, '1', NULL, '17', '2025-01-01 00:00:00.612526', '3175267078649101860', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-6', 'orders', 'held', 'body of parked-6', NULL, '0', NULL, '18', '2025-01-01 00:00:00.613636', '346539770337908754', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-7', 'orders', 'held', 'body of parked-7', NULL, '1', NULL, '19', '2025-01-01 00:00:00.614766', '207865146287900702', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-8', 'orders', 'held', 'body of parked-8', NULL, '0', NULL, '20', '2025-01-01 00:00:00.615873', '3419518213507870813', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-9', 'orders', 'held', 'body of parked-9', NULL, '1', NULL, '21', '2025-01-01 00:00:00.617345', '1807787893108154819', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('replayed', 'orders', NULL, 'body of replayed', NULL, '0', NULL, '3', '2025-01-01 00:00:00.599220', '1591441598388715438', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL),
('retained', 'orders', NULL, 'body of retained', NULL, '0', NULL, '1', '2025-01-01 00:00:00.597364', '3423450244953135991', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.683509', '2124-12-08 00:00:00.683509'),
('retry-due', 'orders', NULL, 'body of retry-due', NULL, '0', NULL, '8', '2025-01-01 00:00:00.602687', '590831292430500156', '0', '0', '1', '1', '0', '0', '0', '2025-01-01 00:00:00.729118', 'broker down', NULL, '0', NULL, NULL),
('retrying', 'orders', 'retry', 'body of retrying', NULL, '0', NULL, '6', '2025-01-01 00:00:00.601178', '3784415678768695938', '0', '0', '1', '1', '1', '0', '0', '2124-12-08 00:00:00.696718', 'timed out', NULL, '0', NULL, NULL),
('scheduled', 'orders', 'held', 'body of scheduled', NULL, '0', '2200-01-02 03:04:05.006000', '55', '2025-01-01 00:00:00.653369', '3585217421719158561', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('seen', 'outbox.seen', NULL, '', NULL, '0', NULL, '64', '2025-01-01 00:00:00.744128', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.744128', '2124-12-08 00:00:00.744128'),
('set-aside-311b26b11b0ff63e0fd3fd2eb77b2eec', 'refunds', NULL, 'another', NULL, '0', NULL, '63', '2025-01-01 00:00:00.742855', '1655384239881073571', '0', '0', '0', '0', '0', '0', '0', NULL, 'arrived with the ID "full": message ID conflict: it already names a message with another topic or key', 'invalid', '0', NULL, NULL),
('shelved-0', 'mail', NULL, 'body of shelved-0', NULL, '0', NULL, '32', '2025-01-01 00:00:00.627770', '1948153294825546515', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-1', 'mail', NULL, 'body of shelved-1', NULL, '0', NULL, '33', '2025-01-01 00:00:00.628785', '4609443143132482757', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-10', 'mail', NULL, 'body of shelved-10', NULL, '0', NULL, '42', '2025-01-01 00:00:00.636276', '3911966594675024557', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-11', 'mail', NULL, 'body of shelved-11', NULL, '0', NULL, '43', '2025-01-01 00:00:00.637176', '4308833805312293891', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-12', 'mail', NULL, 'body of shelved-12', NULL, '0', NULL, '44', '2025-01-01 00:00:00.638012', '3011696856134796044', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-13', 'mail', NULL, 'body of shelved-13', NULL, '0', NULL, '45', '2025-01-01 00:00:00.639106', '2449987089223326195', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-14', 'mail', NULL, 'body of shelved-14', NULL, '0', NULL, '46', '2025-01-01 00:00:00.640435', '1368505722236617663', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-15', 'mail', NULL, 'body of shelved-15', NULL, '0', NULL, '47', '2025-01-01 00:00:00.641470', '214926353391926', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-16', 'mail', NULL, 'body of shelved-16', NULL, '0', NULL, '48', '2025-01-01 00:00:00.642771', '1203237828095420393', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-17', 'mail', NULL, 'body of shelved-17', NULL, '0', NULL, '49', '2025-01-01 00:00:00.643826', '3163348945247249259', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-18', 'mail', NULL, 'body of shelved-18', NULL, '0', NULL, '50', '2025-01-01 00:00:00.645830', '626080218352987608', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-19', 'mail', NULL, 'body of shelved-19', NULL, '0', NULL, '51', '2025-01-01 00:00:00.646616', '1125612663562434613', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-2', 'mail', NULL, 'body of shelved-2', NULL, '0', NULL, '34', '2025-01-01 00:00:00.629672', '1287228355455386130', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-3', 'mail', NULL, 'body of shelved-3', NULL, '0', NULL, '35', '2025-01-01 00:00:00.630445', '2689525395836788168', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-4', 'mail', NULL, 'body of shelved-4', NULL, '0', NULL, '36', '2025-01-01 00:00:00.631315', '291776857865582236', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-5', 'mail', NULL, 'body of shelved-5', NULL, '0', NULL, '37', '2025-01-01 00:00:00.632071', '2881289874526522144', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-6', 'mail', NULL, 'body of shelved-6', NULL, '0', NULL, '38', '2025-01-01 00:00:00.632968', '3537358297824160438', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-7', 'mail', NULL, 'body of shelved-7', NULL, '0', NULL, '39', '2025-01-01 00:00:00.633883', '3158118224882474588', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-8', 'mail', NULL, 'body of shelved-8', NULL, '0', NULL, '40', '2025-01-01 00:00:00.634753', '473699115571030858', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-9', 'mail', NULL, 'body of shelved-9', NULL, '0', NULL, '41', '2025-01-01 00:00:00.635495', '1728736422574724656', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('skipped', 'orders', 'freed', 'body of skipped', NULL, '0', NULL, '9', '2025-01-01 00:00:00.603514', '3514530631038379216', '0', '0', '1', '1', '1', '0', '0', '2025-01-01 00:00:00.701955', 'too large', 'permanent', '1', NULL, NULL),
('suspect', 'orders', 'crash', 'body of suspect', NULL, '0', NULL, '4', '2025-01-01 00:00:00.599843', '1217339983391607780', '0', '0', '2', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO inbox_claims (slot, token, taken_at, lease_until, freed, seqs, ready_from, committed_below) VALUES
('3016568768890899598', '4505634254271109267', '2025-01-01 00:00:00.733900', '2025-01-01 00:01:00.733900', '0', '52,53', NULL, NULL);

REPLACE INTO inbox_settings (setting, name, value) VALUES
('format', 'kind', 'inbox'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'mail', NULL);
