package webhook_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func TestConformance(t *testing.T) {
	const maxBody = 128 << 10
	var mu sync.Mutex
	var held []conformance.WireMessage
	var holding atomic.Pointer[hold]
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if h := holding.Load(); h != nil {
			h.wait()
		}
		switch {
		case err != nil:
			w.WriteHeader(http.StatusInternalServerError)
		case len(body) > maxBody:
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		case r.Header.Get(evtoutbox.HeaderTopic) != topic:
			w.WriteHeader(http.StatusNotFound)
		default:
			headers := map[string]string{}
			for name := range r.Header {
				headers[name] = r.Header.Get(name)
			}
			mu.Lock()
			defer mu.Unlock()
			held = append(held, conformance.WireMessage{Headers: headers, Body: body})
		}
	})
	proxy := testkit.NewProxy(t, endpoint.Listener.Addr().String())

	transporttest.Conform(t, cloudevents.HTTP, conformance.TransportHarness{
		Transport:     newTransport(t, nil, webhook.Config{URL: "http://" + proxy.Addr(), Secrets: []string{secret}}),
		Topic:         topic,
		UnroutedTopic: "nowhere",
		Received: func(context.Context) ([]conformance.WireMessage, error) {
			mu.Lock()
			defer mu.Unlock()
			return slices.Clone(held), nil
		},
		Stop:           func() func() { proxy.Cut(); return proxy.Restore },
		Hang:           transporttest.Hang(proxy),
		Spoil:          func(msg *evtoutbox.Message) { msg.Payload = make([]byte, maxBody+1) },
		NoReplyIsPlain: true,
		Hold: func() (func() int, func()) {
			h := newHold()
			holding.Store(h)
			return h.count, h.answer
		},
	})
}
