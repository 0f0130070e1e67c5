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

CREATE TABLE IF NOT EXISTS `inbox_settings` (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings';

INSERT IGNORE INTO `inbox_settings` VALUES ('format', 'kind', 'inbox'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1');

REPLACE INTO inbox (id, topic, ordering_key, payload, headers, priority, deliver_after, seq, created_at, revision, claim, placed, started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at) VALUES
('abandoned', 'orders', 'held', 'body of abandoned', NULL, '0', NULL, '11', '2024-12-31 23:59:59.139749', '4029426157479504072', '0', '0', '1', '1', '1', '0', '0', '2024-12-31 23:59:59.986299', 0x6974277320C2AB62726F6B656EC2BB, 'exhausted', '0', NULL, NULL),
('behind-claim', 'orders', 'open', 'body of behind-claim', NULL, '9', NULL, '54', '2024-12-31 23:59:59.535962', '3314128424265830877', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-retry', 'orders', 'retry', 'body of behind-retry', NULL, '0', NULL, '7', '2024-12-31 23:59:59.092135', '537334119973835708', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-skipped', 'orders', 'freed', 'body of behind-skipped', NULL, '0', NULL, '10', '2024-12-31 23:59:59.125603', '2498644180944844104', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('behind-suspect', 'orders', 'crash', 'body of behind-suspect', NULL, '0', NULL, '5', '2024-12-31 23:59:59.079488', '3453162593024051368', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-0', 'orders', 'open', 'body of claimed-0', NULL, '0', NULL, '52', '2024-12-31 23:59:59.502235', '1981594221597255752', '3968122449486838072', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('claimed-1', 'orders', 'open', 'body of claimed-1', NULL, '0', NULL, '53', '2024-12-31 23:59:59.516784', '3045295174424569638', '3968122449486838072', '0', '1', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('come-due', 'orders', 'held', 'body of come-due', NULL, '0', '2020-01-02 03:04:05.006000', '56', '2024-12-31 23:59:59.565354', '4532877294657936866', '0', '1', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('empty', 'orders', NULL, '', NULL, '0', NULL, '57', '2024-12-31 23:59:59.574911', '257368637265832817', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('expired', 'orders', NULL, 'body of expired', NULL, '0', NULL, '2', '2024-12-31 23:59:59.058381', '1428093662463621444', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.222001', '2025-01-01 00:00:00.223001'),
('foreign-due', 'orders', 'other', 'body of foreign-due', NULL, '0', NULL, '59', '2025-01-01 00:00:00.155412', '1622151607797478344', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('foreign-later', 'orders', 'other', 'body of foreign-later', NULL, '0', '2200-01-01 00:00:00.000000', '60', '2025-01-01 00:00:00.165047', '564918405307405575', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('full', 'orders', 0x636CC3A9, 0x00FF275C0A, 0x7B22436F6E74656E742D54797065223A22696D6167652F706E67222C22612E62223A225C22C3A95C22205C5C227D, '-7', NULL, '58', '2024-12-31 23:59:59.608573', '1863340451259387781', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-0', 'orders', 'held', 'body of parked-0', NULL, '0', NULL, '12', '2024-12-31 23:59:59.147068', '3706414899772605885', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-1', 'orders', 'held', 'body of parked-1', NULL, '1', NULL, '13', '2024-12-31 23:59:59.157611', '176251423059683585', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-10', 'orders', 'held', 'body of parked-10', NULL, '0', NULL, '22', '2024-12-31 23:59:59.210507', '4586438726633751286', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-11', 'orders', 'held', 'body of parked-11', NULL, '1', NULL, '23', '2024-12-31 23:59:59.217469', '402463933322445229', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-12', 'orders', 'held', 'body of parked-12', NULL, '0', NULL, '24', '2024-12-31 23:59:59.227069', '2100563728949084358', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-13', 'orders', 'held', 'body of parked-13', NULL, '1', NULL, '25', '2024-12-31 23:59:59.237193', '3584129784869766361', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-14', 'orders', 'held', 'body of parked-14', NULL, '0', NULL, '26', '2024-12-31 23:59:59.244438', '2176980511239785485', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-15', 'orders', 'held', 'body of parked-15', NULL, '1', NULL, '27', '2024-12-31 23:59:59.254510', '530943794996718101', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-16', 'orders', 'held', 'body of parked-16', NULL, '0', NULL, '28', '2024-12-31 23:59:59.268185', '677756819227225022', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-17', 'orders', 'held', 'body of parked-17', NULL, '1', NULL, '29', '2024-12-31 23:59:59.280876', '1975774384322515381', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-18', 'orders', 'held', 'body of parked-18', NULL, '0', NULL, '30', '2024-12-31 23:59:59.288460', '1328381480998771537', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-19', 'orders', 'held', 'body of parked-19', NULL, '1', NULL, '31', '2024-12-31 23:59:59.297442', '3361693744249587107', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-2', 'orders', 'held', 'body of parked-2', NULL, '0', NULL, '14', '2024-12-31 23:59:59.161092', '4398237553003684662', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-3', 'orders', 'held', 'body of parked-3', NULL, '1', NULL, '15', '2024-12-31 23:59:59.166485', '2372737568759724580', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-4', 'orders', 'held', 'body of parked-4', NULL, '0', NULL, '16', '2024-12-31 23:59:59.174501', '2047605365314952525', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-5', 'orders', 'held', 'body of parked-5', NULL, '1', NULL, '17', '2024-12-31 23:59:59.181925', '2131551644816451594', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-6', 'orders', 'held', 'body of parked-6', NULL, '0', NULL, '18', '2024-12-31 23:59:59.189037', '179839672504106594', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-7', 'orders', 'held', 'body of parked-7', NULL, '1', NULL, '19', '2024-12-31 23:59:59.196447', '2205910570449808947', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-8', 'orders', 'held', 'body of parked-8', NULL, '0', NULL, '20', '2024-12-31 23:59:59.203073', '457171942040012661', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('parked-9', 'orders', 'held', 'body of parked-9', NULL, '1', NULL, '21', '2024-12-31 23:59:59.207633', '2276648700970525898', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('replayed', 'orders', NULL, 'body of replayed', NULL, '0', NULL, '3', '2024-12-31 23:59:59.066236', '611077268748655428', '0', '0', '0', '0', '0', '0', '1', NULL, NULL, NULL, '0', NULL, NULL),
('retained', 'orders', NULL, 'body of retained', NULL, '0', NULL, '1', '2024-12-31 23:59:59.049188', '632702961312955695', '0', '0', '1', '1', '0', '0', '0', NULL, NULL, NULL, '0', '2024-12-31 23:59:59.758422', '2124-12-07 23:59:59.758422'),
('retry-due', 'orders', NULL, 'body of retry-due', NULL, '0', NULL, '8', '2024-12-31 23:59:59.100932', '705792530698856074', '0', '0', '1', '1', '0', '0', '0', '2025-01-01 00:00:00.117393', 'broker down', NULL, '0', NULL, NULL),
('retrying', 'orders', 'retry', 'body of retrying', NULL, '0', NULL, '6', '2024-12-31 23:59:59.087844', '609214423976887880', '0', '0', '1', '1', '1', '0', '0', '2124-12-07 23:59:59.891370', 'timed out', NULL, '0', NULL, NULL),
('scheduled', 'orders', 'held', 'body of scheduled', NULL, '0', '2200-01-02 03:04:05.006000', '55', '2024-12-31 23:59:59.554481', '3399208354681332031', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('seen', 'outbox.seen', NULL, '', NULL, '0', NULL, '64', '2025-01-01 00:00:00.195976', '0', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', '2025-01-01 00:00:00.195976', '2124-12-08 00:00:00.195976'),
('set-aside-311b26b11b0ff63e0fd3fd2eb77b2eec', 'refunds', NULL, 'another', NULL, '0', NULL, '63', '2025-01-01 00:00:00.188037', '3695852118039702627', '0', '0', '0', '0', '0', '0', '0', NULL, 'arrived with the ID "full": message ID conflict: it already names a message with another topic or key', 'invalid', '0', NULL, NULL),
('shelved-0', 'mail', NULL, 'body of shelved-0', NULL, '0', NULL, '32', '2024-12-31 23:59:59.303867', '3851035150704602299', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-1', 'mail', NULL, 'body of shelved-1', NULL, '0', NULL, '33', '2024-12-31 23:59:59.312799', '3557409071830886821', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-10', 'mail', NULL, 'body of shelved-10', NULL, '0', NULL, '42', '2024-12-31 23:59:59.423431', '3833050886823503912', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-11', 'mail', NULL, 'body of shelved-11', NULL, '0', NULL, '43', '2024-12-31 23:59:59.437524', '601218187609454765', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-12', 'mail', NULL, 'body of shelved-12', NULL, '0', NULL, '44', '2024-12-31 23:59:59.446270', '836067251712439040', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-13', 'mail', NULL, 'body of shelved-13', NULL, '0', NULL, '45', '2024-12-31 23:59:59.454027', '3533585670824425135', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-14', 'mail', NULL, 'body of shelved-14', NULL, '0', NULL, '46', '2024-12-31 23:59:59.459876', '954407668124716916', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-15', 'mail', NULL, 'body of shelved-15', NULL, '0', NULL, '47', '2024-12-31 23:59:59.462560', '2444335911999882448', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-16', 'mail', NULL, 'body of shelved-16', NULL, '0', NULL, '48', '2024-12-31 23:59:59.471766', '3202542348444387848', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-17', 'mail', NULL, 'body of shelved-17', NULL, '0', NULL, '49', '2024-12-31 23:59:59.477756', '574873877063666609', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-18', 'mail', NULL, 'body of shelved-18', NULL, '0', NULL, '50', '2024-12-31 23:59:59.482751', '1625470350230599646', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-19', 'mail', NULL, 'body of shelved-19', NULL, '0', NULL, '51', '2024-12-31 23:59:59.490013', '4319101539039296501', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-2', 'mail', NULL, 'body of shelved-2', NULL, '0', NULL, '34', '2024-12-31 23:59:59.326167', '1368400227677457487', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-3', 'mail', NULL, 'body of shelved-3', NULL, '0', NULL, '35', '2024-12-31 23:59:59.337645', '1110983875730860603', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-4', 'mail', NULL, 'body of shelved-4', NULL, '0', NULL, '36', '2024-12-31 23:59:59.349418', '3722864505590992707', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-5', 'mail', NULL, 'body of shelved-5', NULL, '0', NULL, '37', '2024-12-31 23:59:59.359519', '629423027447607942', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-6', 'mail', NULL, 'body of shelved-6', NULL, '0', NULL, '38', '2024-12-31 23:59:59.367801', '2248989600785562007', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-7', 'mail', NULL, 'body of shelved-7', NULL, '0', NULL, '39', '2024-12-31 23:59:59.381472', '2503679251234605936', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-8', 'mail', NULL, 'body of shelved-8', NULL, '0', NULL, '40', '2024-12-31 23:59:59.396919', '2623944619935618405', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('shelved-9', 'mail', NULL, 'body of shelved-9', NULL, '0', NULL, '41', '2024-12-31 23:59:59.411226', '2611440475249883160', '0', '0', '0', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL),
('skipped', 'orders', 'freed', 'body of skipped', NULL, '0', NULL, '9', '2024-12-31 23:59:59.112728', '1553404972931147856', '0', '0', '1', '1', '1', '0', '0', '2024-12-31 23:59:59.932608', 'too large', 'permanent', '1', NULL, NULL),
('suspect', 'orders', 'crash', 'body of suspect', NULL, '0', NULL, '4', '2024-12-31 23:59:59.072230', '857218106368698760', '0', '0', '2', '0', '0', '0', '0', NULL, NULL, NULL, '0', NULL, NULL);

REPLACE INTO inbox_claims (token, taken_at, lease_until, freed, seqs) VALUES
('3968122449486838072', '2025-01-01 00:00:00.147713', '2025-01-01 00:01:00.147713', '0', '52,53');

REPLACE INTO inbox_settings (setting, name, value) VALUES
('format', 'kind', 'inbox'),
('format', 'oldest_compatible', '1'),
('format', 'version', '1'),
('paused', 'mail', NULL);
