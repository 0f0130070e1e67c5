package evtoutbox_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

type subscriptions = map[string]evtoutbox.Route

// subscriber returns a relay whose subscriptions, by name and topic, all go to the rig.
func (r *rig) subscriber(cfg config, namesAndTopics ...string) *evtoutbox.Relay {
	r.t.Helper()
	cfg.Logger, cfg.Subscriptions = r.logger(), subscriptions{}
	for i := 0; i < len(namesAndTopics); i += 2 {
		cfg.Subscriptions[namesAndTopics[i]] = evtoutbox.Route{Topic: namesAndTopics[i+1], Transport: r}
	}
	relay, err := evtoutbox.NewRelay(r.memory, nil, cfg)
	require.NoError(r.t, err)
	return relay
}

func (r *rig) subscribed(cfg config, namesAndTopics ...string) *evtoutbox.Relay {
	r.t.Helper()
	relay := r.subscriber(cfg, namesAndTopics...)
	require.NoError(r.t, relay.Subscribe(r.t.Context()))
	return relay
}

func (r *rig) sentTo(subscription string) (ids []string) {
	for _, a := range r.tried() {
		if a.Subscription == subscription && !a.ended.IsZero() && a.err == nil {
			ids = append(ids, a.ID)
		}
	}
	return ids
}

func (r *rig) takeDown(subscription string) {
	r.onPublish(func(_ context.Context, msg claimed) error {
		if msg.Subscription == subscription {
			return evtoutbox.Unavailable(errors.New("down"))
		}
		return nil
	})
}

func (r *rig) operator() *evtoutbox.Admin {
	admin, err := evtoutbox.NewAdmin(r.memory, evtoutbox.AdminConfig{Logger: r.logger()})
	require.NoError(r.t, err)
	return admin
}

func TestASubscriptionThatIsDownDelaysNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.takeDown("partner")
		relay := r.subscribed(config{}, "broker", "*", "partner", "orders*")
		r.start(relay)
		orders := series(50, "orders", "k")
		r.enqueue(orders...)
		r.enqueue(message{ID: "other", Topic: "other", Key: "k"})
		pass(time.Millisecond)
		assert.Equal(t, append(idsOf(orders), "other"), r.sentTo("broker"))

		pass(time.Minute)
		require.Len(t, relay.Outages(), 1)
		assert.Equal(t, "partner", relay.Outages()[0].Subscription)

		r.onPublish(nil)
		pass(5 * time.Second)
		assert.Equal(t, idsOf(orders), r.sentTo("partner"))
		assert.Len(t, r.sentTo("broker"), 51)
	})
}

func TestAReusedIDReachesEachSubscriptionAsItself(t *testing.T) {
	for name, id := range map[string]string{"short": "a", "longest": strings.Repeat("x", 255), "like a copy's": evtoutbox.NewCopyID("a")} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.takeDown("partner")
				r.start(r.subscribed(config{}, "broker", "*", "partner", "*"))
				for _, topic := range []string{"first", "second", "third"} {
					r.enqueue(message{ID: id, Topic: topic, Key: "k"})
					pass(time.Second)
				}
				details, err := r.operator().Show(t.Context(), id)
				require.NoError(t, err)
				assert.True(t, details.Copied)
				assert.Equal(t, id, details.ID)
				require.Len(t, details.Copies, 2)
				assert.Empty(t, details.Copies[0].Stored)
				assert.Len(t, details.Copies[1].Stored, 3)

				r.onPublish(nil)
				pass(5 * time.Second)
				assert.Equal(t, []string{id, id, id}, r.sentTo("broker"))
				assert.Equal(t, []string{id, id, id}, r.sentTo("partner"))
			})
		})
	}
}

func TestRelaysWithDifferentListsLoseNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(r.subscribed(config{}, "broker", "*"))
		newer := r.subscribed(config{}, "broker", "*", "partner", "*")
		r.subscribed(config{}, "broker", "orders") // An older one restarts.
		msgs := series(5, "news", "k")
		r.enqueue(msgs...)
		pass(time.Second)
		r.start(newer)
		pass(time.Second)
		assert.Equal(t, idsOf(msgs), r.sentTo("broker"))
		assert.Equal(t, idsOf(msgs), r.sentTo("partner"))
	})
}

func TestARelayRefusesAListThatWouldLoseCopies(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.subscribed(config{}, "broker", "orders.*")
		r.enqueue(message{ID: "a", Topic: "orders.placed"})
		plain, err := evtoutbox.NewRelay(r.memory, r, config{Logger: r.logger()})
		require.NoError(t, err)
		for want, relay := range map[string]*evtoutbox.Relay{
			"this relay has none":   plain,
			"partner is not stored": r.subscriber(config{}, "broker", "orders.*", "partner", "*"),
			"would miss messages":   r.subscriber(config{}, "broker", "*"),
		} {
			_, once := relay.PublishOnce(t.Context())
			_, named := relay.Deliver(t.Context(), "a")
			for _, err := range []error{once, named, relay.Run(t.Context())} {
				require.ErrorIs(t, err, evtoutbox.ErrSetup)
				assert.ErrorContains(t, err, want)
			}
		}
		assert.Equal(t, evtoutbox.Attempts{}, r.record("a").Attempts)
		assert.ErrorContains(t, r.subscriber(config{}, "broker", "payments.*").Subscribe(t.Context()), "would miss messages")
		assert.NoError(t, r.subscriber(config{}, "broker", "*").Subscribe(t.Context()), "widening takes nothing away")
	})
}

