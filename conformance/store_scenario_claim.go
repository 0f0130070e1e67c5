package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type claimRequest = evtoutbox.ClaimRequest

const (
	// ampleLimit is a limit above the number of messages in a small case.
	ampleLimit = 100

	// hidingTime is how long an open claim may hide what is ready.
	hidingTime = time.Second
)

// claim is a batch that logs its calls as steps.
type claim struct {
	evtoutbox.Batch

	scenario *scenario
	name     string
	ids      []string
	made     time.Time
	ended    bool // It is closed, or known to be freed or wholly settled.
}

// claimOnce makes one call of Claim, and checks what holds of every batch. The
// lease is forever unless the request sets one.
func (s *scenario) claimOnce(req claimRequest) *claim {
	asked := describeRequest(req)
	req.Lease = cmp.Or(req.Lease, forever)
	batch, err := s.tryClaim(req)
	if err != nil || batch == nil {
		s.did("Claim{%s}", asked)
		s.failExpecting("Claim returns a batch, which may be empty", "the batch %v and the error: %v", batch, err)
	}
	c := &claim{Batch: batch, scenario: s, name: "an empty claim", ids: claimedIDs(batch.Messages()), made: time.Now()}
	if c.empty() {
		s.did("Claim{%s} → nothing", asked)
		s.wantNoError("Close of an empty batch", batch.Close(s.ctx))
		return c
	}
	s.mu.Lock()
	s.claims = append(s.claims, c)
	c.name = fmt.Sprintf("claim %d", len(s.claims))
	s.mu.Unlock()
	s.did("%s: Claim{%s} → %s", c.name, asked, brief(c.ids))
	c.wantWithin(req.WithDefaults())
	return c
}

func (s *scenario) tryClaim(req claimRequest) (batch evtoutbox.Batch, _ error) {
	err := s.retried("Claim", func() (err error) {
		batch, err = s.Store.Claim(s.ctx, req)
		return err
	})
	return batch, err
}

func (c *claim) wantWithin(req claimRequest) {
	s, bytes, seen := c.scenario, 0, map[string]bool{}
	if limit := max(req.Limit, 0); len(c.ids) > limit {
		s.failExpecting(fmt.Sprintf("a batch of %d at most", limit), "a batch of %d", len(c.ids))
	}
	for _, msg := range c.Messages() {
		gap := msg.Attempts.Gap() - 1 - msg.Cleared
		switch {
		case seen[msg.ID]:
			s.failExpecting("each message once in a batch", "%q twice", msg.ID)
		case msg.Invalid != nil:
			s.failExpecting("a message from Enqueue is not Invalid", "%q is: %v", msg.ID, msg.Invalid)
		case len(req.IDs) > 0 && !slices.Contains(req.IDs, msg.ID):
			s.failExpecting("only messages among "+brief(req.IDs), "%q", msg.ID)
		case req.Peek: // It need have only its ID.
		case slices.Contains(req.SkipTopics, msg.Topic):
			s.failExpecting("nothing on a skipped topic", "%q, on %q", msg.ID, msg.Topic)
		case gap < 0:
			s.failExpecting("a claimed message's Attempts include the start of this attempt", "%q has %+v, and %d Cleared", msg.ID, msg.Attempts, msg.Cleared)
		case req.Suspect != (gap >= req.SuspectGap):
			s.failExpecting(fmt.Sprintf("a claimed message's earlier gap, minus Cleared, is %d or more if and only if Suspect is set", req.SuspectGap), "%q had a gap of %d", msg.ID, gap)
		}
		seen[msg.ID] = true
		bytes += msg.Size()
	}
	if bytes > req.MaxBytes && len(c.ids) > 1 {
		s.failExpecting(fmt.Sprintf("%d bytes at most, or one message", req.MaxBytes), "%d bytes in %d messages", bytes, len(c.ids))
	}
}

// claim is for when nothing may be ready. Beside an open claim, it gives
// RecoverStuck a chance to make hidden messages claimable, but does not wait.
func (s *scenario) claim(req claimRequest) *claim {
	c := s.claimOnce(req)
	if c.empty() && slices.ContainsFunc(s.claims, func(other *claim) bool { return !other.ended }) {
		s.recoverStuck()
		return s.claimOnce(req)
	}
	return c
}

