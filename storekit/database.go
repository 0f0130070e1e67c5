package storekit

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Database is the plain operations on one table from which [NewOutbox] and [NewInbox]
// make a store. None of them decides anything.
//
// Every change to a stored row is made under the table's one lock, so two calls cannot
// race or deadlock. Producers and receivers only insert, and never take that lock.
// For Cancel, add the methods of [CancellingDatabase].
//
// A call gets from 1 to [evtoutbox.MaxPerRequest] rows. Given a transaction that is nil
// or has ended, it returns [evtoutbox.ErrNoTransaction].
type Database[Tx any] interface {
	// Transact commits durably if work returns nil, and rolls back after an error or a
	// panic. Each statement must see all that committed before it: READ COMMITTED.
	// If the context has ended, it returns that error.
	Transact(ctx context.Context, work func(tx Tx) error) error

	// Lock waits until no other transaction, in any process, has locked this table, and
	// holds the lock until tx ends. The server must end a transaction whose client has
	// gone silent, or that one would stop every relay.
	Lock(ctx context.Context, tx Tx) error

	// Now reads the database's clock, as it is and not as it was when tx began.
	Now(ctx context.Context, tx Tx) (time.Time, error)

	// Insert writes the rows in order, and the database gives each a Seq and a CreatedAt.
	// It passes over those whose IDs are stored, with no error, and returns those IDs.
	Insert(ctx context.Context, tx Tx, rows []Row) (stored []string, err error)

	// Select returns what the query asks for, in one statement.
	Select(ctx context.Context, tx Tx, q Query) ([]Row, error)

	// Update writes the State of the rows with these IDs.
	Update(ctx context.Context, tx Tx, rows []Row) error

	// Delete removes the rows with these IDs.
	Delete(ctx context.Context, tx Tx, rows []Row) error

	// SetPaused does nothing if the topic already is so.
	SetPaused(ctx context.Context, tx Tx, topic string, paused bool) error

	// PausedTopics returns them in any order.
	PausedTopics(ctx context.Context, tx Tx) ([]string, error)
}

// Query asks for rows. Only [ByID] reads payloads: the others set PayloadSize instead.
type Query struct {
	Kind QueryKind

	// Values has from 1 to [evtoutbox.MaxPerRequest] IDs, owners or keys, for the kinds that take them.
	// Leave out any that the database would refuse; see [Storable].
	Values []string

	// After is the last row of the page before, or nil for the first page.
	After *Row

	// Limit is the most rows to return. It is always positive.
	Limit int

	// Now is the database's clock.
	Now time.Time

	// Claim comes with [Heads], and Filter with [Written]. They are hints: the query may
	// leave out rows that they rule out, which saves reading past those.
	Claim  evtoutbox.ClaimRequest
	Filter evtoutbox.Filter
}

// QueryKind is a condition and an order.
type QueryKind int

// The kinds of query. A later release asks for no other unless a store says that it knows it.
const (
	ByID      QueryKind = iota + 1 // ID is one of Values.
	ByOwner                        // Owner is one of Values.
	Heads                          // [Row.Due], and not behind another in line. By priority, highest first, then by Seq. Paged.
	Lines                          // [Row.InLine], and Key is one of Values. By Seq.
	LeaseOver                      // LeaseUntil is not after Now.
	Expired                        // ExpiresAt is not after Now.
	Written                        // Any row. By Seq. Paged.
)
