package evtoutbox

import "context"

// Canceller takes scheduled messages back in a transaction of type Tx. Every bundled
// store is one, for the transactions that it enqueues in.
type Canceller[Tx any] interface {
	// Cancel deletes the messages that are scheduled, not yet due by the database's
	// clock, and were never attempted. It returns an outcome for each ID, in order, and
	// the same one for an ID that is repeated. It takes any number.
	//
	// If the transaction commits, a message that it reports as [Cancelled] is never sent.
	// If it rolls back, the message is sent as it would have been. Meanwhile no other
	// message waits. The ID is free at once, so an Enqueue in the same transaction reschedules.
	//
	// Without an open transaction the error wraps [ErrNoTransaction]. After any other
	// error, roll back.
	Cancel(ctx context.Context, tx Tx, ids ...string) ([]Cancellation, error)
}

// Cancellation says what Cancel did about one ID.
type Cancellation struct {
	ID      string
	Outcome CancelOutcome
}

// CancelOutcome is how a message stood when Cancel came to it.
type CancelOutcome string

const (
	// Cancelled is a message that is deleted if the transaction commits.
	Cancelled CancelOutcome = "cancelled"

	// CancelTooLate is one that is stored and stays so: it is due, has been attempted,
	// or never had a delivery time.
	CancelTooLate CancelOutcome = "too_late"

	// CancelNotFound is an ID that no stored message has. It may have been sent.
	CancelNotFound CancelOutcome = "not_found"
)
