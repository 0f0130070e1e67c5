package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// BenchmarkSubscriptionsDrain drains an outbox that has no subscriptions, one and three.
func BenchmarkSubscriptionsDrain(b *testing.B) {
	withSubscriptions(b, func(s site, e entrant) contender { return s.drain(e, s.shortBacklog()) })
}

// BenchmarkSubscriptionsLatency times a message's way through one subscription of those.
func BenchmarkSubscriptionsLatency(b *testing.B) {
	withSubscriptions(b, func(s site, e entrant) contender { return s.live(e, trickle(2*time.Second)) })
}

func withSubscriptions(b *testing.B, measure func(site, entrant) contender) {
	run := func(b *testing.B, s site) {
		compare(b, s, otherRounds, measure(s, ourRelay.named("none")), measure(s, subscribed("one", 1)), measure(s, subscribed("three", 3)))
	}
	onBothServers(b, run)
	onMySQL(b, run)
	onSQLite(b, run)
}

// subscribedOutbox has subscriptions that all publish every message. The first has the
// turn's stream, and the others share a second.
type subscribedOutbox struct {
	*outbox

	names []string
}

func subscribed(name string, count int) entrant {
	return entrant{name, func(t testing.TB, s site) queue {
		o := &subscribedOutbox{outbox: s.db.outbox(t, s, 0)}
		admin, err := evtoutbox.NewAdmin(o.store, evtoutbox.AdminConfig{})
		require.NoError(t, err)
		for i := range count {
			o.names = append(o.names, fmt.Sprint("s", i))
			require.NoError(t, admin.Subscribe(t.Context(), evtoutbox.Subscription{Name: o.names[i], Topic: "*"}))
		}
		return o
	}}
}

// deliver counts a message as finished when as many copies have been stored as published.
func (o *subscribedOutbox) deliver(ctx context.Context, to *stream, w watcher) error {
	store, err := o.reopen()
	if err != nil {
		return err
	}
	transport, err := natsjs.New(to.conn, natsjs.Config{})
	if err != nil {
		return err
	}
	var copies atomic.Int64
	cfg := evtoutbox.Config{Logger: errorsOnly, Subscriptions: map[string]evtoutbox.Route{}, Hooks: evtoutbox.Hooks{
		OnPublished: func(context.Context, evtoutbox.ClaimedMessage) {
			if copies.Add(1)%int64(len(o.names)) == 0 {
				w.finish(1)
			}
		},
	}}
	second := scratchName()
	if _, err := to.js.CreateStream(ctx, jetstream.StreamConfig{Name: second, Subjects: []string{second}, Storage: jetstream.FileStorage}); err != nil {
		return err
	}
	defer to.js.DeleteStream(context.WithoutCancel(ctx), second) //nolint:errcheck // The turn's own clean-up would fail too.
	for _, name := range o.names[1:] {
		cfg.Subscriptions[name] = evtoutbox.Route{Topic: "*", Transport: evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
			msg.ID, msg.Topic = name+msg.ID, second // A duplicate would cost more than a new message.
			return transport.Publish(ctx, msg)
		})}
	}
	cfg.Subscriptions[o.names[0]] = evtoutbox.Route{Topic: "*", Transport: o.watched(transport, w)}
	relay, err := evtoutbox.NewRelay(store, nil, cfg)
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}
