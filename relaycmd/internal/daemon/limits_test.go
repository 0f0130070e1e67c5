package daemon

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestAPublishDoesNotWaitForTheFirstCheck(t *testing.T) {
	t.Parallel()
	err := newRig(t).outbox.destinations[0].Publish(t.Context(), evtoutbox.ClaimedMessage{})
	require.ErrorIs(t, err, evtoutbox.ErrUnavailable)
	assert.ErrorIs(t, err, errUnchecked)
}

func TestANewClientWithTheSameLimitsKeepsTheRelay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	dest := r.outbox.destinations[0]
	r.start()
	r.until(func() bool { return r.outbox.running.Load() != nil })
	relay, first := r.outbox.running.Load(), dest.link.Load()
	require.NoError(t, os.WriteFile(r.tokenFile, []byte("an0ther"), 0o600))
	r.until(func() bool { return dest.link.Load() != first })
	r.enqueue("a")
	r.is("a", evtoutbox.StatusPublished)
	assert.Same(t, relay, r.outbox.running.Load())
	assert.Equal(t, 64, dest.DefaultConcurrency())
}
