package outboxtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/stores/memory"
)

type message = evtoutbox.Message

var errBoom = errors.New("boom")

// spy keeps the failure that a helper reports.
type spy struct {
	testing.TB

	failure string
}

func (s *spy) Errorf(format string, args ...any) { s.failure = fmt.Sprintf(format, args...) }
func (s *spy) Fatalf(format string, args ...any) { s.Errorf(format, args...); runtime.Goexit() }

func failureOf(t *testing.T, use func(testing.TB)) string {
	s, done := &spy{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		use(s)
	}()
	<-done
	return s.failure
}

func storeWith(t *testing.T, msgs ...message) *memory.Store {
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	tx := store.Begin()
	_, err = store.Enqueue(t.Context(), tx, msgs...)
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	return store
}

func relayOf(t *testing.T, store evtoutbox.Store, transport evtoutbox.Transport, delay time.Duration) *evtoutbox.Relay {
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{
		Backoff: func(int) (time.Duration, bool) { return delay, true },
		Logger:  slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	return relay
}

func TestEnqueuerBehavesLikeAStore(t *testing.T) {
	ctx := t.Context()
	var outbox outboxtest.Enqueuer[string]
	payload := []byte("first")
	receipts, err := outbox.Enqueue(ctx, "tx 1", message{ID: "a", Topic: "t", Payload: payload}, message{Topic: "t"})
	require.NoError(t, err)
	copy(payload, "later")
	made := receipts[1].ID
	assert.NotEmpty(t, made)

	receipts, err = outbox.Enqueue(ctx, "tx 2", message{ID: "a", Topic: "t"}, message{ID: "b", Topic: "t"})
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Receipt{{ID: "a", Duplicate: true}, {ID: "b"}}, receipts)

	good := message{ID: "c", Topic: "t"}
	_, err = outbox.Enqueue(ctx, "tx 2", good, message{ID: "a", Topic: "other"})
	assert.ErrorIs(t, err, evtoutbox.ErrIDConflict)
	_, err = outbox.Enqueue(ctx, "tx 2", good, message{})
	assert.ErrorIs(t, err, evtoutbox.ErrInvalidMessage)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, err = outbox.Enqueue(cancelled, "tx 2", good)
	assert.ErrorIs(t, err, context.Canceled)
	outbox.FailWith(errBoom)
	_, err = outbox.Enqueue(ctx, "tx 2", good)
	assert.ErrorIs(t, err, errBoom)
	outbox.FailWith(nil)
	_, err = outbox.Enqueue(ctx, "tx 3", good)
	require.NoError(t, err)

	outboxtest.AssertMessages(t, outbox.MessagesIn("tx 1"), message{ID: "a", Topic: "t", Payload: []byte("first")}, message{ID: made, Topic: "t"})
	outboxtest.AssertMessages(t, outbox.MessagesIn("tx 2"), message{ID: "b", Topic: "t"})
	assert.Len(t, outbox.Messages(), 4)
}

func TestEnqueuerUsesItsConfig(t *testing.T) {
	outbox := outboxtest.Enqueuer[any]{Config: evtoutbox.EnqueueConfig{MaxMessageBytes: 3}}
	_, err := outbox.Enqueue(t.Context(), nil, message{ID: "a", Topic: "long"})
	assert.ErrorIs(t, err, evtoutbox.ErrInvalidMessage)
	outbox.Config.MaxMessageBytes = -1
	_, err = outbox.Enqueue(t.Context(), nil, message{Topic: "t"})
	assert.ErrorIs(t, err, evtoutbox.ErrSetup)
}

