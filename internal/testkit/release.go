package testkit

import (
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// releaseCommit is the last release.
const releaseCommit = "1649a94"

// ReleaseSource returns a directory with the last release's files, from the
// repository's history. A copy that has no history is treated as lacking a server.
func ReleaseSource(t testing.TB) string {
	t.Helper()
	dir, err := releaseSource()
	Need(t, "last release", err)
	return dir
}

// BuildReleased is like [BuildBinary], against the last release. The package may
// also be the absolute path of a Go file.
func BuildReleased(t testing.TB, pkg string) string {
	t.Helper()
	path, err := build(ReleaseSource(t), pkg)
	require.NoError(t, err, "build the release's %s", pkg)
	return path
}

var releaseSource = sync.OnceValues(func() (string, error) {
	// Under sudo, git would refuse a repository that is not root's.
	git := func(args ...string) *exec.Cmd {
		return exec.Command("git", append([]string{"-c", "safe.directory=*"}, args...)...)
	}
	top, err := git("rev-parse", "--show-toplevel").Output()
	if err != nil || git("cat-file", "-e", releaseCommit).Run() != nil {
		return "", Unavailable("commit %s is not here; use a clone with its whole history", releaseCommit)
	}
	dir, err := ScratchDir("release")
	if err != nil {
		return "", err
	}
	archive := filepath.Join(dir, "release.tar")
	if err := RunToEnd(git("-C", strings.TrimSpace(string(top)), "archive", "--output", archive, releaseCommit), BuildTimeout); err != nil {
		return "", err
	}
	return dir, RunToEnd(exec.Command("tar", "-xf", archive, "-C", dir), BuildTimeout)
})
