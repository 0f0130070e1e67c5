// Package delay is a TCP proxy that lengthens each round trip and leaves
// throughput alone, as a long cable does.
package delay

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"
)

// Proxy passes connections on to one server.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup
}

// Start listens on loopback. All of the delay falls on what the server sends,
// since Go's timers cannot wait for half of a millisecond.
func Start(network, address string, roundTrip time.Duration) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(client, network, address, roundTrip)
		}
	})
	return p, nil
}

// Addr returns the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close refuses new connections. An open one lasts until either end closes it.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.running.Wait()
}

type chunk struct {
	data []byte
	due  time.Time
}

// chunksUnderWay is more reads than fit into any round trip worth measuring.
const chunksUnderWay = 4096

func serve(client net.Conn, network, address string, roundTrip time.Duration) {
	defer client.Close()
	server, err := net.DialTimeout(network, address, 10*time.Second)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	underWay := make(chan chunk, chunksUnderWay)
	go func() {
		defer close(underWay)
		buffer := make([]byte, 128<<10)
		for {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			underWay <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(roundTrip)}
		}
	}()
	for c := range underWay {
		time.Sleep(time.Until(c.due))
		if _, err := client.Write(c.data); err != nil {
			_ = server.Close()
		}
	}
}
