// Package mysql keeps an outbox or an inbox in MySQL 8.0 or MariaDB 10.11, or later, on
// database/sql and github.com/go-sql-driver/mysql.
//
// [Connect] makes a pool from a mysql:// URL, and any other *sql.DB on that driver works
// too. A service enqueues in its own transaction with [Producer.Enqueue]. A [Store] is a
// Producer that has the pool, and so can be migrated and drained by a relay. An [Inbox] is
// the receiving side.
//
// A relay locks only committed rows, by their primary keys, and never waits for one. So it
// takes no gap lock, and cannot be part of a deadlock with a producer.
package mysql
