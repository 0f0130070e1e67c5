package receiverkit

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Session lasts for one call of [Receiver.Run], through all its reconnections. It is safe
// for concurrent use, but concurrent calls of Store are in no order.
type Session struct {
	receiver *Receiver
	finish   context.Context
	started  atomic.Bool
}

// Store commits the messages to the inbox in order, then calls ack and returns its error.
// With no messages it does nothing. It does not change or keep the slice.
//
// While the inbox fails, Store logs that and retries from the first message that may not be
// stored. A call to the inbox that takes over two seconds is repeated on another
// connection, and after a timeout at 30 seconds, calls carry fewer messages. Store gives
// up, without calling ack, on [evtoutbox.ErrSetup] or once ctx has ended. Each attempt and
// ack run under [Session.FinishContext], so a batch that was fetched before a stop is still
// stored and acknowledged.
//
// After an error, store no later message of the same keys until these have been
// redelivered. The usual way is to return the error to Run.
func (s *Session) Store(ctx context.Context, msgs []evtoutbox.Message, ack func(context.Context) error) error {
	if len(msgs) == 0 {
		return nil
	}
	err := retry(ctx, func() error {
		stored, err := s.receiver.inbox.write(s.finish, msgs)
		msgs = msgs[stored:]
		return err
	}, func(err error) {
		s.Logger().WarnContext(ctx, "cannot store in the inbox; trying again", "messages", len(msgs), "error", err)
	})
	if err != nil {
		return err
	}
	return ack(s.finish)
}

// FinishContext returns a context that ends ShutdownTimeout after that of Run, or when
// Run returns. Use it for what must outlast a stop, such as the connection that carries
// the last acknowledgements.
func (s *Session) FinishContext() context.Context { return s.finish }

// BatchSize returns the most messages to fetch for one call of Store.
func (s *Session) BatchSize() int { return s.receiver.cfg.BatchSize }

// Logger returns the receiver's logger.
func (s *Session) Logger() *slog.Logger { return s.receiver.cfg.Logger }

// MarkStarted notes that the broker has accepted the receiver's set-up.
func (s *Session) MarkStarted() { s.started.Store(true) }

// Started reports whether MarkStarted was called. Before that, a missing queue is a
// mistake in set-up. Afterwards it is an outage, since the broker may be restarting.
func (s *Session) Started() bool { return s.started.Load() }

// CheckInbox runs the inbox's Check, if it is an [evtoutbox.Checker]. Call it before
// subscribing if the broker drops a message after some number of deliveries.
func (s *Session) CheckInbox(ctx context.Context) error { return s.receiver.inbox.check(ctx) }
