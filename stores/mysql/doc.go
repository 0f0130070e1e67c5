// Package mysql keeps an outbox or an inbox in MySQL 8.0 or MariaDB 10.11, or later, on
// database/sql and github.com/go-sql-driver/mysql.
//
// A service enqueues in its own transaction with [Producer.Enqueue]. A [Store] is a Producer
// with a pool, so it can also be migrated and drained by a relay. An [Inbox] is the receiving
// side. The guide is docs/mysql.md.
//
// # Connection strings
//
// [Connect] makes a pool from a URL, and any other *sql.DB on the driver works too. Its pool gives
// up a dial after three seconds, and drops a connection whose server has turned read-only. The names
// of these parameters may be in any case, with dashes, underscores or neither:
//
//   - ssl-mode is DISABLED, PREFERRED (the default), REQUIRED, VERIFY_CA or VERIFY_IDENTITY.
//     If several parameters ask for a mode, the strictest counts.
//   - ssl-ca is the authority's certificate, and makes the mode at least VERIFY_CA. ssl-cert and
//     ssl-key are the client's. As in Prisma, sslcert with no key is the authority's.
//   - VERIFY_IDENTITY is also meant by sslaccept=strict, ssl=true, tls=true, ssl_verify_identity,
//     ssl={"rejectUnauthorized":true}, useSSL=true in jdbc:mariadb:, and ssl_ca in mysql+pymysql:.
//   - VERIFY_CA is also meant by ssl_verify_cert and verifyServerCertificate.
//   - REQUIRED is also meant by sslaccept=accept_invalid_certs, tls=skip-verify and useSSL=true.
//   - tls-version and enabledTLSProtocols choose between TLSv1.2 and TLSv1.3.
//   - socket and unix_socket give the path of a Unix socket, in place of the host.
//   - What the driver cannot honour is refused: sslidentity, ssl-cipher, ssl-crl and Java's key stores.
//   - Parameters that tune other clients, such as connection_limit and serverTimezone, are ignored.
//   - Any other is one of the driver's, or else a session variable.
//
// # Server settings
//
// The store sets what it needs while it has a connection, and then restores it. So no result depends
// on sql_mode, character sets, collations, time zones, autocommit, the isolation level,
// sql_select_limit or innodb_snapshot_isolation, nor on the driver's parseTime, loc, clientFoundRows
// or interpolateParams. max_allowed_packet may be as low as 1 MiB.
//
// A starting relay stops if a table is not InnoDB, a privilege is missing, or binlog_format is
// STATEMENT. It waits if the server is read-only, or if no semi-synchronous replica confirms a commit
// within three seconds. While commits wait, the status command sees no relay. A relay warns if:
//
//   - innodb_flush_log_at_trx_commit is 0 or 2, or there is a binary log and sync_binlog is not 1;
//   - semi-synchronous replication has timed out, or waits AFTER_COMMIT, which is MariaDB's default;
//   - the server is a Galera node.
//
// A claim whose commit gets no answer is released, and counts as no attempt. The server ends a frozen
// relay's transaction after five seconds, and a frozen handler's two seconds after its timeout.
//
// # Locks
//
// A relay locks only committed messages, by primary key, and never waits for one. So it takes no gap
// lock, and cannot deadlock with a producer. A producer locks only the IDs that it names:
//
//   - Enqueueing a new ID holds up another producer of that ID.
//   - Enqueue or MarkSeen of a stored ID holds up that message and its key. If the message is in
//     flight, the relay stores the rest of its batch and waits.
//   - Cancel holds the messages that it cancels, a producer of an ID that it did not find, and a
//     message that became too late after the transaction's snapshot. Under SERIALIZABLE it holds
//     every message that is too late, and the gap around an ID that it did not find.
//
// Enqueue, Cancel and MarkSeen first send SET TRANSACTION READ WRITE, which only an open transaction
// refuses. A trace of your queries therefore shows error 1568 before each. An inbox's handler that
// hides a deadlock's error has its message abandoned, since its later writes committed without the mark.
//
// After a duplicate, a producer writes a row and deletes it, so that its commit waits for a
// semi-synchronous replica. Without DELETE, that leaves a row named outbox.sync-…, which a relay purges.
//
// # Wake-ups
//
// Stores on one *sql.DB share one poll, and an idle relay makes about five small queries a second.
// Beyond 50 tables the quiet ones take turns, so each of 500 is polled every 2.5 s. A receive, a copy
// or a repair on the same pool wakes its relay at once. The tenants that one pattern finds share a
// pool, even across databases, and are recognised by the comment that the migration gives their tables.
//
// # Stored format
//
// This is version 1. [Migrations] returns its SQL. An outbox named "outbox" has these tables:
//
//   - outbox has a row for each message.
//   - outbox_claims has a row for each open claim, with its token, its lease and its messages' seqs.
//     Under an old snapshot, slot 0 holds the seq at which claims begin to read.
//   - outbox_settings has the kind and version of the format, the paused topics and the subscriptions.
//   - outbox_relays has each relay's record. A relay with no grant on it still delivers.
//   - outbox_to_NAME, with its own _claims and _settings, is a subscription's queue. Only with
//     subscriptions does a relay need INSERT on outbox, and a migrator UPDATE, DELETE and DROP.
//
// Producers write id, topic, payload, ordering_key, headers, priority and deliver_after. The table
// refuses a value that is too long or out of range in any sql_mode. The other columns are the store's:
//
//   - seq and created_at are the order and the time of writing.
//   - claim is the owner's token or 0. revision changes with each claim, failure and repair.
//   - started, finished, failed, cleared and replays are the counters.
//   - retry_at, last_error, reason and frees_key come from the latest failure.
//   - published_at and expires_at are set while the message is retained.
//   - placed is the lane that a relay moved the message to, or 0.
//   - size, line, lane, shelf and turn are generated. line is the key while later messages must wait
//     for this one. The last three begin the index that claims read.
//
// The lanes are 0 waiting for its due time, 1 ready, 2 doubted (an attempt never reported back),
// 3 shelved (its topic was paused or skipped), 4 parked (behind a blocked message on its key),
// 5 abandoned and 6 published. Order on a key never depends on a lane. Claims read past messages
// that cannot be sent, and RecoverStuck shelves or parks those once there are a hundred. Across
// shelved topics, older messages go in earlier claims, but are in no order within a claim.
package mysql
