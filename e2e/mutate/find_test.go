package mutate

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mutantsIn(t *testing.T, code string) ([]*source, []mutant) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "p.go"), []byte("package main\n"+code), 0o600))
	files, err := parsePackage(dir)
	require.NoError(t, err)
	return files, findMutants(files, func(*source) bool { return true })
}

func TestFindsEachMutant(t *testing.T) {
	for code, want := range map[string]map[string]string{
		`const q = "DELETE FROM t WHERE a = $1 AND b IN (1, 2) RETURNING c"`: {
			"main.q: drop a = $1":      `"DELETE FROM t WHERE (TRUE OR (a = $1)) AND b IN (1, 2) RETURNING c"`,
			"main.q: flip a = $1":      `"DELETE FROM t WHERE (NOT (a = $1)) AND b IN (1, 2) RETURNING c"`,
			"main.q: drop b IN (1, 2)": `"DELETE FROM t WHERE a = $1 AND (TRUE OR (b IN (1, 2))) RETURNING c"`,
			"main.q: flip b IN (1, 2)": `"DELETE FROM t WHERE a = $1 AND (NOT (b IN (1, 2))) RETURNING c"`,
		},
		`const q = "(a OR " + b + " = 'x AND y') -- c AND d FOR UPDATE"`: {
			"main.q: drop a":             `"((FALSE AND (a)) OR " + b + " = 'x AND y') -- c AND d FOR UPDATE"`,
			"main.q: flip a":             `"((NOT (a)) OR " + b + " = 'x AND y') -- c AND d FOR UPDATE"`,
			"main.q: drop b = 'x AND y'": `"(a OR (FALSE AND (" + b + " = 'x AND y'))) -- c AND d FOR UPDATE"`,
			"main.q: flip b = 'x AND y'": `"(a OR (NOT (" + b + " = 'x AND y'))) -- c AND d FOR UPDATE"`,
		},
		`const next = " SELECT 1"; const q = "UPDATE t SET a = 1" + next`: {
			"main.q: drop a = 1": `"UPDATE t SET a = CASE WHEN FALSE THEN 1 ELSE a END" + next + ""`,
		},
		`const q = "claim = 0, a = f(b, c)"`: {
			"main.q: drop claim = 0":   `"claim = CASE WHEN FALSE THEN 0 ELSE claim END, a = f(b, c)"`,
			"main.q: drop a = f(b, c)": `"claim = 0, a = CASE WHEN FALSE THEN f(b, c) ELSE a END"`,
		},
		`const q = "SELECT a FROM t FOR UPDATE SKIP LOCKED"`: {
			"main.q: drop FOR UPDATE SKIP LOCKED": `"SELECT a FROM t "`,
			"main.q: drop SKIP LOCKED":            `"SELECT a FROM t FOR UPDATE "`,
		},
		`var f = match(a, op("$or", b, doc("$lt", 1)))`: {
			"main.f: drop a": "join()",
			`main.f: drop op("$or", b, doc("$lt", 1))`: "join()",
			"main.f: drop b":             `doc("$lt", 1)`,
			`main.f: drop doc("$lt", 1)`: "b",
			`main.f: flip doc("$lt", 1)`: `"$gte"`,
		},
		`func f() { if err != nil || a && b { } else if a { } }`: {
			"main.f: drop a": "true", "main.f: flip a": "", "main.f: drop b": "true", "main.f: flip b": "",
			"main.f: drop a #2": "false", "main.f: flip a #2": "",
		},
	} {
		_, mutants := mutantsIn(t, code)
		got := map[string]string{}
		for _, m := range mutants {
			got[m.name] = m.replacement
		}
		assert.Equal(t, want, got, code)
	}
}

func TestTheSwitchPicksOneMutant(t *testing.T) {
	files, mutants := mutantsIn(t, `
const whole = "DELETE FROM t" + fence
const (
	size = 3
	fence = " WHERE a" // A comment.
	other = 4
)
var sized [size + other]int
func main() {
	if a, b := true, false; a && (b || a) {
		print(whole)
	}
}`)
	dir := t.TempDir()
	build := exec.Command("go", "build", "-o", "program.exe")
	for path, text := range plant(files, mutants) {
		build.Dir, build.Args = dir, append(build.Args, filepath.Base(path))
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), text, 0o600))
	}
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	for name, want := range map[string]string{
		"":                     "DELETE FROM t WHERE a",
		"main.fence: flip a":   "DELETE FROM t WHERE (NOT (a))",
		"main.main: flip a":    "",
		"main.main: flip b":    "DELETE FROM t WHERE a",
		"main.main: drop a #2": "",
	} {
		t.Setenv(switchVariable, name)
		output, err := exec.Command(filepath.Join(dir, "program.exe")).CombinedOutput()
		require.NoError(t, err)
		assert.Equal(t, want, string(output), name)
	}
}

func TestAnEditElsewhereKeepsTheSampleInOrder(t *testing.T) {
	const code = "func f() { if a || b || c || d {} }\n"
	orderOf := func(code string, seed int) (names []string) {
		_, mutants := mutantsIn(t, code)
		for _, m := range inSampleOrder(mutants, seed) {
			if strings.HasPrefix(m.name, "main.f:") {
				names = append(names, m.name)
			}
		}
		return names
	}
	assert.Equal(t, orderOf(code, 0), orderOf("func g() { if e || h {} }\n"+code, 0))
	assert.NotEqual(t, orderOf(code, 0), orderOf(code, 1))
}
