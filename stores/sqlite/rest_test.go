package sqlite

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheLockIsLeftFreeBetweenWrites(t *testing.T) {
	const held = 20 * time.Millisecond
	store := newStore(t)
	var ended time.Time
	require.NoError(t, store.write(t.Context(), func(*session) {
		time.Sleep(held)
		ended = time.Now()
	}))
	require.NoError(t, store.write(t.Context(), func(*session) {
		require.GreaterOrEqual(t, time.Since(ended), held)
	}))
}

func TestCrowdedRelaysRestTogether(t *testing.T) {
	cycle := time.Now().Truncate(restCycle)
	for now := cycle; now.Before(cycle.Add(restCycle)); now = now.Add(time.Millisecond) {
		require.Equal(t, now, nextTurn(now, 0))
		cutShort := nextTurn(now, 2*contendedWait)
		require.WithinRange(t, cutShort, now, now.Add(restCycle/2))
		require.Less(t, cutShort.Sub(cycle)%restCycle, restCycle/2)
	}
}
