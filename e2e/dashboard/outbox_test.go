package dashboard

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
)

const token = "a-long-random-token"

// outbox is a store, a running relay and their dashboard on loopback.
type outbox struct {
	t      *testing.T
	store  *memory.Store
	server *httptest.Server
	url    string

	// repairs counts the requests for one. Each is answered only once slow can be locked.
	repairs atomic.Int32
	slow    sync.Mutex
}

func startOutbox(t *testing.T, cfg dashboard.Config, publish evtoutbox.TransportFunc) *outbox {
	t.Helper()
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	cfg.Logger, cfg.SampleInterval = slog.New(slog.DiscardHandler), 100*time.Millisecond
	board, err := dashboard.New(store, cfg)
	require.NoError(t, err)
	relay, err := evtoutbox.NewRelay(store, publish, evtoutbox.Config{
		Hooks: board.Hooks(evtoutbox.Hooks{}), Name: "shop-7d9f-x2k4", Logger: cfg.Logger, PollInterval: 100 * time.Millisecond,
		Backoff: evtoutbox.Exponential(10*time.Minute, time.Hour, 20),
	})
	require.NoError(t, err)

	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, relay.Run(t.Context())) })
	t.Cleanup(running.Wait)

	o := &outbox{t: t, store: store}
	mux := http.NewServeMux()
	mux.Handle("/ops/outbox/", board)
	mux.HandleFunc("POST /ops/outbox/repair", func(w http.ResponseWriter, r *http.Request) {
		board.ServeHTTP(w, r)
		o.repairs.Add(1)
		o.slow.Lock()
		defer o.slow.Unlock()
	})
	o.server = httptest.NewServer(mux)
	t.Cleanup(o.server.Close)
	o.url = o.server.URL + "/ops/outbox/"
	return o
}

func (o *outbox) enqueue(msgs ...evtoutbox.Message) {
	o.t.Helper()
	tx := o.store.Begin()
	_, err := o.store.Enqueue(context.Background(), tx, msgs...)
	require.NoError(o.t, err)
	require.NoError(o.t, tx.Commit())
}

func (o *outbox) awaitCount(status evtoutbox.Status, want int) {
	o.t.Helper()
	require.Eventually(o.t, func() bool {
		counts, err := o.store.Count(context.Background())
		return err == nil && counts.ByStatus[status] == want
	}, patience, 10*time.Millisecond)
}
