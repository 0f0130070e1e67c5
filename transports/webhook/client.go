package webhook

import (
	"cmp"
	"net/http"
	"time"
)

const (
	// An HTTP/2 connection that has been quiet for pingAfter is pinged, and closed if
	// that has no answer in pingTimeout.
	pingAfter   = time.Second
	pingTimeout = 2500 * time.Millisecond

	// maxIdle is short because HTTP/1.1 has no ping. A request on a connection that
	// died while it was idle would look like a slow endpoint.
	maxIdle = 2 * time.Second

	handshakeTimeout = 10 * time.Second
)

// ownClient copies the caller's client, so as to change it. The pool is nil if the
// client has some other kind of RoundTripper, whose connections are out of reach.
func ownClient(client *http.Client, maxConnections int) (own *http.Client, pool *http.Transport) {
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
		pool = ownPool(given, maxConnections)
		own.Transport = pool
	}
	return own, pool
}

func ownPool(given *http.Transport, maxConnections int) *http.Transport {
	pool := given.Clone()
	if given.TLSNextProto["h2"] != nil {
		// Otherwise a clone may offer HTTP/2 and not speak it, or share the original's connections.
		pool.TLSNextProto, pool.ForceAttemptHTTP2 = nil, true
	}
	// The default pool keeps two idle connections, and would dial for the rest.
	pool.MaxIdleConnsPerHost, pool.MaxIdleConns = maxConnections, maxConnections
	pool.MaxConnsPerHost = cmp.Or(pool.MaxConnsPerHost, maxConnections)
	pool.IdleConnTimeout = min(cmp.Or(pool.IdleConnTimeout, maxIdle), maxIdle)
	pool.TLSHandshakeTimeout = cmp.Or(pool.TLSHandshakeTimeout, handshakeTimeout)
	pool.MaxResponseHeaderBytes = cmp.Or(pool.MaxResponseHeaderBytes, maxReplyBytes)
	pool.DisableCompression = true
	pool.HTTP2 = cmp.Or(pool.HTTP2, new(http.HTTP2Config))
	pool.HTTP2.SendPingTimeout = cmp.Or(pool.HTTP2.SendPingTimeout, pingAfter)
	pool.HTTP2.PingTimeout = cmp.Or(pool.HTTP2.PingTimeout, pingTimeout)
	return pool
}
