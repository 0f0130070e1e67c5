package evtoutbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// The relay's tests run in a synctest bubble: time.Sleep moves a fake clock, and
// a goroutine that is still there at the end fails the test.

type (
	message = evtoutbox.Message
	claimed = evtoutbox.ClaimedMessage
	config  = evtoutbox.Config
)

// rig is a store that can be made to fail, and a transport that records.
type rig struct {
	t      *testing.T
	memory *memory.Store

	mu       sync.Mutex
	attempts []attempt
	calls    map[string]int
	log      bytes.Buffer
	// answer is the destination's behaviour. Nil accepts everything.
	answer func(ctx context.Context, msg claimed) error
	// intercept runs each store call, or does something else in its place.
	intercept func(ctx context.Context, op string, call func() error) error
}

type attempt struct {
	claimed

	began, ended time.Time
	err          error
}

func inBubble(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	inBubbleWith(t, memory.Config{}, test)
}

func inBubbleWith(t *testing.T, cfg memory.Config, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store, err := memory.New(cfg)
		require.NoError(t, err)
		test(t, &rig{t: t, memory: store, calls: map[string]int{}})
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) onPublish(answer func(ctx context.Context, msg claimed) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

func (r *rig) onStoreCall(intercept func(ctx context.Context, op string, call func() error) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = intercept
}

func (r *rig) Publish(ctx context.Context, msg claimed) (err error) {
	r.mu.Lock()
	place, answer := len(r.attempts), r.answer
	r.attempts = append(r.attempts, attempt{claimed: msg, began: time.Now()})
	r.mu.Unlock()
	if answer != nil {
		err = answer(ctx, msg)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts[place].ended, r.attempts[place].err = time.Now(), err
	return err
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func (r *rig) relay(cfg config) *evtoutbox.Relay {
	r.t.Helper()
	cfg.Logger = r.logger()
	relay, err := evtoutbox.NewRelay(rigStore{r}, r, cfg)
	require.NoError(r.t, err)
	return relay
}

// run runs a new relay until stop is called or the test ends.
func (r *rig) run(cfg config) (stop func()) { return r.start(r.relay(cfg)) }

func (r *rig) start(relay *evtoutbox.Relay) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- relay.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(r.t, <-done)
	})
	r.t.Cleanup(stop)
	synctest.Wait()
	return stop
}

func (r *rig) enqueue(msgs ...message) {
	r.t.Helper()
	tx := r.memory.Begin()
	_, err := r.memory.Enqueue(r.t.Context(), tx, msgs...)
	require.NoError(r.t, err)
	require.NoError(r.t, tx.Commit())
}

// crash claims the messages and lets the lease run out, as a relay that died would.
func (r *rig) crash(times int, ids ...string) {
	r.t.Helper()
	for range times {
		batch, err := r.memory.Claim(r.t.Context(), evtoutbox.ClaimRequest{Limit: len(ids), IDs: ids, Lease: time.Millisecond, SuspectGap: 100})
		require.NoError(r.t, err)
		require.Len(r.t, batch.Messages(), len(ids))
		time.Sleep(2 * time.Millisecond)
		_, err = r.memory.RecoverStuck(r.t.Context())
		require.NoError(r.t, err)
	}
}

func (r *rig) record(id string) evtoutbox.Record {
	r.t.Helper()
	records, err := r.memory.Lookup(r.t.Context(), id)
	require.NoError(r.t, err)
	require.Len(r.t, records, 1, "%s is not stored", id)
	return records[0]
}

func (r *rig) count(status evtoutbox.Status) int {
	r.t.Helper()
	counts, err := r.memory.Count(r.t.Context())
	require.NoError(r.t, err)
	return counts.ByStatus[status]
}

// tried returns the attempts on these topics, or on all, as they began.
func (r *rig) tried(topics ...string) []attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.attempts), func(a attempt) bool {
		return len(topics) > 0 && !slices.Contains(topics, a.Topic)
	})
}

