package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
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

	// poolRequests is under the 100 streams that HTTP/2 asks a server to allow. If a pool has
	// more requests than fit a connection, Go dials once for each extra request, keeps one of
	// those connections, and repeats.
	poolRequests = 64
)

// ownClient returns a copy of the caller's client with our settings. The pools are nil if the
// client's RoundTripper is not an http.Transport, since its connections cannot then be managed.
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
		ownPools = &pools{template: ownPool(given, 0)}
		own.Transport = ownPools
	}
	return own, ownPools
}

var errNoConnection = errors.New("no connection in time")

// pools spreads requests over as many pools as they need.
type pools struct {
	template   *http.Transport // It sends nothing.
	pingLostAt atomic.Pointer[time.Time]
	isHTTP1    atomic.Bool // The last reply was over HTTP/1.

	mu  sync.Mutex
	all []*pool
}

// A pool has two http.Transports, since their ping timeouts cannot be changed once they are in
// use.
type pool struct {
	usual, longPings *http.Transport
	requests         atomic.Int32

	// The mutex of the pools guards these.
	lastTaken time.Time
	dialed    context.Context // Ends once the first request after an idle time has a connection.
}

func (p *pools) RoundTrip(request *http.Request) (*http.Response, error) {
	pool, dialed, markDialed := p.take(request.URL.Scheme == "https" && !p.isHTTP1.Load())
	defer pool.requests.Add(-1)
	if ctx := request.Context(); markDialed != nil {
		defer markDialed()
		request = request.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { markDialed() }}))
	} else if dialed != nil && dialed.Err() == nil {
		select {
		case <-dialed.Done():
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", errNoConnection, ctx.Err())
		}
	}

	sender := pool.usual
	if at := p.pingLostAt.Load(); at != nil && time.Since(*at) < longPingsKept {
		sender = pool.longPings
	}
	reply, err := sender.RoundTrip(request)
	if err == nil {
		p.isHTTP1.Store(reply.ProtoMajor == 1)
	} else if isLostPing(err) {
		p.pingLostAt.Store(new(time.Now()))
	}
	return reply, err
}

// take counts a request in the first pool that has room. A client that limits its
// connections keeps to one pool, which enforces that.
//
// If the pool may have to dial an HTTP/2 connection, one request is given markDialed and
// the others share its dial. Go would make a handshake for each, and keep one.
func (p *pools) take(mayBeHTTP2 bool) (taken *pool, dialed context.Context, markDialed func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.all, func(pool *pool) bool { return pool.requests.Load() < poolRequests || p.maxConnections() > 0 })
	if i < 0 {
		i, p.all = len(p.all), append(p.all, &pool{usual: ownPool(p.template, pingTimeout), longPings: ownPool(p.template, longPingTimeout)})
	}
	taken = p.all[i]
	if taken.requests.Add(1) == 1 && mayBeHTTP2 && time.Since(taken.lastTaken) >= p.template.IdleConnTimeout {
		taken.dialed, markDialed = context.WithCancel(context.Background())
	}
	taken.lastTaken = time.Now()
	return taken, taken.dialed, markDialed
}

// maxConnections is the limit that the caller's client has, or zero.
func (p *pools) maxConnections() int {
	if p == nil {
		return 0
	}
	return max(p.template.MaxConnsPerHost, 0)
}

// closeIdle also ends the dials that nothing waits for.
func (p *pools) closeIdle() {
	p.mu.Lock()
	all := p.all
	p.mu.Unlock()
	for _, pool := range all {
		pool.usual.CloseIdleConnections()
		pool.longPings.CloseIdleConnections()
	}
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
	// The default pool keeps two idle connections, and would dial for the rest.
	pool.MaxIdleConnsPerHost, pool.MaxIdleConns = max(poolRequests, pool.MaxConnsPerHost), 0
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
