package evtoutbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestRoutesTakeTheFirstMatch(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var routes []evtoutbox.Route
		var went events[[2]string]
		for _, pattern := range []string{"orders", "orders.*.paid", "orders.*", "a*a", "*.log", "*"} {
			routes = append(routes, evtoutbox.Route{Topic: pattern, Transport: evtoutbox.TransportFunc(func(ctx context.Context, msg claimed) error {
				went.add(ctx, [2]string{msg.Topic, pattern})
				return nil
			})})
		}
		want := [][2]string{
			{"orders", "orders"}, {"orders2", "*"}, {"orders.eu.x.paid", "orders.*.paid"}, {"orders.paid", "orders.*"},
			{"orders.log", "orders.*"}, {"x.log", "*.log"}, {"xlog", "*"}, {"a", "*"}, {"aa", "a*a"},
		}
		for _, pair := range want {
			r.enqueue(message{Topic: pair[0]})
		}
		_, err := r.relay(config{Routes: routes}).PublishOnce(t.Context())
		require.NoError(t, err)
		assert.ElementsMatch(t, want, went.all())
	})
}

func TestRoutesHaveTheirOwnBackoffAndNoRouteIsAFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", fails(errRefused)))
		r.enqueue(message{ID: "routed", Topic: "a"}, message{ID: "lost", Topic: "b"})
		route := evtoutbox.Route{Topic: "a", Transport: r, Backoff: evtoutbox.Exponential(time.Second, time.Second, 2)}
		relay, err := evtoutbox.NewRelay(r.memory, nil, config{Routes: []evtoutbox.Route{route}, Logger: r.logger()})
		require.NoError(t, err)
		r.start(relay)
		pass(time.Minute)
		assert.Equal(t, evtoutbox.ReasonExhausted, r.record("routed").Reason)
		assert.Equal(t, evtoutbox.StatusRetrying, r.record("lost").Status)
		assert.Contains(t, r.record("lost").LastError, `no route matches the topic "b"`)
		assert.Contains(t, r.logged(), "no route matches")
	})
}

func TestBadConfigNamesTheFieldAndTheRemedy(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		routes := func(routes ...evtoutbox.Route) config { return config{Routes: routes} }
		for want, cfg := range map[string]config{
			"Lease is 30ns; use at least 100ms": {Lease: 30},
			"PollInterval is -1s":               {PollInterval: -time.Second},
			"BatchSize is -1":                   {BatchSize: -1},
			"PoisonGap is 2; use at least 3":    {PoisonGap: 2},
			"Routes[0].Topic is empty":          routes(evtoutbox.Route{Transport: r}),
			"Routes[0].Transport is nil":        routes(evtoutbox.Route{Topic: "a"}),
			"broker's wildcard":                 routes(evtoutbox.Route{Topic: "a.>", Transport: r}),
			"the routes need at least 2001":     routes(evtoutbox.Route{Topic: "a", Transport: r, MaxInFlight: 2000}),
			`"a*" comes before it`:              routes(evtoutbox.Route{Topic: "a*", Transport: r}, evtoutbox.Route{Topic: "a.*", Transport: r}),
		} {
			_, err := evtoutbox.NewRelay(r.memory, r, cfg)
			require.ErrorIs(t, err, evtoutbox.ErrSetup)
			require.ErrorContains(t, err, want)
			require.ErrorAs(t, err, new(*evtoutbox.SettingError))
		}
		require.NoError(t, routes(evtoutbox.Route{Topic: "a"}).Validate(), "it needs no transport")
		require.ErrorContains(t, routes(evtoutbox.Route{Topic: "a", Rate: -1}).Validate(), "Routes[0].Rate is -1")
		require.ErrorContains(t, config{Lease: 30}.Validate(), "Lease is 30ns")
		_, err := evtoutbox.NewRelay(r.memory, nil, config{})
		require.ErrorContains(t, err, "nowhere to publish")
		_, err = evtoutbox.NewRelay(nil, r, config{})
		require.ErrorContains(t, err, "the store is nil")
	})
}
