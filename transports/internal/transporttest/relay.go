package transporttest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// An Outbox is a memory store that keeps published messages, for a real relay to send.
type Outbox struct {
	t     *testing.T
	store *memory.Store
	admin *evtoutbox.Admin
}

// NewOutbox returns an empty outbox.
func NewOutbox(t *testing.T) *Outbox {
	store, err := memory.New(memory.Config{Retention: time.Hour})
	require.NoError(t, err)
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: Quiet})
	require.NoError(t, err)
	return &Outbox{t, store, admin}
}

// Relay starts a relay that retries quickly, and without end.
func (o *Outbox) Relay(transport evtoutbox.Transport, cfg evtoutbox.Config) (stop func()) {
	cfg.Logger = Quiet
	cfg.Backoff = func(int) (time.Duration, bool) { return 20 * time.Millisecond, true }
	relay, err := evtoutbox.NewRelay(o.store, transport, cfg)
	require.NoError(o.t, err)
	return Start(o.t, relay)
}

// Enqueue commits the messages together.
func (o *Outbox) Enqueue(msgs ...evtoutbox.Message) {
	tx := o.store.Begin()
	_, err := o.store.Enqueue(o.t.Context(), tx, msgs...)
	require.NoError(o.t, err)
	require.NoError(o.t, tx.Commit())
}

func (o *Outbox) record(id string) evtoutbox.Record {
	records, err := o.store.Lookup(o.t.Context(), id)
	require.NoError(o.t, err)
	require.Len(o.t, records, 1)
	return records[0]
}

// Await waits for each of the messages to have the status.
func (o *Outbox) Await(status evtoutbox.Status, ids ...string) {
	o.t.Helper()
	for _, id := range ids {
		Eventually(o.t, func() bool { return o.record(id).Status == status })
	}
}

// AwaitFailure waits until an undelivered message shows the cause.
func (o *Outbox) AwaitFailure(id, cause string) {
	o.t.Helper()
	Eventually(o.t, func() bool {
		record := o.record(id)
		require.NotContains(o.t, []evtoutbox.Status{evtoutbox.StatusPublished, evtoutbox.StatusAbandoned}, record.Status)
		return strings.Contains(record.LastError, cause)
	})
}

func (o *Outbox) repair(action evtoutbox.Action, id string) {
	done, err := o.admin.Repair(o.t.Context(), evtoutbox.RepairRequest{Action: action, Filter: evtoutbox.Filter{IDs: []string{id}}})
	require.NoError(o.t, err)
	require.Equal(o.t, 1, done)
}

// A Destination is one test's own stream, topic, queue or endpoint.
type Destination struct {
	Transport evtoutbox.Transport
	Topic     string

	// IDs returns the Outbox-Id of all that has arrived so far, in order.
	IDs func() []string
}

// TestOversize sends messages that the destination refuses, among small ones. Of the
// two that are too large, one would fit without its headers.
func TestOversize(t *testing.T, d Destination, limit int, reason string) {
	noise := func(size int) []byte { // It must not compress.
		payload := make([]byte, size)
		_, _ = rand.Read(payload)
		return payload
	}
	outbox := NewOutbox(t)
	outbox.Enqueue(
		evtoutbox.Message{ID: "before", Topic: d.Topic},
		evtoutbox.Message{ID: "headers", Topic: d.Topic, Payload: noise(limit - 1000), Headers: map[string]string{"Long": hex.EncodeToString(noise(10_000))}},
		evtoutbox.Message{ID: "1", Topic: d.Topic, Key: "k", Payload: noise(limit + 1)},
		evtoutbox.Message{ID: "2", Topic: d.Topic, Key: "k"},
		evtoutbox.Message{ID: "3", Topic: d.Topic, Key: "k"},
		evtoutbox.Message{ID: "after", Topic: d.Topic},
	)
	outbox.Relay(d.Transport, evtoutbox.Config{})
	outbox.Await(evtoutbox.StatusPublished, "before", "after")
	outbox.Await(evtoutbox.StatusAbandoned, "1", "headers")
	assert.Contains(t, outbox.record("1").LastError, reason)
	assert.NotEmpty(t, outbox.record("headers").LastError)
	assert.Equal(t, []string{"after", "before"}, slices.Compact(slices.Sorted(slices.Values(d.IDs()))), "2 waits until 1 is settled")

	outbox.repair(evtoutbox.ActionDiscard, "1")
	outbox.Await(evtoutbox.StatusPublished, "2", "3")
	ids := d.IDs()
	assert.Equal(t, []string{"2", "3"}, ids[len(ids)-2:])
}

