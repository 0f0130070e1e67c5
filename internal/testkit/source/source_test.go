//go:build unix

package source

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/internal/fakedocker"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A bareMachine has no source of a made-up server, whose value is where it came from.
type bareMachine struct {
	Recipe[string]
	t                     *testing.T
	path, cache, reportTo string
}

func newBareMachine(t *testing.T) bareMachine {
	t.Helper()
	m := bareMachine{t: t, path: t.TempDir(), cache: t.TempDir(), reportTo: filepath.Join(t.TempDir(), "report")}
	closedPort, err := testkit.FreePort()
	require.NoError(t, err)
	t.Setenv("DOCKER_HOST", "tcp://"+testkit.LoopbackAddr(closedPort))
	t.Setenv("DOCKER_MACHINE_NAME", "")
	t.Setenv("PATH", m.path)
	t.Setenv(testkit.CacheVariable, m.cache)
	t.Setenv(testkit.ReportVariable, m.reportTo)
	t.Setenv(sourcesVariable, "")
	testkit.Notices = io.Discard
	t.Cleanup(func() { testkit.Notices = os.Stderr })

	m.Recipe = Recipe[string]{
		Product: Product{
			Name: "Toy", VariablePrefix: "TOY", DefaultVersion: "2",
			Program: "toyd", CondaName: "toy", DockerImage: "toy",
		},
		URLVariable:  "TOY_URL",
		FromURL:      func(url string) (string, string, error) { return url, "2.1", nil },
		FromBinaries: func(binDir string) (string, string, error) { return binDir, "2.1", nil },
		FromDocker:   func(image Image) (string, string, error) { return image.String(), "2.1", nil },
	}
	return m
}

// install writes a shell script, and returns its directory without links.
func (m bareMachine) install(dir, name, script string) string {
	m.t.Helper()
	require.NoError(m.t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+script), 0o700))
	dir, err := filepath.EvalSymlinks(dir)
	require.NoError(m.t, err)
	return dir
}

// installMicromamba returns the file in which the fake notes each package asked for.
func (m bareMachine) installMicromamba() string {
	m.t.Helper()
	m.install(m.path, "micromamba", `mkdir -p "$5/bin" && echo "$9" >>"$0.log"`)
	return filepath.Join(m.path, "micromamba.log")
}

func (m bareMachine) requireObtains(want string) {
	m.t.Helper()
	server, err := m.Obtain()
	require.NoError(m.t, err)
	require.Equal(m.t, want, server)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestEachSourceBeatsThoseAfterIt(t *testing.T) {
	m := newBareMachine(t)
	m.installMicromamba()
	conda := filepath.Join(m.cache, "toy-2", "bin")
	m.requireObtains(conda)

	fakedocker.New(t)
	m.requireObtains("toy:2")

	installed := m.install(m.path, "toyd", "")
	m.requireObtains(installed)

	named := m.install(t.TempDir(), "toyd", "")
	t.Setenv("TOY_BIN", named)
	m.requireObtains(named)

	t.Setenv("TOY_URL", "toy://user:secret@host")
	m.requireObtains("toy://user:secret@host")

	assert.Equal(t, []string{
		"used     Toy 2.1 (conda-forge, " + conda + ")",
		"used     Toy 2.1 (Docker, toy:2)",
		"used     Toy 2.1 (installed, " + installed + ")",
		"used     Toy 2.1 (installed, " + named + ")",
		"used     Toy 2.1 (TOY_URL)",
	}, strings.Split(strings.TrimSpace(readFile(t, m.reportTo)), "\n"))
}

func TestAWantedVersionPassesOverOthers(t *testing.T) {
	m := newBareMachine(t)
	installed := m.install(m.path, "toyd", "echo toyd v17.0.3")
	asked := m.installMicromamba()

	t.Setenv("TOY_VERSION", "17.0")
	m.requireObtains(installed)

	t.Setenv("TOY_VERSION", "1")
	m.requireObtains(filepath.Join(m.cache, "toy-1", "bin"))
	assert.Equal(t, "toy=1\n", readFile(t, asked))
}

func TestABrokenChoiceIsNeverPassedOver(t *testing.T) {
	for name, test := range map[string]struct{ variable, value, want string }{
		"URL":       {"TOY_URL", "toy://down", "TOY_URL: refused"},
		"directory": {"TOY_BIN", "absent", "TOY_BIN: "},
		"sources":   {sourcesVariable, "installed,podman", `"podman" is not one of`},
	} {
		t.Run(name, func(t *testing.T) {
			m := newBareMachine(t)
			m.install(m.path, "toyd", "")
			m.FromURL = func(string) (string, string, error) { return "", "", errors.New("refused") }
			t.Setenv(test.variable, test.value)

			_, err := m.Obtain()
			require.ErrorContains(t, err, test.want)
			assert.False(t, testkit.IsUnavailable(err))
		})
	}
}

func TestConcurrentInstallsFromCondaRunOnce(t *testing.T) {
	m := newBareMachine(t)
	asked := m.installMicromamba()
	var installers sync.WaitGroup
	for range 8 {
		installers.Go(func() {
			binDir, err := m.installFromConda()
			assert.NoError(t, err)
			assert.DirExists(t, binDir)
		})
	}
	installers.Wait()
	assert.Equal(t, "toy=2\n", readFile(t, asked))
}

func TestAFailedInstallFromCondaIsDoneAgainFromScratch(t *testing.T) {
	m := newBareMachine(t)
	m.install(m.path, "micromamba", `mkdir -p "$5/half"; echo offline; exit 1`)
	_, err := m.Obtain()
	require.ErrorContains(t, err, "offline")
	require.True(t, testkit.IsUnavailable(err))

	m.installMicromamba()
	m.requireObtains(filepath.Join(m.cache, "toy-2", "bin"))
	assert.NoDirExists(t, filepath.Join(m.cache, "toy-2", "half"))
}

// A verdictRecorder notes how a test would have ended.
type verdictRecorder struct {
	testing.TB
	verdict string
}

func (r *verdictRecorder) Skipf(format string, args ...any) {
	r.verdict = "skip " + fmt.Sprintf(format, args...)
}

func (r *verdictRecorder) Fatalf(format string, args ...any) {
	r.verdict = "fail " + fmt.Sprintf(format, args...)
}

func TestAMissingServerIsASkipExceptInCI(t *testing.T) {
	m := newBareMachine(t)
	_, err := m.Obtain()
	reasons := "toyd is not installed; no Docker engine answers at " + os.Getenv("DOCKER_HOST") + "; micromamba is not on PATH"
	test := &verdictRecorder{TB: t}
	var stderr strings.Builder
	testkit.Notices = &stderr

	t.Setenv("CI", "")
	m.Need(test, err)
	assert.Equal(t, "skip testkit: no Toy: "+reasons, test.verdict)
	assert.Contains(t, stderr.String(), "SKIPPED  Toy")

	m.Need(test, errors.New("crashed\nlong log"))
	assert.Equal(t, "fail testkit: no Toy: crashed\nlong log", test.verdict)

	t.Setenv("CI", "true")
	m.Need(test, err)
	assert.Equal(t, "fail testkit: no Toy: "+reasons, test.verdict)

	assert.Equal(t, "SKIPPED  Toy: "+reasons+"\nFAILED   Toy: crashed\nFAILED   Toy: "+reasons+"\n", readFile(t, m.reportTo))
}
