package sample

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// slowCache's reads take a second, and return their number.
func slowCache() *Cache[int64] {
	var reads atomic.Int64
	return NewCache(Pace{Shortest: 2 * time.Second, Longest: time.Minute}, func(context.Context) (int64, error) {
		time.Sleep(time.Second)
		return reads.Add(1), nil
	})
}

func TestSlowReadsTakeATwentiethOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := slowCache()
		var reads int64
		for began := time.Now(); time.Since(began) < 100*time.Second; time.Sleep(time.Second) {
			reads = cache.Get(t.Context()).Value
		}
		assert.EqualValues(t, 5, reads)
	})
}

func TestReadThatBeganBeforeAChangeIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := slowCache()
		time.AfterFunc(time.Second/2, cache.Expire)
		assert.EqualValues(t, 1, cache.Get(t.Context()).Value)
		assert.EqualValues(t, 2, cache.Get(t.Context()).Value)
		assert.EqualValues(t, 2, cache.Get(t.Context()).Value)
	})
}

func TestCallerThatGivesUpSpoilsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := slowCache()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, cache.Get(ctx).Err, ErrNotYet)
		assert.EqualValues(t, 1, cache.Get(t.Context()).Value)
	})
}

func TestPanicIsAnError(t *testing.T) {
	cache := NewCache(Pace{Shortest: time.Hour}, func(context.Context) (int, error) { panic("boom") })
	synctest.Test(t, func(t *testing.T) { assert.ErrorContains(t, cache.Get(t.Context()).Err, "boom") })
}

func TestThePauseIsBoundedButNeverShorterThanTheRead(t *testing.T) {
	pace := Pace{Shortest: 2 * time.Second, Longest: 10 * time.Second}
	assert.Equal(t, 2*time.Second, pace.After(time.Millisecond))
	assert.Equal(t, 10*time.Second, pace.After(3*time.Second))
	assert.Equal(t, 15*time.Second, pace.After(15*time.Second))
}
