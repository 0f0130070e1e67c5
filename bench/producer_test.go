package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	writers   = 32
	customers = 2000
	slowFlush = 2 * time.Millisecond
)

// BenchmarkProducer commits transactions of three statements: an update of a customer, an
// insert of an order, and the message. Nothing is delivered, but a listener takes the
// outbox's wake-ups.
func BenchmarkProducer(b *testing.B) {
	onPostgres(b, func(b *testing.B, s site) {
		b.Run("disk", func(b *testing.B) { compareProducers(b, s, goEnqueue, plainInsert) })
		b.Run("2ms-flush", func(b *testing.B) { compareProducers(b, withSlowFlush(b, s), goEnqueue) })
	})
	onMySQL(b, func(b *testing.B, s site) { compareProducers(b, s, goEnqueue, plainInsert) })
	onMongoDB(b, func(b *testing.B, s site) { compareProducers(b, s, goEnqueue) })
}

var ordersPlaced atomic.Int64

// nextCustomer goes round the customers, so that no transaction waits for another's row.
func nextCustomer() int64 { return ordersPlaced.Add(1) % customers }

// producer is a way to write a message to an outbox.
type producer struct {
	name   string
	commit func(ctx context.Context, o *outbox, msg evtoutbox.Message) error
}

var (
	goEnqueue = producer{"Go", func(ctx context.Context, o *outbox, msg evtoutbox.Message) error {
		return o.produce(ctx, msg, func() {})
	}}
	plainInsert = producer{"plain insert", func(ctx context.Context, o *outbox, msg evtoutbox.Message) error { return o.plainInsert(ctx, msg) }}
)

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

func compareProducers(b *testing.B, s site, producers ...producer) {
	s.connections, s.placesOrders = writers+1, true
	contenders := []contender{{"bare table", func(t testing.TB) figures.Sample {
		bare := s.db.(looper).textbook(t, s)
		return s.commitRate(t, func(msg evtoutbox.Message) error { return bare.produce(t.Context(), msg, func() {}) }, bare.count)
	}}}
	for _, p := range producers {
		contenders = append(contenders, contender{p.name, func(t testing.TB) figures.Sample {
			o := s.db.outbox(t, s, 0)
			var listener background
			listener.start(t, func(ctx context.Context) error { return o.store.(evtoutbox.Listener).Listen(ctx, func() {}) })
			defer listener.stop(t)
			return s.commitRate(t, func(msg evtoutbox.Message) error { return p.commit(t.Context(), o, msg) }, o.count)
		}})
	}
	compare(b, s, targetRounds, contenders...)
}

func (s site) commitRate(t testing.TB, produce func(evtoutbox.Message) error, count func(testing.TB) int) figures.Sample {
	t.Helper()
	var source messageSource
	commit := func() error { return produce(source.next()) }
	load := flatOut(writers, time.Second)
	require.NoError(t, load(t.Context(), 2*warmUp, commit))
	before := source.made.Load()
	sample := s.metered(t, func() int {
		require.NoError(t, load(t.Context(), 1, commit))
		return int(source.made.Load() - before)
	})
	require.Equal(t, int(source.made.Load()), count(t), "messages stored")
	return sample
}
