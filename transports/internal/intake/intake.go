// Package intake is the part of a receiver that does not depend on its broker.
package intake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/transports/internal/await"
)

const (
	defaultBatchSize       = 256
	defaultShutdownTimeout = 10 * time.Second

	// maxCallBytes keeps one call of Receive within what a database takes at once.
	maxCallBytes = 8 << 20

	// callTimeout ends a call to a database that has gone silent.
	callTimeout = 30 * time.Second

	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// Config holds the options that receivers share. Zero is the default.
type Config struct {
	BatchSize       int
	ShutdownTimeout time.Duration
	Logger          *slog.Logger
}

// Intake puts messages into an inbox. Its Config has the defaults filled in.
type Intake struct {
	Config
	name  string
	inbox evtoutbox.Inbox

	// callBytes is the most for one call of Receive. It shrinks after a timeout, since
	// a batch that is too large for a slow link would otherwise fail for ever.
	callBytes atomic.Int64
}

// New returns the intake of a receiver. Errors begin with its name.
func New(name string, inbox evtoutbox.Inbox, cfg Config) (*Intake, error) {
	switch {
	case inbox == nil:
		return nil, fmt.Errorf("%s: %w: the inbox is nil; pass one from a store's NewInbox", name, evtoutbox.ErrSetup)
	case cfg.BatchSize < 0:
		return nil, fmt.Errorf("%s: %w", name, evtoutbox.BadSetting("BatchSize", "is negative; leave it zero for the default"))
	case cfg.ShutdownTimeout < 0:
		return nil, fmt.Errorf("%s: %w", name, evtoutbox.BadSetting("ShutdownTimeout", "is negative; leave it zero for the default"))
	}
	in := &Intake{name: name, inbox: inbox, Config: Config{
		BatchSize:       cmp.Or(cfg.BatchSize, defaultBatchSize),
		ShutdownTimeout: cmp.Or(cfg.ShutdownTimeout, defaultShutdownTimeout),
		Logger:          cmp.Or(cfg.Logger, slog.Default()).With("receiver", name),
	}}
	in.callBytes.Store(maxCallBytes)
	return in, nil
}

// A Session receives from a broker until something fails or ctx ends. It stores
// and acknowledges what it has in hand under finish, which outlasts ctx.
type Session func(ctx, finish context.Context) error

// Run starts one session after another. It returns nil when the context ends, or
// the first error that wraps [evtoutbox.ErrSetup].
func (in *Intake) Run(ctx context.Context, session Session) error {
	finish, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
			sleep.For(finish, in.ShutdownTimeout)
			cancel()
		case <-finish.Done():
		}
	}()

	err := OnlySetup(in.CheckInbox(ctx))
	for pause := firstPause; err == nil && ctx.Err() == nil; pause = min(2*pause, longestPause) {
		began := time.Now()
		failure := session(ctx, finish)
		if time.Since(began) > 2*longestPause {
			pause = firstPause
		}
		if err = OnlySetup(failure); err == nil && ctx.Err() == nil {
			in.Logger.WarnContext(ctx, "cannot receive; trying again", "error", failure)
			sleep.For(ctx, pause)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.name, err)
	}
	return nil
}

// CheckInbox returns what the inbox's Check does, if it has one.
func (in *Intake) CheckInbox(ctx context.Context) error {
	checker, ok := evtoutbox.As[evtoutbox.Checker](in.inbox)
	if !ok {
		return nil
	}
	_, err := callInbox(ctx, func(ctx context.Context) (any, error) { return nil, checker.Check(ctx) })
	return err
}

// callInbox gets past a connection that has gone silent. Two calls that store the
// same messages keep their order, since each stores them in that order.
func callInbox[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return await.Hedged(ctx, call, nil)
}

// OnlySetup returns the error if it is a mistake in set-up, and otherwise nil.
func OnlySetup(err error) error {
	if errors.Is(err, evtoutbox.ErrSetup) {
		return err
	}
	return nil
}

// Store commits the messages in order. It tries again until ctx ends, unless the
// inbox is set up wrongly. A call in progress may go on until finish ends.
func (in *Intake) Store(ctx, finish context.Context, msgs []evtoutbox.Message) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		stored, err := in.Try(finish, msgs)
		if err == nil || errors.Is(err, evtoutbox.ErrSetup) || ctx.Err() != nil {
			return err
		}
		msgs = msgs[stored:]
		in.Logger.WarnContext(ctx, "cannot store in the inbox; trying again", "messages", len(msgs), "error", err)
		if !sleep.For(ctx, pause) {
			return err
		}
	}
}

// Try makes one attempt to commit the messages in order, and says how many it did.
func (in *Intake) Try(ctx context.Context, msgs []evtoutbox.Message) (stored int, err error) {
	for stored < len(msgs) {
		limit, began := in.callBytes.Load(), time.Now()
		part, size := firstCall(msgs[stored:], limit)
		arrivals, err := callInbox(ctx, func(ctx context.Context) ([]evtoutbox.Arrival, error) { return in.inbox.Receive(ctx, part...) })
		if took := time.Since(began); err != nil && took >= callTimeout {
			in.callBytes.Store(max(size/4, 1))
		} else if err == nil && took < callTimeout/10 {
			in.callBytes.Store(min(max(limit, 2*size), maxCallBytes))
		}
		if err != nil {
			return stored, err
		}
		for _, arrival := range arrivals {
			if arrival.State == evtoutbox.ArrivalSetAside {
				in.Logger.ErrorContext(ctx, "message set aside; the inbox keeps it as abandoned, with the reason", "id", arrival.ID)
			}
		}
		stored += len(part)
	}
	return stored, nil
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
