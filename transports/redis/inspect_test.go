package redis

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAReplicaThatLeftIsWaitedForAWhile(t *testing.T) {
	var seen replicasSeen
	start := time.Now()
	assert.Equal(t, 2, seen.most(2, start))
	missed := start.Add(time.Hour)
	assert.Equal(t, 2, seen.most(1, missed), "it may have left just now")
	assert.Equal(t, 2, seen.most(1, missed.Add(missingReplicaWait)))
	assert.Equal(t, 1, seen.most(1, missed.Add(missingReplicaWait+time.Second)))
	assert.Equal(t, 1, seen.most(0, missed.Add(missingReplicaWait+2*time.Second)))
}
