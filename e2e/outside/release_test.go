//go:build unix

package outside

import (
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// filesIn lists the files below dir whose names end so, by their paths from it.
func filesIn(t *testing.T, dir, suffix string) (files []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, suffix) {
			files = append(files, file)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

// The tests of today's programs in examples/ run again, while an overlay has Go build the
// release's programs in their place.
func TestTheReleasesProgramsRunUnchanged(t *testing.T) {
	released, today := filepath.Join(testkit.ReleaseSource(t), "examples"), absolute(t, root+"/examples")
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for _, file := range filesIn(t, released, ".go") {
		if path.Dir(file) != "." { // The top holds the tests.
			overlay.Replace[filepath.Join(today, file)] = filepath.Join(released, file)
		}
	}
	text, err := json.Marshal(overlay)
	require.NoError(t, err)
	overlayPath := filepath.Join(t.TempDir(), "overlay.json")
	write(t, overlayPath, string(text))
	t.Setenv("GOFLAGS", strings.TrimSpace(runGo(t, ".", "env", "GOFLAGS"))+" -overlay="+overlayPath)
	imports := []string{"list", "-f", "{{.Imports}}", "./sqlite", "./postgres", "./mongodb", "./transfers/..."}
	require.Equal(t, runGo(t, released, imports...), runGo(t, today, imports...), "Go does not see the release's programs")

	for _, test := range []struct{ dir, name string }{
		{today, "TestREADMEProgramRuns"},
		{today, "TestServicesAnnounceTheirOrders"},
		{"../transfers", "TestBalancesSurviveCopiesAndKills"},
	} {
		t.Run(test.name, func(t *testing.T) {
			output := runGo(t, test.dir, "test", "-count=1", "-v", "-run=^"+test.name+"$")
			if strings.Contains(output, "--- SKIP") {
				t.Skip(output)
			}
			assert.Contains(t, output, "--- PASS: "+test.name)
		})
	}
}

// Go compiles them all, and runs those that give their output.
func TestTheReleasesExampleFunctionsRunUnchanged(t *testing.T) {
	release, dir := testkit.ReleaseSource(t), newModule(t)
	for _, file := range filesIn(t, release, "example_test.go") {
		write(t, filepath.Join(dir, file), read(t, filepath.Join(release, file)))
	}
	runGo(t, dir, "mod", "tidy")
	assert.Contains(t, runGo(t, dir, "test", "-v", "-vet=off", "-run=^Example", "./..."), "--- PASS: Example")
}
