package redis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

// ReceiverConfig holds the options of a [Receiver]. Streams and Group are required.
type ReceiverConfig struct {
	// Streams are the streams to read, each with a connection of its own.
	Streams []string

	// Group is the consumer group. If a stream has no such group, the receiver creates it at
	// the stream's first entry. To start elsewhere, create the group yourself.
	Group string

	// IDHeader names the field, in any letter case, that holds the ID of an entry with no
	// Outbox-Id. An entry with neither is set aside. Such an entry's topic is its stream's
	// name, and it has no key.
	IDHeader string

	// BatchSize is the most messages in one commit. The default is 256.
	BatchSize int

	// ShutdownTimeout is how long storing and acknowledging fetched messages
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves entries from streams into an inbox, in each stream's order, and
// acknowledges each once it is committed there.
//
// The receivers of a group take turns, so they add availability but not speed. All use the
// consumer name "evtoutbox", and take over entries that have been pending for two seconds.
//
// If the stream or group is deleted, the receiver logs that, creates it again and reads from
// the start. It logs an error for pending entries that were trimmed, but cannot see unread ones
// that were.
type Receiver struct {
	dialer *Dialer
	cfg    ReceiverConfig
	kit    *receiverkit.Receiver
}

// NewReceiver returns a receiver that connects when it runs, and again whenever it has
// lost a connection. An error wraps [evtoutbox.ErrSetup].
func NewReceiver(dialer *Dialer, inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	switch {
	case dialer == nil:
		return nil, errNoDialer
	case len(cfg.Streams) == 0 || slices.Contains(cfg.Streams, ""):
		return nil, fmt.Errorf("redis: %w", evtoutbox.BadSetting("Streams", "lacks a name; list the streams to read"))
	case cfg.Group == "":
		return nil, fmt.Errorf("redis: %w", evtoutbox.BadSetting("Group", "is empty; name the consumer group"))
	}
	kit, err := receiverkit.New("redis", inbox, receiverkit.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	cfg.Streams = slices.Compact(slices.Sorted(slices.Values(cfg.Streams)))
	return &Receiver{dialer: dialer, cfg: cfg, kit: kit}, nil
}

// Run receives until the context ends, and then returns nil. It retries through any outage
// of Redis or the database. It fails only with [evtoutbox.ErrSetup].
func (r *Receiver) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	errs := make([]error, len(r.cfg.Streams))
	var running sync.WaitGroup
	for i, stream := range r.cfg.Streams {
		running.Go(func() {
			defer stop()
			errs[i] = r.kit.Run(ctx, func(ctx context.Context, kit *receiverkit.Session) error {
				err := (&session{Receiver: r, kit: kit, stream: stream}).run(ctx)
				if !kit.Started() {
					err = atStart(err)
				}
				return fmt.Errorf("stream %q: %w", stream, err)
			})
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
