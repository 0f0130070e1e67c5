//go:build unix

package failures

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestCompleteAfterALateCommitThatWakesNobody(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		box, to := db.open(t, address, settings{}), new(broker)
		store := &watchedStore{Store: box.store}
		relay := newRelay(t, store, to, evtoutbox.Config{PollOnly: true, PollInterval: tick})
		run(t, relay)

		require.NoError(t, box.transact(func() {
			relay.Wake()
			if db.name != onSQLite.name { // It has one writer at a time.
				box.commit(message("prompt", ""))
				to.await(t, "prompt")
			}
			polls := store.claims.Load()
			await(t, "polls pass", func() bool { return store.claims.Load() > polls+3 })
			require.NotContains(t, to.sent(), "late")
		}, message("late", "")))
		to.await(t, "late")
	})
}

func TestInstantDoesNotOvertakeWhatACrashLeft(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		box, to := db.open(t, address, settings{}), new(broker)
		box.commit(message("a", "k"))
		box.claim("a", time.Millisecond) // Its relay is never heard of again.
		box.commit(message("b", "k"))

		relay := newRelay(t, box.store, to, evtoutbox.Config{PollInterval: tick})
		deliveries, err := relay.Deliver(t.Context(), "b")
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Delivery{{ID: "b", Status: evtoutbox.StatusPending}}, deliveries)

		run(t, relay)
		to.awaitCount(t, 2)
		assert.Equal(t, []string{"a", "b"}, to.sent())
	})
}

func TestOrderedWithinATransactionOnThreeRelays(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		box, to := db.open(t, address, settings{}), new(broker)
		for range 3 {
			// Small batches pass the key from relay to relay.
			run(t, newRelay(t, db.open(t, address, settings{}).store, to, evtoutbox.Config{BatchSize: 3, PollInterval: tick}))
		}
		msgs, ids := series("m", 100, onKeys(1))
		box.commit(msgs...)
		await(t, "the outbox is empty", func() bool { return box.size() == 0 })
		assert.Equal(t, ids, to.sent())
	})
}

func TestExclusiveAmongTwentyRelaysThatStartAndStop(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, db database, address string) {
		box, to := db.open(t, address, settings{}), new(broker)
		msgs, ids := series("m", 1000, func(n int) string { return []string{"", onKeys(100)(n)}[n%2] })
		box.commit(msgs...)

		start := func() (stop func()) {
			// The relays share a pool, which has no connection for each to listen on.
			return run(t, newRelay(t, box.store, to, evtoutbox.Config{BatchSize: 10, PollOnly: true, PollInterval: 10 * tick}))
		}
		stops := make([]func(), 20)
		for i := range stops {
			stops[i] = start()
		}
		var leaving sync.WaitGroup
		for i := range 10 {
			to.awaitCount(t, 1+50*i)
			leaving.Go(stops[i])
			start()
		}
		leaving.Wait()
		await(t, "the outbox is empty", func() bool { return box.size() == 0 })
		assert.Equal(t, slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(to.sent())))
	})
}
