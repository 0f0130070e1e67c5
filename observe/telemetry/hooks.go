package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/internal/follow"
)

const outcomeKey = attribute.Key("outcome")

// Hooks returns hooks for a relay's config that measure what it does, and then call
// those in next. If you have none of your own, pass the zero value.
func (t *Telemetry) Hooks(next evtoutbox.Hooks) evtoutbox.Hooks {
	t.hasHooks.Store(true)
	for _, s := range t.allSeries() {
		t.startCounters(s)
	}
	next.OnPublished = follow.Before(next.OnPublished, t.onPublished)
	next.OnFailed = follow.Before(next.OnFailed, t.onFailure)
	next.OnAbandoned = follow.Before(next.OnAbandoned, t.onFailure)
	next.OnSuspect = follow.Before(next.OnSuspect, t.countIn(t.suspects))
	next.OnClaimLost = follow.Before(next.OnClaimLost, t.countIn(t.lostClaims))
	next.OnDuplicate = follow.Before(next.OnDuplicate, t.countIn(t.duplicates))
	next.OnOutage = follow.Before(next.OnOutage, func(ctx context.Context, outage evtoutbox.Outage) {
		t.seriesOf(outage.Subscription).outages.Note(ctx, outage)
	})
	return next
}

func (t *Telemetry) onPublished(ctx context.Context, msg evtoutbox.ClaimedMessage) {
	topic := t.seriesOf(msg.Subscription).get(msg.Topic)
	t.outcomes.Add(ctx, 1, topic.published)
	if lag, ok := follow.Lag(msg, time.Now()); ok {
		t.lag.Record(ctx, lag.Seconds(), topic.plain)
	}
}

func (t *Telemetry) onFailure(ctx context.Context, failure evtoutbox.Failure) {
	outcome := "postponed"
	switch {
	case failure.Abandon != "":
		outcome = "abandoned"
	case failure.Counted:
		outcome = "failed"
	}
	s := t.seriesOf(failure.Message.Subscription)
	t.outcomes.Add(ctx, 1, s.attributes(s.get(failure.Message.Topic).label, outcomeKey.String(outcome)))
}

// startCounters starts them at zero, without which Prometheus's increase would miss
// the first event.
func (t *Telemetry) startCounters(s *series) {
	for _, counter := range []metric.Int64Counter{t.suspects, t.lostClaims, t.duplicates} {
		counter.Add(context.Background(), 0, s.with())
	}
}

func (t *Telemetry) countIn(counter metric.Int64Counter) func(context.Context, evtoutbox.ClaimedMessage) {
	return func(ctx context.Context, msg evtoutbox.ClaimedMessage) {
		counter.Add(ctx, 1, t.seriesOf(msg.Subscription).with())
	}
}

func (t *Telemetry) observeOutages(outages, breakers metric.Float64Observable) metric.Callback {
	return func(_ context.Context, observer metric.Observer) error {
		for _, s := range t.allSeries() {
			s.observeOutages(observer, outages, breakers)
		}
		return nil
	}
}

func (s *series) observeOutages(observer metric.Observer, outages, breakers metric.Float64Observable) {
	byScope := map[evtoutbox.OutageScope]float64{evtoutbox.OutageOfTopic: 0, evtoutbox.OutageOfRoute: 0, evtoutbox.OutageOfStore: 0}
	byLabel := map[string]float64{}
	for _, topic := range s.all() {
		byLabel[topic.label] = 0
	}
	for _, outage := range s.outages.Open() {
		switch byScope[outage.Scope]++; outage.Scope {
		case evtoutbox.OutageOfTopic:
			byLabel[s.get(outage.Topic).label]++
		case evtoutbox.OutageOfRoute:
			// The pattern is not registered as a topic, or it would be reported with a backlog of zero.
			byLabel[evtoutbox.CleanErrorText(outage.Route)]++
		default:
		}
	}
	for scope, count := range byScope {
		observer.ObserveFloat64(outages, count, s.with(attribute.String("scope", string(scope))))
	}
	for label, count := range byLabel {
		observer.ObserveFloat64(breakers, count, s.attributes(label))
	}
}
