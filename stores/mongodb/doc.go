// Package mongodb keeps an outbox or an inbox in MongoDB 7.0 or later, on a replica
// set or as an unsharded collection of a sharded cluster.
//
// A service enqueues in a session's transaction with [Producer.Enqueue], and takes a
// scheduled message back with [Producer.Cancel]. A [Producer] needs only that session.
// A [Store] is a Producer that has a database, and so can be migrated and drained by a relay.
//
// An [Inbox] is the receiving side: [Inbox.Handler] processes each message in a
// transaction that also marks it done. Both work with [evtoutbox.Admin].
//
// The store sets its own read preference and concerns. Whatever the client's
// are, it hands out no message that a failover could roll back.
package mongodb
