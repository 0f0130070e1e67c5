package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
	webhooks "github.com/evtoutbox/outbox/transports/webhook/driver"
)

// rig is a daemon that abandons a message at its first counted failure. The topic "a"
// goes to one route, whose token is in a file, and every other topic to a second.
type rig struct {
	*daemon

	t         *testing.T
	outbox    *outbox
	store     *connect.Store
	tokenFile string
	status    atomic.Int32 // Of the first route's replies.
}

func newRig(t *testing.T) *rig {
	dir := t.TempDir()
	r := &rig{t: t, tokenFile: filepath.Join(dir, "token")}
	r.status.Store(http.StatusOK)
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/a" {
			w.WriteHeader(int(r.status.Load()))
		}
	}))
	t.Cleanup(webhook.Close)
	file := filepath.Join(dir, "relay.yaml")
	require.NoError(t, os.WriteFile(r.tokenFile, []byte("t0ken"), 0o600))
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "routes: [{topic: a, transport: %q, bearer-token-file: %q}]", webhook.URL+"/a", r.tokenFile), 0o600))
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	drivers := connect.NewDrivers(io.Discard, drivertest.Memory(), webhooks.Driver())
	config.AddRelayFlags(flags, drivers)
	require.NoError(t, flags.Parse([]string{
		"--config", file, "--store", "memory://shop", "--transport", webhook.URL, "--poll=10ms", "--max-failures=1", "--listen=127.0.0.1:0",
	}))
	loader, err := config.NewLoader(flags, drivers, nil)
	require.NoError(t, err)
	settings, err := loader.Daemon()
	require.NoError(t, err)

	connector := connect.Connector{Drivers: drivers, Secrets: new(redact.Filter), Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	r.store, err = connector.OpenStore(settings.Outboxes[0].Store, connect.Create)
	require.NoError(t, err)
	t.Cleanup(r.store.Close)
	r.daemon, err = prepare(Config{Settings: settings, Connector: connector})
	require.NoError(t, err)
	t.Cleanup(r.close)
	r.outbox = r.outboxes[0]
	return r
}

func (r *rig) start() {
	ended := make(chan error, 1)
	go func() { ended <- r.relay(r.t.Context()) }()
	r.t.Cleanup(func() { assert.NoError(r.t, <-ended) })
}

func (r *rig) until(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, time.Minute, 10*time.Millisecond)
}

func (r *rig) enqueue(topic string) {
	_, err := r.store.Enqueue(r.t.Context(), []evtoutbox.Message{{ID: topic, Topic: topic, Payload: []byte("{}")}})
	require.NoError(r.t, err)
}

// is waits for the topic's message to have the status. A published one is deleted.
func (r *rig) is(topic string, status evtoutbox.Status) {
	r.t.Helper()
	r.until(func() bool {
		records, err := r.store.Outbox.Lookup(r.t.Context(), topic)
		return err == nil && (len(records) == 0 && status == evtoutbox.StatusPublished || len(records) == 1 && records[0].Status == status)
	})
}

func (r *rig) readiness() string {
	reply := httptest.NewRecorder()
	r.serveReadiness(reply, nil)
	return reply.Body.String()
}

func TestAnUnusableClientIsReplacedAndStopsNoOtherRoute(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var closed atomic.Bool
	broken := r.outbox.destinations[0].link.Load()
	broken.Close = func() { closed.Store(true) }
	broken.publisher = func() evtoutbox.Transport {
		return evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
			return evtoutbox.ClientUnusable(errors.New("closed for good"))
		})
	}
	other := r.outbox.destinations[1].link.Load()
	require.NoError(t, os.Remove(r.tokenFile)) // So no new client can be made yet.
	r.start()
	r.enqueue("a")
	r.until(broken.unusable.Load)
	assert.Regexp(t, `^not ready\noutbox outbox: route "a" [^\n]*\n$`, r.readiness())
	r.enqueue("b")
	r.is("b", evtoutbox.StatusPublished)

	require.NoError(t, os.WriteFile(r.tokenFile, []byte("t0ken"), 0o600))
	r.is("a", evtoutbox.StatusPublished)
	r.until(func() bool { return r.readiness() == "ready\n" && closed.Load() })
	assert.Same(t, other, r.outbox.destinations[1].link.Load())
}

func TestATokenThatStaysRefusedIsNoLongerTakenForARotation(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.status.Store(http.StatusUnauthorized)
	r.start()
	r.enqueue("a")
	r.is("a", evtoutbox.StatusRetrying)
	r.outbox.destinations[0].link.Load().firstRefusal.Store(new(time.Now().Add(-time.Hour)))
	r.is("a", evtoutbox.StatusAbandoned)
}

// failingOutbox is a store whose client fails for good, once it is told to.
type failingOutbox struct {
	evtoutbox.Store

	claims, checks *atomic.Bool
}

var errGone = evtoutbox.ClientUnusable(errors.New("closed for good"))

func (s failingOutbox) Unwrap() evtoutbox.Store { return s.Store }

func (s failingOutbox) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if s.claims.Load() {
		return nil, errGone
	}
	return s.Store.Claim(ctx, req)
}

func (s failingOutbox) Check(ctx context.Context) error {
	if s.checks.Load() {
		return errGone
	}
	return ctx.Err()
}

func TestAStoresUnusableClientIsReplaced(t *testing.T) {
	t.Parallel()
	for _, call := range []string{"claim", "check"} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			fails := map[string]*atomic.Bool{"claim": {}, "check": {}}
			var opened, closed atomic.Int32
			open := r.outbox.openStore
			r.outbox.openStore = func(settings connect.StoreSettings, access connect.Access) (*connect.Store, error) {
				store, err := open(settings, access)
				if err == nil {
					opened.Add(1)
					closeStore := store.Close
					store.Outbox, store.Close = failingOutbox{store.Outbox, fails["claim"], fails["check"]}, func() { closeStore(); closed.Add(1) }
				}
				return store, err
			}
			r.start()
			r.until(func() bool { return r.readiness() == "ready\n" })

			fails[call].Store(true)
			r.until(func() bool { return closed.Load() >= 3 })
			assert.Contains(t, r.readiness(), "store: its client has failed")
			r.enqueue("b")
			fails[call].Store(false)
			r.is("b", evtoutbox.StatusPublished)
			r.until(func() bool { return r.readiness() == "ready\n" && opened.Load() == closed.Load()+1 })
		})
	}
}
