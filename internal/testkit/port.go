package testkit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

const loopback = "127.0.0.1"

// Ports come from below the range that systems give to outgoing connections,
// one of which could otherwise take a port while its server is down.
const lowestPort, portCount = 12000, 20000

var portsHandedOut sync.Map

// freePort returns a loopback port that is free, and never the same one twice.
func freePort() (int, error) {
	var lastErr error
	for range 100 {
		port := lowestPort + rand.IntN(portCount)
		if _, taken := portsHandedOut.LoadOrStore(port, true); taken {
			continue
		}
		listener, err := net.Listen("tcp", loopbackAddr(port))
		if err == nil {
			return port, listener.Close()
		}
		lastErr = err
	}
	return 0, fmt.Errorf("find a free port: %w", lastErr)
}

func freePorts(count int) (ports []int, err error) {
	ports = make([]int, count)
	for i := range ports {
		if ports[i], err = freePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func loopbackAddr(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}

// accepts returns a readiness check: does the port take a connection?
func accepts(port int) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", loopbackAddr(port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
