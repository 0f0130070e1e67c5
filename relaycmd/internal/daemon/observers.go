package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

// observers are the process's OpenTelemetry providers.
type observers struct {
	service *metric.MeterProvider // It reports only target_info.
	traces  *trace.TracerProvider // May be nil.
	metrics http.Handler
}

func (d *daemon) newObservers(ctx context.Context) (*observers, error) {
	// A malformed OTEL_RESOURCE_ATTRIBUTES still yields the rest.
	service, _ := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "evtoutbox"), attribute.String("service.version", d.Version)), resource.WithFromEnv())
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), ownMetrics{d})
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, fmt.Errorf("set up metrics: %w", err)
	}
	o := &observers{
		service: metric.NewMeterProvider(metric.WithReader(reader), metric.WithResource(service)),
		metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}),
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

func (o *observers) close() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if o.traces != nil {
		_ = o.traces.Shutdown(ctx)
	}
	_ = o.service.Shutdown(ctx)
}

// meters are one outbox's. A provider never forgets a series, so each outbox has its own, which ends with it.
type meters struct {
	prometheus.Registerer // Only Register is called.

	telemetry *telemetry.Telemetry

	// These are nil if there are only traces.
	provider  *metric.MeterProvider
	collector prometheus.Collector
}

// Register takes the collector of the provider's exporter.
func (m *meters) Register(collector prometheus.Collector) error {
	m.collector = collector
	return nil
}

func (o *outbox) newMeters(measured bool) (_ *meters, err error) {
	m := new(meters)
	// With hundreds of outboxes, each scrape would otherwise be hundreds of queries.
	interval := min(max(o.daemon.perOutbox(120*time.Millisecond), 10*time.Second), time.Minute)
	cfg := telemetry.Config{Name: o.name, Logger: o.daemon.log, SampleInterval: interval, MeterProvider: noop.NewMeterProvider()}
	if o.isTenant {
		cfg.Logger = slog.New(tenantHandler{o.daemon.log.Handler(), &o.entry.tenantLog, o.name})
	}
	if measured {
		reader, err := otelprometheus.New(otelprometheus.WithRegisterer(m), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
		if err != nil {
			return nil, fmt.Errorf("set up metrics: %w", err)
		}
		m.provider = metric.NewMeterProvider(metric.WithReader(reader))
		cfg.MeterProvider = m.provider
	}
	if traces := o.daemon.observers.traces; traces != nil {
		cfg.TracerProvider = traces
	}
	m.telemetry, err = telemetry.New(cfg)
	return m, err
}

// telemetry returns nil if nothing would read it.
func (o *outbox) telemetry() *telemetry.Telemetry {
	if m := o.meters.Load(); m != nil {
		return m.telemetry
	}
	return nil
}

// observe reports the store's gauges until stop is called, unless the store is nil.
func (o *outbox) observe(store evtoutbox.Store) (stop func(), err error) {
	m, measured := o.meters.Load(), o.plan().measured
	if m == nil && o.daemon.observers.traces != nil || measured && (m == nil || m.provider == nil) {
		if m, err = o.newMeters(measured); err != nil {
			return nil, err
		}
		o.meters.Store(m)
	}
	if !measured || store == nil {
		return func() {}, nil
	}
	unregister, err := m.telemetry.ObserveStore(store)
	return func() { _ = unregister() }, err
}

// ownMetrics collects each outbox's meters, and what only the binary knows.
type ownMetrics struct{ daemon *daemon }

var (
	// It covers an outbox that cannot be opened, which has no other metric.
	readyGauge  = prometheus.NewDesc("evtoutbox_ready", "1 if the outbox's store and destinations all work.", []string{"outbox"}, nil)
	servedGauge = prometheus.NewDesc("evtoutbox_subscription_served", "1 if the stored subscription is in this relay's settings.", []string{"outbox", "subscription"}, nil)
	tenantGauge = prometheus.NewDesc("evtoutbox_tenants", "The outboxes that are served for a pattern.", []string{"outbox"}, nil)
	configGauge = prometheus.NewDesc("evtoutbox_config_in_use", "0 while some of what the configuration file holds is refused.", nil, nil)
)

// Describe says nothing, since the metrics come and go.
func (ownMetrics) Describe(chan<- *prometheus.Desc) {}

func (m ownMetrics) Collect(metrics chan<- prometheus.Metric) {
	report := func(gauge *prometheus.Desc, holds bool, labels ...string) {
		value := 0.0
		if holds {
			value = 1
		}
		for i := range labels {
			labels[i] = evtoutbox.CleanErrorText(labels[i])
		}
		metrics <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...)
	}
	report(configGauge, !m.daemon.fileRefused.Load())
	// Each may wait a moment for its store.
	var collecting sync.WaitGroup
	defer collecting.Wait()
	for _, p := range m.daemon.applied.Load().plans {
		outboxes := m.daemon.served(p.entry)
		if p.isPattern && m.daemon.outbox(p.entry.name) == nil {
			report(readyGauge, p.entry.isReady(p.entry.problems()), p.entry.name)
			metrics <- prometheus.MustNewConstMetric(tenantGauge, prometheus.GaugeValue, float64(len(outboxes)), evtoutbox.CleanErrorText(p.entry.name))
		}
		for _, o := range outboxes {
			report(readyGauge, len(o.problems()) == 0, o.name)
			for _, sub := range *o.stored.Load() {
				report(servedGauge, isListed(p.settings, sub.Name), o.name, sub.Name)
			}
			if own := o.meters.Load(); own != nil && own.collector != nil {
				collecting.Go(func() { own.collector.Collect(metrics) })
			}
		}
	}
}
