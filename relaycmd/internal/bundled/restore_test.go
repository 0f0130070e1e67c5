//go:build unix

package bundled_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestResilientRelayFollowsASQLiteFileThatIsRestored(t *testing.T) {
	t.Parallel()
	store, backup := sqliteURL(t), sqliteURL(t)
	run(t, 0, "migrate", "--store", store)
	run(t, 0, "migrate", "--store", backup)
	run(t, 0, "enqueue", "--store", backup, "--topic", "restored", "--payload", "{}")
	path := strings.TrimPrefix(store, "sqlite:")
	relay := start(t, relayArgs(store, "stdout:", "--listen", anyPort, "--poll=20ms")...)
	relay.delivers(store)

	require.NoError(t, os.Remove(path))
	relay.serves("readyz", http.StatusServiceUnavailable, "has been moved or deleted; put it back, or restore it")
	require.NoError(t, os.Rename(strings.TrimPrefix(backup, "sqlite:"), path))
	relay.prints(`"topic":"restored"`)
	relay.serves("readyz", http.StatusOK, "^ready")
	relay.delivers(store)
	relay.stop()
}

func TestStatusWatchFollowsASQLiteFileThatIsRestored(t *testing.T) {
	t.Parallel()
	store, backup := filled(t, sqliteURL(t)), filled(t, sqliteURL(t), linesOf("a", "b")...)
	watch := start(t, "status", "--store", store, "--watch", "--json", "--interval=10ms")
	watch.prints(`"pending":0`)
	require.NoError(t, os.Rename(strings.TrimPrefix(backup, "sqlite:"), strings.TrimPrefix(store, "sqlite:")))
	watch.prints(`"pending":2`)
	watch.stop()
}
