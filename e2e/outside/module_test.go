package outside

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

const (
	root    = "../.."
	library = "github.com/evtoutbox/outbox"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// newModule returns the directory of an empty module that requires the library as it is here.
func newModule(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	runGo(t, dir, "mod", "init", "example.com/shop")
	runGo(t, dir, "mod", "edit", "-require="+library+"@v0.0.0", "-replace="+library+"="+absolute(t, root))
	// With the sums at hand Go asks no server for them. Tidying drops those that are not needed.
	write(t, filepath.Join(dir, "go.sum"), read(t, filepath.Join(root, "go.sum")))
	return dir
}

// runGo returns the output of a go command that must succeed.
func runGo(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, output)
	return string(output)
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	require.NoError(t, err)
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}
