package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/stores/memory"
)

var quiet = slog.New(slog.DiscardHandler)

// rig is an outbox on a fake clock. The reader sees it through the rig itself.
type rig struct {
	*memory.Store

	t     *testing.T
	admin *evtoutbox.Admin
	sent  int

	options inspect.Options

	reads      int
	readOnly   string
	fleetError error
}

func inBubble(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store, err := memory.New(memory.Config{})
		require.NoError(t, err)
		r := &rig{Store: store, t: t}
		r.admin, err = evtoutbox.NewAdmin(r, evtoutbox.AdminConfig{Logger: quiet})
		require.NoError(t, err)
		test(t, r)
	})
}

func (r *rig) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	if r.reads++; r.fleetError != nil {
		return evtoutbox.StoredRelays{}, r.fleetError
	}
	stored, err := r.Store.Relays(ctx)
	stored.ReadOnly = r.readOnly
	return stored, err
}

func (r *rig) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	r.reads++
	return r.Store.List(ctx, req)
}

func (r *rig) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	r.reads++
	return r.Store.Summarize(ctx, req)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// enqueue numbers the messages m1, m2 and so on.
func (r *rig) enqueue(n int, msg evtoutbox.Message) {
	tx := r.Begin()
	for range n {
		r.sent++
		msg.ID = fmt.Sprint("m", r.sent)
		_, err := r.Enqueue(r.t.Context(), tx, msg)
		require.NoError(r.t, err)
	}
	require.NoError(r.t, tx.Commit())
}

var (
	order = evtoutbox.Message{Topic: "orders"}
	ofAda = evtoutbox.Message{Topic: "orders", Key: "ada"}
	mail  = evtoutbox.Message{Topic: "mail"}

	accepts = answers(nil)
)

func answers(err error) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return err })
}

// refuses fails one message, and takes a while over each other.
func refuses(id string, err error, takes time.Duration) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		if msg.ID == id {
			return err
		}
		time.Sleep(takes)
		return nil
	})
}

func (r *rig) run(transport evtoutbox.Transport, cfg evtoutbox.Config) (stop func()) {
	return r.runOn(r.Store, transport, cfg)
}

// unrecorded is a store as a relay of the first release sees it.
type unrecorded struct{ evtoutbox.Store }

func (r *rig) runOn(store evtoutbox.Store, transport evtoutbox.Transport, cfg evtoutbox.Config) (stop func()) {
	cfg.Logger = quiet
	relay, err := evtoutbox.NewRelay(store, transport, cfg)
	require.NoError(r.t, err)
	require.NoError(r.t, relay.Subscribe(r.t.Context()))
	ctx, cancel := context.WithCancel(r.t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- relay.Run(ctx)
		close(ended)
	}()
	stop = func() {
		cancel()
		require.NoError(r.t, <-ended)
	}
	r.t.Cleanup(stop)
	synctest.Wait()
	return stop
}

// report saves a record as another process would. Without Started, the relay has just begun.
func (r *rig) report(record evtoutbox.RelayRecord) {
	if record.Reported = time.Now(); record.Started.IsZero() {
		record.Started = record.Reported
	}
	if record.Name == "" {
		record.Name = record.ID
	}
	if record.Routes == nil {
		record.Routes = []evtoutbox.RouteRecord{{Topic: "*"}}
	}
	text, err := json.Marshal(record)
	require.NoError(r.t, err)
	require.NoError(r.t, r.SaveRelay(r.t.Context(), record.ID, text, time.Hour))
}

// finds requires exactly these findings, each as "LEVEL CAUSE", and returns the first.
func (r *rig) finds(want ...string) inspect.Finding {
	r.t.Helper()
	found, err := inspect.Diagnose(r.t.Context(), r.admin, r.options)
	require.NoError(r.t, err)
	var got []string
	for _, f := range found.Findings {
		got = append(got, fmt.Sprint(f.Level, " ", f.Cause))
	}
	require.Equal(r.t, want, got, "%+v", found.Findings)
	return found.Worst()
}

func (r *rig) why(subscription, id string) inspect.Finding {
	r.t.Helper()
	details, err := r.admin.Show(r.t.Context(), id)
	require.NoError(r.t, err)
	reasons, err := inspect.Why(r.t.Context(), r.admin, details, r.options)
	require.NoError(r.t, err)
	f := reasons.Of(subscription, id)
	require.NotNil(r.t, f)
	return *f
}

func commands(f inspect.Finding) string {
	var lines []string
	for _, c := range f.Remedies {
		lines = append(lines, strings.TrimPrefix(c.Shell(), "evtoutbox "))
	}
	return strings.Join(lines, "; ")
}
