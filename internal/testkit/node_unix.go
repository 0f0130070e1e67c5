//go:build unix

package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A Node is a server process that belongs to one test, which may kill it, freeze
// it and bring it back. Its methods return errors, so any one goroutine at a time
// can call them.
type Node struct {
	Port int
	Dir  string
	// QuitFirst lets the server tidy up before it is killed at the end.
	QuitFirst bool
	// Ready succeeds once the server has started.
	Ready func(context.Context) error

	command func() (*exec.Cmd, error)
	running *Daemon
}

// NewNode reserves a port and a directory for a server, which is not started yet.
// The command is asked for at each start, and is ready once its port is open.
func NewNode(t testing.TB, name string, command func(*Node) (*exec.Cmd, error)) *Node {
	t.Helper()
	port, err := FreePort()
	require.NoError(t, err)
	dir, err := ScratchDir(name)
	require.NoError(t, err)
	n := &Node{Port: port, Dir: dir, Ready: Accepts(port)}
	n.command = func() (*exec.Cmd, error) { return command(n) }
	t.Cleanup(func() {
		n.Stop()
		assert.NoError(t, Retry(CommandTimeout, nil, func(context.Context) error { return os.RemoveAll(dir) }))
	})
	return n
}

// Addr returns the host and port, which never change.
func (n *Node) Addr() string { return LoopbackAddr(n.Port) }

// Start starts the server in its directory, with whatever data is there.
func (n *Node) Start() error {
	cmd, err := n.command()
	if err != nil {
		return err
	}
	cmd.Dir = n.Dir
	n.running, err = StartDaemon(cmd, n.QuitFirst, n.Ready)
	return err
}

// Kill sends SIGKILL, and waits for the server to go.
func (n *Node) Kill() {
	killGroup(n.running.leftover.PID)
	<-n.running.exited
}

// Terminate sends SIGTERM, and waits for the server to shut down.
func (n *Node) Terminate() error {
	if err := n.running.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-n.running.exited:
		return nil
	case <-time.After(StartTimeout):
		return fmt.Errorf("still running %s after SIGTERM\n%s", StartTimeout, n.LogTail())
	}
}

// Freeze sends SIGSTOP. The server's connections stay open, and nothing answers.
func (n *Node) Freeze() error { return n.running.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (n *Node) Thaw() error { return n.running.cmd.Process.Signal(syscall.SIGCONT) }

// PID returns the ID of the latest process.
func (n *Node) PID() int { return n.running.leftover.PID }

// LogTail returns the end of the log of the latest start.
func (n *Node) LogTail() string { return n.running.logTail() }

// Stop ends the server, if it is running.
func (n *Node) Stop() {
	if n.running != nil {
		n.running.stop()
	}
}

// FreeAddr returns a free host and port on loopback, and never the same one twice.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := FreePort()
	require.NoError(t, err)
	return LoopbackAddr(port)
}
