package evtoutbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestInstantReportsEachMessageAndBreaksNoRule(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(
			message{ID: "unasked", Topic: "a", Key: "k"},
			message{ID: "behind", Topic: "a", Key: "k"},
			message{ID: "fine", Topic: "a"},
			message{ID: "fails", Topic: "a", Key: "f"},
			message{ID: "after failure", Topic: "a", Key: "f"},
			message{ID: "doomed", Topic: "a"},
			message{ID: "later", Topic: "a", DeliverAfter: time.Now().Add(time.Hour)},
			message{ID: "suspect", Topic: "a"},
			message{ID: "owned", Topic: "a"},
		)
		r.crash(2, "suspect")
		_, err := r.memory.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"owned"}})
		require.NoError(t, err)
		errDoomed := evtoutbox.Permanent(errRefused)
		r.onPublish(func(_ context.Context, msg claimed) error {
			return map[string]error{"fails": errRefused, "doomed": errDoomed}[msg.ID]
		})

		want := []evtoutbox.Delivery{
			{ID: "behind", Status: evtoutbox.StatusPending},
			{ID: "fine", Status: evtoutbox.StatusPublished, Tried: true},
			{ID: "fails", Status: evtoutbox.StatusRetrying, Tried: true, Err: errRefused},
			{ID: "after failure", Status: evtoutbox.StatusPending},
			{ID: "doomed", Status: evtoutbox.StatusAbandoned, Tried: true, Err: errDoomed},
			{ID: "later", Status: evtoutbox.StatusScheduled},
			{ID: "suspect", Status: evtoutbox.StatusPending},
			{ID: "owned", Status: evtoutbox.StatusProcessing},
			{ID: "unknown"},
			{ID: "fine", Status: evtoutbox.StatusPublished, Tried: true},
		}
		var ids []string
		for _, delivery := range want {
			ids = append(ids, delivery.ID)
		}
		relay := r.relay(config{})
		got, err := relay.Deliver(t.Context(), ids...)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Len(t, r.tried(), 3)

		got, err = relay.Deliver(t.Context(), "fine")
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Delivery{{ID: "fine"}}, got, "without retention it is no longer found")
		got, err = relay.Deliver(t.Context())
		require.NoError(t, err)
		assert.Empty(t, got)
		assert.Len(t, r.tried(), 3)
	})
}

func TestInstantTakesMoreThanOneBatch(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		msgs := series(25, "a", "k")
		r.enqueue(msgs...)
		_, err := r.relay(config{BatchSize: 10, MaxInFlight: 4}).Deliver(t.Context(), idsOf(msgs)...)
		require.NoError(t, err)
		assert.Equal(t, idsOf(msgs), r.published())
	})
}

func TestInstantRespectsAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", fails(errDown)))
		r.enqueue(series(4, "a", "")...)
		relay := r.relay(config{})
		_, err := relay.Deliver(t.Context(), "a-0", "a-1", "a-2")
		require.NoError(t, err)
		got, err := relay.Deliver(t.Context(), "a-3")
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Delivery{{ID: "a-3", Status: evtoutbox.StatusPending}}, got)

		r.onPublish(nil)
		pass(time.Second)
		got, err = relay.Deliver(t.Context(), "a-3")
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.StatusPublished, got[0].Status, "with no Run, it is the probe")
	})
}

func TestInstantKeepsItsDeadlineAndStillStoresTheOutcome(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", takes(time.Hour)))
		r.enqueue(series(1, "a", "")...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		got, err := r.relay(config{}).Deliver(ctx, "a-0")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, evtoutbox.StatusRetrying, got[0].Status)
		assert.Equal(t, evtoutbox.Attempts{Started: 1, Finished: 1}, r.record("a-0").Attempts)
	})
}

func TestInstantAndPublishOnceReturnTheStoresError(t *testing.T) {
	for _, op := range []string{"Check", "Claim", "Ack"} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.onStoreCall(failing(op))
			r.enqueue(series(2, "a", "")...)
			relay := r.relay(config{})
			got, err := relay.Deliver(t.Context(), "a-0")
			require.ErrorIs(t, err, errNoDatabase)
			assert.Equal(t, op == "Ack", got[0].Tried)
			assert.NotEqual(t, evtoutbox.StatusPublished, got[0].Status)
			sum, err := relay.PublishOnce(t.Context())
			require.ErrorIs(t, err, errNoDatabase)
			assert.Zero(t, sum)
		})
	}
}

func TestPublishOnceDrainsInRounds(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(7, "a", "k")...)
		r.crash(2, "a-0")
		_, err := r.memory.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1, Lease: time.Second, SuspectGap: 3})
		require.NoError(t, err)
		time.Sleep(2 * time.Second)

		relay := r.relay(config{BatchSize: 4})
		for _, want := range []int{1, 4, 2, 0} { // The suspect at the head goes alone.
			sum, err := relay.PublishOnce(t.Context())
			require.NoError(t, err)
			assert.Equal(t, evtoutbox.Outcomes{Published: want}, sum)
		}
		assert.Equal(t, idsOf(series(7, "a", "k")), r.published())
	})
}
