package postgres

import (
	"cmp"
	"strings"
	"syscall"
)

// userTimeout has a socket give up on data that goes unacknowledged for so long.
func userTimeout(milliseconds int) func(network, address string, conn syscall.RawConn) error {
	const tcpUserTimeout = 0x12
	return func(network, _ string, conn syscall.RawConn) (refusal error) {
		if milliseconds == 0 || !strings.HasPrefix(network, "tcp") {
			return nil
		}
		err := conn.Control(func(fd uintptr) {
			refusal = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpUserTimeout, milliseconds)
		})
		return cmp.Or(err, refusal)
	}
}
