// Package postgres keeps an outbox in PostgreSQL 15 or later.
//
// A service enqueues in a pgx transaction with [Producer.Enqueue], in a
// database/sql one (sqlc, sqlx, GORM) with [Producer.EnqueueSQL], or in a
// [pgx.Batch] with [Producer.Queue]. A [Producer] needs no pool. A [Store] is a
// Producer that has one, and so can be migrated and drained by a relay.
//
// An [Inbox] is the same machine on the receiving side.
//
// Everything works through a transaction-mode pooler such as PgBouncer, except
// wake-ups, which need [Config.ListenPool]. If the pooler does not support
// prepared statements, add default_query_exec_mode=exec to the pool's URL.
package postgres
