package postgres_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestConnectSetsLibpqsOptionsOnItsSocket(t *testing.T) {
	t.Parallel()
	const tcpUserTimeout = 0x12
	address := pgtest.Database(t)
	for query, want := range map[string]map[[2]int]int{
		"":              {{syscall.SOL_SOCKET, syscall.SO_KEEPALIVE}: 1, {syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE}: 15},
		"&keepalives=0": {{syscall.SOL_SOCKET, syscall.SO_KEEPALIVE}: 0},
		"&keepalives_idle=31&keepalives_interval=7&keepalives_count=4&tcp_user_timeout=9000": {
			{syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE}: 31, {syscall.IPPROTO_TCP, syscall.TCP_KEEPINTVL}: 7,
			{syscall.IPPROTO_TCP, syscall.TCP_KEEPCNT}: 4, {syscall.IPPROTO_TCP, tcpUserTimeout}: 9000,
		},
	} {
		pool, err := postgres.Connect(address + query)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		t.Cleanup(conn.Release)
		socket, err := conn.Conn().PgConn().Conn().(*net.TCPConn).SyscallConn()
		require.NoError(t, err)
		require.NoError(t, socket.Control(func(fd uintptr) {
			for option, value := range want {
				got, err := syscall.GetsockoptInt(int(fd), option[0], option[1])
				assert.NoError(t, err)
				assert.Equal(t, value, got, "%s %v", query, option)
			}
		}))
	}
}
