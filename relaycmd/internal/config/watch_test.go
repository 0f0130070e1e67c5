package config_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// takes reports whether a watcher of twoOutboxes goes over to the content.
func takes(t *testing.T, content string, byRename bool) bool {
	t.Helper()
	first, err := loader(t, twoOutboxes)
	require.NoError(t, err)
	path := map[bool]string{false: "relay.yaml", true: "next.yaml"}[byRename]
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	require.NoError(t, os.Rename(path, "relay.yaml"))
	watcher := first.Watch()
	latest, err := watcher.Look(false)
	require.NoError(t, err)
	require.Same(t, first, latest, "it must first stay the same for a moment")
	latest, err = watcher.Look(false)
	require.Equal(t, latest == first, err != nil)
	return latest != first
}

func TestNoPartOfAFileThatIsWrittenInPlaceIsTaken(t *testing.T) {
	edited := strings.Replace(twoOutboxes, "max-failures: 10", "max-failures: 11", 1)
	for _, whole := range []string{twoOutboxes, edited} {
		for end := range len(whole) - 1 {
			if end > 0 && whole[end-1] == '\n' || end == len(whole)-3 {
				assert.False(t, takes(t, whole[:end], false), "%q", whole[:end])
			}
		}
	}
}

func TestEditsAreTaken(t *testing.T) {
	shorter, _, _ := strings.Cut(twoOutboxes, "  mail:")
	assert.True(t, takes(t, shorter, true))
	assert.True(t, takes(t, shorter+"...\n", false))
	assert.False(t, takes(t, shorter[:len(shorter)-3], true))
	for old, edit := range map[string]string{
		"    lease: 20s\n":       "",
		"nats://mail\n":          "nats://post\n    tls: true\n",
		"transport: nats://mail": "transport-file: mail.url",
		"  shop:":                "  store:",
	} {
		assert.True(t, takes(t, strings.Replace(twoOutboxes, old, edit, 1), false), edit)
	}
}
