package natsjs

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlySilenceHasAttemptsSentAgain(t *testing.T) {
	var waiting waitingAttempts
	for range 6 {
		waiting.add(new(attempt))
	}
	for id := range uint64(4) {
		assert.Empty(t, waiting.unanswered(), "the stream is slow, and still answers")
		waiting.take(id + 1)
	}
	for range checksBeforeResend {
		assert.Empty(t, waiting.unanswered())
	}
	waiting.add(new(attempt))
	assert.Equal(t, []*attempt{waiting.get(5), waiting.get(6)}, waiting.unanswered(), "the newest has not had its time")
	assert.Empty(t, waiting.unanswered())
}
