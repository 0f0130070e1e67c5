package webhook

import (
	"cmp"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// An HTTP/2 connection that has been quiet for pingAfter is pinged, and closed if
	// that has no answer in pingTimeout.
	pingAfter   = time.Second
	pingTimeout = 2500 * time.Millisecond

	// An endpoint with one thread answers no ping while it handles a request, and would
	// be cut off each time. So after a lost ping, pings are given longer for a while.
	longPingTimeout = 25 * time.Second
	longPingsKept   = time.Minute

	// maxIdle is short because HTTP/1.1 has no ping. A request on a connection that
	// died while it was idle would look like a slow endpoint.
	maxIdle = 2 * time.Second

	handshakeTimeout = 10 * time.Second
)

// ownClient copies the caller's client, so as to change it. The pools are nil if the
// client has some other kind of RoundTripper, whose connections are out of reach.
func ownClient(client *http.Client) (own *http.Client, ownPools *pools) {
	own = new(http.Client)
	if client != nil {
		*own = *client
	}
	// Go follows 301, 302 and 303 with a GET, whose 200 would pass for delivery.
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	if own.Transport == nil {
		own.Transport = http.DefaultTransport
	}
	if given, ok := own.Transport.(*http.Transport); ok {
		ownPools = &pools{usual: ownPool(given, pingTimeout), longPings: ownPool(given, longPingTimeout)}
		own.Transport = ownPools
	}
	return own, ownPools
}

// pools are two, since a pool's timeouts cannot be changed once it is in use.
type pools struct {
	usual, longPings *http.Transport
	pingLostAt       atomic.Pointer[time.Time]
}

func (p *pools) RoundTrip(request *http.Request) (*http.Response, error) {
	pool := p.usual
	if at := p.pingLostAt.Load(); at != nil && time.Since(*at) < longPingsKept {
		pool = p.longPings
	}
	reply, err := pool.RoundTrip(request)
	if isLostPing(err) {
		p.pingLostAt.Store(new(time.Now()))
	}
	return reply, err
}

// maxConnections is the limit that the caller's client has, or zero.
func (p *pools) maxConnections() int {
	if p == nil {
		return 0
	}
	return max(p.usual.MaxConnsPerHost, 0)
}

// closeIdle also ends the dials that nothing waits for.
func (p *pools) closeIdle() {
	p.usual.CloseIdleConnections()
	p.longPings.CloseIdleConnections()
}

// isLostPing goes by the text, since the error has no type.
func isLostPing(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), "http2: client connection lost")
}

func ownPool(given *http.Transport, pingTimeout time.Duration) *http.Transport {
	pool := given.Clone()
	if given.TLSNextProto["h2"] != nil {
		// Otherwise a clone may offer HTTP/2 and not speak it, or share the original's connections.
		pool.TLSNextProto, pool.ForceAttemptHTTP2 = nil, true
	}
	// The default pool keeps two idle connections, and would dial for the rest. Only
	// the relay knows how many there will be, so they are bounded by time alone.
	pool.MaxIdleConnsPerHost, pool.MaxIdleConns = math.MaxInt, 0
	pool.IdleConnTimeout = min(cmp.Or(pool.IdleConnTimeout, maxIdle), maxIdle)
	pool.TLSHandshakeTimeout = cmp.Or(pool.TLSHandshakeTimeout, handshakeTimeout)
	pool.MaxResponseHeaderBytes = cmp.Or(pool.MaxResponseHeaderBytes, maxReplyBytes)
	pool.DisableCompression = true
	pool.HTTP2 = cmp.Or(pool.HTTP2, new(http.HTTP2Config))
	pool.HTTP2.StrictMaxConcurrentRequests = false // Dial again rather than wait for a stream.
	pool.HTTP2.SendPingTimeout = cmp.Or(pool.HTTP2.SendPingTimeout, pingAfter)
	pool.HTTP2.PingTimeout = cmp.Or(pool.HTTP2.PingTimeout, pingTimeout)
	return pool
}
