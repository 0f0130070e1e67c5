package testkit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// SmallDisk returns a directory on a file system of its own, which the test can fill.
// That takes root on Linux, so the caller needs another way if it fails.
func SmallDisk(t testing.TB, bytes int) (string, error) {
	t.Helper()
	dir, err := ScratchDir("disk")
	require.NoError(t, err)
	if err := mountSmallDisk(dir, bytes); err != nil {
		return "", fmt.Errorf("mount a tmpfs: %w", err)
	}
	mount := Leftover{Mount: dir}
	t.Cleanup(func() {
		assert.NoError(t, unmount(dir))
		Forget(mount)
	})
	require.NoError(t, Watch(mount))
	return dir, nil
}
