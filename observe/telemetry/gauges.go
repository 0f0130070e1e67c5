package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

// ObserveStore reports what the store holds as gauges, until stop is called. The
// store is read only when metrics are collected, and at most once in each
// [Config.SampleInterval]. While it cannot be read, evtoutbox.store.up is 0 and the
// other gauges are absent. Each stored subscription has the same gauges, with the
// attribute "subscription", whoever delivers it. An [evtoutbox.RelayRegistry] also has
// its live and crashed relays counted, unless it is read-only or its records cannot be read.
//
// After a slow reading, the pause grows to 19 times its length, up to a minute. A collection
// waits two seconds for a reading, and then takes the previous one. A reading fails after 20 seconds.
//
// For a store that is not an [evtoutbox.AdminStore], the error wraps
// [errors.ErrUnsupported].
func (t *Telemetry) ObserveStore(store evtoutbox.Store) (stop func() error, err error) {
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: t.cfg.Logger})
	if err != nil {
		return nil, err
	}
	build := instruments{meter: t.meter}
	g := storeGauges{
		Telemetry: t,
		up:        build.gauge("evtoutbox.store.up", "", "1 if the latest reading of the store succeeded."),
		estimated: build.gauge("evtoutbox.store.estimated", "", "1 if the store's counts come from a sample."),
		messages:  build.gauge("evtoutbox.messages", "{message}", "Stored messages, by status."),
		backlog:   build.gauge("evtoutbox.backlog", "{message}", "Messages that are pending, processing or retrying."),
		oldest:    build.gauge("evtoutbox.oldest_undelivered", "s", "The longest wait in the backlog."),
		heldKeys:  build.gauge("evtoutbox.held_keys", "{key}", "Keys that wait behind an abandoned message."),
		paused:    build.gauge("evtoutbox.paused_topics", "{topic}", "Topics that an operator has paused."),
		relays:    build.gauge("evtoutbox.relays", "{relay}", "Live relays, by their records in the store."),
		crashes:   build.gauge("evtoutbox.relay_crashes", "{relay}", "Relays that died or ended with an error in the last 15 minutes."),
	}
	if build.err != nil {
		return nil, fmt.Errorf("%w: make the gauges: %w", evtoutbox.ErrSetup, build.err)
	}
	g.cache = sample.NewCache(sample.Pace{Shortest: t.cfg.SampleInterval, Longest: time.Minute}, func(ctx context.Context) ([]reading, error) {
		readings, err := readAll(ctx, admin)
		trouble := err
		for _, r := range readings {
			trouble = cmp.Or(trouble, r.err)
		}
		if trouble != nil {
			t.cfg.Logger.WarnContext(ctx, "could not read the store for metrics", "outbox", t.cfg.Name, "error", evtoutbox.CleanErrorText(trouble.Error()))
		}
		return readings, err
	})
	registration, err := t.meter.RegisterCallback(g.observe, g.up, g.estimated, g.messages, g.backlog, g.oldest, g.heldKeys, g.paused, g.relays, g.crashes)
	if err != nil {
		return nil, fmt.Errorf("%w: register the gauges: %w", evtoutbox.ErrSetup, err)
	}
	return registration.Unregister, nil
}

type storeGauges struct {
	*Telemetry

	cache *sample.Cache[[]reading]

	up, estimated, messages, backlog, oldest, heldKeys, paused, relays, crashes metric.Float64ObservableGauge
}

// reading is the census of the outbox, or of a subscription's queue.
type reading struct {
	subscription string
	census       sample.Census
	fleet        *fleetCount // Nil for a queue, and if it is unknown.
	err          error
}

type fleetCount struct{ live, crashed int }

// countFleet returns nil in place of an error, since the registry is optional and the other gauges do not need it.
func countFleet(ctx context.Context, admin *evtoutbox.Admin) *fleetCount {
	fleet, err := admin.Fleet(ctx)
	if err != nil || fleet.ReadOnly != "" { // Relays that cannot save their records would look dead.
		return nil
	}
	count := &fleetCount{live: len(fleet.Live)}
	for _, relay := range fleet.Gone {
		if !relay.Stopped || relay.Error != "" {
			count.crashed++
		}
	}
	return count
}

// readAll keeps the error of a queue to that queue's reading.
func readAll(ctx context.Context, admin *evtoutbox.Admin) ([]reading, error) {
	census, err := sample.TakeCensus(ctx, admin)
	if err != nil {
		return nil, err
	}
	stored, err := admin.Subscriptions(ctx)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	readings := []reading{{census: census, fleet: countFleet(ctx, admin)}}
	for _, sub := range stored {
		r := reading{subscription: sub.Name}
		queue, err := admin.Queue(sub.Name)
		if r.err = err; err == nil {
			r.census, r.err = sample.TakeCensus(ctx, queue)
		}
		readings = append(readings, r)
	}
	return readings, nil
}

// observe returns no error, since that would cost a collection its other metrics.
func (g storeGauges) observe(ctx context.Context, observer metric.Observer) error {
	result := g.cache.Get(ctx)
	if result.Err != nil {
		result.Value = []reading{{err: result.Err}}
	}
	for _, r := range result.Value {
		s := g.seriesOf(r.subscription)
		observer.ObserveFloat64(g.up, oneIf(r.err == nil), s.with())
		if r.err == nil {
			observer.ObserveFloat64(g.estimated, oneIf(r.census.Total.Estimated), s.with())
			observer.ObserveFloat64(g.heldKeys, float64(r.census.HeldKeys), s.with())
			g.observeTopics(observer, s, r.census)
		}
		if r.fleet != nil {
			observer.ObserveFloat64(g.relays, float64(r.fleet.live), s.with())
			observer.ObserveFloat64(g.crashes, float64(r.fleet.crashed), s.with())
		}
	}
	return nil
}

func (g storeGauges) observeTopics(observer metric.Observer, s *series, census sample.Census) {
	counts, paused := map[*topic]evtoutbox.Counts{}, map[*topic]float64{}
	add := func(topic *topic, more evtoutbox.Counts) {
		sum := counts[topic]
		inspect.Add(&sum, more)
		counts[topic] = sum
	}
	for _, group := range census.Topics {
		add(s.get(group.Value), group.Counts)
	}
	add(s.other, census.Rest)
	for _, name := range census.Paused {
		paused[s.get(name)]++
	}
	for _, group := range census.Topics { // The alert on late messages skips these topics too.
		if !slices.Contains(census.Paused, group.Value) && len(evtoutbox.PausedBy(census.Paused, group.Value)) > 0 {
			paused[s.get(group.Value)]++
		}
	}

	// A topic that has drained reads zero, which is not the same as unknown.
	for _, topic := range s.all() {
		observer.ObserveFloat64(g.backlog, float64(inspect.Backlog(counts[topic])), topic.plain)
		observer.ObserveFloat64(g.oldest, counts[topic].OldestUndelivered.Seconds(), topic.plain)
		observer.ObserveFloat64(g.paused, paused[topic], topic.plain)
		for _, status := range inspect.Statuses() {
			observer.ObserveFloat64(g.messages, float64(counts[topic].ByStatus[status]),
				s.attributes(topic.label, attribute.String("status", string(status))))
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