// TestReplay loses the first ack of a message, and then replays it. The destination
// must hold afterRetry copies, and then one more.
func TestReplay(t *testing.T, d Destination, afterRetry int) {
	var lost atomic.Bool
	outbox := NewOutbox(t)
	outbox.Enqueue(evtoutbox.Message{ID: "1", Topic: d.Topic})
	outbox.Relay(evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if err := d.Transport.Publish(ctx, msg); err != nil || lost.Swap(true) {
			return err
		}
		return errors.New("the ack was lost")
	}), evtoutbox.Config{PollInterval: 50 * time.Millisecond})
	outbox.Await(evtoutbox.StatusPublished, "1")
	require.Equal(t, 2, outbox.record("1").Attempts.Finished)
	require.Len(t, d.IDs(), afterRetry)

	outbox.repair(evtoutbox.ActionReplay, "1")
	outbox.Await(evtoutbox.StatusPublished, "1")
	assert.Equal(t, slices.Repeat([]string{"1"}, afterRetry+1), d.IDs())
}

// TestNoAcks has the destination stop answering. Sends must time out, a stop must
// not wait for them, and afterwards they must overlap again.
func TestNoAcks(t *testing.T, d Destination, hang func() (resume func())) {
	var inFlight, most atomic.Int64
	counting := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if now := inFlight.Add(1); now > most.Load() {
			most.Store(now)
		}
		defer inFlight.Add(-1)
		return d.Transport.Publish(ctx, msg)
	})
	PublishEventually(t, d.Transport, Message(d.Topic))
	resume := hang()
	Eventually(t, func() bool { return PublishWithin(t, 200*time.Millisecond, d.Transport, Message(d.Topic)) != nil })

	// This relay's sends would wait for an hour. Only ShutdownTimeout ends them.
	stuck := NewOutbox(t)
	stuck.Enqueue(evtoutbox.Message{ID: "stuck", Topic: d.Topic})
	stop := stuck.Relay(counting, evtoutbox.Config{PublishTimeout: time.Hour, ShutdownTimeout: 50 * time.Millisecond})
	Eventually(t, func() bool { return most.Load() > 0 })
	stop()
	assert.Zero(t, inFlight.Load(), "the send ended with the relay")
	assert.Contains(t, []evtoutbox.Status{evtoutbox.StatusPending, evtoutbox.StatusRetrying}, stuck.record("stuck").Status)

	outbox := NewOutbox(t)
	outbox.Enqueue(evtoutbox.Message{ID: "first", Topic: d.Topic})
	outbox.Relay(counting, evtoutbox.Config{PublishTimeout: time.Second})
	Eventually(t, func() bool { return outbox.record("first").LastError != "" })
	resume()
	outbox.Await(evtoutbox.StatusPublished, "first")

	most.Store(0)
	msgs, ids := make([]evtoutbox.Message, 200), make([]string, 200)
	for i := range msgs {
		ids[i] = strconv.Itoa(i)
		msgs[i] = evtoutbox.Message{ID: ids[i], Topic: d.Topic}
	}
	outbox.Enqueue(msgs...)
	outbox.Await(evtoutbox.StatusPublished, ids...)
	assert.Subset(t, d.IDs(), ids)
	assert.Contains(t, d.IDs(), "first")
	assert.Greater(t, most.Load(), int64(1), "the relay is past probing")
}
