package testkit

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A proxied is a proxy in front of a listener whose connections the test plays.
type proxied struct {
	*Proxy
	target net.Listener
}

func newProxied(t *testing.T) proxied {
	t.Helper()
	target, err := net.Listen("tcp", LoopbackAddr(0))
	require.NoError(t, err)
	t.Cleanup(func() { _ = target.Close() })
	return proxied{NewProxy(t, target.Addr().String()), target}
}

func (p proxied) dial(t *testing.T) net.Conn {
	t.Helper()
	client, err := net.Dial("tcp", p.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// connect returns both ends of a connection that it has seen work both ways.
func (p proxied) connect(t *testing.T) (client, server net.Conn) {
	t.Helper()
	client = p.dial(t)
	server, err := p.target.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	require.NoError(t, pass(client, server, patience))
	require.NoError(t, pass(server, client, patience))
	return client, server
}

// silence is how long a test listens before it concludes that nothing comes.
const silence = 100 * time.Millisecond

func pass(from, to net.Conn, wait time.Duration) error {
	if _, err := from.Write([]byte{1}); err != nil {
		return err
	}
	return readByte(to, wait)
}

func readByte(conn net.Conn, wait time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestProxyPassesOnAClose(t *testing.T) {
	client, server := newProxied(t).connect(t)
	require.NoError(t, server.Close())
	assert.ErrorIs(t, readByte(client, patience), io.EOF)
}

func TestProxyCutClosesAndRefusesUntilRestored(t *testing.T) {
	proxy := newProxied(t)
	client, server := proxy.connect(t)

	proxy.Cut()
	require.ErrorIs(t, readByte(client, patience), io.EOF)
	require.ErrorIs(t, readByte(server, patience), io.EOF)
	_, err := net.Dial("tcp", proxy.Addr())
	require.ErrorContains(t, err, "refused")

	proxy.Restore()
	proxy.connect(t)
}

func TestProxySwallowsAConnectionForGood(t *testing.T) {
	proxy := newProxied(t)
	client, server := proxy.connect(t)

	proxy.Swallow()
	require.ErrorIs(t, pass(client, server, silence), os.ErrDeadlineExceeded)
	require.ErrorIs(t, readByte(proxy.dial(t), silence), os.ErrDeadlineExceeded)

	proxy.Restore()
	proxy.connect(t)
	require.ErrorIs(t, pass(server, client, silence), os.ErrDeadlineExceeded)
	require.NoError(t, client.Close())
	require.ErrorIs(t, readByte(server, silence), os.ErrDeadlineExceeded, "the close must not pass either")

	proxy.Cut()
	assert.ErrorIs(t, readByte(server, patience), io.EOF)
}

func TestProxyThrottleIsSharedByItsConnections(t *testing.T) {
	const bytesEach, bytesPerSecond = 5_000, 100_000
	p := newProxied(t)
	p.Throttle(bytesPerSecond)
	firstClient, firstServer := p.connect(t)
	secondClient, secondServer := p.connect(t)

	began := time.Now()
	for _, server := range []net.Conn{firstServer, secondServer} {
		_, err := server.Write(make([]byte, bytesEach))
		require.NoError(t, err)
	}
	for _, client := range []net.Conn{firstClient, secondClient} {
		_, err := io.ReadFull(client, make([]byte, bytesEach))
		require.NoError(t, err)
	}
	require.GreaterOrEqual(t, time.Since(began), 2*bytesEach*time.Second/bytesPerSecond)
}
