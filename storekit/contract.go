package storekit

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
)

// Table is the interfaces that a full outbox and a full inbox both implement. Assign a store to
// it, or to [Outbox] or [Inbox], to have the compiler say what is missing.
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

// NotNegative returns an [evtoutbox.BadSetting] error for a negative value. Use it for a setting
// where zero means the default.
func NotNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return evtoutbox.BadSetting(field, "is %v; make it positive, or zero for the default", value)
	}
	return nil
}

// Sleep waits for the duration, and returns false if the context ends first.
func Sleep(ctx context.Context, duration time.Duration) bool { return sleep.For(ctx, duration) }
