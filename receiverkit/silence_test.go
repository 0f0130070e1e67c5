package receiverkit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/receiverkit"
)

func TestDetectorWaitsLongerOnlyOnALinkThatMayBeSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var detector receiverkit.SilenceDetector
		timeToSilence := func() time.Duration {
			began := time.Now()
			for silent := false; !silent; silent = detector.Tick() {
				time.Sleep(receiverkit.PingInterval)
			}
			return time.Since(began)
		}
		assert.Equal(t, 2*time.Second, timeToSilence())
		time.Sleep(time.Minute) // No new connection could be made, so the link was down.
		detector.Replaced()

		for _, seconds := range []float64{2, 4, 8, 16, 32, 60, 60} {
			assert.InDelta(t, seconds, timeToSilence().Seconds(), 0)
			detector.Replaced()
		}
		for range 200 {
			detector.Heard()
			assert.False(t, detector.Tick())
		}
		assert.Equal(t, 2*time.Second, timeToSilence())
	})
}
