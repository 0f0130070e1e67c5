package webhook_test

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/webhook"
)

const maxRequestBytes = 64 << 10

// destination is an endpoint that drops repeats by webhook-id, as the standard advises.
func destination(t *testing.T) (transporttest.Destination, *testkit.Proxy) {
	t.Parallel()
	var mu sync.Mutex
	var ids []string
	seen := map[string]bool{}
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if int(r.ContentLength)+len(r.Header.Get("Long")) > maxRequestBytes {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		} else if id := r.Header.Get("Webhook-Id"); !seen[id] {
			seen[id], ids = true, append(ids, r.Header.Get(evtoutbox.HeaderID))
		}
	})
	proxy := testkit.NewProxy(t, endpoint.Listener.Addr().String())
	return transporttest.Destination{Transport: newTransport(t, nil, webhook.Config{URL: "http://" + proxy.Addr()}), Topic: topic, IDs: func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(ids)
	}}, proxy
}

func TestAbandonedOversizeHoldsOnlyItsKey(t *testing.T) {
	d, _ := destination(t)
	transporttest.TestOversize(t, d, maxRequestBytes, "413")
}

func TestReplayHasANewWebhookID(t *testing.T) {
	d, _ := destination(t)
	transporttest.TestReplay(t, d, 1)
}

func TestOutageOfReplies(t *testing.T) {
	d, proxy := destination(t)
	transporttest.TestNoAcks(t, d, transporttest.Hang(proxy))
}

func TestBackoffOnARedirectUntilItIsMended(t *testing.T) {
	var answer atomic.Int32
	answer.Store(http.StatusMovedPermanently)
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/page" {
			w.Header().Set("Location", "/page")
			w.WriteHeader(int(answer.Load()))
		}
	})
	outbox := transporttest.NewOutbox(t)
	outbox.Enqueue(evtoutbox.Message{ID: "1", Topic: topic})
	outbox.Relay(newTransport(t, nil, webhook.Config{URL: endpoint.URL}), evtoutbox.Config{})
	for _, redirect := range []int{http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther} {
		answer.Store(int32(redirect))
		outbox.AwaitFailure("1", "answered "+strconv.Itoa(redirect))
	}
	answer.Store(http.StatusOK)
	outbox.Await(evtoutbox.StatusPublished, "1")
}
