package webhook_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// wrapped hides a pool, as tracing and OAuth clients do.
type wrapped struct{ http.RoundTripper }

// A clientKind is a way to reach an endpoint.
type clientKind struct{ tls, http2, wrapped bool }

var clientKinds = map[string]clientKind{
	"http": {}, "https": {tls: true}, "http2": {tls: true, http2: true},
	"wrapped_http": {wrapped: true}, "wrapped_http2": {tls: true, http2: true, wrapped: true},
}

// behindProxy returns a transport on a plain client of the kind.
func (kind clientKind) behindProxy(t *testing.T, handler http.HandlerFunc) (*webhook.Transport, *testkit.Proxy) {
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, kind.http2, r.ProtoMajor == 2)
		assert.Equal(t, http.MethodPost, r.Method, "a probe is not a request")
		handler(w, r)
	}))
	endpoint.Config.ErrorLog, endpoint.Config.DisableGeneralOptionsHandler = log.New(io.Discard, "", 0), true
	scheme := "http://"
	if endpoint.EnableHTTP2 = kind.http2; kind.tls {
		scheme = "https://"
		endpoint.StartTLS()
	} else {
		endpoint.Start()
	}
	t.Cleanup(endpoint.Close)
	client := *endpoint.Client()
	if kind.wrapped {
		client.Transport = wrapped{client.Transport}
	}
	proxy := testkit.NewProxy(t, endpoint.Listener.Addr().String())
	return newTransport(t, &client, webhook.Config{URL: scheme + proxy.Addr()}), proxy
}

func forEachKind(test func(*testing.T, clientKind)) func(*testing.T) {
	tests := map[string]func(*testing.T){}
	for name, kind := range clientKinds {
		tests[name] = func(t *testing.T) { test(t, kind) }
	}
	return func(t *testing.T) { transporttest.AtOnce(t, tests) }
}

func TestResilientToASilentLink(t *testing.T) {
	t.Parallel()
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"in_use":              forEachKind(testSilenceInUse),
		"connecting":          forEachKind(testSilenceWhileConnecting),
		"idle":                forEachKind(testSilenceWhileIdle),
		"uses_no_budget":      forEachKind(testSilenceUsesNoBudget),
		"slow_is_not_silent":  forEachKind(testSlowIsNotSilent),
		"busy_is_not_silent":  testBusyIsNotSilent,
		"one_dead_connection": testOneDeadHTTP2Connection,
		"late_pings":          testEndpointThatAnswersPingsLate,
		"stalls_each_time":    testEndpointThatStallsOnAMessage,
		"silence_is_over":     testFailureAfterASilenceIsPlain,
	})
}

func accept(http.ResponseWriter, *http.Request) {}

func testSilenceInUse(t *testing.T, kind clientKind) {
	transport, proxy := kind.behindProxy(t, accept)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
	transporttest.RequireResumes(t, proxy, func(ctx context.Context) error { return transport.Publish(ctx, transporttest.Message(topic)) })
}

func testSilenceWhileConnecting(t *testing.T, kind clientKind) {
	transport, proxy := kind.behindProxy(t, accept)
	transporttest.RequireResumes(t, proxy, func(ctx context.Context) error { return transport.Publish(ctx, transporttest.Message(topic)) })
}

func testSilenceWhileIdle(t *testing.T, kind clientKind) {
	transport, proxy := kind.behindProxy(t, accept)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
	proxy.Swallow()
	<-time.After(3 * time.Second)
	proxy.Restore()
	if kind.wrapped { // Its idle connection is out of reach, but is waited for only once.
		require.Error(t, transporttest.PublishWithin(t, time.Second, transport, transporttest.Message(topic)))
		transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	}
	require.NoError(t, transporttest.PublishWithin(t, 5*time.Second, transport, transporttest.Message(topic)))
}

func testSilenceUsesNoBudget(t *testing.T, kind clientKind) {
	transport, proxy := kind.behindProxy(t, accept)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
	proxy.Swallow()
	transporttest.RequireUnavailable(t, transporttest.PublishWithin(t, 5*time.Second, transport, transporttest.Message(topic)), "went silent")
}

func testSlowIsNotSilent(t *testing.T, kind clientKind) {
	var requests atomic.Int32
	transport, _ := kind.behindProxy(t, func(_ http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	transporttest.RequirePlain(t, transporttest.PublishWithin(t, 5*time.Second, transport, transporttest.Message(topic)), "no reply")
	assert.EqualValues(t, 1, requests.Load())
}

// New connections work throughout, so only a ping can tell.
func testOneDeadHTTP2Connection(t *testing.T) {
	transport, proxy := clientKinds["http2"].behindProxy(t, accept)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
	proxy.Swallow()
	proxy.Restore()
	if err := transporttest.PublishWithin(t, 10*time.Second, transport, transporttest.Message(topic)); err != nil { // Unless it had closed as idle.
		transporttest.RequireUnavailable(t, err, "went silent")
	}
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
}

// blocking has connections that write nothing while it is locked.
type blocking struct {
	net.Listener
	*sync.RWMutex
}

type blockingConn struct {
	net.Conn
	*sync.RWMutex
}

func (l blocking) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return blockingConn{conn, l.RWMutex}, err
}

func (c blockingConn) Write(p []byte) (int, error) {
	c.RLock()
	defer c.RUnlock()
	return c.Conn.Write(p)
}

func testEndpointThatAnswersPingsLate(t *testing.T) {
	var thread sync.RWMutex
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		thread.Lock()
		defer thread.Unlock()
		<-time.After(4 * time.Second)
	}))
	endpoint.Listener, endpoint.EnableHTTP2, endpoint.Config.ErrorLog = blocking{endpoint.Listener, &thread}, true, log.New(io.Discard, "", 0)
	endpoint.StartTLS()
	defer endpoint.Close()

	transport, err := newTransport(t, endpoint.Client(), webhook.Config{URL: endpoint.URL}), evtoutbox.ErrUnavailable
	for attempts := 0; err != nil; attempts++ {
		require.ErrorIs(t, err, evtoutbox.ErrUnavailable)
		require.Less(t, attempts, 4, err)
		err = transporttest.PublishWithin(t, 20*time.Second, transport, transporttest.Message(topic))
	}
}

