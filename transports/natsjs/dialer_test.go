package natsjs_test

import (
	"net"
	"sync/atomic"
)

// A stallingDialer makes connections whose writes can be made to block, as they
// do once a server has stopped reading.
type stallingDialer struct {
	stalled atomic.Bool
	release chan struct{}
}

func (d *stallingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return stallingConn{conn, d}, nil
}

type stallingConn struct {
	net.Conn
	dialer *stallingDialer
}

func (c stallingConn) Write(data []byte) (int, error) {
	if c.dialer.stalled.Load() {
		<-c.dialer.release
	}
	return c.Conn.Write(data)
}
