package testkit

import (
	"os/exec"
	"syscall"
)

// dieWithParent backs up the janitor, which may be killed too, or not have heard
// of the process yet. A change of user clears the signal, so it must be made by
// DropRoot, which Go applies first, and never by the server or by su.
func dieWithParent(cmd *exec.Cmd, quitFirst bool) {
	signal := syscall.SIGKILL
	if quitFirst {
		signal = syscall.SIGQUIT
	}
	processAttributes(cmd).Pdeathsig = signal
}
