package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// StoreHarness tells the kit how to make a store and write to it.
type StoreHarness struct {
	// New makes an empty store that shares no messages with any other, and
	// registers its clean-up with tb. It is called for each case, from several
	// goroutines at once.
	New func(tb testing.TB, opts StoreOptions) StoreFixture

	// SingleWriter declares that an open write transaction makes every other
	// writer wait, a claim included. The cases that have to work beside an open
	// transaction are then listed as not run.
	SingleWriter bool

	// RequireHints fails a store that ignores a hint of [evtoutbox.ClaimRequest], [evtoutbox.Filter] or
	// [evtoutbox.Failure]. Otherwise the cases for that hint are listed as not run.
	RequireHints bool

	// Retryable reports whether an error is the database's way to say "try again": a
	// deadlock or a serialization failure. While calls overlap, the kit repeats one that
	// gets such an error, as a relay would, and fails on any other. If the store's calls and its
	// producers never get such an error, always return false.
	//
	// If it is nil, any error while calls overlap is treated as retryable, and a case that has to tell
	// the difference is listed as not run.
	Retryable func(error) bool

	// Parallel is the most cases to run at once. The default is 4.
	Parallel int

	// Seed chooses the random sequences of the "model" and "history" cases. The
	// same seed gives the same choices, so change it to explore further.
	Seed int
}

// StoreOptions are the settings that a case needs its store to have.
type StoreOptions struct {
	// Retention is how long published messages are kept. With zero, an Ack
	// deletes them.
	Retention time.Duration

	// Enqueue governs [Tx.Enqueue].
	Enqueue evtoutbox.EnqueueConfig
}

// StoreFixture is one store under test.
type StoreFixture struct {
	// Store is ready for use, with its schema in place.
	Store evtoutbox.Store

	// Begin opens a transaction on the store's database. It is called
	// concurrently, and unless the harness is SingleWriter, the store must still
	// have a connection to work with while two transactions are open.
	Begin func(ctx context.Context) (Tx, error)
}

// Tx is an open transaction. The kit ends each with one call of Commit or
// Rollback, and uses it from one goroutine at a time.
type Tx struct {
	// Enqueue calls the store's Enqueue with this transaction. One case calls it
	// after the transaction has ended, and expects the store to refuse.
	Enqueue func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error)

	// Cancel calls the store's Cancel with this transaction. If it is nil, the cases
	// for [evtoutbox.Canceller] are listed as not run.
	Cancel func(ctx context.Context, ids ...string) ([]evtoutbox.Cancellation, error)

	Commit   func(ctx context.Context) error
	Rollback func(ctx context.Context) error
}
