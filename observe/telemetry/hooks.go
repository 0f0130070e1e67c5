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
	next.OnPublished = follow.Before(next.OnPublished, t.onPublished)
	next.OnFailed = follow.Before(next.OnFailed, t.onFailure)
	next.OnAbandoned = follow.Before(next.OnAbandoned, t.onFailure)
	next.OnSuspect = follow.Before(next.OnSuspect, t.countIn(t.suspects))
	next.OnClaimLost = follow.Before(next.OnClaimLost, t.countIn(t.lostClaims))
	next.OnDuplicate = follow.Before(next.OnDuplicate, t.countIn(t.duplicates))
	next.OnOutage = follow.Before(next.OnOutage, t.outages.Note)
	return next
}

func (t *Telemetry) onPublished(ctx context.Context, msg evtoutbox.ClaimedMessage) {
	topic := t.topics.get(msg.Topic)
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
	t.outcomes.Add(ctx, 1, t.topics.attributes(t.topics.get(failure.Message.Topic).label, outcomeKey.String(outcome)))
}

// countIn starts the counter at zero, without which Prometheus's increase would miss
// the first event.
func (t *Telemetry) countIn(counter metric.Int64Counter) func(context.Context, evtoutbox.ClaimedMessage) {
	outbox := metric.WithAttributes(t.name)
	counter.Add(context.Background(), 0, outbox)
	return func(ctx context.Context, _ evtoutbox.ClaimedMessage) { counter.Add(ctx, 1, outbox) }
}

func (t *Telemetry) observeBreakers(gauge metric.Float64Observable) metric.Callback {
	return func(_ context.Context, observer metric.Observer) error {
		open := map[*topic]float64{}
		for _, outage := range t.outages.Open() {
			open[t.topics.get(outage.Topic)]++
		}
		for _, topic := range t.topics.all() {
			observer.ObserveFloat64(gauge, open[topic], topic.plain)
		}
		return nil
	}
}
