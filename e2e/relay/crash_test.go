//go:build unix

package relay

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestIsolatedMessageThatKillsTheRelay(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, box outbox) {
		const poison = "23"
		written := numbered(0, 60, 10)
		box.insert(written)

		var received arrivals
		deadly := make(chan struct{}, 1)
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			id := r.Header.Get(evtoutbox.HeaderID)
			if id != poison {
				received.add(id, r.Header.Get(evtoutbox.HeaderKey))
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			deadly <- struct{}{}
			<-r.Context().Done() // No answer reaches the relay before it dies.
		}))
		t.Cleanup(server.Close)

		start := func() *relay { return box.startRelay(t, server.URL, "--lease", "1s", "--poll", "100ms") }
		current, crashes := start(), 0
		// Behind the poison on its key are 33, 43 and 53.
		end := map[evtoutbox.Status]int{evtoutbox.StatusAbandoned: 1, evtoutbox.StatusPending: 3}
		for deadline := time.After(patience); !box.holds(t, end); {
			select {
			case <-deadly:
				current.Kill()
				crashes++
				current = start()
			case <-time.After(50 * time.Millisecond):
			case <-deadline:
				require.FailNow(t, "the outbox did not settle", box.dump())
			}
		}
		current.awaitLog(t, "reason=poison")

		assert.Equal(t, 4, crashes)
		records, err := box.store.Lookup(t.Context(), poison)
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.ReasonPoison, records[0].Reason)
		assert.Equal(t, 4, records[0].Attempts.Gap())
		requireInOrder(t, slices.DeleteFunc(written, func(r row) bool { return slices.Contains([]string{poison, "33", "43", "53"}, r.id) }), received.all())
	})
}

func TestFencedRelayFrozenPastItsLease(t *testing.T) {
	t.Parallel()
	onEachDatabase(t, func(t *testing.T, box outbox) {
		box.insert(numbered(0, 6, 3))

		// The sleeper is to wake to a success, a permanent failure and a plain one.
		var sleeperSent atomic.Int32
		answer := make(chan struct{})
		toSleeper := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sleeperSent.Add(1)
			select {
			case <-answer:
			case <-t.Context().Done():
			}
			w.WriteHeader(map[string]int{"order-0": 200, "order-1": 422, "order-2": 500}[r.Header.Get(evtoutbox.HeaderKey)])
		}))
		t.Cleanup(toSleeper.Close)
		flags := []string{"--lease", "2s", "--poll", "100ms", "--retention", "1h", "--backoff-min", "1h", "--backoff-max", "1h", "--publish-timeout", "5m"}
		sleeper := box.startRelay(t, toSleeper.URL, flags...)
		await(t, "each key's head is being sent", func() bool { return sleeperSent.Load() == 3 })
		sleeper.Signal(syscall.SIGSTOP)

		// Its successor gets other outcomes, so that any write of the sleeper's shows.
		toSuccessor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(evtoutbox.HeaderKey) == "order-0" {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		t.Cleanup(toSuccessor.Close)
		successor := box.startRelay(t, toSuccessor.URL, flags...)
		await(t, "the successor takes over", func() bool {
			return box.holds(t, map[evtoutbox.Status]int{evtoutbox.StatusPublished: 4, evtoutbox.StatusRetrying: 1, evtoutbox.StatusPending: 1})
		})
		successor.stop(t)
		before := box.dump()

		close(answer)
		sleeper.Signal(syscall.SIGCONT)
		sleeper.awaitLog(t, "lost a claim")
		sleeper.stop(t)
		assert.Equal(t, before, box.dump())
		assert.EqualValues(t, 3, sleeperSent.Load(), "it sends nothing more either")
	})
}
