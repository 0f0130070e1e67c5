package inspect_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

func TestClaimsOfAKilledRelayAreNoSignOfWork(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.report(evtoutbox.RelayRecord{ID: "killed"})
		pass(10 * time.Second)
		r.enqueue(3, order)
		_, err := r.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 2})
		require.NoError(t, err)
		r.report(evtoutbox.RelayRecord{ID: "stopped", Stopped: true})
		for _, wait := range []time.Duration{time.Minute, 13*time.Minute + 55*time.Second, time.Minute, 24 * time.Hour} {
			pass(wait)
			r.finds("critical no-relay")
			assert.Equal(t, inspect.NoRelay, r.why("", "m1").Cause)
		}

		// A relay that leaves no record is still known by its claims.
		r.runOn(unrecorded{r.Store}, refuses("", nil, time.Second), evtoutbox.Config{})
		r.enqueue(100, ofAda)
		pass(40500 * time.Millisecond)
		r.finds("warning cannot-tell")
	})
}