// stalling has connections that notice nothing while it is locked.
type stalling blocking

type stallingConn blockingConn

func (l stalling) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return stallingConn{conn, l.RWMutex}, err
}

func (c stallingConn) Close() error {
	c.RLock()
	defer c.RUnlock()
	return c.Conn.Close()
}

// As an event loop does that computes for a while, and then waits for its database.
func testEndpointThatStallsOnAMessage(t *testing.T) {
	var thread sync.RWMutex
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		thread.Lock()
		<-time.After(3500 * time.Millisecond)
		thread.Unlock()
		<-time.After(time.Second)
	}))
	endpoint.Listener = stalling{endpoint.Listener, &thread}
	endpoint.Start()
	defer endpoint.Close()

	transport, msg := newTransport(t, nil, webhook.Config{URL: endpoint.URL}), transporttest.Message(topic)
	if err := transporttest.PublishWithin(t, 20*time.Second, transport, msg); err != nil {
		transporttest.RequireUnavailable(t, err, "went silent")
		require.NoError(t, transporttest.PublishWithin(t, 20*time.Second, transport, msg))
	}
}

func testFailureAfterASilenceIsPlain(t *testing.T) {
	transport, proxy := clientKinds["http"].behindProxy(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	proxy.Swallow()
	transporttest.RequireUnavailable(t, transporttest.PublishWithin(t, 5*time.Second, transport, transporttest.Message(topic)), "went silent")
	<-time.After(2500 * time.Millisecond) // No probe is left to see the link heal.
	proxy.Restore()
	for attempts := 1; errors.Is(transporttest.Publish(t, transport, transporttest.Message(topic)), evtoutbox.ErrUnavailable); attempts++ {
		require.Less(t, attempts, 3, "an endpoint that hangs up is still taken for a silent link")
		<-time.After(time.Second)
	}
}

// oneAtATime accepts no connection while the one before it is open.
type oneAtATime struct {
	net.Listener
	busy chan struct{}
}

func (l oneAtATime) Accept() (net.Conn, error) {
	l.busy <- struct{}{}
	return l.Listener.Accept()
}

func testBusyIsNotSilent(t *testing.T) {
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-time.After(2 * time.Second) }))
	listener := oneAtATime{endpoint.Listener, make(chan struct{}, 1)}
	endpoint.Listener, endpoint.Config.ConnState = listener, func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			<-listener.busy
		}
	}
	endpoint.Config.SetKeepAlivesEnabled(false)
	endpoint.Start()
	defer endpoint.Close()

	transport := newTransport(t, nil, webhook.Config{URL: endpoint.URL})
	var publishing sync.WaitGroup
	for range 3 {
		publishing.Go(func() { assert.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic))) })
	}
	publishing.Wait()
}

// The zero Transport sets itself up for HTTP/2 in a way that a plain Clone loses.
func TestAClientsOwnPoolKeepsHTTP2AndIsLeftAsItWas(t *testing.T) {
	endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.Equal(t, 2, r.ProtoMajor) }))
	endpoint.EnableHTTP2 = true
	endpoint.StartTLS()
	defer endpoint.Close()
	pool := new(http.Transport)
	pool.CloseIdleConnections() // Its first use.
	pool.TLSClientConfig = &tls.Config{RootCAs: endpoint.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, NextProtos: pool.TLSClientConfig.NextProtos}

	transport := newTransport(t, &http.Client{Transport: pool}, webhook.Config{URL: endpoint.URL})
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(topic)))
	assert.Zero(t, pool.IdleConnTimeout)
}

// oneConn is a listener that a test's clock can drive.
type oneConn chan net.Conn

func (l oneConn) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (l oneConn) Close() error { close(l); return nil }
func (oneConn) Addr() net.Addr { return &net.TCPAddr{} }

func TestReceiverGivesUpOnABodyThatStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &http.Server{Handler: newReceiver(t, transporttest.NewInbox(t), webhook.ReceiverConfig{AllowUnsigned: true})}
		defer server.Close()
		sender, served := net.Pipe()
		defer sender.Close()
		listener := make(oneConn, 1)
		listener <- served
		go func() { _ = server.Serve(listener) }()

		require.NoError(t, sender.SetDeadline(time.Now().Add(time.Minute)))
		_, err := io.WriteString(sender, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
		require.NoError(t, err)
		reply, err := io.ReadAll(sender)
		require.NoError(t, err)
		assert.True(t, strings.HasPrefix(string(reply), "HTTP/1.1 408"), "%s", reply)
	})
}
