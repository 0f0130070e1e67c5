package memory

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// InboxConfig holds an inbox's settings. The zero value is the default.
type InboxConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Retention is how long a processed message, and so its ID, is remembered.
	// The default is seven days.
	Retention time.Duration

	// MaxHandlers is the most handlers that a relay runs at once. By default only
	// the relay's own Concurrency limits them.
	MaxHandlers int

	// Outbox, if set, shares its transactions with the inbox as though they were
	// in one database, so that a handler can enqueue to it.
	Outbox *Store
}

// Inbox is an [evtoutbox.Inbox] in memory, and the [evtoutbox.Store] from which a
// relay takes its messages to handlers. It is safe for concurrent use.
type Inbox struct {
	*table

	maxHandlers int
}

var (
	_ evtoutbox.Store      = (*Inbox)(nil)
	_ evtoutbox.Inbox      = (*Inbox)(nil)
	_ evtoutbox.Limiter    = (*Inbox)(nil)
	_ evtoutbox.Listener   = (*Inbox)(nil)
	_ evtoutbox.Counter    = (*Inbox)(nil)
	_ evtoutbox.AdminStore = (*Inbox)(nil)
)

// NewInbox returns an empty inbox. An error wraps [evtoutbox.ErrSetup].
func NewInbox(cfg InboxConfig) (*Inbox, error) {
	if err := cmp.Or(storekit.NotNegative("Retention", cfg.Retention), storekit.NotNegative("MaxHandlers", cfg.MaxHandlers)); err != nil {
		return nil, err
	}
	mu := new(sync.Mutex)
	if cfg.Outbox != nil {
		mu = cfg.Outbox.mu
	}
	return &Inbox{table: newTable(mu, cmp.Or(cfg.Retention, storekit.InboxRetention)), maxHandlers: cfg.MaxHandlers}, nil
}

// MaxConcurrency returns [InboxConfig.MaxHandlers], for [evtoutbox.Limiter].
func (in *Inbox) MaxConcurrency() int {
	return in.maxHandlers
}

// Receive stores messages, as [evtoutbox.Inbox] describes.
func (in *Inbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return evtoutbox.ReceiveWith(ctx, msgs, in.insertIntakes)
}

func (in *Inbox) insertIntakes(ctx context.Context, intakes []evtoutbox.Intake) ([]evtoutbox.Record, error) {
	return locked(ctx, in.table, func(now time.Time) (known []evtoutbox.Record) {
		for _, intake := range intakes {
			if e := in.entries[intake.ID]; e != nil {
				known = append(known, e.Record(now))
				continue
			}
			e := newEntry(intake.Message, now)
			if intake.SetAside != "" {
				e.Reason, e.LastError = evtoutbox.ReasonInvalid, intake.SetAside
			}
			in.insert(e, now)
			in.wakeListeners()
		}
		return known
	})
}

// MarkSeen records an ID in the caller's transaction, for a consumer that wants
// no queue, and reports whether the inbox knew it already. Of two transactions
// that mark one ID at once, the second to commit gets an error.
func (in *Inbox) MarkSeen(ctx context.Context, tx *Tx, id string) (seenBefore bool, err error) {
	if err := storekit.ValidateSeenID(id); err != nil {
		return false, err
	}
	if err := in.lockIn(ctx, tx); err != nil {
		return false, err
	}
	defer in.mu.Unlock()

	if tx.find(in.table, id) != nil {
		return true, nil
	}
	e := newEntry(evtoutbox.Message{ID: id, Topic: evtoutbox.SeenTopic, Payload: []byte{}}, time.Now())
	e.PublishedAt, e.ExpiresAt = e.CreatedAt, e.CreatedAt.Add(in.retention)
	tx.add(in.table, e)
	return false, nil
}
