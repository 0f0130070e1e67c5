package outboxtest_test

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
)

// Drain ends at the first empty round, so no limit of the relay may make one early.
func TestDrainDeliversAllThatIsReady(t *testing.T) {
	const healthy, failing = 200, 600
	unavailable := evtoutbox.Unavailable(errBoom)
	for name, c := range map[string]struct {
		config  evtoutbox.Config
		takes   time.Duration
		crashes int
		// failure is what the failing messages get, which come first.
		failure      error
		failingTopic string
	}{
		"under a rate limit":           {config: evtoutbox.Config{Rate: 2}},
		"to a slow destination":        {config: evtoutbox.Config{Concurrency: 2}, takes: 5 * time.Second},
		"as first-time suspects":       {crashes: 2},
		"as suspects that go alone":    {crashes: 3},
		"beside a topic that is down":  {failure: unavailable, failingTopic: "down"},
		"beside keys with Retry-After": {failure: evtoutbox.RetryAfter(time.Hour, unavailable), failingTopic: "t"},
		"beside keys that fail":        {failure: errBoom, failingTopic: "t"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var msgs []message
				for i := 0; c.failure != nil && i < failing; i++ {
					msgs = append(msgs, message{Topic: c.failingTopic, Key: fmt.Sprint(i)})
				}
				for range healthy {
					msgs = append(msgs, message{Topic: "t"})
				}
				store := storeWith(t, msgs...)
				for range c.crashes {
					_, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: healthy, Lease: time.Second, SuspectGap: 9})
					require.NoError(t, err)
					time.Sleep(time.Second)
					_, err = store.RecoverStuck(t.Context())
					require.NoError(t, err)
				}

				var transport outboxtest.Transport
				transport.FailWhen(func(msg evtoutbox.ClaimedMessage) error {
					if time.Sleep(c.takes); msg.Key != "" {
						return c.failure
					}
					return nil
				})
				c.config.Logger = slog.New(slog.DiscardHandler)
				relay, err := evtoutbox.NewRelay(store, &transport, c.config)
				require.NoError(t, err)
				assert.Equal(t, healthy, outboxtest.Drain(t, relay).Published)
			})
		})
	}
}

func TestDrainDeliversToSubscriptions(t *testing.T) {
	var all, mail outboxtest.Transport
	msgs := []message{{ID: "a", Topic: "orders"}, {ID: "b", Topic: "mail"}}
	relay, err := evtoutbox.NewRelay(storeWith(t, msgs...), nil, evtoutbox.Config{Subscriptions: map[string]evtoutbox.Route{
		"all": {Topic: "*", Transport: &all}, "mail": {Topic: "mail", Transport: &mail},
	}})
	require.NoError(t, err)
	require.NoError(t, relay.Subscribe(t.Context()))
	assert.Equal(t, evtoutbox.Outcomes{Copied: 2, Published: 3}, outboxtest.Drain(t, relay))
	outboxtest.AssertMessages(t, all.Published(), msgs...)
	outboxtest.AssertMessages(t, mail.Published(), msgs[1])
}