func TestAssertMessages(t *testing.T) {
	due := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	a, b := message{ID: "a", Topic: "t", Key: "k"}, message{ID: "b", Topic: "t", Key: "k"}
	x, y := message{ID: "x", Topic: "t"}, message{ID: "y", Topic: "t"}
	for name, c := range map[string]struct {
		got, want []message
		failure   string
	}{
		"nothing":            {},
		"keys in any order":  {got: []message{y, a, x, b}, want: []message{a, b, x, y}},
		"any ID":             {got: []message{x, y}, want: []message{{Topic: "t"}, x}},
		"nil is empty":       {got: []message{{Topic: "t", Payload: []byte{}, Headers: map[string]string{}}}, want: []message{{Topic: "t"}}},
		"rounded time":       {got: []message{{DeliverAfter: due}}, want: []message{{DeliverAfter: due.Add(-time.Microsecond)}}},
		"missing":            {got: []message{a}, want: []message{a, x}, failure: `missing:      {Topic: "t", ID: "x"}`},
		"twice":              {got: []message{x, x}, want: []message{x}, failure: `unexpected:   {Topic: "t", ID: "x"}`},
		"order on a key":     {got: []message{b, a}, want: []message{a, b}, failure: `out of order: {Topic: "t", Key: "k", ID: "a"}`},
		"other topic":        {got: []message{{Topic: "t"}}, want: []message{{Topic: "u"}}, failure: `Topic: "u"`},
		"other key":          {got: []message{{}}, want: []message{{Key: "k"}}, failure: `Key: "k"`},
		"other payload":      {got: []message{{Payload: []byte("\x1b")}}, want: []message{{}}, failure: `Payload: "\x1b"`},
		"other headers":      {got: []message{{Headers: map[string]string{"A": "b"}}}, want: []message{{}}, failure: `Headers: map["A":"b"]`},
		"other priority":     {got: []message{{Priority: 2}}, want: []message{{}}, failure: "Priority: 2"},
		"other DeliverAfter": {got: []message{{}}, want: []message{{DeliverAfter: due}}, failure: "DeliverAfter: 2030-01-02T03:04:05Z"},
	} {
		t.Run(name, func(t *testing.T) {
			var passed bool
			failure := failureOf(t, func(tb testing.TB) { passed = outboxtest.AssertMessages(tb, c.got, c.want...) })
			assert.Equal(t, c.failure == "", passed)
			assert.Equal(t, c.failure == "", failure == "", failure)
			assert.Contains(t, failure, c.failure)
		})
	}
}

func TestCollectReturnsWhatWasCommitted(t *testing.T) {
	var want []message
	for i := range 1200 {
		want = append(want, message{Topic: "t", Key: fmt.Sprint(i % 3), Payload: fmt.Append(nil, i)})
	}
	store := storeWith(t, slices.Concat(want, []message{{Topic: "later", DeliverAfter: time.Now().Add(time.Hour)}})...)
	tx := store.Begin()
	_, err := store.Enqueue(t.Context(), tx, message{Topic: "rolled back"})
	require.NoError(t, err)
	require.NoError(t, tx.Rollback())

	outboxtest.AssertMessages(t, outboxtest.Collect(t, store), want...)
	assert.Empty(t, outboxtest.Collect(t, store))
}

func TestDrainSumsUpOutcomes(t *testing.T) {
	first, second, refused := message{ID: "1", Topic: "t", Key: "k"}, message{ID: "2", Topic: "t", Key: "k"}, message{ID: "3", Topic: "t", Key: "k"}
	var transport outboxtest.Transport
	transport.FailNext(errBoom, nil, errBoom)
	transport.FailWhen(func(msg evtoutbox.ClaimedMessage) error {
		if msg.ID == refused.ID {
			return evtoutbox.Permanent(errBoom)
		}
		return nil
	})
	summary := outboxtest.Drain(t, relayOf(t, storeWith(t, first, second, refused), &transport, 0))
	assert.Equal(t, evtoutbox.Outcomes{Published: 2, Failed: 2, Abandoned: 1}, summary)
	outboxtest.AssertMessages(t, transport.Attempted(), first, first, second, second, refused)
	outboxtest.AssertMessages(t, transport.Published(), first, second)
}

func TestDrainWaitsForNoBackoffOrOutage(t *testing.T) {
	for _, err := range []error{errBoom, evtoutbox.Unavailable(errBoom)} {
		var transport outboxtest.Transport
		transport.FailWhen(func(evtoutbox.ClaimedMessage) error { return err })
		summary := outboxtest.Drain(t, relayOf(t, storeWith(t, message{Topic: "t"}), &transport, time.Hour))
		assert.Positive(t, summary.Failed)
		assert.Empty(t, transport.Published())
	}
}

func TestDrainEndsAnEndlessRetry(t *testing.T) {
	var transport outboxtest.Transport
	transport.FailWhen(func(evtoutbox.ClaimedMessage) error { return errBoom })
	relay := relayOf(t, storeWith(t, message{Topic: "t"}), &transport, 0)
	assert.Contains(t, failureOf(t, func(tb testing.TB) { outboxtest.Drain(tb, relay) }), "only failed")
}

type downStore struct{ evtoutbox.Store }

func (downStore) RecoverStuck(context.Context) (int, error) { return 0, errBoom }

func TestCollectReportsABadStore(t *testing.T) {
	assert.Contains(t, failureOf(t, func(tb testing.TB) { outboxtest.Collect(tb, downStore{}) }), "boom")
	assert.Contains(t, failureOf(t, func(tb testing.TB) { outboxtest.Collect(tb, nil) }), "the store is nil")
}

func TestDrainWorksInACleanup(t *testing.T) {
	store := storeWith(t, message{Topic: "t"})
	t.Cleanup(func() { assert.Len(t, outboxtest.Collect(t, store), 1) })
}