func TestANarrowerRelaySendsNothingOutsideItsTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.subscribed(config{}, "partner", "*")
		r.start(r.subscribed(config{}, "partner", "orders"))
		r.enqueue(message{ID: "secret", Topic: "salaries"}, message{ID: "order", Topic: "orders"})
		pass(time.Second)
		assert.Equal(t, []string{"order"}, r.sentTo("partner"))
		assert.Contains(t, r.logged(), "stored with a wider topic")
	})
}

func TestAMessageThatNoSubscriptionMatchesFailsUntilOneDoes(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(r.subscribed(config{}, "orders", "orders"))
		r.enqueue(message{ID: "a", Topic: "refunds"})
		pass(time.Millisecond)
		assert.Equal(t, evtoutbox.StatusRetrying, r.record("a").Status)
		assert.Contains(t, r.record("a").LastError, `no subscription matches the topic "refunds"`)

		r.start(r.subscribed(config{NoCopying: true}, "refunds", "refunds"))
		pass(5 * time.Second)
		assert.Equal(t, []string{"a"}, r.sentTo("refunds"))
	})
}

// removing has a subscription removed between a claim and its ack.
type removing struct {
	*memory.Store

	name string
}

func (s *removing) ClaimToCopy(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	batch, subs, err := s.Store.ClaimToCopy(ctx, req)
	if err == nil && len(subs) == 2 && len(batch.Messages()) > 0 {
		err = s.Unsubscribe(ctx, s.name, false)
	}
	return batch, subs, err
}

func TestRemovingASubscriptionUnderAClaimCostsTheOthersNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.subscribed(config{}, "broker", "*", "partner", "*")
		copier, err := evtoutbox.NewCopier(&removing{r.memory, "partner"}, config{Logger: r.logger()})
		require.NoError(t, err)
		r.start(copier)
		r.start(r.subscriber(config{NoCopying: true}, "broker", "*"))
		msgs := series(3, "news", "k")
		r.enqueue(msgs...)
		pass(2 * time.Second)
		assert.Equal(t, idsOf(msgs), r.sentTo("broker"))
	})
}

func TestOneRoundCopiesAndDelivers(t *testing.T) {
	inBubbleWith(t, memory.Config{Retention: time.Hour}, func(t *testing.T, r *rig) {
		relay := r.subscribed(config{}, "broker", "*", "partner", "*")
		r.enqueue(series(2, "a", "")...)
		did, err := relay.PublishOnce(t.Context())
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.Outcomes{Copied: 2, Published: 4}, did)

		// The queues still have a published copy under this ID, which must not pass for the replay's.
		r.takeDown("partner")
		_, err = r.operator().Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionReplay, Filter: evtoutbox.Filter{IDs: []string{"a-0"}}})
		require.NoError(t, err)
		deliveries, err := relay.Deliver(t.Context(), "a-0", "a-1", "none")
		require.NoError(t, err)
		require.ErrorIs(t, deliveries[0].Err, evtoutbox.ErrUnavailable)
		deliveries[0].Err = nil
		assert.Equal(t, []evtoutbox.Delivery{
			{ID: "a-0", Status: evtoutbox.StatusRetrying, Tried: true}, {ID: "a-1", Status: evtoutbox.StatusPublished}, {ID: "none"},
		}, deliveries)
		assert.ElementsMatch(t, []string{"a-0", "a-1", "a-0"}, r.sentTo("broker"))
	})
}

func TestPausingAnOutboxHoldsItsCopiesToo(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.takeDown("partner")
		r.start(r.subscribed(config{}, "partner", "*"))
		r.enqueue(message{ID: "a", Topic: "news"})
		pass(time.Millisecond)
		require.NoError(t, r.operator().Pause(t.Context(), "news"))
		r.onPublish(nil)
		pass(time.Minute)
		assert.Empty(t, r.sentTo("partner"))
		require.NoError(t, r.operator().Resume(t.Context(), "news"))
		pass(5 * time.Second)
		assert.Equal(t, []string{"a"}, r.sentTo("partner"))
	})
}

func TestBadSubscriptionsNameTheirField(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for field, cfg := range map[string]config{
			`Subscriptions["Partner"].Name`: {Subscriptions: subscriptions{"Partner": {Topic: "*", Transport: r}}},
			`Subscriptions["a"].Topic`:      {Subscriptions: subscriptions{"a": {Transport: r}}},
			`Subscriptions["a"].Rate`:       {Subscriptions: subscriptions{"a": {Topic: "*", Transport: r, Rate: -1}}},
			`Subscriptions["a"].Transport`:  {Subscriptions: subscriptions{"a": {Topic: "*"}}},
			`Subscriptions`:                 {Subscriptions: subscriptions{"a": {Topic: "*", Transport: r}}, Routes: []evtoutbox.Route{{Topic: "*", Transport: r}}},
			`NoCopying`:                     {NoCopying: true},
		} {
			_, err := evtoutbox.NewRelay(r.memory, nil, cfg)
			bad, ok := errors.AsType[*evtoutbox.SettingError](err)
			require.True(t, ok, "%s: %v", field, err)
			assert.Equal(t, field, bad.Field)
		}
		_, err := evtoutbox.NewRelay(rigStore{r}, nil, config{Subscriptions: subscriptions{"a": {Topic: "*", Transport: r}}})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	})
}
