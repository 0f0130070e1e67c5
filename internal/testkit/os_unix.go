//go:build unix

package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"time"
)

func processAttributes(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	return cmd.SysProcAttr
}

// ownProcessGroup makes the process lead a group, which its descendants join. It gets
// a session too, since Linux shares out CPU time by session: beside a compiler in the
// same one, MongoDB's frequent yields made its queries a hundred times slower.
func ownProcessGroup(cmd *exec.Cmd) { processAttributes(cmd).Setsid = true }

// quit sends SIGQUIT and gives the process a moment to go. PostgreSQL then ends
// its backends and frees its shared memory, which after SIGKILL stays for good.
func quit(pid int) {
	_ = syscall.Kill(pid, syscall.SIGQUIT)
	_ = Retry(5*time.Second, nil, func(context.Context) error { // the caller kills it next
		if syscall.Kill(pid, 0) == nil {
			return errors.New("still running")
		}
		return nil
	})
}

// killGroup kills a process and its descendants, if any are left.
func killGroup(pid int) { _ = syscall.Kill(-pid, syscall.SIGKILL) }

// killOrphans kills the descendants of a process that has exited.
func killOrphans(pid int) { killGroup(pid) }

// DropRoot makes cmd run as nobody, and gives nobody the paths, if we are root.
func DropRoot(cmd *exec.Cmd, paths ...string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return fmt.Errorf("%s refuses to run as root: %w", cmd.Path, err)
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	for _, path := range paths {
		if err := os.Chown(path, uid, gid); err != nil {
			return err
		}
	}
	processAttributes(cmd).Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return nil
}

// tryLock locks the file until it is closed, or returns errLocked.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errLocked
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}
