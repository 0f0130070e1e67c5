package receiverkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	defaultBatchSize       = 256
	defaultShutdownTimeout = 10 * time.Second

	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

var errSessionEnded = errors.New("the session ended with no error")

// Config holds the options that all receivers have. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// BatchSize is the most messages that should share a commit. The default is 256.
	BatchSize int

	// ShutdownTimeout is how long the receiver may take to store and acknowledge the
	// messages that it has fetched, after the context of Run ends. The default is ten
	// seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver is the part of a receiver that does not depend on its broker. It is safe
// for concurrent use.
type Receiver struct {
	name      string
	cfg       Config // With the defaults filled in.
	inbox     *inboxWriter
	submitted submitQueue
}

// New returns a receiver for the inbox. The name, such as "kafka", appears in its errors
// and its log. An error wraps [evtoutbox.ErrSetup], and is an [evtoutbox.SettingError] if a
// field of the config is the cause.
func New(name string, inbox evtoutbox.Inbox, cfg Config) (*Receiver, error) {
	const negative = "is negative; leave it zero for the default"
	switch {
	case inbox == nil:
		return nil, fmt.Errorf("%s: %w: the inbox is nil; pass one from a store's NewInbox", name, evtoutbox.ErrSetup)
	case cfg.BatchSize < 0:
		return nil, fmt.Errorf("%s: %w", name, evtoutbox.BadSetting("BatchSize", negative))
	case cfg.ShutdownTimeout < 0:
		return nil, fmt.Errorf("%s: %w", name, evtoutbox.BadSetting("ShutdownTimeout", negative))
	}
	cfg.BatchSize = cmp.Or(cfg.BatchSize, defaultBatchSize)
	cfg.ShutdownTimeout = cmp.Or(cfg.ShutdownTimeout, defaultShutdownTimeout)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("receiver", name)
	return &Receiver{name: name, cfg: cfg, inbox: newInboxWriter(inbox, cfg.Logger)}, nil
}

// Run calls receive repeatedly, one call at a time, until ctx ends, and then returns nil.
// It fails only with [evtoutbox.ErrSetup], from receive or from a check of the inbox at the
// start. It logs any other error, and calls receive again after a pause that grows to two
// seconds.
//
// The function receive connects, and then fetches and stores until something fails or ctx
// ends. It need not retry. It must return soon after ctx ends, because Run waits for it.
// The broker must redeliver what it had not acknowledged, before any later message of the
// same key.
func (r *Receiver) Run(ctx context.Context, receive func(ctx context.Context, s *Session) error) error {
	finish, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		Sleep(finish, r.cfg.ShutdownTimeout)
		cancel()
	})()

	err := r.inbox.check(ctx)
	if !isSetup(err) && ctx.Err() == nil {
		session := &Session{receiver: r, finish: finish}
		err = retry(ctx,
			func() error { return cmp.Or(receive(ctx, session), errSessionEnded) },
			func(err error) { r.cfg.Logger.WarnContext(ctx, "cannot receive; trying again", "error", err) })
	}
	if isSetup(err) {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	return nil
}

// retry makes attempts until one succeeds, one finds a mistake in set-up, or ctx ends.
// It returns the outcome of the last, and reports each failure that it pauses after.
func retry(ctx context.Context, attempt func() error, report func(error)) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := attempt()
		if err == nil || isSetup(err) || ctx.Err() != nil {
			return err
		}
		if time.Since(began) > 2*longestPause { // It worked for a while, or has waited already.
			pause = firstPause
		}
		report(err)
		if !Sleep(ctx, pause) {
			return err
		}
	}
}

func isSetup(err error) bool { return errors.Is(err, evtoutbox.ErrSetup) }
