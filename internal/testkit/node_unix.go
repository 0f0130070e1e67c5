//go:build unix

package testkit

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A Node is a server process that belongs to one test, which may kill it, freeze
// it and bring it back. Its methods return errors, so any one goroutine at a time
// can call them.
type Node struct {
	port      int
	dir       string
	quitFirst bool
	command   func() (*exec.Cmd, error)
	ready     func(context.Context) error
	running   *daemon
}

// NewNode reserves a port and a directory for a server, which is not started yet.
// The command is asked for at each start, and is ready once its port is open.
func NewNode(t testing.TB, name string, command func(*Node) (*exec.Cmd, error)) *Node {
	t.Helper()
	port, err := freePort()
	require.NoError(t, err)
	dir, err := scratchDir(name)
	require.NoError(t, err)
	n := &Node{port: port, dir: dir, ready: accepts(port)}
	n.command = func() (*exec.Cmd, error) { return command(n) }
	t.Cleanup(func() {
		n.stop()
		assert.NoError(t, retry(commandTimeout, nil, func(context.Context) error { return os.RemoveAll(dir) }))
	})
	return n
}

// Addr returns the host and port, which never change.
func (n *Node) Addr() string { return loopbackAddr(n.port) }

// Start starts the server in its directory, with whatever data is there.
func (n *Node) Start() error {
	cmd, err := n.command()
	if err != nil {
		return err
	}
	cmd.Dir = n.dir
	n.running, err = startDaemon(cmd, n.quitFirst, n.ready)
	return err
}

// Kill sends SIGKILL, and waits for the server to go.
func (n *Node) Kill() {
	killGroup(n.running.leftover.PID)
	<-n.running.exited
}

// Freeze sends SIGSTOP. The server's connections stay open, and nothing answers.
func (n *Node) Freeze() error { return n.running.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (n *Node) Thaw() error { return n.running.cmd.Process.Signal(syscall.SIGCONT) }

func (n *Node) stop() {
	if n.running != nil {
		n.running.stop()
	}
}

// FreeAddr returns a free host and port on loopback, and never the same one twice.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := freePort()
	require.NoError(t, err)
	return loopbackAddr(port)
}

// binaries returns the directory of the product's programs. A container will not
// do for a server that is to get signals.
func (p product) binaries(t testing.TB) string {
	t.Helper()
	p.dockerImage = ""
	binDir, err := recipe[string]{product: p, fromBinaries: func(binDir string) (string, string, error) {
		version, err := p.installedVersion(filepath.Join(binDir, p.program))
		return binDir, version, err
	}}.obtain()
	p.need(t, err)
	return binDir
}
