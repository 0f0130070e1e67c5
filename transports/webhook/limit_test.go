package webhook_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// A hold keeps requests from being answered.
type hold struct {
	arrived  atomic.Int32
	answered chan struct{}
	answer   func()
}

func newHold() *hold {
	h := &hold{answered: make(chan struct{})}
	h.answer = sync.OnceFunc(func() { close(h.answered) })
	return h
}

func (h *hold) count() int { return int(h.arrived.Load()) }

func (h *hold) wait() {
	h.arrived.Add(1)
	<-h.answered
}

// holdingEndpoint holds the messages of the topic "held", and answers others at once.
type holdingEndpoint struct {
	*httptest.Server
	hold atomic.Pointer[hold]

	mu    sync.Mutex
	peers map[string]bool
}

// newHoldingEndpoint speaks HTTP/2 if it is given a limit on streams.
func newHoldingEndpoint(t *testing.T, streams int) *holdingEndpoint {
	e := &holdingEndpoint{peers: map[string]bool{}}
	e.hold.Store(newHold())
	e.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.Equal(t, streams > 0, r.ProtoMajor == 2)
		e.mu.Lock()
		e.peers[r.RemoteAddr] = true
		e.mu.Unlock()
		if r.Header.Get(evtoutbox.HeaderTopic) == "held" {
			e.hold.Load().wait()
		}
	}))
	e.Config.ErrorLog, e.Config.HTTP2 = log.New(io.Discard, "", 0), &http.HTTP2Config{MaxConcurrentStreams: streams}
	if e.EnableHTTP2 = streams > 0; e.EnableHTTP2 {
		e.StartTLS()
	} else {
		e.Start()
	}
	t.Cleanup(func() { e.hold.Load().answer(); e.Close() })
	return e
}

func (e *holdingEndpoint) awaitHeld(t *testing.T, count int) {
	t.Helper()
	transporttest.Eventually(t, func() bool { return e.hold.Load().count() >= count })
}

func enqueueKeys(outbox *transporttest.Outbox, topic, prefix string, count int) (ids []string) {
	msgs := make([]evtoutbox.Message, count)
	for i := range msgs {
		ids = append(ids, prefix+strconv.Itoa(i))
		msgs[i] = evtoutbox.Message{ID: ids[i], Topic: topic, Key: ids[i], Payload: []byte("{}")}
	}
	outbox.Enqueue(msgs...)
	return ids
}

func TestIndependentNothingQueuesWithinARoutesConcurrency(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ streams, count int }{"HTTP1": {0, 564}, "HTTP2": {100, 564}} {
		t.Run(name, func(t *testing.T) {
			endpoint, outbox := newHoldingEndpoint(t, c.streams), transporttest.NewOutbox(t)
			client := endpoint.Client()
			client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{StrictMaxConcurrentRequests: true}
			ids := enqueueKeys(outbox, "held", "", c.count)
			outbox.Relay(nil, evtoutbox.Config{PublishTimeout: time.Hour, Routes: []evtoutbox.Route{
				{Topic: "*", Transport: newTransport(t, client, webhook.Config{URL: endpoint.URL}), Concurrency: c.count},
			}})
			endpoint.awaitHeld(t, c.count)
			endpoint.hold.Load().answer()
			outbox.Await(evtoutbox.StatusPublished, ids...)
			endpoint.mu.Lock()
			defer endpoint.mu.Unlock()
			assert.GreaterOrEqual(t, len(endpoint.peers), (c.count+63)/64, "connections, none of which was full")
		})
	}
}

func TestOutageWhileRequestsShareADialUsesNoBudget(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		dials.Add(1)
		<-t.Context().Done()
		return nil, net.ErrClosed
	}}}
	transport := newTransport(t, client, webhook.Config{URL: "https://127.0.0.1"})
	go func() { _ = transport.Publish(t.Context(), transporttest.Message(topic)) }()
	transporttest.Eventually(t, func() bool { return dials.Load() > 0 })

	var dialed atomic.Bool
	ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { dialed.Store(true) }}), 50*time.Millisecond)
	defer cancel()
	transporttest.RequireUnavailable(t, transport.Publish(ctx, transporttest.Message(topic)), "")
	assert.False(t, dialed.Load())
}

func TestIndependentOfKeysThatHangBehindAWrapper(t *testing.T) {
	t.Parallel()
	endpoint, outbox := newHoldingEndpoint(t, 0), transporttest.NewOutbox(t)
	wrapped, err := cloudevents.New(newTransport(t, nil, webhook.Config{URL: endpoint.URL}), cloudevents.Config{Binding: cloudevents.HTTP, Source: "/test"})
	require.NoError(t, err)
	hanging := enqueueKeys(outbox, "held", "hanging", 100)
	outbox.Relay(wrapped, evtoutbox.Config{PublishTimeout: time.Hour})
	patience := transporttest.Context(t)
	for round := 0; endpoint.hold.Load().count() < len(hanging); round++ {
		require.NoError(t, patience.Err(), "the hanging keys still hold the limit")
		outbox.Await(evtoutbox.StatusPublished, enqueueKeys(outbox, topic, strconv.Itoa(round)+"-", 1)...)
	}
	outbox.Await(evtoutbox.StatusPublished, enqueueKeys(outbox, topic, "healthy", 100)...)
	endpoint.hold.Load().answer()
	outbox.Await(evtoutbox.StatusPublished, hanging...)
	assert.Equal(t, len(hanging), endpoint.hold.Load().count(), "none was cut off and sent again")
}

func TestIdleConnectionsAreKeptAboveTheDefaultLimit(t *testing.T) {
	t.Parallel()
	const count = 200
	endpoint, outbox := newHoldingEndpoint(t, 0), transporttest.NewOutbox(t)
	transport := newTransport(t, nil, webhook.Config{URL: endpoint.URL})
	var kept atomic.Int32
	traced := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		return transport.Publish(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{PutIdleConn: func(err error) {
			if assert.NoError(t, err) {
				kept.Add(1)
			}
		}}), msg)
	})
	ids := enqueueKeys(outbox, "held", "", count)
	outbox.Relay(nil, evtoutbox.Config{Routes: []evtoutbox.Route{{Topic: "*", Transport: traced, Concurrency: count}}})
	endpoint.awaitHeld(t, count)
	endpoint.hold.Load().answer()
	outbox.Await(evtoutbox.StatusPublished, ids...)
	assert.GreaterOrEqual(t, int(kept.Load()), count)
}
