//go:build unix

package bundled_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The shell's <(command) is such a file.
func TestASecretFromAPipeIsReadOnce(t *testing.T) {
	t.Parallel()
	pipeOf := func(content string) string {
		path := filepath.Join(t.TempDir(), "pipe")
		require.NoError(t, syscall.Mkfifo(path, 0o600))
		go func() { assert.NoError(t, os.WriteFile(path, []byte(content), 0o600)) }()
		return path
	}
	store, webhook, address := filled(t, sqliteURL(t)), newGuarded(t, 400), fileOf(t, "")
	overwrite(t, address, webhook.URL)
	relay := start(t, "relay", "--poll=20ms", "--store-file", pipeOf(store), "--transport-file", address, "--bearer-token-file", pipeOf(oldSecret))
	relay.delivers(store)
	overwrite(t, address, webhook.URL+"/other")
	relay.prints(adopted)
	relay.delivers(store)
	relay.stop()
}
