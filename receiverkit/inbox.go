package receiverkit

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// maxCallBytes keeps one call of Receive within what a database takes at once.
	maxCallBytes = 8 << 20

	// callTimeout ends a call to a database that has gone silent.
	callTimeout = 30 * time.Second
)

// An inboxWriter bounds the size and the time of each call to an inbox.
type inboxWriter struct {
	inbox  evtoutbox.Inbox
	logger *slog.Logger

	// callBytes is the most for one call of Receive. It shrinks after a timeout, since
	// a batch that is too large for a slow link would otherwise fail for ever.
	callBytes atomic.Int64
}

func newInboxWriter(inbox evtoutbox.Inbox, logger *slog.Logger) *inboxWriter {
	w := &inboxWriter{inbox: inbox, logger: logger}
	w.callBytes.Store(maxCallBytes)
	return w
}

func (w *inboxWriter) check(ctx context.Context) error {
	checker, ok := evtoutbox.As[evtoutbox.Checker](w.inbox)
	if !ok {
		return nil
	}
	_, err := callInbox(ctx, func(ctx context.Context) (any, error) { return nil, checker.Check(ctx) })
	return err
}

// write makes one attempt to commit the messages in order, and says how many it did.
func (w *inboxWriter) write(ctx context.Context, msgs []evtoutbox.Message) (stored int, err error) {
	for stored < len(msgs) {
		limit, began := w.callBytes.Load(), time.Now()
		part, size := firstCall(msgs[stored:], limit)
		arrivals, err := callInbox(ctx, func(ctx context.Context) ([]evtoutbox.Arrival, error) { return w.inbox.Receive(ctx, part...) })
		if took := time.Since(began); err != nil && took >= callTimeout {
			w.callBytes.Store(max(size/4, 1))
		} else if err == nil && took < callTimeout/10 {
			w.callBytes.Store(min(max(limit, 2*size), maxCallBytes))
		}
		if err != nil {
			return stored, err
		}
		for _, arrival := range arrivals {
			if arrival.State == evtoutbox.ArrivalSetAside {
				w.logger.ErrorContext(ctx, "message set aside; the inbox keeps it as abandoned, with the reason", "id", arrival.ID)
			}
		}
		stored += len(part)
	}
	return stored, nil
}

// callInbox repeats a slow call, in case its connection has gone silent. Overlapping calls
// keep the order, because each stores the same messages in the same order.
func callInbox[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return Hedge(ctx, call, nil)
}

func firstCall(msgs []evtoutbox.Message, limit int64) (part []evtoutbox.Message, size int64) {
	for i, msg := range msgs {
		next := size + int64(msg.Size())
		if next > limit && i > 0 {
			return msgs[:i], size
		}
		size = next
	}
	return msgs, size
}
