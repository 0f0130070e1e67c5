package evtoutbox

import "context"

// Canceller cancels scheduled messages in a transaction of type Tx. Every bundled store
// implements it for the same transactions as [Enqueuer].
type Canceller[Tx any] interface {
	// Cancel deletes the messages that are scheduled, not yet due by the database's clock,
	// and were never attempted. It takes any number of IDs and returns an outcome for each,
	// in order. A repeated ID gets the same outcome.
	//
	// If the transaction commits, a message that was reported as [Cancelled] is never sent.
	// If it rolls back, the message is sent as it would have been. The open transaction
	// holds up no other message, except on SQLite, where any open write does. The ID is
	// free at once, so to reschedule a message, enqueue it again in the same transaction.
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

// CancelOutcome says whether a message was cancelled, or why not.
type CancelOutcome string

const (
	// Cancelled means that the message is deleted if the transaction commits.
	Cancelled CancelOutcome = "cancelled"

	// CancelTooLate means that the message stays stored: it is due, has been attempted, or
	// was never scheduled. Enqueueing its ID again adds nothing.
	CancelTooLate CancelOutcome = "too_late"

	// CancelNotFound means that no stored message has the ID. The message may have been
	// sent already.
	CancelNotFound CancelOutcome = "not_found"
)
