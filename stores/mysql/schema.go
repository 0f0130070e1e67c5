package mysql

import (
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/storekit"
)

const formatVersion = 1

// A lane is a part of the index "lanes". A claimed message stays in its lane, so that a
// claim changes no index. Order never depends on a lane.
const (
	laneWaiting   = "0" // Ordered by due time. A claim moves it on when it is due.
	laneReady     = "1" // Ordered by priority and age, as are the next three.
	laneDoubted   = "2" // An attempt never reported back, so it may be a suspect.
	laneShelved   = "3" // Claims skipped its topic. Grouped by topic.
	laneParked    = "4" // It was behind a blocked message. Grouped by key.
	laneAbandoned = "5"
	lanePublished = "6" // Ordered by expiry.

	notPlaced = "0" // In the column placed, which otherwise has a lane.
)

// The ID is the primary key, because InnoDB checks any other unique index with gap locks,
// so one producer's duplicate would block other producers.
//
// Text is binary, so that no collation applies. Each column is a byte longer than its limit,
// so that a value that a lax sql_mode truncates still fails its check. LEFT(topic, 0) stands for
// the empty binary literal, which MySQL 8.0 cannot store in a generated column.
var schemaV1 = []string{`CREATE TABLE IF NOT EXISTS {rows} (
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

    CONSTRAINT {check id} CHECK (LENGTH(id) BETWEEN 1 AND {longest ID}),
    CONSTRAINT {check topic} CHECK (LENGTH(topic) BETWEEN 1 AND 255),
    CONSTRAINT {check ordering_key} CHECK (LENGTH(ordering_key) <= 255),
    CONSTRAINT {check payload} CHECK (payload IS NOT NULL AND LENGTH(payload) <= 8388608),
    CONSTRAINT {check headers} CHECK (LENGTH(headers) <= 262144),
    CONSTRAINT {check priority} CHECK (priority BETWEEN -32768 AND 32767),
    CONSTRAINT {check deliver_after} CHECK (deliver_after IS NULL OR TO_DAYS(deliver_after) IS NOT NULL)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'evtoutbox {kind}'`,

	// One row for each open claim. A relay uses its slots again, so that an old snapshot cannot fill
	// the table with deleted rows. Slot 0 is no claim: it is the floor, which has the last two columns.
	`CREATE TABLE IF NOT EXISTS {claims} (
    slot            BIGINT NOT NULL PRIMARY KEY,
    token           BIGINT NOT NULL,
    taken_at        DATETIME(6) NOT NULL,
    lease_until     DATETIME(6) NOT NULL,
    freed           TINYINT NOT NULL DEFAULT 0,
    seqs            BLOB NOT NULL,
    ready_from      BIGINT,
    committed_below BIGINT
) ENGINE = InnoDB COMMENT = 'evtoutbox claims'`,

	relaysSchema,

	`CREATE TABLE IF NOT EXISTS {settings} (
    setting VARBINARY(16) NOT NULL,
    name    VARBINARY(255) NOT NULL,
    value   VARBINARY(255),
    PRIMARY KEY (setting, name)
) ENGINE = InnoDB COMMENT = 'evtoutbox settings'`,

	// DDL commits by itself, so each step can be repeated and the version comes last.
	`INSERT IGNORE INTO {settings} VALUES ('format', 'kind', '{kind}'), ('format', 'version', '1'), ('format', 'oldest_compatible', '1')`,
}

const relaysSchema = `CREATE TABLE IF NOT EXISTS {relays} (
    id       VARBINARY(64) NOT NULL PRIMARY KEY,
    saved_at DATETIME(6) NOT NULL,
    record   MEDIUMBLOB NOT NULL
) ENGINE = InnoDB COMMENT = 'evtoutbox relays'`

func (n names) schema() []string {
	statements, longest := slices.Clone(schemaV1), "255"
	if n.kind == storekit.KindQueue {
		statements, longest = slices.DeleteFunc(statements, func(statement string) bool { return statement == relaysSchema }), "277"
	}
	pairs := []string{
		"{rows}", n.rows, "{claims}", n.claims, "{relays}", n.quoted(relaysSuffix), "{settings}", n.settings, "{kind}", n.kind, "{longest ID}", longest,
	}
	for column := range strings.SplitSeq(messageColumns, ", ") {
		pairs = append(pairs, "{check "+column+"}", quote(n.name+"_"+column))
	}
	return each(statements, strings.NewReplacer(pairs...).Replace)
}

func script(statements []string) string { return strings.Join(statements, ";\n\n") + ";\n" }

// Migrations returns the SQL that [Store.Migrate] runs, for your own migration tool: a
// script for each version of the stored format, the oldest first.
func Migrations(cfg Config) ([]string, error) { return migrations(storekit.KindOutbox, cfg) }

// InboxMigrations is [Migrations] for an inbox.
func InboxMigrations(cfg InboxConfig) ([]string, error) {
	return migrations(storekit.KindInbox, cfg.tableConfig())
}

func migrations(kind string, cfg Config) ([]string, error) {
	n, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	return []string{script(n.schema())}, nil
}
