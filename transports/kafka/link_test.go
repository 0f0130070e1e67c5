package kafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGraceGrowsForASlowBrokerAndNotForOnePause(t *testing.T) {
	ls, now := &links{overhead: longestGrace}, time.Now()
	for _, ago := range []time.Duration{9 * time.Second, 6 * time.Second, 3 * time.Second} {
		ls.noteLateReply(now.Add(-ago), now.Add(-ago))
	}
	assert.Equal(t, shortestGrace, ls.grace(now))

	ls.firstLate = now.Add(-4 * time.Second)
	ls.noteLateReply(now.Add(-3*time.Second), now.Add(-3*time.Second))
	assert.GreaterOrEqual(t, ls.grace(now), 6*time.Second)
}