// claimDue is for when something is ready. It returns an empty batch only after waiting out every
// delay that the contract allows.
func (s *scenario) claimDue(req claimRequest) *claim {
	c := s.claim(req)
	if c.empty() && s.outwaitHiding() {
		return s.claim(req)
	}
	return c
}

// outwaitHiding waits until no open claim may hide anything, and reports whether
// there is one.
func (s *scenario) outwaitHiding() bool {
	for _, c := range slices.Backward(s.claims) {
		if !c.ended {
			s.did("wait until %s, which is open, is %s old", c.name, hidingTime)
			time.Sleep(time.Until(c.made.Add(hidingTime + clockSlack)))
			return true
		}
	}
	return false
}

// claimFirst requires a batch that is the start of these IDs. A claim may come
// back short, so only the first is certain.
func (s *scenario) claimFirst(req claimRequest, ids ...string) *claim {
	c := s.claimDue(req)
	if c.empty() || len(c.ids) > len(ids) || !slices.Equal(c.ids, ids[:len(c.ids)]) {
		if len(ids) == 1 {
			s.failExpecting("the claim takes "+brief(ids), "%s", brief(c.ids))
		}
		s.failExpecting("the claim takes "+brief(ids)+" in that order, or the first few of them", "%s", brief(c.ids))
	}
	return c
}

// claimSome requires a batch that is not empty.
func (s *scenario) claimSome(req claimRequest) *claim {
	c := s.claimDue(req)
	if c.empty() {
		s.failExpecting("the claim takes something, since a message is ready", "nothing")
	}
	return c
}

func (s *scenario) claimOne(id string, lease time.Duration) *claim {
	return s.claimFirst(claimRequest{Limit: 1, IDs: []string{id}, Lease: lease}, id)
}

func (s *scenario) wantNothingReady(req claimRequest) {
	req.Limit = cmp.Or(req.Limit, ampleLimit)
	s.wantOrder("the claim takes", s.claim(req).ids)
}

// drain claims and acks until nothing is ready, and returns the IDs in the
// order in which they came.
func (s *scenario) drain(req claimRequest) []string {
	return s.drainExpecting(req, 0)
}

// drainExpecting is drain for when at least that many messages are due to come.
func (s *scenario) drainExpecting(req claimRequest, due int) []string {
	req.Limit = cmp.Or(req.Limit, ampleLimit)
	var ids []string
	acked := map[string]bool{}
	next := func() *claim {
		if len(ids) < due {
			return s.claimDue(req)
		}
		return s.claim(req)
	}
	for c := next(); !c.empty(); c = next() {
		for _, id := range c.ids {
			if acked[id] {
				s.failExpecting("an acked message is not claimed again", "%q was", id)
			}
			acked[id] = true
		}
		ids = append(ids, c.ids...)
		c.ack()
	}
	return ids
}

// wantDrain requires that exactly these messages can be delivered, in this order.
func (s *scenario) wantDrain(req claimRequest, ids ...string) {
	s.wantOrder("claiming and acking until nothing is ready delivers", s.drainExpecting(req, len(ids)), ids...)
}

// wantDrainSet is wantDrain in any order.
func (s *scenario) wantDrainSet(req claimRequest, ids ...string) {
	s.wantSet("claiming and acking until nothing is ready delivers", s.drainExpecting(req, len(ids)), ids...)
}

// crash claims a message and never reports back, that many times.
func (s *scenario) crash(id string, times int) {
	for range times {
		s.claimFirst(claimRequest{Limit: 1, IDs: []string{id}, Lease: moment, SuspectGap: 1000}, id).expire()
	}
}

// expire waits until RecoverStuck has freed the claim, none of which is settled.
func (c *claim) expire() {
	s, freed := c.scenario, 0
	s.eventually("RecoverStuck frees "+c.name+" once its lease has run out", func() bool {
		freed += s.recoverStuck()
		return freed >= len(c.ids)
	})
	s.wantEqual("the number of messages that RecoverStuck freed", freed, len(c.ids))
	c.ended = true
}

func (c *claim) empty() bool { return len(c.ids) == 0 }

// pick returns these messages of the batch, or with no IDs all of them.
func (c *claim) pick(ids []string) []evtoutbox.ClaimedMessage {
	if len(ids) == 0 {
		return c.Messages()
	}
	msgs := make([]evtoutbox.ClaimedMessage, len(ids))
	for i, id := range ids {
		msgs[i] = c.Messages()[slices.Index(c.ids, id)]
	}
	return msgs
}

