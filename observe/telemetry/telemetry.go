package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const scope = "github.com/evtoutbox/outbox/observe/telemetry"

// Config holds the settings of a [Telemetry]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Name tells this outbox or inbox from others, as the attribute "outbox" of every
	// span and metric. The default is "outbox".
	Name string

	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator writes and reads the headers that carry a trace. The default is W3C
	// Trace Context, whatever the global one is. To carry baggage, which is then stored with
	// each message, pass a composite propagator.
	Propagator propagation.TextMapPropagator

	// MaxTopics is how many topics are named in metrics and span names. Those that
	// are met later are all reported as "_other", so processes may name different topics.
	// The default is 100.
	MaxTopics int

	// SampleInterval is the least time between two readings of the store. It grows
	// by itself while they are slow. The default is ten seconds.
	SampleInterval time.Duration

	// Logger is told when the store cannot be read. The default is slog.Default().
	Logger *slog.Logger
}

// Telemetry makes the spans and metrics of one outbox or inbox. It is safe for
// concurrent use.
//
// With many tenants, give each a Telemetry with its own Name and a long SampleInterval.
// OpenTelemetry's SDK keeps a series until its provider ends, so tenants that come and go
// should each have their own MeterProvider too.
type Telemetry struct {
	cfg    Config
	tracer trace.Tracer
	meter  metric.Meter

	// own is the outbox's series, and subscriptions holds each one's by its name.
	own           *series
	subscriptions sync.Map

	hasHooks     atomic.Bool
	registration metric.Registration

	outcomes, suspects, lostClaims, duplicates metric.Int64Counter
	lag                                        metric.Float64Histogram
	send, process                              operation
}

// New returns a Telemetry. Errors wrap [evtoutbox.ErrSetup].
func New(cfg Config) (*Telemetry, error) {
	switch {
	case !utf8.ValidString(cfg.Name):
		return nil, evtoutbox.BadSetting("Name", "is %.64q; use valid UTF-8", cfg.Name)
	case cfg.MaxTopics < 0:
		return nil, evtoutbox.BadSetting("MaxTopics", "is %d; use at least 1, or zero for the default", cfg.MaxTopics)
	case cfg.SampleInterval != 0 && cfg.SampleInterval < time.Millisecond:
		return nil, evtoutbox.BadSetting("SampleInterval", "is %v; use at least 1ms, or zero for the default", cfg.SampleInterval)
	}
	cfg = cfg.withDefaults()
	t := &Telemetry{
		cfg:    cfg,
		tracer: cfg.TracerProvider.Tracer(scope),
		meter:  cfg.MeterProvider.Meter(scope),
	}
	t.own = newSeries(cfg.MaxTopics, attribute.String("outbox", cfg.Name))
	if err := t.makeInstruments(); err != nil {
		return nil, fmt.Errorf("%w: make the metrics: %w", evtoutbox.ErrSetup, err)
	}
	return t, nil
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, "outbox")
	c.MaxTopics = cmp.Or(c.MaxTopics, 100)
	c.SampleInterval = cmp.Or(c.SampleInterval, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.Propagator == nil {
		// The global one does nothing until it is set, which would lose every trace.
		c.Propagator = propagation.TraceContext{}
	}
	return c
}

func (t *Telemetry) makeInstruments() error {
	build := instruments{meter: t.meter}
	t.outcomes = build.counter("evtoutbox.outcomes", "{attempt}", "Attempts whose outcome was stored.")
	t.suspects = build.counter("evtoutbox.suspects", "{message}", "Messages isolated because their attempts never reported back.")
	t.lostClaims = build.counter("evtoutbox.lost_claims", "{message}", "Messages whose lease ran out before their outcome was stored.")
	t.duplicates = build.counter("evtoutbox.duplicates", "{message}", "First attempts that the destination dropped because it already had the ID.")
	t.lag = build.seconds("evtoutbox.delivery.lag", "Time from when a message was due until it was published.",
		0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 14400)

	durations := []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}
	t.send = operation{
		name: "send", kind: trace.SpanKindClient,
		count:    build.counter("messaging.client.sent.messages", "{message}", "Number of messages producer attempted to send to the broker."),
		duration: build.seconds("messaging.client.operation.duration", "Duration of messaging operation initiated by a producer or consumer client.", durations...),
	}
	t.process = operation{
		name: "process", kind: trace.SpanKindConsumer,
		count:    build.counter("messaging.client.consumed.messages", "{message}", "Number of messages that were delivered to the application."),
		duration: build.seconds("messaging.process.duration", "Duration of processing operation.", durations...),
	}

	breakers := build.gauge("evtoutbox.open_breakers", "{topic}", "Topics, and patterns of routes, on which this relay can publish nothing.")
	outages := build.gauge("evtoutbox.outages", "{outage}", "This relay's open outages of a topic, of a route or of the store.")
	if build.err != nil {
		return build.err
	}
	t.registration, build.err = t.meter.RegisterCallback(t.observeOutages(outages, breakers), outages, breakers)
	return build.err
}

// Close stops reporting outages. Call it for an outbox that is removed while the process runs,
// along with the stop function of [Telemetry.ObserveStore].
func (t *Telemetry) Close() error { return t.registration.Unregister() }

// seriesOf returns the outbox's own for an empty name.
func (t *Telemetry) seriesOf(subscription string) *series {
	if subscription == "" {
		return t.own
	}
	found, known := t.subscriptions.Load(subscription)
	if !known {
		fresh := newSeries(t.cfg.MaxTopics, t.own.labels[0], attribute.String("subscription", evtoutbox.CleanErrorText(subscription)))
		if found, known = t.subscriptions.LoadOrStore(subscription, fresh); !known && t.hasHooks.Load() {
			t.startCounters(fresh)
		}
	}
	s, _ := found.(*series)
	return s
}

func (t *Telemetry) allSeries() []*series {
	all := []*series{t.own}
	for _, found := range t.subscriptions.Range {
		s, _ := found.(*series)
		all = append(all, s)
	}
	return all
}

// instruments makes instruments, and gathers their errors.
type instruments struct {
	meter metric.Meter
	err   error
}

func (b *instruments) counter(name, unit, help string) metric.Int64Counter {
	counter, err := b.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(help))
	b.err = errors.Join(b.err, err)
	return counter
}

func (b *instruments) seconds(name, help string, bounds ...float64) metric.Float64Histogram {
	histogram, err := b.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(help), metric.WithExplicitBucketBoundaries(bounds...))
	b.err = errors.Join(b.err, err)
	return histogram
}

func (b *instruments) gauge(name, unit, help string) metric.Float64ObservableGauge {
	gauge, err := b.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(help))
	b.err = errors.Join(b.err, err)
	return gauge
}
