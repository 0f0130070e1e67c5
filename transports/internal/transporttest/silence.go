package transporttest

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// RequireResumes makes the link silent for four seconds, or for EVTOUTBOX_TEST_SILENCE,
// and makes attempts as a relay would. None may use a retry, and one must succeed
// within five seconds of the link healing.
func RequireResumes(t *testing.T, link *testkit.Proxy, attempt func(context.Context) error) {
	t.Helper()
	silence, err := time.ParseDuration(os.Getenv("EVTOUTBOX_TEST_SILENCE"))
	if err != nil {
		silence = 4 * time.Second
	}
	link.Swallow()
	healed := time.Now().Add(silence)
	defer time.AfterFunc(silence, link.Restore).Stop()

	promised, cancel := context.WithDeadline(t.Context(), healed.Add(5*time.Second))
	defer cancel()
	for ; ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(promised, 30*time.Second)
		err := attempt(ctx)
		cancel()
		if err == nil {
			break
		}
		require.NoError(t, promised.Err(), "five seconds after the link healed: %v", err)
		RequireUnavailable(t, err, "")
	}
	require.False(t, time.Now().Before(healed), "it succeeded while the link was silent")
	t.Logf("resumed %s after the link healed", time.Since(healed).Round(time.Millisecond))
}

// AtOnce runs subtests that mostly wait. t.Parallel would run only as many at a time
// as there are cores.
func AtOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
}
