package migrationfiles

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	now   = time.Date(2026, 1, 5, 9, 30, 59, 0, time.UTC)
	steps = []Step{{Name: "one", Version: 1, Statements: []string{"SELECT 1;\n"}}, {Name: "two", Version: 2, Statements: []string{"SELECT 2;\n"}}}
)

func add(t *testing.T, tool, dir string, steps ...Step) (written string, different []string) {
	result, err := Add(tool, dir, steps, now)
	require.NoError(t, err)
	return strings.ReplaceAll(strings.Join(result.Written, " "), dir+string(filepath.Separator), ""), result.Different
}

func TestVersionsFollowThoseInTheDirectory(t *testing.T) {
	for _, c := range []struct{ tool, there, want string }{
		{"goose", "", "20260105093059_one.sql 20260105093100_two.sql"},
		{"goose", "00002_a.sql 00009_b.go old/00050_c.sql 77.txt", "00010_one.sql 00011_two.sql"},
		{"goose", "00003_a.sql 20200101000000_b.sql", "20260105093059_one.sql 20260105093100_two.sql"},
		{"goose", "20300101000000_a.sql", "20300101000001_one.sql 20300101000002_two.sql"},
		{"golang-migrate", "9_a.up.sql 9_a.down.sql", "10_one.up.sql 10_one.down.sql 11_two.up.sql 11_two.down.sql"},
		{"flyway", "V1__a.sql 2024/V1_10__b.sql V1.9__c.sql R__d.sql", "V1_11__one.sql V1_12__two.sql"},
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(c.there) {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		}
		written, _ := add(t, c.tool, dir, steps...)
		assert.Equal(t, c.want, written)
	}
}

func TestOnlyMissingStepsAreAddedAndNoFileIsChanged(t *testing.T) {
	for _, tool := range Names() {
		dir := t.TempDir()
		written, _ := add(t, tool, dir, steps[1])
		path := filepath.Join(dir, strings.Fields(written)[0])
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		onWindows := "\ufeff" + strings.ReplaceAll(string(text), "\n", "\r\n")
		require.NoError(t, os.WriteFile(path, []byte(onWindows), 0o600))

		written, different := add(t, tool, dir, steps...)
		assert.Empty(t, written, "format 1 must not follow format 2")
		assert.Empty(t, different)

		written, different = add(t, tool, dir, Step{Name: "two", Version: 2, Statements: []string{"SELECT 3;\n"}}, Step{Name: "queue"})
		assert.Contains(t, written, "20260105093100_")
		assert.Equal(t, []string{path}, different)
		text, err = os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, onWindows, string(text))
	}
}

func TestAFileInTheWayStaysAndNoOtherIsLeft(t *testing.T) {
	dir := t.TempDir()
	inTheWay := filepath.Join(dir, "20260105093100_two.down.sql")
	require.NoError(t, os.WriteFile(inTheWay, []byte("mine"), 0o600))
	_, err := Add("golang-migrate", dir, steps, now)
	require.ErrorIs(t, err, os.ErrExist)
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	assert.Equal(t, []string{inTheWay}, left)
	text, _ := os.ReadFile(inTheWay)
	assert.Equal(t, "mine", string(text))
}

func TestNamesAreSafeAndStayApart(t *testing.T) {
	seen := map[string]bool{}
	for _, table := range []string{"a_b", "a-b", "A_B", "a__b", "../a/b", "é", "è", strings.Repeat("x", 39) + " y"} {
		name := Name("evtoutbox", table, "format", "1")
		assert.Regexp(t, plainName, name)
		assert.False(t, seen[name], name)
		seen[name] = true
	}
	assert.True(t, seen["evtoutbox_a_b_format_1"])
}
