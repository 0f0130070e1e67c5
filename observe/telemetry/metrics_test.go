package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/stores/memory"
)

func TestBadSettingsAreRefused(t *testing.T) {
	for field, cfg := range map[string]telemetry.Config{"Name": {Name: "\xff"}, "MaxTopics": {MaxTopics: -1}, "SampleInterval": {SampleInterval: 10}} {
		_, err := telemetry.New(cfg)
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		assert.ErrorContains(t, err, field)
	}
	r := newRig(t, telemetry.Config{})
	_, err := r.ObserveStore(struct{ evtoutbox.Store }{r.store})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

// troubledOutbox has had one of every outcome, 30 seconds after its messages were written.
func troubledOutbox(t *testing.T) *rig {
	t.Helper()
	r := newRig(t, telemetry.Config{Name: "shop"})
	r.observe(r.store)
	require.NoError(t, r.store.SetPaused(t.Context(), "paused", true))
	for _, topic := range []string{"good", "good", "flaky", "down", "paused"} {
		r.enqueue(t.Context(), evtoutbox.Message{Topic: topic})
	}
	r.enqueue(t.Context(), evtoutbox.Message{Topic: "bad", Key: "k"}, evtoutbox.Message{Topic: "bad", Key: "k"})
	time.Sleep(30 * time.Second)
	_, err := r.relay(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		return map[string]error{"flaky": errors.New("no"), "down": evtoutbox.Unavailable(nil), "bad": evtoutbox.Permanent(nil)}[msg.Topic]
	}).PublishOnce(t.Context())
	require.NoError(t, err)
	return r
}

func TestMetricsOfATroubledOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := troubledOutbox(t).scrape()
		assert.Subset(t, got, map[string]float64{
			`evtoutbox_outcomes_total{outbox="shop",outcome="published",topic="good"}`: 2,
			`evtoutbox_outcomes_total{outbox="shop",outcome="failed",topic="flaky"}`:   1,
			`evtoutbox_outcomes_total{outbox="shop",outcome="postponed",topic="down"}`: 1,
			`evtoutbox_outcomes_total{outbox="shop",outcome="abandoned",topic="bad"}`:  1,
			`evtoutbox_messages{outbox="shop",status="abandoned",topic="bad"}`:         1,
			`evtoutbox_backlog{outbox="shop",topic="bad"}`:                             1,
			`evtoutbox_backlog{outbox="shop",topic="good"}`:                            0,
			`evtoutbox_held_keys{outbox="shop"}`:                                       1,
			`evtoutbox_paused_topics{outbox="shop",topic="paused"}`:                    1,
			`evtoutbox_open_breakers{outbox="shop",topic="flaky"}`:                     0,
			`evtoutbox_lost_claims_total{outbox="shop"}`:                               0,
			`evtoutbox_store_up{outbox="shop"}`:                                        1,

			`messaging_client_sent_messages_total{error_type="permanent",messaging_destination_name="bad",messaging_operation_name="send",messaging_system="nats",outbox="shop"}`: 1,
		})
		assert.InDelta(t, 30, got[`evtoutbox_oldest_undelivered_seconds{outbox="shop",topic="paused"}`], 1)
		assert.InDelta(t, 60, got[`evtoutbox_delivery_lag_seconds_sum{outbox="shop",topic="good"}`], 1)
	})
}

func TestAPausedPatternMarksTheTopicsThatItHolds(t *testing.T) {
	r := newRig(t, telemetry.Config{Name: "shop"})
	r.observe(r.store)
	require.NoError(t, r.store.SetPaused(t.Context(), "pattern:orders.*", true))
	r.enqueue(t.Context(), evtoutbox.Message{Topic: "orders.placed"}, evtoutbox.Message{Topic: "mail"})
	assert.Subset(t, r.scrape(), map[string]float64{
		`evtoutbox_paused_topics{outbox="shop",topic="pattern:orders.*"}`: 1,
		`evtoutbox_paused_topics{outbox="shop",topic="orders.placed"}`:    1,
		`evtoutbox_paused_topics{outbox="shop",topic="mail"}`:             0,
	})
}

func TestAlertsAndDocsNameOnlyWhatIsExported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		series := slices.Collect(maps.Keys(troubledOutbox(t).scrape()))
		series = append(series, "evtoutbox_ready{}", "evtoutbox_tenants{}", "evtoutbox_subscription_served{}", "evtoutbox_config_in_use{}") // The binary's own.
		selector := regexp.MustCompile(`\b(evtoutbox_\w+)(?:\{(\w+)(?:=~|!=|=)"([^"]*)"\})?`)
		for _, file := range []string{"../../deploy/alerts.yml", "../../docs/observability.md"} {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			uses := selector.FindAllStringSubmatch(string(text), -1)
			require.NotEmpty(t, uses)
			for _, use := range uses {
				for value := range strings.SplitSeq(use[3], "|") {
					pattern := "^" + use[1] + `(_bucket)?\{`
					if use[2] != "" {
						pattern += fmt.Sprintf(".*%s=%q", use[2], value)
					}
					assert.True(t, slices.ContainsFunc(series, regexp.MustCompile(pattern).MatchString), "%s uses %s", file, use[0])
				}
			}
		}
	})
}

