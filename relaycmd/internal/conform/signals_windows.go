package conform

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// canSignal is false: Windows has neither SIGSTOP nor SIGTERM.
const canSignal = false

// ownGroup keeps the console's Ctrl-C from the process.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// killGroup kills the process and its descendants. While its handle is open, its
// ID cannot become another's.
func killGroup(p *os.Process) {
	_ = p.WithHandle(func(uintptr) { _ = exec.Command("taskkill", "/F", "/T", "/PID", strconv.Itoa(p.Pid)).Run() })
	_ = p.Kill()
}

// These are not called without canSignal.
func terminateGroup(*os.Process) {}
func freezeGroup(*os.Process)    {}
func thawGroup(*os.Process)      {}

// killOrphans does nothing: Windows may already have reused the ID.
func killOrphans(*os.Process) {}
