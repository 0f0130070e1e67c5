//go:build !linux

package testkit

import "os/exec"

// dieWithParent leaves it to the janitor, for want of a parent-death signal.
func dieWithParent(*exec.Cmd, bool) {}
