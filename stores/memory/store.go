package memory

import (
	"cmp"
	"container/list"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Config holds a store's settings. The zero value is the default.
type Config struct {
	// Retention is how long a published message is kept. By default it is
	// deleted at once.
	Retention time.Duration

	// Enqueue governs [Store.Enqueue].
	Enqueue evtoutbox.EnqueueConfig
}

// Store is an [evtoutbox.Store] in memory. It is safe for concurrent use.
type Store struct {
	*table

	enqueue evtoutbox.EnqueueConfig

	// The mutex guards these, which are by the subscription's name.
	topics map[string]string // Of the stored subscriptions.
	queues map[string]*table // Also of those that are not stored, since a caller may hold one.
}

// table is what an outbox, an inbox and a subscription's queue have in common.
type table struct {
	retention time.Duration

	// mu stands for the database: a transaction can span the tables that share it.
	mu             *sync.Mutex
	missing        error // What calls return while a queue's subscription is not stored.
	lastSeq        int64
	lastClaim      int
	entries        map[string]*entry     // Every committed message, by ID.
	written        []*entry              // The same in order, among some that are deleted.
	lines          map[string]*list.List // By key, the entries that still have to be waited for, in order.
	rejoined       *entry                // The last one that a repair put back in its line.
	lanes          map[lane]*queue       // The entries that a claim can start from; see index.go.
	views          map[string]*view      // Those lanes by route; see lanes.go.
	notDue         *queue                // Those that will join a lane when their time comes.
	retained       *queue                // The published entries, the first to expire first.
	claims         map[*claim]bool       // Those that have something to settle.
	paused         map[string]bool
	pausedPatterns []string // Those of paused that are patterns.
	relays         map[string]savedRelay
	listeners      map[chan struct{}]struct{}
}

var (
	_ evtoutbox.Store             = (*Store)(nil)
	_ evtoutbox.Enqueuer[*Tx]     = (*Store)(nil)
	_ evtoutbox.Listener          = (*Store)(nil)
	_ evtoutbox.AdminStore        = (*Store)(nil)
	_ evtoutbox.Counter           = (*Store)(nil)
	_ evtoutbox.Eraser            = (*Store)(nil)
	_ evtoutbox.Idler             = (*Store)(nil)
	_ evtoutbox.RelayRegistry     = (*Store)(nil)
	_ evtoutbox.Canceller[*Tx]    = (*Store)(nil)
	_ evtoutbox.SubscriptionStore = (*Store)(nil)
	_ evtoutbox.Checker           = subscriptionQueue{}
)

// New returns an empty store. An error wraps [evtoutbox.ErrSetup].
func New(cfg Config) (*Store, error) {
	if err := cmp.Or(storekit.NotNegative("Retention", cfg.Retention), cfg.Enqueue.Validate()); err != nil {
		return nil, err
	}
	return &Store{table: newTable(new(sync.Mutex), cfg.Retention), enqueue: cfg.Enqueue, topics: map[string]string{}, queues: map[string]*table{}}, nil
}

func newTable(mu *sync.Mutex, retention time.Duration) *table {
	return &table{
		retention: retention,
		mu:        mu,
		entries:   map[string]*entry{},
		lines:     map[string]*list.List{},
		lanes:     map[lane]*queue{},
		views:     map[string]*view{},
		notDue:    &queue{compare: byDueTime},
		retained:  &queue{compare: byExpiry},
		claims:    map[*claim]bool{},
		paused:    map[string]bool{},
		relays:    map[string]savedRelay{},
		listeners: map[chan struct{}]struct{}{},
	}
}

func (s *table) insert(e *entry, now time.Time) {
	s.lastSeq++
	e.Seq = s.lastSeq
	s.entries[e.ID] = e
	s.written = append(s.written, e)
	s.reindex(e, now)
}

func (s *table) remove(e *entry, now time.Time) {
	e.deleted = true
	delete(s.entries, e.ID)
	s.reindex(e, now)
	e.Row = storekit.Row{Seq: e.Seq} // It may stay in written, or in a claim, for a while.
	if len(s.written) > 2*len(s.entries) {
		s.written = slices.DeleteFunc(s.written, func(e *entry) bool { return e.deleted })
	}
}

// lock takes the store's mutex, unless the context has ended.
func (s *table) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	if err := s.missing; err != nil {
		s.mu.Unlock()
		return err
	}
	return nil
}

// locked runs work as one atomic step, unless the context has ended.
func locked[T any](ctx context.Context, s *table, work func(now time.Time) T) (none T, _ error) {
	if err := s.lock(ctx); err != nil {
		return none, err
	}
	defer s.mu.Unlock()
	return work(time.Now()), nil
}

// entry is a row, and its places in the index. Its Seq is the order of commits.
type entry struct {
	storekit.Row

	cancelledBy *Tx // The open transaction that will delete it. Claims pass it over.

	deleted bool
	place   *list.Element // Where it stands in its key's line, if it does.
	queue   *queue        // The lane, notDue or retained, if it is in one,
	index   int           // and where.
}

// suspicion counts the attempts that never reported back and are still held against the entry.
func (e *entry) suspicion() int {
	return e.Attempts.Gap() - e.Cleared
}

// clone copies a message on its way in or out, as a database would, so that no
// caller shares memory with the store.
func clone(msg evtoutbox.Message) evtoutbox.Message {
	msg.Payload = slices.Clone(msg.Payload)
	msg.Headers = maps.Clone(msg.Headers)
	return msg
}
