package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// BenchmarkMillion stores a million messages, of which 10,000 are abandoned and hold
// their keys. Run it with -benchtime=3x.
func BenchmarkMillion(b *testing.B) {
	for _, name := range []string{"postgres", "mongodb"} {
		b.Run(name, func(b *testing.B) {
			db := databases[name](b)
			fill(b, db, 0, 10_000)
			db.drain(b, evtoutbox.Permanent(errors.New("unknown currency")))
			fill(b, db, 10_000, 1_000_000)

			for _, page := range [][2]string{
				{"overview", ""}, // Failures and topics show the same reading.
				{"messages", "messages"},
				{"abandoned", "messages?status=abandoned&error=currency"},
				{"line", "messages?key=key-7&line=on"},
				{"key", "messages?key=key-7"},
				{"message", "message?id=m500007"},
				{"confirm", "confirm?action=retry&status=abandoned"},
			} {
				b.Run(page[0], func(b *testing.B) {
					for b.Loop() {
						db.site(b).await(page[1], "") // A new dashboard has nothing cached.
					}
				})
			}
			b.Run("drain", func(b *testing.B) { compareDrains(b, db) })
		})
	}
}

func fill(b *testing.B, db database, from, to int) {
	batch := make([]evtoutbox.Message, 2000)
	for ; from < to; from += len(batch) {
		for i := range batch {
			n := from + i
			batch[i] = evtoutbox.Message{ID: fmt.Sprint("m", n), Topic: fmt.Sprint("topic-", n%20), Key: fmt.Sprint("key-", n%500_000), Payload: make([]byte, 256)}
		}
		require.NoError(b, db.commit(b.Context(), batch...))
	}
}

// compareDrains reports a relay's rate with the overview open, over its rate without.
func compareDrains(b *testing.B, db database) {
	s := db.site(b)
	var published atomic.Int64
	hooks := s.Hooks(evtoutbox.Hooks{OnPublished: func(context.Context, evtoutbox.ClaimedMessage) { published.Add(1) }})
	relay := newRelay(b, db.Store, hooks, func(context.Context, evtoutbox.ClaimedMessage) error { return nil })
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { assert.NoError(b, relay.Run(ctx)) })

	sent := map[bool]float64{}
	for b.Loop() {
		for _, open := range []bool{false, true, true, false} { // In this order, a trend cancels out.
			before := published.Load()
			if open {
				running.Go(func() { s.do(request(http.MethodGet, "", nil)) })
			}
			time.Sleep(2 * time.Second)
			sent[open] += float64(published.Load() - before)
		}
	}
	require.Less(b, published.Load(), int64(950_000), "the backlog ran out; lower -benchtime")
	b.ReportMetric(sent[false]/(b.Elapsed().Seconds()/2), "closed-msg/s")
	b.ReportMetric(sent[true]/sent[false], "open/closed")
	b.ReportMetric(0, "ns/op")
}
