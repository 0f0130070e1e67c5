//go:build unix

package failures

import (
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// publishUntil works in the test's goroutine, so that the database does nothing else.
func publishUntil(t *testing.T, relay *evtoutbox.Relay, to *broker, count int) {
	t.Helper()
	await(t, fmt.Sprint(count, " are sent"), func() bool {
		_, err := relay.PublishOnce(t.Context())
		require.NoError(t, err)
		return len(to.sent()) >= count
	})
}

// costOfADelivery is what the database reads to take one new message from its
// enqueue to its ack. Unlike a time, that does not depend on the machine. It is the
// median of several, since a backlog is read once to set it aside.
func costOfADelivery(t *testing.T, box *outbox) int {
	t.Helper()
	costs := make([]int, 7)
	for i := range costs {
		to, id := new(broker), rand.Text()
		relay := newRelay(t, box.store, to, evtoutbox.Config{})
		costs[i] = box.work(func() {
			box.commit(message(id, "other"))
			publishUntil(t, relay, to, 1)
		})
		require.Equal(t, []string{id}, to.sent())
	}
	slices.Sort(costs)
	require.Positive(t, costs[0])
	return costs[len(costs)/2]
}

// settledCost requires the cost to come within a bound. PostgreSQL steps over old row
// versions for as long as any test's transaction on the server might see them.
func settledCost(t *testing.T, box *outbox, bound int, between func()) int {
	t.Helper()
	deadline, cost := time.Now().Add(patience), costOfADelivery(t, box)
	for ; cost > bound && time.Now().Before(deadline); time.Sleep(10 * tick) {
		between()
		cost = costOfADelivery(t, box)
	}
	require.LessOrEqual(t, cost, bound, "what a delivery reads")
	return cost
}

// EVTOUTBOX_TEST_MESSAGES sets the backlog; `make test-long` uses 100,000.
func TestIndependentOfABacklogBehindARetryingKey(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		box := db.open(t, address, settings{metered: true})
		analyze := func() {
			switch db.name { // MongoDB keeps no statistics.
			case onPostgres.name:
				box.exec("VACUUM (ANALYZE) outbox")
			case onSQLite.name:
				box.exec("ANALYZE")
			}
		}
		if db.name == onPostgres.name {
			box.exec("ALTER TABLE outbox SET (autovacuum_enabled = false)")
		}
		box.stall(message("head", "blocked"), evtoutbox.Failure{Delay: time.Hour})
		box.fill(100, "blocked")
		analyze()
		small := costOfADelivery(t, box)

		backlog := scaled(t, 20_000, 1)
		box.fill(backlog, "blocked")
		emptiedPages := 0
		if db.name == onPostgres.name {
			// Until autovacuum, which is off here, a claim steps over the index pages
			// that the backlog has left.
			emptiedPages = backlog / 200
		}
		stale := settledCost(t, box, 4*small+emptiedPages, func() {})
		analyze()
		// A vacuum may have come too early to remove anything.
		fresh := settledCost(t, box, 4*small, analyze)
		t.Logf("a delivery reads %d behind 100; behind %d, %d with stale statistics and %d with fresh", small, backlog, stale, fresh)
	})
}

// EVTOUTBOX_TEST_MESSAGES sets a tenth of the expired messages; `make test-long` has a million.
// It runs alone, since on a starved machine racing purges can hold up a whole mongod.
func TestRetainedPurgeSparesWritersAndUndeliveredMessages(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		with := settings{retention: time.Millisecond}
		box, to := db.open(t, address, with), new(broker)
		box.stall(message("retrying", "r"), evtoutbox.Failure{Delay: 24 * time.Hour})
		box.stall(message("abandoned", "a"), evtoutbox.Failure{Abandon: evtoutbox.ReasonPermanent})
		box.commit(message("behind", "a"), evtoutbox.Message{ID: "scheduled", Topic: topic, DeliverAfter: time.Now().Add(24 * time.Hour)})
		undelivered := []string{"retrying", "abandoned", "behind", "scheduled"}
		box.fillExpired(scaled(t, 6000, 10))

		var (
			writers sync.WaitGroup
			written atomic.Int64
			enough  atomic.Bool
		)
		stopWriters := func() { enough.Store(true); writers.Wait() }
		defer stopWriters()
		for key := range 2 {
			writer := db.open(t, address, with)
			writers.Go(func() {
				for ; !enough.Load(); time.Sleep(tick) {
					if !assert.NoError(t, writer.transact(func() {}, message(rand.Text(), fmt.Sprint(key)))) {
						return
					}
					written.Add(1)
				}
			})
		}
		for range 4 {
			run(t, newRelay(t, db.open(t, address, with).store, to, evtoutbox.Config{PollInterval: 5 * tick}))
		}
		for left := box.size(); left > 1000; left = box.size() {
			await(t, "more is purged", func() bool { return box.size() < max(left*9/10, 1000) })
		}
		stopWriters()

		await(t, "only the undelivered are left", func() bool { return box.size() <= len(undelivered) })
		assert.Len(t, to.sent(), int(written.Load()))
		assert.Positive(t, written.Load())
		records, err := box.store.Lookup(t.Context(), undelivered...)
		require.NoError(t, err)
		assert.Len(t, records, len(undelivered))
	})
}

// A relay rests when a purge comes back short. If relays that purge at once all did,
// they would stay in step and clear one purge's worth between rests.
func TestRetainedOneOfSeveralRacingPurgesIsFull(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		const relays, step = 4, 1000
		box := db.open(t, address, settings{})
		for range 2 { // In the first round, the pool is still making its connections.
			box.fillExpired(relays*step - box.size())
			var racing sync.WaitGroup
			purged := make([]int, relays)
			for i := range purged {
				racing.Go(func() {
					var err error
					purged[i], err = box.store.Purge(t.Context(), step)
					assert.NoError(t, err)
				})
			}
			racing.Wait()
			assert.Contains(t, purged, step)
		}
	})
}

func TestIndependentOfALongSnapshot(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		box, to := db.open(t, address, settings{metered: true}), new(broker)
		traffic := func(prefix string) {
			relay := newRelay(t, box.store, to, evtoutbox.Config{})
			msgs, _ := series(prefix, 3000, onKeys(100))
			want := len(to.sent())
			for some := range slices.Chunk(msgs, 500) {
				box.commit(some...)
				want += len(some)
				publishUntil(t, relay, to, want)
			}
		}
		traffic("before")
		before := costOfADelivery(t, box)

		end := box.snapshot()
		traffic("during")
		during := costOfADelivery(t, box)
		end()

		after := settledCost(t, box, 2*before, func() {})
		t.Logf("a delivery reads %d before the snapshot, %d during it and %d after", before, during, after)
	})
}
