package natsjs_test

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
)

// A stallingDialer makes connections whose writes can be made to block, as they
// do once a server has stopped reading.
type stallingDialer struct {
	dialed, open atomic.Int64
	stalledUpTo  atomic.Int64
	release      chan struct{}
}

func (d *stallingDialer) stallOpenConnections() { d.stalledUpTo.Store(d.dialed.Load()) }

func (d *stallingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	d.open.Add(1)
	return stallingConn{conn, d, d.dialed.Add(1)}, nil
}

type stallingConn struct {
	net.Conn
	dialer *stallingDialer
	number int64
}

func (c stallingConn) Write(data []byte) (int, error) {
	if c.number <= c.dialer.stalledUpTo.Load() {
		<-c.dialer.release
	}
	return c.Conn.Write(data)
}

func (c stallingConn) Close() error {
	err := c.Conn.Close()
	if err == nil {
		c.dialer.open.Add(-1)
	}
	return err
}

// An interceptingDialer calls before, once, just before the text is first written.
type interceptingDialer struct {
	text   string
	before func()
	once   sync.Once
}

func (d *interceptingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return interceptedConn{conn, d}, nil
}

type interceptedConn struct {
	net.Conn
	dialer *interceptingDialer
}

func (c interceptedConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte(c.dialer.text)) {
		c.dialer.once.Do(c.dialer.before)
	}
	return c.Conn.Write(data)
}
