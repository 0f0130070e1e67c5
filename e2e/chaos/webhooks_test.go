//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Each account's messages take one route, which the first word of their topics names.
// The bank's is the broker, and the others are webhooks.
const (
	bankRoute    = "bank"
	partnerRoute = "partner" // Some of its accounts fail at times.
	archiveRoute = "archive" // All of it is down at times.
)

var webhookRoutes = []string{partnerRoute, archiveRoute}

func routeOf(account int) string {
	switch account % 10 {
	case 1, 2:
		return partnerRoute
	case 3:
		return archiveRoute
	}
	return bankRoute
}

// accountHeader tells a webhook whose message it has, even if that has no key.
const accountHeader = "Account"

// An arrival is a message that a destination accepted.
type arrival struct {
	id      string
	payload []byte
	at      time.Time
}

// webhooks is the server behind both webhook routes.
type webhooks struct {
	url     string
	trouble atomic.Pointer[trouble]

	mu       sync.Mutex
	accepted []arrival
}

// A trouble is how the webhooks treat some accounts for a while.
type trouble struct {
	afflicts func(account int) bool
	// status is the answer. At zero there is none until the trouble is over.
	status int
	over   chan struct{}
	met    atomic.Bool
}

func startWebhooks(t *testing.T) *webhooks {
	w := new(webhooks)
	server := httptest.NewServer(w)
	t.Cleanup(server.Close)
	w.url = server.URL
	return w
}

func (w *webhooks) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	payload, readErr := io.ReadAll(r.Body)
	account, headerErr := strconv.Atoi(r.Header.Get(accountHeader))
	if err := errors.Join(readErr, headerErr); err != nil {
		http.Error(reply, err.Error(), http.StatusInternalServerError)
		return
	}
	if t := w.trouble.Load(); t != nil && t.afflicts(account) {
		t.met.Store(true)
		if t.status == http.StatusTooManyRequests {
			reply.Header().Set("Retry-After", "3")
		}
		if t.status != 0 {
			reply.WriteHeader(t.status)
			return
		}
		select {
		case <-t.over:
		case <-r.Context().Done():
			return
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.accepted = append(w.accepted, arrival{r.Header.Get(evtoutbox.HeaderID), payload, time.Now()})
}

func (w *webhooks) readAll(visit func(arrival)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.accepted {
		visit(a)
	}
}

// routesFile returns the path of a configuration that gives the binary these routes.
func (w *webhooks) routesFile(t *testing.T) string {
	var routes []string
	for _, route := range webhookRoutes {
		routes = append(routes, fmt.Sprintf("{topic: %q, transport: %q}", route+".*", w.url))
	}
	path := filepath.Join(t.TempDir(), "routes.yaml")
	require.NoError(t, os.WriteFile(path, []byte("routes: ["+strings.Join(routes, ", ")+"]\n"), 0o600))
	return path
}

func webhookFaults() []fault {
	// A quarter of the partner's accounts, on the same topics as the rest.
	somePartners := func(account int) bool { return account%20 == 1 }
	return []fault{
		webhookFault("some keys hang", somePartners, 0),
		webhookFault("some keys get Retry-After", somePartners, http.StatusTooManyRequests),
		webhookFault("some keys get 500", somePartners, http.StatusInternalServerError),
		webhookFault("some keys get 400", somePartners, http.StatusBadRequest),
		webhookFault("a route is dead", func(account int) bool { return routeOf(account) == archiveRoute }, http.StatusServiceUnavailable),
	}
}

// webhookFault holds from when a message has met it. If it strikes alone, nothing
// excuses a delay to the other accounts, and the verdict times them.
func webhookFault(name string, afflicts func(account int) bool, status int) fault {
	return fault{name: name, target: theWebhooks, timed: healthyWait, do: func(s *strike) error {
		hold := s.hold
		if s.alone {
			hold = s.troubleAlone
		}
		t, began := &trouble{afflicts: afflicts, status: status, over: make(chan struct{})}, time.Now()
		s.webhooks.trouble.Store(t)
		err := await("a message meets the trouble", func(context.Context) error {
			if !t.met.Load() {
				return errors.New("none has")
			}
			return nil
		})
		time.Sleep(hold)
		s.webhooks.trouble.Store(nil)
		close(t.over)
		if err != nil || !s.alone {
			return err
		}
		s.tally.update(func() { s.tally.spells = append(s.tally.spells, spell{name, afflicts, began, time.Now()}) })
		return nil
	}}
}

// A spell is a time in which a webhook's trouble was the only fault.
type spell struct {
	fault        string
	afflicts     func(account int) bool
	began, ended time.Time
}

// longestWait is from commit to first arrival, among the messages that were committed
// in the spell and that it did not afflict. It reports whether there were any.
func (s spell) longestWait(postings []posting, committed, arrived map[string]time.Time) (longest time.Duration, found bool) {
	for _, p := range postings {
		at := committed[p.ID]
		if at.Before(s.began) || at.After(s.ended) || s.afflicts(p.Account) {
			continue
		}
		for _, msg := range p.messages() {
			if came := arrived[msg.ID]; !came.IsZero() { // Any other is lost, or went to RabbitMQ, which keeps no time.
				longest, found = max(longest, came.Sub(at)), true
			}
		}
	}
	return longest.Round(10 * time.Millisecond), found
}
