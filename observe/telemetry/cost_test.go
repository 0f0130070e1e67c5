package telemetry_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/stores/memory"
)

// countingStore counts the summaries that it is asked for.
type countingStore struct {
	*memory.Store

	estimates, exact atomic.Int32
}

func (s *countingStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	if req.Estimate {
		s.estimates.Add(1)
	} else {
		s.exact.Add(1)
	}
	return s.Store.Summarize(ctx, req)
}

func TestAScrapeAsksForOneEstimateHoweverManyAreAbandoned(t *testing.T) {
	for _, abandoned := range []int{3, 1001} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, telemetry.Config{})
			for n := range abandoned {
				r.enqueue(t.Context(), evtoutbox.Message{Topic: "orders", Key: strconv.Itoa(n)})
			}
			relay := r.relay(func(context.Context, evtoutbox.ClaimedMessage) error { return evtoutbox.Permanent(errors.New("no")) })
			for range abandoned/10 + 1 {
				_, err := relay.PublishOnce(t.Context())
				require.NoError(t, err)
			}
			store := &countingStore{Store: r.store}
			r.observe(store)

			assert.InDelta(t, abandoned, r.scrape()[`evtoutbox_held_keys{outbox="outbox"}`], 0)
			assert.EqualValues(t, 1, store.estimates.Load())
			assert.Zero(t, store.exact.Load())
		})
	}
}
