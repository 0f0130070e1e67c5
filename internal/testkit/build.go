package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var builds sync.Map // from a package to the func() (string, error) that builds it once

// BuildBinary builds a main package, once for each test binary, and returns the
// program's path. The package is an import path, or relative to the test's own.
//
// Go's test cache does not see the program's sources: after changing only those,
// run the test with -count=1.
func BuildBinary(t testing.TB, pkg string) string {
	t.Helper()
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build("", pkg) }))
	path, err := once.(func() (string, error))()
	require.NoError(t, err, "build %s", pkg)
	return path
}

func build(workDir, pkg string) (string, error) {
	dir, err := ScratchDir("bin")
	if err != nil {
		return "", err
	}
	// Given a directory, go names the program as it would for a user.
	// Debugging information would be much of the time that linking takes.
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", dir+string(filepath.Separator), pkg)
	cmd.Dir = workDir
	if err := RunToEnd(cmd, BuildTimeout); err != nil {
		return "", err
	}
	programs, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	if len(programs) != 1 {
		return "", fmt.Errorf("built %d programs, want one", len(programs))
	}
	return filepath.Join(dir, programs[0].Name()), nil
}
