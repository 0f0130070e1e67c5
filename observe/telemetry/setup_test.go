package telemetry_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/stores/memory"
)

// rig is a Telemetry whose spans are recorded and whose metrics can be scraped.
type rig struct {
	*telemetry.Telemetry

	t        testing.TB
	cfg      telemetry.Config
	spans    *tracetest.SpanRecorder
	tracer   trace.Tracer
	registry *prometheus.Registry
	store    *memory.Store
}

func newRig(t testing.TB, cfg telemetry.Config) *rig {
	t.Helper()
	r := &rig{t: t, spans: tracetest.NewSpanRecorder(), registry: prometheus.NewRegistry()}
	reader, err := exporter.New(exporter.WithRegisterer(r.registry), exporter.WithoutScopeInfo())
	require.NoError(t, err)
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	cfg.Logger = slog.New(slog.DiscardHandler)
	r.cfg, r.tracer = cfg, cfg.TracerProvider.Tracer("application")
	r.Telemetry, err = telemetry.New(cfg)
	require.NoError(t, err)
	r.store, err = memory.New(memory.Config{Enqueue: evtoutbox.EnqueueConfig{Hook: r.EnqueueHook}})
	require.NoError(t, err)
	return r
}

func (r *rig) enqueue(ctx context.Context, msgs ...evtoutbox.Message) {
	r.t.Helper()
	tx := r.store.Begin()
	_, err := r.store.Enqueue(ctx, tx, msgs...)
	require.NoError(r.t, err)
	require.NoError(r.t, tx.Commit())
}

func (r *rig) relay(publish evtoutbox.TransportFunc) *evtoutbox.Relay {
	r.t.Helper()
	relay, err := evtoutbox.NewRelay(r.store, r.WrapTransport("nats", publish), evtoutbox.Config{
		Hooks: r.Hooks(evtoutbox.Hooks{}), Logger: r.cfg.Logger,
		Backoff: func(int) (time.Duration, bool) { return time.Hour, true },
	})
	require.NoError(r.t, err)
	return relay
}

func (r *rig) observe(store evtoutbox.Store) {
	r.t.Helper()
	stop, err := r.ObserveStore(store)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, stop()) })
}

// scrape returns each series, as Prometheus would read it.
func (r *rig) scrape() map[string]float64 {
	r.t.Helper()
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(r.t, http.StatusOK, w.Code, w.Body.String())
	series := map[string]float64{}
	for line := range strings.Lines(w.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			space := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			require.NoError(r.t, err)
			series[line[:space]] = value
		}
	}
	return series
}

func accept(context.Context, evtoutbox.ClaimedMessage) error { return nil }
