//go:build !linux

package postgres

import "syscall"

// userTimeout does nothing, as in libpq, where the system has no such option.
func userTimeout(int) func(network, address string, conn syscall.RawConn) error { return nil }
