package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

// observers are the process's OpenTelemetry providers. Either may be nil.
type observers struct {
	meters  *metric.MeterProvider
	traces  *trace.TracerProvider
	metrics http.Handler
}

func (d *daemon) newObservers(ctx context.Context) (*observers, error) {
	// A malformed OTEL_RESOURCE_ATTRIBUTES still yields the rest.
	service, _ := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "evtoutbox"), attribute.String("service.version", d.Version)), resource.WithFromEnv())
	o := new(observers)
	if d.Settings.Listen != "" {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), readinessGauge{d})
		reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
		if err != nil {
			return nil, fmt.Errorf("set up metrics: %w", err)
		}
		o.meters = metric.NewMeterProvider(metric.WithReader(reader), metric.WithResource(service))
		o.metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	}
	if d.wantsTraces(ctx) {
		exporter, err := d.newExporter(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w: export traces: %w; check the OTEL_EXPORTER_OTLP variables", evtoutbox.ErrSetup, err)
		}
		o.traces = trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
	}
	return o, nil
}

// telemetry returns nil if nothing would read it.
func (o *observers) telemetry(name string, log *slog.Logger) (*telemetry.Telemetry, error) {
	if o.meters == nil && o.traces == nil {
		return nil, nil
	}
	cfg := telemetry.Config{Name: name, Logger: log}
	if o.meters != nil {
		cfg.MeterProvider = o.meters
	}
	if o.traces != nil {
		cfg.TracerProvider = o.traces
	}
	return telemetry.New(cfg)
}

func (o *observers) close() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if o.traces != nil {
		_ = o.traces.Shutdown(ctx)
	}
	if o.meters != nil {
		_ = o.meters.Shutdown(ctx)
	}
}

// readinessGauge covers an outbox that cannot be opened, which has no other metric.
type readinessGauge struct{ daemon *daemon }

func (g readinessGauge) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(g, descriptions)
}

func (g readinessGauge) Collect(metrics chan<- prometheus.Metric) {
	description := prometheus.NewDesc("evtoutbox_ready", "1 if the outbox's store and destinations all work.", []string{"outbox"}, nil)
	for _, o := range g.daemon.outboxes {
		ready := 0.0
		if len(o.problems()) == 0 {
			ready = 1
		}
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, ready, evtoutbox.CleanErrorText(o.settings.Name))
	}
}
