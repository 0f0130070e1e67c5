//go:build unix && !linux

package conform

import "syscall"

func dieWithParent(*syscall.SysProcAttr) {}
