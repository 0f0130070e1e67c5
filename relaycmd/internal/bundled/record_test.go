package bundled_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root    = "../../.."
	records = root + "/internal/compat/testdata"

	recordAdditions = "additions"
	recordBreaking  = "breaking"
)

func recordMode() string { return os.Getenv("EVTOUTBOX_TEST_RECORD") }

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// facts is a set of promises, one to a line.
type facts []string

func (f *facts) addf(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

func (f facts) without(others facts) facts {
	return slices.DeleteFunc(slices.Clone(f), func(fact string) bool { return slices.Contains(others, fact) })
}

// hold compares the facts with those in a file, once the mode has had its way. One that
// is gone, or has changed, is a break.
func (f facts) hold(mode, file string) error {
	content, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	recorded := facts(strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' }))
	f = slices.Compact(slices.Sorted(slices.Values(f)))
	gone, added := recorded.without(f), f.without(recorded)
	switch {
	case len(gone) > 0 && mode != recordBreaking:
		return fmt.Errorf("users rely on these lines of %s, which are no longer true:\n%s", file, strings.Join(gone, "\n"))
	case len(gone)+len(added) == 0:
		return nil
	case mode != recordAdditions && mode != recordBreaking:
		return fmt.Errorf("%s lacks these; if they are meant for users, run `make record`:\n%s", file, strings.Join(added, "\n"))
	}
	return os.WriteFile(file, []byte(strings.Join(f, "\n")+"\n"), 0o644)
}

func (f facts) assertRecorded(t *testing.T, name string) {
	t.Helper()
	require.NotEmpty(t, f)
	assert.NoError(t, f.hold(recordMode(), filepath.Join(records, name)))
}

func TestRecordingAcceptsAdditionsAndNoBreak(t *testing.T) {
	file := filepath.Join(t.TempDir(), "facts")
	require.NoError(t, facts{"a"}.hold(recordAdditions, file))
	assert.ErrorContains(t, facts{"a", "b"}.hold("", file), "make record")
	assert.NoError(t, facts{"a", "b"}.hold(recordAdditions, file))
	assert.NoError(t, facts{"b", "a"}.hold("", file))
	assert.ErrorContains(t, facts{"a", "c"}.hold(recordAdditions, file), "no longer true")
	assert.Equal(t, "a\nb\n", read(t, file))
}
