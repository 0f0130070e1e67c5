package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// NewCopier returns a relay that only copies an outbox's messages to its stored
// subscriptions. Most programs do not need it, because a relay with [Config.Subscriptions]
// copies too. To start and stop subscriptions one at a time, run a copier, and for each
// subscription a relay with [Config.NoCopying].
//
// Its Run fails unless the subscriptions in the config are stored, so that none misses the
// first messages. They need no transports.
func NewCopier(store Store, cfg Config) (*Relay, error) {
	if store == nil {
		return nil, errNilStore
	}
	if err := cfg.validateSubscriptions(); err != nil {
		return nil, err
	}
	if cfg.Subscriptions == nil {
		cfg.Subscriptions = map[string]Route{}
	}
	e, err := newCopyingEngine(store, cfg)
	if err != nil {
		return nil, err
	}
	return &Relay{store: store, config: cfg, engines: []*engine{e}}, nil
}

// newCopyingEngine returns an engine whose publishes do nothing. The store makes the copies
// in Ack, so a whole batch takes one round trip, even with many messages on one key.
func newCopyingEngine(store Store, cfg Config) (*engine, error) {
	outbox, err := subscriptionStore(store)
	if err != nil {
		return nil, err
	}
	wanted := cfg.subscriptions()
	cfg.Subscriptions, cfg.NoCopying, cfg.Rate, cfg.Concurrency, cfg.Hooks.OnPublished = nil, false, 0, 0, nil
	e, err := newEngine(store, TransportFunc(func(context.Context, ClaimedMessage) error { return nil }), cfg)
	if err != nil {
		return nil, err
	}
	e.copier = &copier{outbox: outbox}
	e.checkSubscriptions = func(ctx context.Context) error {
		stored, err := outbox.Subscriptions(ctx)
		for i := 0; err == nil && i < len(wanted); i++ {
			_, err = storedAs(wanted[i], stored)
		}
		if err == nil && len(stored) == 0 {
			return errNoSubscriptions
		}
		return err
	}
	return e, nil
}

var errNoSubscriptions = fmt.Errorf("%w: the outbox has no subscriptions to copy to; %s", ErrSetup, subscribeRemedy)

type copier struct {
	outbox SubscriptionStore
	// queues are this relay's other engines, which are woken directly after a copy.
	queues []*engine
}

func (c *copier) claim(ctx context.Context, req ClaimRequest) (Batch, error) {
	batch, subscriptions, err := c.outbox.ClaimToCopy(ctx, req)
	if err != nil {
		return nil, err
	}
	copying := &copyBatch{Batch: batch, copier: c, claimed: batch.Messages(), subscriptions: subscriptions}
	if len(copying.claimed) > 0 && len(subscriptions) == 0 && !req.Peek {
		// The last subscription was removed. Release the messages for an ordinary relay,
		// without using their retries.
		return nil, errors.Join(errNoSubscriptions, batch.Close(ctx))
	}
	return copying, nil
}

// copyBatch is a batch whose Ack copies.
type copyBatch struct {
	Batch

	copier        *copier
	claimed       []ClaimedMessage
	subscriptions []Subscription
}

func (b *copyBatch) Messages() []ClaimedMessage { return b.claimed }

func (b *copyBatch) wants(topic string) bool {
	return slices.ContainsFunc(b.subscriptions, func(s Subscription) bool { return s.Matches(topic) })
}

func (b *copyBatch) Ack(ctx context.Context, msgs ...ClaimedMessage) error {
	err := b.Batch.Ack(ctx, msgs...)
	switch {
	case err == nil:
		for _, queue := range b.copier.queues {
			if slices.ContainsFunc(msgs, func(m ClaimedMessage) bool { return matchTopic(queue.routes[0].Topic, m.Topic) }) {
				queue.wake()
			}
		}
	case !errors.Is(err, ErrClaimLost) && b.isOutdated(ctx) && b.Close(ctx) == nil:
		return fmt.Errorf("%w: a subscription was removed, so the messages were given back", ErrClaimLost)
	}
	return err
}

// isOutdated reports whether one of the subscriptions is known to be gone, so that no retry can succeed.
func (b *copyBatch) isOutdated(ctx context.Context) bool {
	stored, err := b.copier.outbox.Subscriptions(ctx)
	return err == nil && slices.ContainsFunc(b.subscriptions, func(s Subscription) bool {
		_, found := findSubscription(stored, s.Name)
		return !found
	})
}
