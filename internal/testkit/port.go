package testkit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Loopback is the only address on which servers listen.
const Loopback = "127.0.0.1"

// Ports come from below the range that systems give to outgoing connections,
// one of which could otherwise take a port while its server is down.
const lowestPort, portCount = 12000, 20000

var portsHandedOut sync.Map

// FreePort returns a loopback port that is free, and never the same one twice.
func FreePort() (int, error) {
	var lastErr error
	for range 100 {
		port := lowestPort + rand.IntN(portCount)
		if _, taken := portsHandedOut.LoadOrStore(port, true); taken {
			continue
		}
		listener, err := net.Listen("tcp", LoopbackAddr(port))
		if err == nil {
			return port, listener.Close()
		}
		lastErr = err
	}
	return 0, fmt.Errorf("find a free port: %w", lastErr)
}

// FreePorts is [FreePort], count times.
func FreePorts(count int) (ports []int, err error) {
	ports = make([]int, count)
	for i := range ports {
		if ports[i], err = FreePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// LoopbackAddr returns the host and port.
func LoopbackAddr(port int) string {
	return net.JoinHostPort(Loopback, strconv.Itoa(port))
}

// Accepts returns a readiness check: does the port take a connection?
func Accepts(port int) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", LoopbackAddr(port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// WithPath points a server's URL at another database or virtual host.
func WithPath(t testing.TB, serverURL, name string) string {
	t.Helper()
	parsed, err := url.Parse(serverURL)
	require.NoError(t, err)
	parsed.Path, parsed.RawPath = "/"+name, ""
	return parsed.String()
}