func (c *claim) tryAck(ids ...string) error {
	msgs := c.pick(ids)
	c.scenario.did("%s: Ack %s", c.name, brief(claimedIDs(msgs)))
	return c.scenario.retried("Ack", func() error { return c.Ack(c.scenario.ctx, msgs...) })
}

func (c *claim) tryFail(failure evtoutbox.Failure, ids ...string) error {
	msgs := c.pick(ids)
	failures := slices.Repeat([]evtoutbox.Failure{failure}, len(msgs))
	for i := range failures {
		failures[i].Message = msgs[i]
	}
	c.scenario.did("%s: Fail %s with %s", c.name, brief(claimedIDs(msgs)), describeFailure(failure))
	return c.scenario.retried("Fail", func() error { return c.Fail(c.scenario.ctx, failures...) })
}

func (c *claim) tryRelease(ids ...string) error {
	msgs := c.pick(ids)
	c.scenario.did("%s: Release %s", c.name, brief(claimedIDs(msgs)))
	return c.scenario.retried("Release", func() error { return c.Release(c.scenario.ctx, msgs...) })
}

func (c *claim) tryExtend() error {
	c.scenario.did("%s: Extend", c.name)
	return c.scenario.retried("Extend", func() error { return c.Extend(c.scenario.ctx) })
}

func (c *claim) ack(ids ...string)     { c.settled("Ack", ids, c.tryAck(ids...)) }
func (c *claim) release(ids ...string) { c.settled("Release", ids, c.tryRelease(ids...)) }

func (c *claim) fail(failure evtoutbox.Failure, ids ...string) {
	c.settled("Fail", ids, c.tryFail(failure, ids...))
}

func (c *claim) close() {
	c.scenario.did("%s: Close", c.name)
	c.settled("Close", nil, c.scenario.retried("Close", func() error { return c.Close(c.scenario.ctx) }))
}

func (c *claim) settled(call string, ids []string, err error) {
	c.scenario.wantNoError(call, err)
	c.ended = c.ended || len(ids) == 0 || len(ids) == len(c.ids)
}

// The failures that cases store.
var (
	retryNow   = evtoutbox.Failure{Error: "try again", Counted: true}
	retryLater = evtoutbox.Failure{Error: "try later", Counted: true, Delay: forever}
	retrySoon  = evtoutbox.Failure{Error: "try soon", Counted: true, Delay: span}
	holdKey    = evtoutbox.Failure{Error: "refused", Counted: true, Abandon: evtoutbox.ReasonPermanent}
	freeKey    = evtoutbox.Failure{Error: "gave up", Counted: true, Abandon: evtoutbox.ReasonExhausted, FreesKey: true}
)

func claimedIDs(msgs []evtoutbox.ClaimedMessage) []string {
	var ids []string
	for _, msg := range msgs {
		ids = append(ids, msg.ID)
	}
	return ids
}

func describeRequest(req claimRequest) string {
	var text strings.Builder
	field := func(set bool, name string, value any) {
		if set {
			fmt.Fprintf(&text, ", %s: %v", name, value)
		}
	}
	fmt.Fprintf(&text, "Limit: %d", req.Limit)
	field(req.MaxBytes != 0, "MaxBytes", req.MaxBytes)
	field(req.Lease != 0 && req.Lease != forever, "Lease", req.Lease)
	field(len(req.IDs) > 0, "IDs", brief(req.IDs))
	field(len(req.SkipTopics) > 0, "SkipTopics", brief(req.SkipTopics))
	field(len(req.SkipPatterns) > 0, "SkipPatterns", fmt.Sprintf("%q", req.SkipPatterns))
	if req.Only != nil {
		field(true, "Only", fmt.Sprintf("%q", *req.Only))
	}
	field(req.Newest, "Newest", true)
	field(req.Suspect, "Suspect", true)
	field(req.Peek, "Peek", true)
	field(req.SuspectGap != 0, "SuspectGap", req.SuspectGap)
	return text.String()
}

func describeFailure(f evtoutbox.Failure) string {
	when := fmt.Sprint("Delay: ", f.Delay)
	if f.Abandon != "" {
		when = fmt.Sprint("Abandon: ", f.Abandon)
	}
	if f.ClearsSuspicion {
		when += ", ClearsSuspicion: true"
	}
	return fmt.Sprintf("{Error: %.40q, Counted: %t, %s, FreesKey: %t}", f.Error, f.Counted, when, f.FreesKey)
}
