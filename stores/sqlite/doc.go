// Package sqlite keeps an outbox or an inbox in a SQLite file, with no server and no cgo.
//
// [Open] opens a database with the settings that an outbox needs. A service
// keeps its own tables in the same file, and enqueues in a database/sql
// transaction with [Producer.Enqueue]. A [Store] is a Producer that has the
// database, and so can be migrated and drained by a relay. An [Inbox] is the
// receiving side, whose handlers run one at a time. [FindTables] lists the
// outboxes of a database that has one for each tenant.
//
// Any number of processes on one machine may share the file. SQLite has one
// writer at a time, so an open write transaction makes every relay wait. A relay
// in turn writes in short steps, rests between them, and takes no write lock
// while it is idle.
package sqlite
