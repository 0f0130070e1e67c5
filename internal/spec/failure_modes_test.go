package spec

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sourceIn returns the text of all the Go files in a directory that match a pattern.
func sourceIn(t *testing.T, dir, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, dir, pattern))
	require.NoError(t, err)
	var source strings.Builder
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		source.Write(text)
	}
	return source.String()
}

// testExists takes a test as "directory.TestName", or a case of the kit as "rule/case".
func testExists(t *testing.T, name string) bool {
	t.Helper()
	if dir, function, isFunction := strings.Cut(name, "."); isFunction {
		return strings.Contains(sourceIn(t, dir, "*.go"), "\nfunc "+function+"(")
	}
	// The kit builds some names from parts. Its own tests spell those out, and fail
	// on a name that no case has.
	spelled := strings.ReplaceAll(sourceIn(t, "conformance", "*.go"), `"`, " ")
	return strings.Contains(name, "/") && strings.Contains(spelled, " "+name+" ")
}

func TestEachFailureModeNamesTestsThatExist(t *testing.T) {
	cells := captures(`(?m)^\| .* \| (.*) \|$`, read(t, "failure-modes.md"))
	require.NotEmpty(t, cells)
	for _, cell := range cells {
		names := captures("`([^`]+)`", cell)
		assert.True(t, len(names) > 0 || cell == "Tests", "a fault has no test: %q", cell)
		for _, name := range names {
			assert.True(t, testExists(t, name), "there is no test %s", name)
		}
	}
	for _, name := range []string{"evtoutbox.TestGraceful", "conformance.TestGracefulStop", "complete/late", "complete"} {
		assert.False(t, testExists(t, name), name)
	}
}
