package driverkit

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// StoreRequest asks for an outbox or an inbox. An error about Table has the field
// "Table" or "Collection".
type StoreRequest struct {
	Request

	// Table is never empty.
	Table string

	// Inbox asks for an inbox. A driver that has none returns an error.
	Inbox bool

	// These are for an outbox.
	Retention time.Duration
	Enqueue   evtoutbox.EnqueueConfig

	// NoNotify asks Migrate to leave out whatever sends wake-ups.
	NoNotify bool

	// AsFound asks that the database's own settings, such as a journal mode, stay as
	// they are. It is set for commands other than relay and migrate.
	AsFound bool

	// Clients is for [Share]. It may be nil.
	Clients *Clients
}

// Store is an open outbox or inbox. Only its field Store is required. A command that
// needs something which is missing says so.
type Store struct {
	// Store may be, or wrap, any of these:
	//   - [Migrator], for migrate, demo and conform
	//   - [evtoutbox.AdminStore], for status, the repairs and the dashboard
	//   - [evtoutbox.Checker], [evtoutbox.Warner] and [evtoutbox.Listener], for check
	//   - [evtoutbox.Eraser], for erase, and [evtoutbox.SubscriptionStore]
	//   - storekit.Formatted, so that commands can tell an inbox from an outbox
	Store evtoutbox.Store

	// Close closes the client.
	Close func()

	// Transact is for enqueue, demo and conform. See [Transactions].
	Transact Transact

	// Drop removes every table, and whatever goes with one, whose name begins with the
	// prefix. Demo and conform call it before they make anything, and again to clear away. The
	// prefix has only lower-case letters, digits and underscores.
	Drop func(ctx context.Context, prefix string) error

	// Orders lets demo save its orders beside their messages. Without it, they are kept
	// in memory.
	Orders Orders

	Conform Conform

	// Adopter is for adopt.
	Adopter Adopter
}

// Migrator is a store that can set up its table, or bring it up to date.
type Migrator interface {
	Migrate(ctx context.Context) error
}

// Transact durably commits what work enqueues, and rolls back if work fails. It may run
// work again.
type Transact func(ctx context.Context, work func(Enqueue) error) error

// Enqueue adds messages to an open transaction.
type Enqueue func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error)

// Transactions makes a [Transact] of a function that runs a database's own transactions.
func Transactions[Tx any](transact func(context.Context, func(Tx) error) error, outbox evtoutbox.Enqueuer[Tx]) Transact {
	return func(ctx context.Context, work func(Enqueue) error) error {
		return transact(ctx, func(tx Tx) error { return work(Within(tx, outbox)) })
	}
}

// Within binds an outbox to a transaction.
func Within[Tx any](tx Tx, outbox evtoutbox.Enqueuer[Tx]) Enqueue {
	return func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
		return outbox.Enqueue(ctx, tx, msgs...)
	}
}

// Orders is the table of the shop in demo. Its name begins with the outbox's.
type Orders interface {
	Create(ctx context.Context) error

	// Place is a [Transact] that first saves an order.
	Place(ctx context.Context, id, customer string, work func(Enqueue) error) error

	IDs(ctx context.Context) ([]string, error)
}

// Conform lets the command conform see more of a relay. Each field is optional.
type Conform struct {
	// Insert writes as a producer in another language would, by plain inserts. A message
	// with no ID is written with the fewest fields, and with its payload as text if the
	// database allows that. The default is [Store.Transact].
	Insert Transact

	// Now reads the database's clock. The default is this machine's.
	Now func(ctx context.Context) (time.Time, error)

	// Pulse waits for whatever a claim would wait for, and may write to a table of the
	// given name. The default looks up a message.
	Pulse func(ctx context.Context, scratch string) error

	// SetHeaders replaces a stored message's headers, past any guard in the database.
	// Without it, the rule "bounded" is unchecked.
	SetHeaders func(ctx context.Context, id string, headers map[string]string) error
}
