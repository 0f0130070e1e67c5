//go:build unix

package manual

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// A shell is the reader's terminal: one bash, so that variables and jobs last from step to step.
type shell struct {
	t         *testing.T
	dir       string
	output    string // The file that takes what a command prints.
	commands  io.Writer
	exitCodes *os.File
}

func newShell(t *testing.T, dir string, env ...string) *shell {
	exitCodes, toExitCodes, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = exitCodes.Close() })
	cmd := exec.Command("bash", "--noprofile", "--norc")
	cmd.Dir, cmd.Env, cmd.Stdout = dir, append(os.Environ(), env...), toExitCodes
	commands, err := cmd.StdinPipe()
	require.NoError(t, err)
	s := &shell{t: t, dir: dir, output: filepath.Join(t.TempDir(), "output"), commands: commands, exitCodes: exitCodes}
	testkit.Start(t, cmd)
	require.NoError(t, toExitCodes.Close())
	return s
}

// run returns when the shell would prompt again.
func (s *shell) run(command string) (output string, code int) {
	_, err := fmt.Fprintf(s.commands, "{ %s\n} >%q 2>&1 </dev/null; echo $?\n", command, s.output)
	require.NoError(s.t, err)
	require.NoError(s.t, s.exitCodes.SetReadDeadline(time.Now().Add(testkit.BuildTimeout)))
	_, err = fmt.Fscanln(bufio.NewReader(s.exitCodes), &code)
	require.NoError(s.t, err, command)
	return read(s.t, s.output), code
}

func (s *shell) mustRun(command string) {
	s.t.Helper()
	output, code := s.run(command)
	require.Zero(s.t, code, "%s\n%s", command, output)
}

var onlyLooks = regexp.MustCompile(`^(cat |evtoutbox (list|status) |evtoutbox list$|curl \S+$)`)

const curlCannotConnect = 7

// follow takes the steps of a page. A reader is slower than the programs in the background,
// so it repeats a command that only looks, or that found no server yet.
func (s *shell) follow(name, page string) {
	steps, err := parse(page)
	require.NoError(s.t, err, name)
	require.NotEmpty(s.t, steps, "%s has nothing to run", name)
	for _, step := range steps {
		if step.path != "" {
			write(s.t, filepath.Join(s.dir, step.path), step.content)
			continue
		}
		for deadline := time.Now().Add(testkit.CommandTimeout); ; time.Sleep(250 * time.Millisecond) {
			output, code := s.run(step.command)
			if code == 0 && (!step.showsOutput || matches(step.output, output)) {
				break
			}
			repeat := onlyLooks.MatchString(step.command) || strings.HasPrefix(step.command, "curl ") && code == curlCannotConnect
			if !repeat || time.Now().After(deadline) {
				logs, _ := s.run("tail *.log 2>/dev/null")
				s.t.Fatalf("%s:%d: %s\nexited with %d and printed:\n%s\nThe page shows:\n%s\n%s", name, step.line, step.command, code, output, step.output, logs)
			}
		}
	}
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
