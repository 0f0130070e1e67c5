package sqlite_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestPromptIdleCallsTakeNoWriteLock(t *testing.T) {
	store, db, _ := newOutbox(t)
	ctx := t.Context()
	// Nothing here can go: a retry and its followers, a skipped topic, a later time.
	fill(t, db, 50, "t", "'k'")
	head := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, head.Fail(ctx, evtoutbox.Failure{Message: head.Messages()[0], Delay: time.Hour}))
	fill(t, db, 50, "down", "NULL")
	require.NoError(t, commit(ctx, db, store, evtoutbox.Message{ID: "later", Topic: "t", DeliverAfter: time.Now().Add(time.Hour)}))
	req := evtoutbox.ClaimRequest{Limit: 10, SkipTopics: []string{"down"}}
	require.Empty(t, claim(t, store, req).Messages())

	tx, err := db.BeginTx(ctx, nil) // Any write would now wait, and then fail.
	require.NoError(t, err)
	defer tx.Rollback()
	for _, req := range []evtoutbox.ClaimRequest{req, {Limit: 1, Suspect: true}, {Limit: 1, IDs: []string{"later"}}} {
		batch := claim(t, store, req)
		require.Empty(t, batch.Messages())
		require.NoError(t, batch.Close(ctx))
	}
	_, err = store.RecoverStuck(ctx)
	require.NoError(t, err)
	_, err = store.Purge(ctx, 100)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(ctx))
	listening, stop := context.WithCancel(ctx)
	require.ErrorIs(t, store.Listen(listening, stop), context.Canceled)
}

func TestAWaitForTheWriteLockEndsWithItsContext(t *testing.T) {
	store, db, _ := newOutbox(t)
	fill(t, db, 1, "t", "NULL")
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = store.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})
	require.ErrorIs(t, err, context.DeadlineExceeded)

	require.NoError(t, tx.Rollback())
	require.Equal(t, 1, claim(t, store, evtoutbox.ClaimRequest{Limit: 1}).Messages()[0].Attempts.Started)
}

func TestCompleteAfterAHeadIsDeletedByHand(t *testing.T) {
	store, db, _ := newOutbox(t)
	execute(t, db, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('a', 't', 'k', ''), ('b', 't', 'k', ''), ('c', 't', 'k', '')")
	head := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, head.Fail(t.Context(), evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
	require.Empty(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 10}).Messages())

	execute(t, db, "DELETE FROM outbox WHERE id = 'a'")
	_, err := store.RecoverStuck(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"b", "c"}, idsIn(claim(t, store, evtoutbox.ClaimRequest{Limit: 10})))
}

// drain runs relays, each with its own connections, until they have published
// the total between them.
func drain(tb testing.TB, path string, relays int, published *atomic.Int64, total int64) (wait func()) {
	ctx, stop := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	for range relays {
		relay, err := evtoutbox.NewRelay(migrated(tb, open(tb, path), sqlite.Config{}),
			evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
				if published.Add(1) == total {
					stop()
				}
				return nil
			}), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(tb, err)
		running.Go(func() { assert.NoError(tb, relay.Run(ctx)) })
	}
	return func() {
		running.Wait()
		stop()
	}
}

func TestProducersAndRelaysTakeTurns(t *testing.T) {
	const backlog = 6000
	_, db, path := newOutbox(t)
	execute(t, db, "CREATE TABLE orders (id INTEGER)")
	fill(t, db, backlog, "t", "n % 1000")
	var published atomic.Int64
	defer drain(t, path, 3, &published, backlog)()

	// A producer that never pauses is never refused, and does not stop the drain.
	for deadline := time.Now().Add(time.Minute); published.Load() < backlog; {
		execute(t, db, "INSERT INTO orders VALUES (1)")
		require.True(t, time.Now().Before(deadline), "only %d were published", published.Load())
	}
}

// BenchmarkDrain empties a backlog on 1,000 keys, beside a producer that commits
// a hundred times a second.
func BenchmarkDrain(b *testing.B) {
	for _, relays := range []int{1, 4} {
		b.Run(fmt.Sprintf("relays=%d", relays), func(b *testing.B) { benchmarkDrain(b, relays) })
	}
}

func benchmarkDrain(b *testing.B, relays int) {
	_, db, path := newOutbox(b)
	execute(b, db, "CREATE TABLE orders (id INTEGER)")
	fill(b, db, b.N, "t", "n % 1000")
	b.ResetTimer()
	var (
		published atomic.Int64
		longest   time.Duration
	)
	wait := drain(b, path, relays, &published, int64(b.N))
	for published.Load() < int64(b.N) {
		began := time.Now()
		execute(b, db, "INSERT INTO orders VALUES (1)")
		longest = max(longest, time.Since(began))
		time.Sleep(10 * time.Millisecond)
	}
	wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msgs/s")
	b.ReportMetric(float64(longest.Milliseconds()), "longest-commit-ms")
}
