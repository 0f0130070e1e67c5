//go:build unix

package transfers

import (
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func setting(t *testing.T, name string, fallback int) int {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.Atoi(text)
	require.True(t, err == nil && value > 0, "%s is %q; use a whole number above zero", name, text)
	return value
}

func TestBalancesSurviveCopiesAndKills(t *testing.T) {
	t.Parallel()
	count, kills, seed := setting(t, "TRANSFERS_COUNT", 400), setting(t, "TRANSFERS_KILLS", 4), setting(t, "TRANSFERS_SEED", 1)
	require.GreaterOrEqual(t, count, kills, "TRANSFERS_COUNT must be at least TRANSFERS_KILLS")
	t.Logf("%d transfers, %d kills, seed %d", count, kills, seed)
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	r := newRig(t, newLedger(random, count))
	services := []*service{r.orders, r.billing}
	r.orders.start()
	r.billing.start()

	// Each kill has its share of the transfers, and comes when its victim is at work
	// on them. Meanwhile the other service may still be recovering.
	for round := range kills {
		if round%2 == 0 {
			random.Shuffle(2, func(i, j int) { services[i], services[j] = services[j], services[i] })
		}
		victim, from, to := services[round%2], count*round/kills, count*(round+1)/kills
		moment := min(max(victim.processed(), from-(to-from))+1+random.IntN((to-from+1)/2), to)
		submitted := r.submit(r.transfers[from:to])
		r.awaitMending(victim.name+" to get on", func() bool {
			processed := victim.processed()
			return processed >= to || processed >= moment && victim.hasClaims()
		})
		time.Sleep(time.Duration(random.Int64N(int64(3 * time.Millisecond))))
		victim.killAndRestart()
		t.Logf("killed %s once it had processed %d", victim.name, moment)
		submitted()
	}

	r.settleAndTally()
	for _, s := range services {
		t.Logf("%s: %d kills, %d of them leaving messages claimed; %d marked as poison", s.name, s.kills, s.busyKills, s.poisoned)
	}
}

// Random kills hardly ever hit one message four times, so here a lock makes them.
func TestIsolatedAfterFourKillsAndThenRetried(t *testing.T) {
	t.Parallel()
	r := newRig(t, newLedger(rand.New(rand.NewPCG(1, 0)), 1))
	r.orders.start()
	r.submit(r.transfers)()
	lock, err := r.pool.Begin(t.Context())
	require.NoError(t, err)
	defer lock.Rollback(t.Context())
	_, err = lock.Exec(t.Context(), "SELECT FROM payers FOR UPDATE")
	require.NoError(t, err)
	r.billing.start()

	for seen := map[string]int{}; ; r.orders.killAndRestart() {
		var answer evtoutbox.Record
		r.await("the answer to be handled again or abandoned", func() bool {
			page, err := r.orders.inbox.List(t.Context(), evtoutbox.ListRequest{})
			require.NoError(t, err)
			if len(page.Records) > 0 {
				answer = page.Records[0]
			}
			return answer.Status == evtoutbox.StatusAbandoned || r.anotherWaitsForALock(seen)
		})
		if answer.Status == evtoutbox.StatusAbandoned {
			break
		}
	}
	require.Equal(t, 4, r.orders.kills)
	require.NoError(t, lock.Rollback(t.Context()))

	r.settleAndTally()
	require.Equal(t, 1, r.orders.poisoned)
}

// anotherWaitsForALock reports whether a connection that is not in seen does, and adds it.
func (r *rig) anotherWaitsForALock(seen map[string]int) bool {
	before := len(seen)
	maps.Copy(seen, selectMap[int](r, `SELECT pid::text, 1 FROM pg_stat_activity
		WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'UPDATE %'`))
	return len(seen) > before
}
