// Package postgres keeps an outbox or an inbox in PostgreSQL 15 or later.
//
// A service enqueues in a pgx transaction with [Producer.Enqueue], in a
// database/sql one (sqlc, sqlx, GORM) with [Producer.EnqueueSQL], or in a
// [pgx.Batch] with [Producer.Queue]. A [Producer] needs no pool. A [Store] is a
// Producer with a pool, so it can also be migrated and drained by a relay. An
// [Inbox] is the receiving side. The guide is docs/postgres.md.
//
// # Connection strings
//
// [Connect] takes a postgres:// URL, libpq's "host=… dbname=…", and the URLs of JDBC and ORMs.
//
//   - libpq's parameters work as in libpq; tcp_user_timeout only on Linux.
//   - What pgx cannot honour is refused: gssencmode=require, sslcrl, sslcrldir, sslkeylogfile,
//     requirepeer, oauth_*, Prisma's sslidentity and JDBC's socket factories.
//   - ssl=true and sslaccept=strict mean sslmode=verify-full, and sslmode=no-verify means require.
//     Beside Prisma's parameters, sslcert with no sslkey is the authority's certificate.
//   - schema and currentSchema set the search_path, or the binary's --schema. currentSchema is
//     in lower case unless it is quoted, and a list in it is always the search_path.
//   - Parameters that tune other clients, such as pgbouncer and connection_limit, are ignored.
//   - Any other is one of pgx's, such as pool_max_conns, or else a setting of the session.
//
// # Server settings
//
// The store sets what it needs for each of its own transactions, so the defaults of a server,
// database, role or URL do not matter, and the pool's other users are not affected.
//
//   - A claim waits for the disk and any synchronous standby, and so makes the producers' commits
//     durable too. Acks, failures and Receive also wait for both. Renewing a lease, giving messages
//     back and setting them aside wait only for the disk, and a relay's record for neither.
//   - The store works at READ COMMITTED. An inbox's handler runs at the database's default.
//   - Text is kept as UTF-8 bytes, so a LATIN1 database holds any message. An EUC database holds
//     only its own characters.
//   - Row-level security that would hide rows is an error with a remedy.
//   - Check and the relay's log warn of fsync=off, an unlogged table and a disabled trigger.
//
// A starting relay stops if its role lacks a privilege. It waits if the server is a standby, if
// default_transaction_read_only is on, or if no synchronous standby confirms a commit within three
// seconds, since a failover passes through those. The status command names the first two, but cannot
// see that setting on a relay's own role or URL, nor the server's if its own role or URL sets it too.
//
// When the pool keeps the store waiting for a second, the store drops the idle connections that
// do not answer, and dials its own in place of each dial that hangs.
//
// A claim can commit although its reply is lost. The store gives such a claim back, so it counts
// as no attempt, and until the database confirms that, other claims fail with the cause. If the
// process ends or the lease is freed first, the messages keep one unreported attempt, which makes
// no suspect. If the COMMIT itself was lost, the rows stay locked until the server notices the dead
// connection; lower tcp_keepalives_idle on the server to shorten that wait.
//
// # Wake-ups
//
// A deferred trigger sends NOTIFY at commit. A notifying commit holds a cluster-wide lock until it
// is on disk, so only one producer at a time notifies, and a woken relay looks again shortly for
// the others' messages, unless its claim showed that no earlier writer was still at work. Stores on
// one pool share one listening connection, which is checked every
// ten seconds. Behind a transaction-mode pooler, set [Config.ListenPool].
//
// # Cancelling
//
// The function outbox_cancel goes by the server's clock at that moment, and locks only the messages
// that it cancels, each in a subtransaction. At REPEATABLE READ and SERIALIZABLE it reports on the
// transaction's snapshot: a message that was enqueued since is not_found, and one that another
// transaction has taken causes a serialization failure.
//
// # Privileges
//
// Only outbox_cancel and outbox_durable run with their owner's rights. The migration that creates
// outbox_cancel grants it to the roles that then have INSERT, unless the outbox has row-level
// security. If you give the table to another owner, give it the function too.
//
// Migrate lets every role read outbox_copied, outbox_subscriptions and the sequence of seq, set
// outbox_commit_barrier and use outbox_repairs. Each Migrate by the owner also passes the outbox's grants on, and revokes
// none. On a queue, relays get INSERT in place of producers. On outbox_relays, a role with SELECT on
// the whole outbox may read, and one with INSERT on outbox_claims may write. If the outbox has
// row-level security, so have those tables, with no policy.
//
// When a call has several messages and a conflicting ID commits while it runs, Enqueue deletes the
// others again. Without DELETE, that fails the transaction in place of returning ErrIDConflict.
//
// # Many outboxes
//
// On a shared pool, one outbox's claims and acks hold at most four connections, or a third of the
// pool if that is more. Among more than 32 outboxes, only the busy ones prepare their statements.
// Each connection caches the catalog entries of the tables that it has used, so hundreds of schemas
// cost the server tens of MiB for each connection.
//
// With a database for each tenant, [NewServer] keeps the pools within one limit. The binary's limit
// is 32, or twice pool_max_conns if that is more. At the limit, the least recently used pool gives up
// its idle connections. Half of the connections may listen. Outboxes in further databases poll by
// turns, mostly on new connections: each about once a second for a minute after its last message, and
// otherwise about 16 a second in all. To have all listen, raise pool_max_conns to the number of
// databases. The binary lists them from the database "postgres", and passes over those that its role
// may not connect to. A relay's connections keep DROP DATABASE waiting, so add WITH (FORCE).
//
// # Stored format
//
// This is version 2. Relays and producers that know only version 1 work on it, though such relays
// claim nothing while there is a subscription. The migration from version 1 locks the table for a
// moment, and waits up to a minute for a transaction that is using it, such as a pg_dump. The SQL is
// in the folder migrations. For a table named outbox, the objects are:
//
//   - outbox: one row for each message.
//   - outbox_claims: each open claim's token and lease, and its rows by ID and by address. A row with
//     no IDs reserves, for a minute, the token of a claim that was given back after a lost reply.
//   - outbox_paused: the paused topics.
//   - outbox_format: the kind (outbox, queue or inbox), the version, and the oldest compatible version.
//   - outbox_subscriptions: each subscription's name and topic pattern. While it has a row, the trigger
//     function outbox_subscribed refuses every claim that does not copy.
//   - outbox_to_NAME: a subscription's queue, with the same columns and side tables but outbox_relays.
//     An ack inserts the copies and removes the originals in one transaction.
//   - outbox_relays: each relay's id, the time saved_at, and its JSON as bytes in record.
//   - outbox_copied: a row from when messages are copied in until Migrate has run. Migrate then advances
//     the sequence and frees messages whose claims were not copied. If producers wrote first, it
//     renumbers the messages by created_at, which relies on the two servers' clocks.
//   - outbox_commit_barrier: a sequence. Setting it makes a commit wait for the disk and the standby.
//   - outbox_repairs: a sequence. Each retry, replay or mended copy draws a number, which ends
//     every relay's floor.
//   - outbox_enqueue, outbox_cancel: the functions for producers. They use the table in their own
//     schema, so run Migrate again after renaming it. The domains outbox_as_* rank the overloads.
//   - outbox_guard, outbox_admit, outbox_durable, outbox_notify: the trigger functions for limits, for the
//     store's columns and copied rows, for durable duplicates, and for wake-ups.
//   - outbox_encode, outbox_utf8: in a database that is not UTF-8, they undo the conversion of text.
//   - inbox_purge: an inbox's trigger, by which one in 16 seen IDs deletes up to 64 that have expired.
//     Under SERIALIZABLE, one in 256 deletes 1,024.
//
// Producers write id, topic, payload, ordering_key, headers, priority and deliver_after. The other
// columns belong to the store:
//
//   - seq, created_at: the order and time of writing.
//   - claim, claimed_at: the owner's token or null, and when the message was last claimed.
//   - started, finished, failed, replays: the counters.
//   - cleared: the part of started - finished that no longer makes the message a suspect.
//   - interrupted: a claim on the message has expired.
//   - retry_at, last_error: from the latest failure.
//   - reason, frees_key: why the message was abandoned, and whether its key moves on.
//   - published_at, expires_at: set while the message is retained.
//   - state: new (from a plain insert; ready unless it has a deliver_after), ready, waiting (for its
//     retry_at or deliver_after), parked (behind a blocked message on its key), shelved (its topic was
//     paused or skipped), abandoned or published.
//
// # Claims
//
// A claim is one round trip. It locks a window of ready messages with SKIP LOCKED, and takes those
// that have nothing before them on their keys except others in the window. It commits before payloads
// are read, so a frozen relay holds no lock. It changes no indexed column, and pages are left partly
// empty for its row versions. Plans are pinned to indexes, since an outbox's statistics are often wrong.
//
// Under light traffic a shorter statement is tried first, and its transaction also stores the acks of
// the messages before. It gives way to the usual claim if more than 32 messages or 16 KiB are ready, if
// one of them has to wait, or if anything is paused, parked, shelved or has come due.
//
// Waiting, parked and shelved messages are not in the index that a claim reads, so they do not slow it.
// Order never depends on these states. A claim first reads past messages that cannot go. Idle claims
// and RecoverStuck then park or shelve them in steps, and until that is done, a claim from the front
// takes time in proportion to them. Parked messages come back as their key moves. Shelved ones are
// claimed where they are, in an order that is approximate among topics of very uneven age.
//
// Behind a backlog, claims begin at a bookmark for up to two seconds, so a message that another
// process makes ready ahead of the bookmark can wait that long. A topic that another process shelved
// is found by the next claim if nothing was shelved before, and otherwise by RecoverStuck, which
// lists 5,000 topics in each call.
//
// # Old snapshots
//
// While a session or a replica holds an old snapshot, PostgreSQL keeps every delivered row in the
// indexes. Once 2,000 lie at the front, the store finds a floor in the background, and claims begin
// there. The floor never passes a number that an open transaction has drawn, so a producer's
// transaction that stays open holds it back. It lists up to 1,000 messages and 1,000 keys that wait
// below it; with more, claims slow down again as dead rows pile up. Claims also still step over every retry
// and scheduled message that has come due since the snapshot began.
//
// A retry or replay ends the floor at once, and claims are slow for the seconds that it takes to find
// another. The first release's commands do not do this, so what they put back in line can be overtaken.
// A message that another relay makes ready below the floor and then leaves is found by a walk over all
// the dead rows, which takes at most a thirtieth of the time.
package postgres
