package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// inboxScenario is a scenario whose store is an inbox.
type inboxScenario struct {
	*scenario

	inbox   *consumer
	effects *effects
}

// effects are the writes that a case's transactions have tried to make.
type effects struct {
	prefix string

	mu    sync.Mutex
	tried []string
}

var errHandlerFailed = errors.New("the handler failed")

func onInbox(script func(inboxScenario)) func(*scenario) {
	return func(s *scenario) {
		inbox, _ := s.Store.(*consumer)
		script(inboxScenario{scenario: s, inbox: inbox, effects: &effects{}})
	}
}

// anotherConsumer has an inbox of its own in the same database.
func (s inboxScenario) anotherConsumer() inboxScenario {
	inbox := s.inbox.another()
	other := s.on("another consumer: ", inbox)
	other.Begin = inbox.begin
	return inboxScenario{scenario: other, inbox: inbox, effects: s.effects}
}

func (s inboxScenario) tryReceive(ctx context.Context, drafts ...draft) ([]evtoutbox.Arrival, error) {
	msgs := make([]evtoutbox.Message, len(drafts))
	for i, d := range drafts {
		msgs[i] = evtoutbox.Message(d)
	}
	s.did("Receive %s", describeDrafts(drafts))
	arrivals, err := s.inbox.Receive(ctx, msgs...)
	if err == nil {
		s.wantEqual("the number of arrivals", len(arrivals), len(drafts))
	}
	return arrivals, err
}

func (s inboxScenario) receive(drafts ...draft) []evtoutbox.Arrival {
	arrivals, err := s.tryReceive(s.ctx, drafts...)
	s.wantNoError("Receive", err)
	return arrivals
}

// wantArrival requires that each message arrives in that state, and returns the
// IDs that they are stored under.
func (s inboxScenario) wantArrival(state evtoutbox.ArrivalState, drafts ...draft) []string {
	var ids []string
	for i, arrival := range s.receive(drafts...) {
		s.wantEqual(fmt.Sprintf("the state in which %v arrives", drafts[i]), arrival.State, state)
		if state != evtoutbox.ArrivalSetAside {
			s.wantEqual("the arrival's ID", arrival.ID, drafts[i].ID)
		}
		ids = append(ids, arrival.ID)
	}
	return ids
}

// write makes an effect in the transaction: a message in the outbox, with an ID
// that is new each time, so that the outbox hides no second commit.
func (s inboxScenario) write(w work, cause string) error {
	s.effects.mu.Lock()
	id := fmt.Sprint(s.effects.prefix, "effect-", len(s.effects.tried))
	s.effects.tried = append(s.effects.tried, id)
	s.effects.mu.Unlock()
	return w.enqueue(evtoutbox.Message{ID: id, Topic: "effects", Payload: []byte(cause)})
}

// committedEffects returns their causes, in the order in which they were tried.
func (s inboxScenario) committedEffects() []string {
	s.effects.mu.Lock()
	tried := slices.Clone(s.effects.tried)
	s.effects.mu.Unlock()
	records, err := s.inbox.outbox.Lookup(s.ctx, tried...)
	s.wantNoError("Lookup in the outbox", err)
	var causes []string
	for _, record := range records {
		causes = append(causes, string(record.Payload))
	}
	return causes
}

func (s inboxScenario) wantEffects(causes ...string) {
	s.wantSet("the committed writes are one for each of", s.committedEffects(), causes...)
}

// handler makes an effect, and then does what then says, if anything.
func (s inboxScenario) handler(then func(work, evtoutbox.ClaimedMessage) error) evtoutbox.Transport {
	return s.inbox.handler(func(w work, msg evtoutbox.ClaimedMessage) error {
		if err := s.write(w, msg.ID); err != nil || then == nil {
			return err
		}
		return then(w, msg)
	})
}

// tryHandle runs a handler on one message of a claim, as a relay would. Meanwhile
// runs once, inside the handler and after its write, and gives the handler's result.
func (s inboxScenario) tryHandle(ctx context.Context, c *claim, id string, meanwhile func(work) error) (err error) {
	var inner verdict
	var once sync.Once
	var result error
	transport := s.handler(func(w work, _ evtoutbox.ClaimedMessage) error {
		if meanwhile != nil {
			// A violation must not unwind through the store, which may catch it.
			once.Do(func() { inner = verdictOf(func() { result = meanwhile(w) }) })
		}
		return result
	})
	s.did("%s: a handler of %q begins, and writes", c.name, id)
	ctx, cancel := context.WithTimeout(ctx, caseTimeout)
	defer cancel()
	err = transport.Publish(ctx, c.pick([]string{id})[0])
	if inner.violation != nil {
		panic(inner)
	}
	s.did("%s: the handler of %q ends → %v", c.name, id, err)
	return err
}

func (s inboxScenario) handle(c *claim, id string) {
	s.wantNoError("the handler's Publish", s.tryHandle(s.ctx, c, id, nil))
}

// process takes a message all the way.
func (s inboxScenario) process(id string) {
	c := s.claimOne(id, forever)
	s.handle(c, id)
	c.ack()
}

// claimAll takes these messages in as few claims as the store allows, and returns
// the claim of each.
func (s inboxScenario) claimAll(lease time.Duration, ids ...string) map[string]*claim {
	owners := map[string]*claim{}
	for len(owners) < len(ids) {
		c := s.claimSome(claimRequest{Limit: ampleLimit, IDs: ids, Lease: lease})
		for _, id := range c.ids {
			owners[id] = c
		}
	}
	return owners
}

// startRelay runs a real relay on the inbox, until stop is called.
func (s inboxScenario) startRelay(transport evtoutbox.Transport) (stop func()) {
	return s.runRelay(s.inbox, transport, evtoutbox.Config{})
}

// awaitProcessed is patient for as long as the relays make progress.
func (s inboxScenario) awaitProcessed(ids ...string) {
	for left := ids; len(left) > 0; {
		s.eventually("a relay processes "+brief(left), func() bool {
			before := len(left)
			left = without(left, recordIDs(matching(s.lookup(left...), filter{Statuses: []evtoutbox.Status{evtoutbox.StatusPublished}})))
			return len(left) < before
		})
	}
}
