package evtoutbox_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPromptWithinOnePollAfterAWakeUpThatCameTooEarly(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		relay := r.relay(config{PollOnly: true, PollInterval: time.Second})
		r.start(relay)
		tx := r.memory.Begin()
		_, err := r.memory.Enqueue(t.Context(), tx, message{ID: "late", Topic: "a"})
		require.NoError(t, err)
		relay.Wake()
		pass(time.Millisecond)
		require.Empty(t, r.published())

		require.NoError(t, tx.Commit())
		pass(1100 * time.Millisecond) // A poll, and its jitter.
		assert.Equal(t, []string{"late"}, r.published())
	})
}
