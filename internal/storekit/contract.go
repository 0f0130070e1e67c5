package storekit

import (
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Table is what the outbox and the inbox of every database can do.
type Table interface {
	evtoutbox.Store
	evtoutbox.Listener
	evtoutbox.Checker
	evtoutbox.Counter
	evtoutbox.AdminStore
}

// Outbox is a Table that is filled in transactions of type Tx.
type Outbox[Tx any] interface {
	Table
	evtoutbox.Enqueuer[Tx]
}

// Inbox is a Table that is drained into handlers with transactions of type Tx.
type Inbox[Tx any] interface {
	Table
	evtoutbox.Inbox
	evtoutbox.Limiter
	Handler(handler evtoutbox.Handler[Tx]) evtoutbox.Transport
}

// NotNegative checks a setting whose zero is the default.
func NotNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("%w: %s is %v; make it positive, or zero for the default", evtoutbox.ErrSetup, field, value)
	}
	return nil
}
