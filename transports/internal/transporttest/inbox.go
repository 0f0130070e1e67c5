package transporttest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// ErrDatabaseDown is what a failing inbox returns.
var ErrDatabaseDown = errors.New("the database is down")

// Inbox is a memory inbox that remembers the order in which it stored messages.
type Inbox struct {
	store *memory.Inbox

	mu      sync.Mutex
	ids     []string
	copies  int
	largest int
}

// NewInbox returns an empty inbox.
func NewInbox(t testing.TB) *Inbox {
	store, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	return &Inbox{store: store}
}

// Receive stores the messages.
func (in *Inbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	arrivals, err := in.store.Receive(ctx, msgs...)
	for _, arrival := range arrivals {
		if arrival.State == evtoutbox.ArrivalNew || arrival.State == evtoutbox.ArrivalSetAside && !slices.Contains(in.ids, arrival.ID) {
			in.ids = append(in.ids, arrival.ID)
		} else {
			in.copies++
		}
	}
	in.largest = max(in.largest, len(msgs))
	return arrivals, err
}

// Stats returns how many messages it stored, how many came again, and the most
// that came in one call.
func (in *Inbox) Stats() (stored, copies, largest int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.ids), in.copies, in.largest
}

// Await returns what is stored, in order, once there are that many.
func (in *Inbox) Await(t testing.TB, count int) []evtoutbox.Record {
	t.Helper()
	Eventually(t, func() bool { stored, _, _ := in.Stats(); return stored >= count })
	in.mu.Lock()
	defer in.mu.Unlock()
	records, err := in.store.Lookup(t.Context(), in.ids...)
	require.NoError(t, err)
	require.Len(t, records, count)
	return records
}

// Show returns a stored message with its payload.
func (in *Inbox) Show(t testing.TB, id string) evtoutbox.Message {
	t.Helper()
	admin, err := evtoutbox.NewAdmin(in.store, evtoutbox.AdminConfig{})
	require.NoError(t, err)
	details, err := admin.Show(t.Context(), id)
	require.NoError(t, err)
	return details.Message
}

// A Faulty inbox asks Before whether to let each call through.
type Faulty struct {
	evtoutbox.Inbox
	Before func(ctx context.Context, call int, msgs []evtoutbox.Message) error
	calls  atomic.Int64
}

// Receive numbers its calls from 1.
func (f *Faulty) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	if err := f.Before(ctx, int(f.calls.Add(1)), msgs); err != nil {
		return nil, err
	}
	return f.Inbox.Receive(ctx, msgs...)
}

// AwaitCalls waits until that many calls have begun.
func (f *Faulty) AwaitCalls(t testing.TB, count int) {
	t.Helper()
	Eventually(t, func() bool { return int(f.calls.Load()) >= count })
}

// Failing returns an inbox that fails each call with the error.
func Failing(err error) *Faulty {
	return &Faulty{Before: func(context.Context, int, []evtoutbox.Message) error { return err }}
}

// Frozen returns a view of the inbox whose calls wait for thaw, or their context.
func Frozen(inbox evtoutbox.Inbox) (frozen *Faulty, thaw func()) {
	thawed, thaw := context.WithCancel(context.Background())
	return &Faulty{Inbox: inbox, Before: func(ctx context.Context, _ int, _ []evtoutbox.Message) error {
		select {
		case <-thawed.Done():
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}, thaw
}
