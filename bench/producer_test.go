package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	writers   = 32
	slowFlush = 2 * time.Millisecond
)

// BenchmarkProducer commits transactions that hold one message and nothing else.
// Nothing is delivered, but a listener takes the outbox's wake-ups.
func BenchmarkProducer(b *testing.B) {
	onPostgres(b, func(b *testing.B, s site) {
		s.connections = writers + 1
		b.Run("disk", func(b *testing.B) { compareProducers(b, s, targetRounds) })
		b.Run("2ms-flush", func(b *testing.B) { compareProducers(b, withSlowFlush(b, s), targetRounds) })
	})
	onMongoDB(b, func(b *testing.B, s site) { compareProducers(b, s, otherRounds) })
}

// withSlowFlush makes the server sleep before each flush of its log, with the lock
// held that the flush itself holds.
func withSlowFlush(b *testing.B, s site) site {
	db := s.db.(postgresServer)
	var possible bool
	require.NoError(b, db.admin.QueryRow(interrupted, `SELECT has_parameter_privilege('commit_delay', 'SET')
		AND current_setting('fsync')::boolean AND current_setting('synchronous_commit') <> 'off'`).Scan(&possible))
	if !possible {
		b.Skip("slowing the flush needs fsync, synchronous commits, and the right to set commit_delay")
	}
	s.settings = map[string]string{"commit_delay": fmt.Sprint(slowFlush.Microseconds()), "commit_siblings": "0"}
	bare := db.textbook(b, s)
	var commits figures.Values
	for range 21 {
		var began time.Time
		require.NoError(b, bare.produce(interrupted, evtoutbox.Message{Payload: usualPayload}, func() { began = time.Now() }))
		commits = append(commits, time.Since(began).Seconds())
	}
	require.GreaterOrEqual(b, commits.Median(), slowFlush.Seconds(), "commit_delay has no effect on this server")
	return s
}

func compareProducers(b *testing.B, s site, rounds int) {
	compare(b, s, rounds, contender{"bare table", func(t testing.TB) figures.Sample {
		bare := s.db.(server).textbook(t, s)
		return s.commitRate(t, bare, bare.count)
	}}, contender{"evtoutbox", func(t testing.TB) figures.Sample {
		o := s.db.outbox(t, s, 0)
		var listener background
		listener.start(t, func(ctx context.Context) error { return o.store.(evtoutbox.Listener).Listen(ctx, func() {}) })
		defer listener.stop(t)
		return s.commitRate(t, o, o.count)
	}})
}

func (s site) commitRate(t testing.TB, q queue, count func(testing.TB) int) figures.Sample {
	t.Helper()
	var source messageSource
	commit := func() error { return q.produce(t.Context(), source.next(), func() {}) }
	load := flatOut(writers, 1500*time.Millisecond)
	require.NoError(t, load(t.Context(), 2*warmUp, commit))
	before := source.made.Load()
	sample := s.metered(t, func() int {
		require.NoError(t, load(t.Context(), 1, commit))
		return int(source.made.Load() - before)
	})
	require.Equal(t, int(source.made.Load()), count(t), "messages stored")
	return sample
}
