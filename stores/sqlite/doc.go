// Package sqlite keeps an outbox or an inbox in a SQLite file, with no server and no cgo.
//
// [Open] opens a database with the settings that an outbox needs. A service
// keeps its own tables in the same file, and enqueues in a database/sql
// transaction with [Producer.Enqueue]. A [Store] is a Producer with a
// database, so it can also be migrated and drained by a relay. An [Inbox] is the
// receiving side, whose handlers run one at a time. [FindTables] lists the
// outboxes of a database that has one for each tenant. The guide is docs/sqlite.md.
//
// # Sharing one writer
//
// Any number of processes on one machine may share the file. SQLite has one writer at a time, so
// an open write transaction makes every relay wait. A relay holds no lock while it publishes.
// After each write it rests for as long as the write took, up to 200 ms, so that producers get
// their turn. An idle relay takes the write lock only to save its record, so the status command
// sees no relay while another writer keeps the lock.
//
// To measure the drain rate on your disk, and the longest that a producer waits meanwhile:
//
//	go test -run '^$' -bench Drain -benchtime 30000x ./stores/sqlite
//
// # A database that you opened yourself
//
// A rollback journal, deferred transactions and a pool of one connection all work. For its own
// calls the store overrides synchronous, fullfsync, secure_delete and read_uncommitted, and puts
// them back afterwards. So a message is sent only once its transaction is on the disk. It ignores
// temporary and attached tables. Migrate and Check refuse these, with the remedy:
//
//   - no busy timeout, nolock=1, locking_mode EXCLUSIVE or a database in memory, unless the pool
//     has one connection;
//   - journal_mode OFF, or MEMORY on a file;
//   - query_only, or a read-only file;
//   - an encoding other than UTF-8, or a SQLite older than 3.43.
//
// Your own transactions keep your synchronous, which SQLite cannot change once one has begun. With
// NORMAL a power cut can undo your last commits, and with OFF it can corrupt the file.
//
// SQLite sometimes rolls a transaction back by itself, and database/sql does not notice. Enqueue
// finds out by sending a BEGIN that should fail, so a query log shows one refused BEGIN for each call.
//
// # Rows from other programs
//
// An insert needs SQLite's JSON functions. The oldest version tested is 3.40, which refuses them in
// a trigger if trusted_schema is OFF. Triggers refuse a row that breaks a limit or sets one of the
// store's columns, even under INSERT OR IGNORE, and undo only that statement. A null priority is
// refused. SQLite cannot tell whether text is valid UTF-8, so the relay abandons a row whose text is not.
//
// An UPDATE by hand is not checked, but no value stalls a relay. A row that it leaves invalid is
// abandoned. A row that it leaves where no claim looks, as with an unknown state, is put back in
// its place on its key: each RecoverStuck checks 100 rows. Until then, in a table of over 10,000
// rows, a list or count by status may leave it out.
//
// # Handlers
//
// A handler holds the write lock from start to end; see [Inbox.Handler]. Other writers get in during
// rests, which take a fifth of the handlers' time, and fail after waiting ten seconds. Return every
// error that a statement gives. After some, such as a full disk, SQLite has ended the transaction,
// and a further statement commits by itself.
//
// # Erasure
//
// The store overwrites with zeros whatever its writes free, and an erasure then empties the
// write-ahead log. Bytes can still remain:
//
//   - In the log, and the pages that it has yet to replace, if another connection kept a transaction
//     open for the 100 ms that the erasure waited, or if the message had already been deleted. Run
//     PRAGMA wal_checkpoint(TRUNCATE), or close the last connection.
//   - In free space, if a program without secure_delete wrote to the table, and in fragments that
//     SQLite leaves when it moves rows between pages. Run VACUUM, and then that checkpoint.
//   - In backups, and in the disk's own free blocks.
//
// # Restoring and moving
//
// SQLite does not notice a file that is swapped while it is open, and applies the old file's log
// to the new one. So the store checks the file before each call:
//
//   - While the file is missing or half copied, calls fail.
//   - If it was replaced, as by mv, they fail with [evtoutbox.ErrClientUnusable], and the old log is
//     renamed to end in -wal.stale. Close the database and open it again, as the binary does.
//   - If it was overwritten, as by cp, or its log was deleted, they fail with [evtoutbox.ErrSetup].
//     Stop every program, and restore the file with no -wal or -shm file beside it.
//
// This only limits the harm, since your own statements and other programs are not stopped. An
// overwrite is noticed by the first 256 KiB of the file, on Unix and with this package's driver. If
// the log is empty, it counts as a replacement. A producer from [NewProducer] notices only a file
// that is missing or replaced.
//
// To move an outbox between two migrated files, copy whole rows before anything enqueues to the new
// one. For each subscription, subscribe in the new file and copy its queue in the same way.
//
//	INSERT INTO outbox SELECT * FROM old.outbox ORDER BY seq;
//	INSERT INTO outbox_paused SELECT * FROM old.outbox_paused;
//
// # Many tenants
//
// Tables in one file take turns at writing, and share one poll and six connections. Each connection
// parses the whole schema again after a table is added, so migrating hundreds of tables in one file
// takes minutes. On a pool of your own, call SetMaxIdleConns(6).
//
// Tenants in separate files do not wait for each other. An open file takes three descriptors, and up
// to two more for each further connection, so call SetConnMaxIdleTime. With over 25 tables in the
// process, a poll queries only after the file's size or time changes, or every ten seconds. With over
// 25 files, the quiet ones share 1,000 looks a second: among 500, a message after a long silence waits
// up to half a second. The benchmarks IdleFiles and IdleTables in package driver measure the cost.
//
// # Backlogs
//
// A claim may meet many messages that it cannot take: on a paused topic, on a route that is down, or
// behind a blocked key. It reads past them once, with no write lock, and keeps a bookmark in memory.
// Idle claims and RecoverStuck then set them aside, 500 to a transaction. A repair or resume from any
// process drops the bookmarks, at most every two seconds.
//
// Two changes by another process are found only by RecoverStuck:
//
//   - A message that becomes ready behind a bookmark, through another relay, a DELETE by hand, or a
//     repair by a program that knows only format 1. Behind 200,000 messages this can take a minute.
//   - A topic that only the other process skips, and has set aside. Each call lists 2,000 topics.
//
// # Lists and counts
//
// A list or count that leaves out published messages reads only the others, by their indexes. An
// estimate, which the status command and the metrics ask for, also samples the retained messages when
// there are over 100,000. It counts abandoned messages exactly, so it takes time in proportion to them.
// Any other list or count may read the whole table, as may a list among over 50,000 unpublished
// messages. In WAL mode that delays no writer. The benchmark History measures these.
//
// # Stored format
//
// This is version 2, and its SQL is in the folder migrations. For a table named outbox, the objects are:
//
//   - outbox: the messages. seq is the commit order, and times are Unix milliseconds.
//   - outbox_claims: one row for each open claim, with its lease.
//   - outbox_paused: the paused topics.
//   - outbox_format: the kind (outbox, inbox or queue), the version, the oldest compatible version,
//     and a count of repairs and resumes.
//   - outbox_relays: each relay's id, the time saved_at, and its JSON in record.
//   - outbox_guard, outbox_guard_columns, outbox_guard_seq: the triggers that check inserts.
//   - outbox_reset: the trigger that resets the column cleared when a repair resets the counters.
//   - inbox_purge: an inbox's trigger, by which each seen ID deletes up to two that have expired.
//   - outbox_subscriptions, outbox_subscribed: the subscriptions, and the trigger that refuses every
//     claim that does not copy. A claim that copies has a negative token. The first subscription makes
//     both, and removing the last drops the trigger.
//   - outbox_to_NAME: a subscription's queue, with the same side tables but outbox_relays, and no
//     guards. If the name has an underscore, a hash follows it.
//
// Version 1 lacks outbox_relays, the columns repairs and cleared, and every trigger but outbox_guard.
// Programs that know only version 1 can use version 2, though their relays take nothing while there
// is a subscription. On version 1 this release enqueues, receives and lists, but does not deliver.
// The migration rewrites no row.
package sqlite
