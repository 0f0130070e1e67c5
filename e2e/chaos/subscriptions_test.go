//go:build unix

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/ledger"
)

var subscribers = []string{"audit", "broker", "partner"}

// TestSubscriptions kills relays whose lists differ, while one of three subscriptions is down
// throughout. The long run also compares the others' delays with those when all are up.
func TestSubscriptions(t *testing.T) {
	onEachServer(t, len(singleServers), func(t *testing.T, start func(*testing.T) *run) {
		var usual, withOneDown time.Duration
		t.Run("one down", func(t *testing.T) { withOneDown = start(t).subscribeUnderKills(true) })
		if *scaleFlag == 0 {
			return
		}
		t.Run("all up", func(t *testing.T) { usual = start(t).subscribeUnderKills(false) })
		t.Logf("the healthy ones' median is %.2f times that with all up", withOneDown.Seconds()/usual.Seconds())
		assert.LessOrEqual(t, withOneDown, 2*usual)
	})
}

// subscribeUnderKills returns the median delay of all subscriptions but the last.
func (r *run) subscribeUnderKills(lastIsDown bool) time.Duration {
	const rate = 150
	t, sinks, entries := r.t, map[string]*sink{}, map[string]string{}
	for _, name := range subscribers {
		sinks[name] = startSink(t)
		entries[name] = fmt.Sprintf("  %s: {topic: \"*\", transport: %q}\n", name, sinks[name].url)
	}
	sinks["partner"].down.Store(lastIsDown)
	whole := r.configFile("subscriptions:\n" + entries["audit"] + entries["broker"] + entries["partner"])
	output, err := exec.CommandContext(t.Context(), r.binary(), "migrate", "--config", whole).CombinedOutput()
	require.NoError(t, err, "%s", output)
	stopKilling := r.keepKilling(2*time.Second, whole,
		r.configFile("subscriptions:\n"+entries["audit"]+entries["broker"]), r.configFile("subscriptions:\n"+entries["broker"]+entries["partner"]))

	producer := r.newProcess("producer", role{Producer: &producerRole{Store: r.database.url, Seed: r.seed, Rate: rate}}.command, r.tally.hearProducer)
	for wanted := int64(scaled(10_000, 600)); r.tally.messages.Load() < wanted; time.Sleep(100 * time.Millisecond) {
		require.NoError(t, producer.checkAlive())
	}
	producer.Kill()
	kills := stopKilling()
	require.NoError(t, r.awaitEmpty("audit", "broker"), "the healthy ones wait for no other")
	if lastIsDown {
		sinks["partner"].readAll(func(a arrival) { t.Errorf("%s came while its destination was down", a.id) })
	}
	sinks["partner"].down.Store(false)
	var postings []posting
	for known := -1; known != len(postings); { // A commit can land after its producer has died.
		known = len(postings)
		require.NoError(t, cmp.Or(r.awaitEmpty(subscribers...), await("the postings are read", func(ctx context.Context) (err error) {
			postings, err = r.books.postings(ctx)
			return err
		})))
	}

	var delays []time.Duration
	for _, name := range subscribers {
		report, its := r.judgeSink(sinks[name], postings)
		assert.NoError(t, report.Err(), name)
		t.Logf("%s: %d messages, %d kills, %d lost, %d reordered, %d duplicates", name, report.Committed, kills, len(report.Lost), len(report.OutOfOrder), len(report.Duplicates))
		if name != "partner" {
			delays = append(delays, its...)
		}
	}
	slices.Sort(delays)
	t.Logf("median delay %s", delays[len(delays)/2])
	return delays[len(delays)/2]
}

// judgeSink also returns the delays from commit to first arrival.
func (r *run) judgeSink(s *sink, postings []posting) (_ ledger.Report, delays []time.Duration) {
	var book ledger.Ledger
	arrived := map[string]time.Time{}
	s.readAll(func(a arrival) {
		book.Arrived(a.id)
		arrived[a.id] = cmp.Or(arrived[a.id], a.at)
		assert.Equal(r.t, payloadOf(a.id), a.payload)
	})
	r.tally.mu.Lock()
	defer r.tally.mu.Unlock()
	for _, p := range postings {
		for _, msg := range p.messages() {
			book.Committed(ledger.Entry{ID: msg.ID, Key: msg.Key})
			if committed, heard := r.tally.heardAt[p.ID]; heard {
				delays = append(delays, arrived[msg.ID].Sub(committed))
			}
		}
	}
	return book.Report(), delays
}
