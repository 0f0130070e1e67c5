//go:build unix

package testkit

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startFamily starts a shell with a child of its own. Both hold the returned
// pipe, which therefore ends only when both have.
func startFamily(t, reader *testing.T) (*Process, io.Reader) {
	t.Helper()
	output, input, err := os.Pipe()
	require.NoError(t, err)
	reader.Cleanup(func() { _ = output.Close() })
	require.NoError(t, output.SetReadDeadline(time.Now().Add(patience)))

	cmd := exec.Command("sh", "-c", "sleep 600 & echo started; wait")
	cmd.Stdout = input
	process := Start(t, cmd)
	require.NoError(t, input.Close())
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return process, output
}

func TestProcessWaitRepeatsTheExitStatus(t *testing.T) {
	process := Start(t, exec.Command("sh", "-c", "exit 3"))
	receive(t, process.Exited())
	require.EqualError(t, process.Wait(), "exit status 3")
	process.Kill()
	assert.EqualError(t, process.Wait(), "exit status 3")
}

func TestProcessTakesItsDescendantsWithIt(t *testing.T) {
	process, output := startFamily(t, t)
	process.Signal(syscall.SIGTERM)
	require.EqualError(t, process.Wait(), "signal: terminated")
	_, err := io.ReadAll(output)
	assert.NoError(t, err)
}

func TestProcessEndsWithItsTestEvenIfFrozen(t *testing.T) {
	var process *Process
	var output io.Reader
	t.Run("owner", func(owner *testing.T) {
		process, output = startFamily(owner, t)
		process.Signal(syscall.SIGSTOP)
	})
	require.EqualError(t, process.Wait(), "signal: killed")
	_, err := io.ReadAll(output)
	assert.NoError(t, err)
}
