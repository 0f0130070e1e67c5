package telemetrytest

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/transports/webhook"
)

// These make the test binary a relay.
const (
	directoryVariable = "TELEMETRY_TEST_DIRECTORY"
	endpointVariable  = "TELEMETRY_TEST_ENDPOINT"
)

// rig is a Telemetry whose spans are recorded.
type rig struct {
	*telemetry.Telemetry

	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
}

func newRig(t *testing.T, cfg telemetry.Config) *rig {
	t.Helper()
	spans := tracetest.NewSpanRecorder()
	cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	observer, err := telemetry.New(cfg)
	require.NoError(t, err)
	return &rig{Telemetry: observer, spans: spans, tracer: cfg.TracerProvider.Tracer("application")}
}

// span is what one process tells another of a span.
type span struct {
	Name, Trace, ID, Parent, Link string
	Kind                          trace.SpanKind
	Failed                        bool
}

func (r *rig) ended() []span {
	var spans []span
	for _, s := range r.spans.Ended() {
		summary := span{
			Name: s.Name(), Trace: s.SpanContext().TraceID().String(), ID: s.SpanContext().SpanID().String(),
			Parent: s.Parent().SpanID().String(), Kind: s.SpanKind(), Failed: s.Status().Code == codes.Error,
		}
		if links := s.Links(); len(links) > 0 {
			summary.Link = links[0].SpanContext.SpanID().String()
		}
		spans = append(spans, summary)
	}
	return spans
}

// Two traces share a batch, which another process delivers, and one is retried.
func TestTraceSpansEnqueueRetryPublishAndHandler(t *testing.T) {
	if dir := os.Getenv(directoryVariable); dir != "" {
		relayProcess(t, dir, os.Getenv(endpointVariable))
		return
	}
	dir := t.TempDir()
	producer, consumer := newRig(t, telemetry.Config{}), newRig(t, telemetry.Config{Name: "inbox"})
	produce(t, producer, dir, "smooth", "retried")

	inbox, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	receiver, err := webhook.NewReceiver(inbox, webhook.ReceiverConfig{AllowUnsigned: true})
	require.NoError(t, err)
	var refused atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(evtoutbox.HeaderID) == "retried" && !refused.Swap(true) {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		receiver.ServeHTTP(w, r)
	}))
	defer server.Close()

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	child.Env = append(os.Environ(), directoryVariable+"="+dir, endpointVariable+"="+server.URL)
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	var sends []span
	report, err := os.ReadFile(filepath.Join(dir, "spans.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(report, &sends))

	handlers, err := evtoutbox.NewRelay(inbox, consumer.WrapHandler(inbox.Handler(func(ctx context.Context, _ *memory.Tx, msg evtoutbox.ClaimedMessage) error {
		_, work := consumer.tracer.Start(ctx, "work on "+msg.ID)
		work.End()
		return nil
	})), evtoutbox.Config{})
	require.NoError(t, err)
	outboxtest.Drain(t, handlers)

	assert.Equal(t, map[string][]string{
		"request smooth": {
			"producer: create orders, under request smooth",
			"client: send orders, under create orders, linked to create orders",
			"internal: work on smooth, under process orders",
			"consumer: process orders, under create orders, linked to create orders",
		},
		"request retried": {
			"producer: create orders, under request retried",
			"client: send orders, under create orders, linked to create orders, failed",
			"client: send orders, under create orders, linked to create orders",
			"internal: work on retried, under process orders",
			"consumer: process orders, under create orders, linked to create orders",
		},
	}, describeTraces(append(append(producer.ended(), sends...), consumer.ended()...)))
}

// produce enqueues each message in a trace of its own.
func produce(t *testing.T, r *rig, dir string, ids ...string) {
	t.Helper()
	db, err := sqlite.Open(filepath.Join(dir, "shop.db"))
	require.NoError(t, err)
	defer db.Close()
	store, err := sqlite.New(db, sqlite.Config{Enqueue: evtoutbox.EnqueueConfig{Hook: r.EnqueueHook}})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	for _, id := range ids {
		ctx, request := r.tracer.Start(t.Context(), "request "+id)
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		_, err = store.Enqueue(ctx, tx, evtoutbox.Message{ID: id, Topic: "orders"})
		require.NoError(t, err)
		require.NoError(t, tx.Commit())
		request.End()
	}
}

func relayProcess(t *testing.T, dir, endpoint string) {
	t.Helper()
	r := newRig(t, telemetry.Config{})
	db, err := sqlite.Open(filepath.Join(dir, "shop.db"))
	require.NoError(t, err)
	defer db.Close()
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(t, err)
	transport, err := webhook.New(&http.Client{}, webhook.Config{URL: endpoint})
	require.NoError(t, err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var published atomic.Int64
	relay, err := evtoutbox.NewRelay(store, r.WrapTransport("webhook", transport), evtoutbox.Config{
		Backoff: func(int) (time.Duration, bool) { return 10 * time.Millisecond, true },
		Hooks: evtoutbox.Hooks{OnPublished: func(context.Context, evtoutbox.ClaimedMessage) {
			if published.Add(1) == 2 {
				stop()
			}
		}},
	})
	require.NoError(t, err)
	require.NoError(t, relay.Run(ctx))

	report, err := json.Marshal(r.ended())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "spans.json"), report, 0o600))
}

// describeTraces lists each trace's spans under the name of its root. A parent or link
// in another trace has no name.
func describeTraces(spans []span) map[string][]string {
	names, roots := map[string]string{}, map[string]string{}
	for _, s := range spans {
		names[s.Trace+s.ID] = s.Name
		if s.Parent == (trace.SpanID{}).String() {
			roots[s.Trace] = s.Name
		}
	}
	traces := map[string][]string{}
	for _, s := range spans {
		if s.Name == roots[s.Trace] {
			continue
		}
		line := s.Kind.String() + ": " + s.Name + ", under " + names[s.Trace+s.Parent]
		if s.Link != "" {
			line += ", linked to " + names[s.Trace+s.Link]
		}
		if s.Failed {
			line += ", failed"
		}
		traces[roots[s.Trace]] = append(traces[roots[s.Trace]], line)
	}
	return traces
}
