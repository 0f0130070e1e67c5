// Package outboxtest helps a service test what it sends, with no broker and
// optionally no database.
//
//   - [Enqueuer] stands in for a store, and remembers what each transaction
//     enqueued, and what was cancelled.
//   - [Collect] takes what was committed out of a real store.
//   - [AssertMessages] compares those messages with the expected ones, and JSON
//     payloads by value.
//   - [Transport] records what a relay publishes, and fails on demand.
//   - [Drain] runs a relay until it has nothing to do, with no goroutine to stop
//     and nothing to wait for.
//
// For a whole outbox without a database, use these with package stores/memory.
package outboxtest
