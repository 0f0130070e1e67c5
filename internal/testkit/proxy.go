package testkit

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// A Proxy passes TCP connections to a server, until it is told to fail.
type Proxy struct {
	t      testing.TB
	addr   string
	target string
	work   sync.WaitGroup

	toServer, toClient bandwidth

	mu         sync.Mutex
	listener   net.Listener // nil while cut
	swallowing bool
	links      map[*link]struct{}
}

// A link is one client's connection.
type link struct {
	swallowed atomic.Bool
	ctx       context.Context // both ends are closed when it is done
	close     context.CancelFunc
}

// NewProxy starts a proxy on loopback, which stops when the test ends.
func NewProxy(t testing.TB, targetHostPort string) *Proxy {
	t.Helper()
	port, err := FreePort()
	require.NoError(t, err)
	p := &Proxy{t: t, addr: LoopbackAddr(port), target: targetHostPort, links: map[*link]struct{}{}}
	t.Cleanup(func() {
		p.Cut()
		p.work.Wait()
	})
	p.Restore()
	return p
}

// Addr returns the host and port to connect to. They never change.
func (p *Proxy) Addr() string { return p.addr }

// Cut closes every connection and refuses new ones, like a server that died.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	for l := range p.links {
		l.swallowed.Store(true) // the ends close a moment later; nothing may pass meanwhile
		l.close()
	}
}

// Swallow accepts connections and passes nothing either way, not even a close,
// like a firewall that has lost its state. A swallowed connection never recovers.
func (p *Proxy) Swallow() {
	p.t.Helper()
	p.serve(true)
}

// Restore lets new connections through again.
func (p *Proxy) Restore() {
	p.t.Helper()
	p.serve(false)
}

// Throttle limits each direction to so many bytes a second, which all connections
// share. Zero lifts the limit.
func (p *Proxy) Throttle(bytesPerSecond int) {
	p.toServer.bytesPerSecond.Store(int64(bytesPerSecond))
	p.toClient.bytesPerSecond.Store(int64(bytesPerSecond))
}

// bandwidth is one direction of a wire, which carries one chunk at a time.
type bandwidth struct {
	bytesPerSecond atomic.Int64

	mu     sync.Mutex
	freeAt time.Time
}

// carry returns when the bytes would have crossed the wire.
func (b *bandwidth) carry(ctx context.Context, bytes int) {
	rate := b.bytesPerSecond.Load()
	if rate == 0 {
		return
	}
	b.mu.Lock()
	if now := time.Now(); b.freeAt.Before(now) {
		b.freeAt = now
	}
	b.freeAt = b.freeAt.Add(time.Duration(int64(bytes) * int64(time.Second) / rate))
	wait := time.Until(b.freeAt)
	b.mu.Unlock()
	sleep.For(ctx, wait)
}

func (p *Proxy) serve(swallow bool) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.swallowing = swallow
	if swallow {
		for l := range p.links {
			l.swallowed.Store(true)
		}
	}
	if p.listener == nil {
		// A process that is being forked holds a copy of the old listener until it execs.
		var listener net.Listener
		require.NoError(p.t, Retry(CommandTimeout, nil, func(context.Context) (err error) {
			listener, err = net.Listen("tcp", p.addr)
			return err
		}))
		p.listener = listener
		p.work.Go(func() { p.accept(listener) })
	}
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l := &link{}
		l.ctx, l.close = context.WithCancel(context.Background())

		p.mu.Lock()
		p.links[l] = struct{}{}
		l.swallowed.Store(p.swallowing)
		if p.listener != listener { // cut since Accept returned
			l.close()
		}
		p.mu.Unlock()

		p.work.Go(func() {
			l.run(client, p)
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}

func (l *link) run(client net.Conn, p *Proxy) {
	var pumps sync.WaitGroup
	defer pumps.Wait()
	defer l.close()
	defer client.Close()

	var server net.Conn // stays nil for a link that is swallowed from the start
	if !l.swallowed.Load() {
		var err error
		if server, err = new(net.Dialer).DialContext(l.ctx, "tcp", p.target); err != nil {
			return
		}
		defer server.Close()
		pumps.Go(func() { l.pump(client, server, &p.toClient) })
	}
	pumps.Go(func() { l.pump(server, client, &p.toServer) })
	<-l.ctx.Done()
}

// pump copies one direction, and closes the link when either end closes.
func (l *link) pump(to, from net.Conn, wire *bandwidth) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		wire.carry(l.ctx, n)
		if l.swallowed.Load() {
			if err != nil {
				return
			}
			continue
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			l.close()
			return
		}
	}
}
