package daemon

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestAPublishDoesNotWaitForTheFirstCheck(t *testing.T) {
	t.Parallel()
	err := newRig(t).outbox.destinations[0].Publish(t.Context(), evtoutbox.ClaimedMessage{})
	assert.ErrorIs(t, err, evtoutbox.ErrUnavailable)
	assert.ErrorIs(t, err, errUnchecked)
}
