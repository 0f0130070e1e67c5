package testkit

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Process is a child process that cannot outlive its test.
type Process struct {
	t     testing.TB
	child *child
}

// Start starts cmd. The process and its descendants are killed when the test
// ends or the test binary dies. Use [Process.Wait] in place of cmd.Wait.
//
// To read its output while it runs, give cmd a writer that is safe for
// concurrent use: cmd.StdoutPipe is closed as soon as the process exits.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	child, err := spawn(cmd, false)
	require.NoError(t, err, "start %s", cmd.Path)
	t.Cleanup(child.stop)
	return &Process{t: t, child: child}
}

// Signal sends sig to the process, and fails the test if it cannot.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.child.cmd.Process.Signal(sig), "send %v to %s", sig, p.child.cmd.Path)
}

// Kill kills the process and its descendants, and waits for it. It does nothing
// if the process has exited.
func (p *Process) Kill() { p.child.stop() }

// Wait waits for the process and returns what cmd.Wait did, as often as asked.
func (p *Process) Wait() error {
	<-p.child.exited
	return p.child.err
}

// Exited is closed when the process has exited.
func (p *Process) Exited() <-chan struct{} { return p.child.exited }

// PID returns the process's ID.
func (p *Process) PID() int { return p.child.leftover.PID }

// A child is a process that dies with the test binary.
type child struct {
	cmd      *exec.Cmd
	leftover Leftover
	exited   chan struct{}
	err      error // set before exited closes
}

// spawn starts cmd. With quitFirst the child gets to tidy up before it is killed.
func spawn(cmd *exec.Cmd, quitFirst bool) (*child, error) {
	ownProcessGroup(cmd)
	dieWithParent(cmd, quitFirst)
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = 2 * time.Second // a grandchild may hold the output open
	}
	c := &child{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that started the
		// child ends, so no other goroutine may take this thread and end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			started <- err
			return
		}
		c.leftover = Leftover{PID: cmd.Process.Pid, Quit: quitFirst}
		err := Watch(c.leftover)
		if err != nil {
			killGroup(c.leftover.PID)
		}
		started <- err

		c.err = cmd.Wait()
		killOrphans(c.leftover.PID)
		close(c.exited)
		Forget(c.leftover)
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return c, nil
}

func (c *child) stop() {
	select {
	case <-c.exited:
	default:
		endProcess(c.leftover)
		<-c.exited
	}
}

// RunToEnd runs a command that must not outlive the test binary either. An
// error includes its output.
func RunToEnd(cmd *exec.Cmd, timeout time.Duration) error {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	child, err := spawn(cmd, false)
	if err != nil {
		return err
	}
	select {
	case <-child.exited:
		err = child.err
	case <-time.After(timeout):
		child.stop()
		err = fmt.Errorf("still running after %s", timeout)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, &output)
	}
	return nil
}
