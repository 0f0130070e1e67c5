package testkit

import (
	"fmt"
	"syscall"
)

func mountSmallDisk(dir string, bytes int) error {
	return syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", bytes))
}

// unmount does not wait for the processes that still have files open.
func unmount(dir string) error { return syscall.Unmount(dir, syscall.MNT_DETACH) }