func TestHooksCountAndPassOn(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	calls := 0
	own := func(context.Context, evtoutbox.ClaimedMessage) { calls++ }
	hooks := r.Hooks(evtoutbox.Hooks{OnPublished: own, OnSuspect: own, OnClaimLost: own})
	msg := evtoutbox.ClaimedMessage{Message: evtoutbox.Message{Topic: "orders"}, Replays: 1}
	hooks.OnPublished(t.Context(), msg)
	hooks.OnSuspect(t.Context(), msg)
	hooks.OnClaimLost(t.Context(), msg)
	hooks.OnClaimLost(t.Context(), msg)

	got := r.scrape()
	assert.Equal(t, 4, calls)
	assert.Subset(t, got, map[string]float64{
		`evtoutbox_suspects_total{outbox="outbox"}`:    1,
		`evtoutbox_lost_claims_total{outbox="outbox"}`: 2,
	})
	assert.NotContains(t, got, `evtoutbox_delivery_lag_seconds_count{outbox="outbox",topic="orders"}`, "a replay has no lag")
}

func TestOutagesOfEachScopeLastUntilTheirOwnEnds(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	r.observe(r.store)
	note, began := r.Hooks(evtoutbox.Hooks{}).OnOutage, time.Now()
	topic := evtoutbox.Outage{Scope: evtoutbox.OutageOfTopic, Route: "*", Topic: "orders", Began: began}
	atAnotherRelay := topic
	atAnotherRelay.Began = began.Add(time.Second)
	route := evtoutbox.Outage{Scope: evtoutbox.OutageOfRoute, Route: "mail.*", Topic: "mail.*", Began: began}
	store := evtoutbox.Outage{Scope: evtoutbox.OutageOfStore, Began: began}
	gauges := func() (values []float64) {
		got := r.scrape()
		assert.NotContains(t, got, `evtoutbox_backlog{outbox="outbox",topic="mail.*"}`)
		for _, scope := range []string{"topic", "route", "store"} {
			series := fmt.Sprintf(`evtoutbox_outages{outbox="outbox",scope=%q}`, scope)
			require.Contains(t, got, series)
			values = append(values, got[series])
		}
		return append(values, got[`evtoutbox_open_breakers{outbox="outbox",topic="orders"}`], got[`evtoutbox_open_breakers{outbox="outbox",topic="mail.*"}`])
	}
	end := func(outages ...evtoutbox.Outage) {
		for _, outage := range outages {
			outage.Ended = began.Add(time.Minute)
			note(t.Context(), outage)
		}
	}

	for _, outage := range []evtoutbox.Outage{topic, atAnotherRelay, route, store} {
		note(t.Context(), outage)
	}
	assert.Equal(t, []float64{1, 1, 1, 1, 1}, gauges())
	end(topic, route)
	assert.Equal(t, []float64{1, 0, 1, 1, 0}, gauges())
	end(atAnotherRelay, store)
	assert.Equal(t, []float64{0, 0, 0, 0, 0}, gauges())
}

func TestAFirstAttemptThatIsDroppedAsADuplicateIsCounted(t *testing.T) {
	const duplicates = `evtoutbox_duplicates_total{outbox="outbox"}`
	r := newRig(t, telemetry.Config{})
	relay := r.relay(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if msg.Topic == "again" {
			evtoutbox.ReportDuplicate(ctx, msg)
		}
		return nil
	})
	assert.Subset(t, r.scrape(), map[string]float64{duplicates: 0}, "without a zero, increase would miss the first")
	r.enqueue(t.Context(), evtoutbox.Message{Topic: "new"}, evtoutbox.Message{Topic: "again"})
	outboxtest.Drain(t, relay)
	assert.Subset(t, r.scrape(), map[string]float64{duplicates: 1})
}

func TestTopicLabelsAreBounded(t *testing.T) {
	const topics = 1200 // More than one summary returns.
	r := newRig(t, telemetry.Config{MaxTopics: 3})
	r.observe(r.store)
	r.Hooks(evtoutbox.Hooks{}).OnAbandoned(t.Context(), evtoutbox.Failure{
		Message: evtoutbox.ClaimedMessage{Message: evtoutbox.Message{Topic: "bad\xffrow"}}, Abandon: evtoutbox.ReasonInvalid,
	})
	for i := range topics {
		r.enqueue(t.Context(), evtoutbox.Message{Topic: fmt.Sprint("tenant-", i)})
	}
	assert.Subset(t, r.scrape(), map[string]float64{
		`evtoutbox_backlog{outbox="outbox",topic="tenant-0"}`:                          1,
		`evtoutbox_backlog{outbox="outbox",topic="_other"}`:                            topics - 3,
		`evtoutbox_outcomes_total{outbox="outbox",outcome="abandoned",topic="_other"}`: 1,
	})

	outboxtest.Drain(t, r.relay(accept))
	named := map[string]bool{}
	for series := range r.scrape() {
		named[regexp.MustCompile(`tenant-\d+`).FindString(series)] = true
	}
	assert.Equal(t, map[string]bool{"": true, "tenant-0": true, "tenant-1": true, "tenant-2": true}, named)
}

