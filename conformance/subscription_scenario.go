package conformance

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type subscription = evtoutbox.Subscription

func (s *scenario) subscriptions() evtoutbox.SubscriptionStore {
	return abilityOf[evtoutbox.SubscriptionStore](s)
}

// subscribe returns a scenario on the subscription's queue.
func (s *scenario) subscribe(name, topic string) *scenario {
	store := s.subscriptions()
	s.did("Subscribe{%q, %q}", name, topic)
	s.wantNoError("Subscribe", s.retried("Subscribe", func() error { return store.Subscribe(s.ctx, subscription{Name: name, Topic: topic}) }))
	return s.queue(name)
}

func (s *scenario) queue(name string) *scenario {
	queue, err := s.subscriptions().QueueOf(name)
	s.wantNoError("QueueOf", err)
	s.wantEqual("the queue's Subscription", queue.Subscription(), name)
	return s.on("queue "+name+": ", queue)
}

func (s *scenario) tryUnsubscribe(name string, discard bool) error {
	err := s.retried("Unsubscribe", func() error { return s.subscriptions().Unsubscribe(s.ctx, name, discard) })
	s.did("Unsubscribe(%q, discard: %t) → %v", name, discard, err)
	return err
}

func (s *scenario) wantSubscriptions(want ...subscription) {
	got, err := s.subscriptions().Subscriptions(s.ctx)
	s.wantNoError("Subscriptions", err)
	s.wantEqual("the list of subscriptions", append([]subscription(nil), got...), want)
}

// copier is an outbox whose Claim is ClaimToCopy.
type copier struct {
	evtoutbox.Store

	outbox evtoutbox.SubscriptionStore
	last   atomic.Pointer[[]subscription] // What came with the last batch that had messages.
}

func (c *copier) Unwrap() evtoutbox.Store { return c.Store }

func (c *copier) Claim(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
	batch, subs, err := c.outbox.ClaimToCopy(ctx, req)
	if err == nil && batch != nil && len(batch.Messages()) > 0 {
		c.last.Store(&subs)
	}
	return batch, err
}

// onCopier runs a script whose claims are made with ClaimToCopy.
func onCopier(script func(*scenario)) func(*scenario) {
	return func(s *scenario) { script(s.copying()) }
}

func (s *scenario) copying() *scenario {
	return s.on("copier: ", &copier{Store: s.Store, outbox: s.subscriptions()})
}

func (s *scenario) wantClaimedFor(want ...subscription) {
	c, _ := s.Store.(*copier)
	s.wantEqual("the list that ClaimToCopy returned", append([]subscription(nil), *c.last.Load()...), want)
}

// send commits messages on a copier's scenario, and copies them.
func (s *scenario) send(drafts ...draft) []string {
	ids := s.commit(drafts...)
	s.wantDrainSet(claimRequest{}, ids...)
	return ids
}

// onQueue runs a script on a queue. What it commits goes to the outbox, and is copied at once.
func onQueue(script func(*scenario)) func(*scenario) {
	return onCopier(func(s *scenario) {
		queue := s.subscribe("all", "*")
		queue.Begin = func(ctx context.Context) (Tx, error) {
			tx, err := s.Begin(ctx)
			commit := tx.Commit
			tx.Commit = func(ctx context.Context) error {
				if err := commit(ctx); err != nil {
					return err
				}
				s.drain(claimRequest{Limit: largeLimit})
				return nil
			}
			return tx, err
		}
		script(queue)
	})
}

// takeCopies delivers a queue, which must have at least that many ready, and returns them.
func (s *scenario) takeCopies(due int) (copies []evtoutbox.ClaimedMessage) {
	before := len(s.claims)
	s.drainExpecting(claimRequest{}, due)
	for _, c := range s.claims[before:] {
		copies = append(copies, c.Messages()...)
	}
	return copies
}

// laterCopyOf returns the one copy that has the ID with a suffix.
func (s *scenario) laterCopyOf(id string, copies []evtoutbox.ClaimedMessage) evtoutbox.ClaimedMessage {
	found := slices.DeleteFunc(slices.Clone(copies), func(msg evtoutbox.ClaimedMessage) bool {
		return !evtoutbox.IsCopyID(msg.ID) || !strings.HasPrefix(msg.ID, id) || len(msg.ID) != len(id)+evtoutbox.CopySuffixBytes
	})
	if len(found) != 1 {
		s.failExpecting("one copy of "+brief([]string{id})+" with an ID from NewCopyID", "%d of them, among %s", len(found), brief(claimedIDs(copies)))
	}
	return found[0]
}

// casesAgain returns the named cases, renamed under a rule and with their scripts wrapped.
func casesAgain(rule string, wrap func(func(*scenario)) func(*scenario), names ...string) []storeCase {
	all := slices.Concat(claimCases(), orderCases(), leaseCases(), attemptCases(), upkeepCases(), adminCases(), eraseCases(), idleCases())
	cases := make([]storeCase, len(names))
	for i, name := range names {
		c := all[slices.IndexFunc(all, func(c storeCase) bool { return c.name == name })]
		c.name, c.run = rule+"/"+strings.Replace(name, "/", "_", 1), wrap(c.run)
		cases[i] = c
	}
	return cases
}
