package storekit

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Database is the plain operations on one table from which [NewOutbox] and [NewInbox]
// make a store. The operations only read and write rows; the kit decides what to write.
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
	// gone silent, or a frozen relay would stop all the others.
	Lock(ctx context.Context, tx Tx) error

	// Now reads the database's current time, not the time at which tx began. Keep milliseconds at
	// least.
	Now(ctx context.Context, tx Tx) (time.Time, error)

	// Insert writes the rows in order, and the database gives each a Seq and a CreatedAt.
	// It passes over rows whose IDs are stored, with no error, and returns those IDs. It must pass
	// over nothing else, so do not use MySQL's INSERT IGNORE, which also cuts values short. A producer
	// chooses its own isolation level: if its snapshot hides an ID that another has committed, report
	// the ID as stored (in MySQL, by a locking read), or return the database's serialization error.
	Insert(ctx context.Context, tx Tx, rows []Row) (stored []string, err error)

	// Select returns what the query asks for, in one statement.
	Select(ctx context.Context, tx Tx, q Query) ([]Row, error)

	// Update writes the State of the rows with these IDs.
	Update(ctx context.Context, tx Tx, rows []Row) error

	// Delete removes the rows with these IDs.
	Delete(ctx context.Context, tx Tx, rows []Row) error

	// SetPaused adds a topic to the set of paused topics, or removes it. Repeating either is no error.
	SetPaused(ctx context.Context, tx Tx, topic string, paused bool) error

	// PausedTopics returns the paused topics, in any order.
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

// The kinds of query. A later release will use a new kind only with stores that declare support
// for it.
const (
	ByID      QueryKind = iota + 1 // ID is one of Values.
	ByOwner                        // Owner is one of Values.
	Heads                          // [Row.Due], and no earlier row on its key is in line. By priority, highest first, then by Seq. Paged.
	Lines                          // [Row.InLine], and Key is one of Values. By Seq.
	LeaseOver                      // LeaseUntil is not after Now.
	Expired                        // ExpiresAt is not after Now.
	Written                        // Any row. By Seq. Paged.
)