func TestTwoOutboxesShareAProvider(t *testing.T) {
	r := newRig(t, telemetry.Config{Name: "shop"})
	r.observe(r.store)
	r.enqueue(t.Context(), evtoutbox.Message{Topic: "orders"})

	cfg := r.cfg
	cfg.Name = "billing"
	other, err := telemetry.New(cfg)
	require.NoError(t, err)
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	stop, err := other.ObserveStore(inbox)
	require.NoError(t, err)
	assert.Subset(t, r.scrape(), map[string]float64{`evtoutbox_backlog{outbox="shop",topic="orders"}`: 1, `evtoutbox_store_up{outbox="billing"}`: 1})

	require.NoError(t, stop())
	assert.NotContains(t, r.scrape(), `evtoutbox_store_up{outbox="billing"}`)
}

type spoiledStore struct {
	*memory.Store

	readings atomic.Int64
	hanging  atomic.Bool
}

func (s *spoiledStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	s.readings.Add(1)
	if !req.Estimate {
		return nil, errors.New("an exact count is too dear")
	}
	if s.hanging.Load() {
		<-ctx.Done()
	}
	return s.Store.Summarize(ctx, req)
}

func TestScrapesShareReadingsAndOutliveTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const up, held = `evtoutbox_store_up{outbox="outbox"}`, `evtoutbox_held_keys{outbox="outbox"}`
		r := newRig(t, telemetry.Config{})
		store := &spoiledStore{Store: r.store}
		r.observe(store)
		for range 20 {
			assert.Subset(t, r.scrape(), map[string]float64{up: 1, held: 0})
			time.Sleep(time.Second)
		}
		assert.EqualValues(t, 2, store.readings.Load())

		store.hanging.Store(true)
		began := time.Now()
		r.scrape()
		assert.Equal(t, 2*time.Second, time.Since(began), "a scrape does not hang with the store")
		time.Sleep(30 * time.Second)
		assert.Subset(t, r.scrape(), map[string]float64{up: 0})
		assert.NotContains(t, r.scrape(), held, "old numbers are not passed off as new")

		store.hanging.Store(false)
		time.Sleep(time.Minute)
		assert.Subset(t, r.scrape(), map[string]float64{up: 1, held: 0})
	})
}

func TestEachStoredSubscriptionHasItsOwnMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, telemetry.Config{Name: "shop"})
		r.observe(r.store)
		refuse := evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return evtoutbox.Permanent(nil) })
		relay, err := evtoutbox.NewRelay(r.store, nil, evtoutbox.Config{Hooks: r.Hooks(evtoutbox.Hooks{}), Logger: r.cfg.Logger, Subscriptions: map[string]evtoutbox.Route{
			"broker":  {Topic: "*", Transport: r.WrapTransport("nats", evtoutbox.TransportFunc(accept))},
			"partner": {Topic: "*", Transport: refuse},
		}})
		require.NoError(t, err)
		require.NoError(t, relay.Subscribe(t.Context()))
		require.NoError(t, r.store.Subscribe(t.Context(), evtoutbox.Subscription{Name: "unserved", Topic: "*"}))
		r.enqueue(t.Context(), evtoutbox.Message{Topic: "orders"})
		_, err = relay.PublishOnce(t.Context())
		require.NoError(t, err)

		r.scrape() // It meets the subscription that no relay has.
		got := r.scrape()
		assert.Subset(t, got, map[string]float64{
			`evtoutbox_outcomes_total{outbox="shop",outcome="published",subscription="broker",topic="orders"}`:  1,
			`evtoutbox_outcomes_total{outbox="shop",outcome="abandoned",subscription="partner",topic="orders"}`: 1,
			`evtoutbox_messages{outbox="shop",status="abandoned",subscription="partner",topic="orders"}`:        1,
			`evtoutbox_backlog{outbox="shop",subscription="broker",topic="orders"}`:                             0,
			`evtoutbox_backlog{outbox="shop",subscription="unserved",topic="orders"}`:                           1,
			`evtoutbox_lost_claims_total{outbox="shop",subscription="broker"}`:                                  0,
			`evtoutbox_outages{outbox="shop",scope="route",subscription="partner"}`:                             0,
			`evtoutbox_store_up{outbox="shop"}`:                                                                 1,
		})
		assert.NotContains(t, got, `evtoutbox_outcomes_total{outbox="shop",outcome="published",topic="orders"}`, "copying is no delivery")

		require.NoError(t, r.Close())
		assert.NotContains(t, r.scrape(), `evtoutbox_outages{outbox="shop",scope="route"}`)
	})
}