func (r *rig) published(topics ...string) []string {
	var ids []string
	for _, a := range r.tried(topics...) {
		if !a.ended.IsZero() && a.err == nil {
			ids = append(ids, a.ID)
		}
	}
	return ids
}

// storeCalls returns how many there have been since it was last called.
func (r *rig) storeCalls() (total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range r.calls {
		total += n
	}
	clear(r.calls)
	return total
}

func (r *rig) storeCall(ctx context.Context, op string, call func() error) error {
	r.mu.Lock()
	r.calls[op]++
	intercept := r.intercept
	r.mu.Unlock()
	if intercept == nil {
		return call()
	}
	return intercept(ctx, op, call)
}

// series returns n messages with the IDs topic-0, topic-1 and so on.
func series(n int, topic, key string) []message {
	msgs := make([]message, n)
	for i := range msgs {
		msgs[i] = message{ID: fmt.Sprint(topic, "-", i), Topic: topic, Key: key}
	}
	return msgs
}

func idsOf(msgs []message) []string {
	ids := make([]string, len(msgs))
	for i, msg := range msgs {
		ids[i] = msg.ID
	}
	return ids
}

// take is a publish that lasts that long, unless its context ends first.
func take(ctx context.Context, d time.Duration) error {
	// A bubble's timers share one context of the race detector, which can crash when
	// two goroutines run timers that are already due.
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return evtoutbox.Unavailable(ctx.Err())
	}
}

// when returns a destination that gives the answer for one topic or ID, and
// accepts the rest.
func when(topicOrID string, answer func(ctx context.Context) error) func(context.Context, claimed) error {
	return func(ctx context.Context, msg claimed) error {
		if msg.Topic == topicOrID || msg.ID == topicOrID {
			return answer(ctx)
		}
		return nil
	}
}

func fails(err error) func(context.Context) error { return func(context.Context) error { return err } }

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { return take(ctx, d) }
}

// rigStore passes every call through the rig.
type rigStore struct{ *rig }

func (s rigStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (batch evtoutbox.Batch, err error) {
	err = s.storeCall(ctx, "Claim", func() (err error) {
		batch, err = s.memory.Claim(ctx, req)
		return err
	})
	return rigBatch{batch, s.rig}, err
}

func (s rigStore) RecoverStuck(ctx context.Context) (n int, err error) {
	err = s.storeCall(ctx, "RecoverStuck", func() (err error) {
		n, err = s.memory.RecoverStuck(ctx)
		return err
	})
	return n, err
}

func (s rigStore) Purge(ctx context.Context, limit int) (n int, err error) {
	err = s.storeCall(ctx, "Purge", func() (err error) {
		n, err = s.memory.Purge(ctx, limit)
		return err
	})
	return n, err
}

func (s rigStore) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return s.memory.Lookup(ctx, ids...)
}

func (s rigStore) Check(ctx context.Context) error {
	return s.storeCall(ctx, "Check", func() error { return nil })
}

func (s rigStore) Listen(ctx context.Context, wake func()) error {
	return s.storeCall(ctx, "Listen", func() error { return s.memory.Listen(ctx, wake) })
}

type rigBatch struct {
	evtoutbox.Batch

	rig *rig
}

func (b rigBatch) Ack(ctx context.Context, msgs ...claimed) error {
	return b.rig.storeCall(ctx, "Ack", func() error { return b.Batch.Ack(ctx, msgs...) })
}

func (b rigBatch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	return b.rig.storeCall(ctx, "Fail", func() error { return b.Batch.Fail(ctx, failures...) })
}

func (b rigBatch) Extend(ctx context.Context) error {
	return b.rig.storeCall(ctx, "Extend", func() error { return b.Batch.Extend(ctx) })
}

// events collects what a hook is told.
type events[T any] struct {
	mu   sync.Mutex
	seen []T
}

func (e *events[T]) add(_ context.Context, event T) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seen = append(e.seen, event)
}

func (e *events[T]) all() []T {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.seen)
}
