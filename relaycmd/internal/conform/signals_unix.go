//go:build unix

package conform

import (
	"os"
	"syscall"
)

// canSignal says that a relay can be frozen, and asked to stop.
const canSignal = true

// ownGroup makes the process lead a group, which its descendants join.
func ownGroup() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(attributes)
	return attributes
}

// The only error to expect from these is that the group has gone.
func killGroup(p *os.Process)      { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }
func terminateGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGTERM) }
func freezeGroup(p *os.Process)    { _ = syscall.Kill(-p.Pid, syscall.SIGSTOP) }
func thawGroup(p *os.Process)      { _ = syscall.Kill(-p.Pid, syscall.SIGCONT) }

// killOrphans ends what a process that has just exited left in its group.
func killOrphans(p *os.Process) { killGroup(p) }
