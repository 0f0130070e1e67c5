package evtoutbox

import (
	"context"
	"errors"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
	"github.com/evtoutbox/outbox/internal/sleep"
)

const (
	// linger is how long an outcome waits for others to share its round trip.
	linger = 10 * time.Millisecond
	// maxSettleTries is how often PublishOnce and Deliver try to store an outcome.
	maxSettleTries = 3
)

// finish stores the outcomes as they come and keeps the lease alive, until every
// message is settled. Then it closes the batch.
func (b *activeBatch) finish() {
	r := b.relay
	switch {
	case b.size == 0:
	case b.plan.Kind == schedule.Peek:
		b.persist(b.batch.Close) // A store that ignores the hint has counted a start.
	default:
		halt := context.AfterFunc(b.life.claiming, func() { r.tell(func(time.Time) { r.scheduler.Halt(b.plan) }) })
		cutOff := context.AfterFunc(b.publishing, func() { r.tell(func(now time.Time) { r.scheduler.CutOff(b.plan, now) }) })
		b.settleAll()
		halt()
		cutOff()
	}
	// If an outcome could not be stored, Close would record a tried message as untried. So the lease
	// is left to expire.
	if b.err == nil {
		r.report.trouble(b.life.settling, "could not close a claim", tellStore(b.life.settling, b.batch.Close))
	}
	b.stopPublishing()
	r.config.Group.endIsolation(b)
	r.tell(func(now time.Time) { r.scheduler.Closed(b.plan, now) })
}

func (b *activeBatch) notify() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *activeBatch) settleAll() {
	renewals := time.NewTicker(min(time.Second, b.relay.config.Lease/6))
	defer renewals.Stop()
	var lingering <-chan time.Time
	for ended := false; !ended; {
		due := false
		select {
		case <-b.changed:
			if lingering == nil {
				lingering = time.After(linger)
			}
		case <-lingering:
			due, lingering = true, nil
		case <-renewals.C:
			b.renew()
		}
		var outcomes []*schedule.Message
		b.relay.mu.Lock()
		if ended = b.plan.Ended(); ended || due {
			outcomes = b.plan.TakeOutcomes()
		}
		b.relay.mu.Unlock()
		if len(outcomes) > 0 {
			b.settle(outcomes)
		}
	}
}

// settle stores outcomes, frees their budget and reports them.
func (b *activeBatch) settle(outcomes []*schedule.Message) {
	var (
		r        = b.relay
		msgs     = make([]*trackedMessage, len(outcomes))
		acks     = make([]ClaimedMessage, 0, len(outcomes))
		failures []Failure
		releases []ClaimedMessage
	)
	for i, state := range outcomes {
		m := tracked(state)
		msgs[i] = m
		if state.Result.Class == schedule.Refused && state.Crashes >= r.config.SuspectGap {
			r.report.suspect(b.life.settling, m)
		}
		switch m.failure = r.config.failure(m); {
		case m.failure != nil:
			state.Delay, failures = m.failure.Delay, append(failures, *m.failure)
		case state.Result.Class == schedule.Published:
			acks = append(acks, m.ClaimedMessage)
		default:
			releases = append(releases, m.ClaimedMessage)
		}
	}
	ackedByClaim := len(acks) == b.size && b.deferAck()
	acked := len(acks) > 0 && b.persist(func(ctx context.Context) error { return b.batch.Ack(ctx, acks...) })
	failed := len(failures) > 0 && b.persist(func(ctx context.Context) error { return b.batch.Fail(ctx, failures...) })
	if len(releases) > 0 {
		b.persist(func(ctx context.Context) error { return b.batch.Release(ctx, releases...) })
	}
	for _, m := range msgs {
		m.stored = m.failure == nil && acked || m.failure != nil && failed
		if b.onSettled != nil {
			b.onSettled(m)
		}
	}
	r.idlePause.end()
	r.tell(func(now time.Time) {
		b.plan.AckedByClaim = ackedByClaim
		r.scheduler.Settled(b.plan, outcomes, now)
	})
	r.report.outcomes(b.life.settling, msgs, b.lost)
}

// persist repeats one settle until it is stored, and reports whether it was.
func (b *activeBatch) persist(settle func(context.Context) error) bool {
	r := b.relay
	for failures := 0; !b.lost && b.err == nil; failures++ {
		err := r.callUntilOverdue(b.life.settling, &b.settles, settle)
		switch {
		case err == nil:
			return true
		case errors.Is(err, ErrClaimLost) && (failures > 0 || b.ackDeferred) && time.Since(b.leasedAt) < r.config.Lease:
			// The lease has not expired, so nobody has freed the claim. Either the next claim stored
			// these outcomes, or an earlier try did and its reply was lost.
			return true
		case errors.Is(err, ErrClaimLost):
			b.lose()
			return false
		}
		r.tell(func(now time.Time) { b.plan.SettleFailed(err, now) })
		r.report.trouble(context.WithoutCancel(b.life.settling), "could not store outcomes", err)
		if !b.life.retryForever && failures+1 >= maxSettleTries || !sleep.For(b.life.settling, schedule.RetryPause(failures)) {
			b.err = err
			b.stopPublishing()
			return false
		}
		// If the claim is gone, the next try will say so.
		_ = b.extendIfDue()
	}
	return false
}

func (b *activeBatch) renew() {
	if b.lost || b.err != nil {
		return
	}
	if err := b.extendIfDue(); errors.Is(err, ErrClaimLost) {
		b.lose()
	} else {
		b.relay.report.trouble(b.life.settling, "could not renew a lease", err)
	}
}

func (b *activeBatch) extendIfDue() error {
	asked := time.Now()
	if asked.Sub(b.leasedAt) < b.relay.config.Lease/3 {
		return nil
	}
	if err := b.relay.callUntilOverdue(b.life.settling, &b.renewals, b.batch.Extend); err != nil {
		return err
	}
	b.leasedAt = asked
	b.relay.tell(func(time.Time) { b.plan.Renewed(asked) })
	return nil
}

func (b *activeBatch) lose() {
	b.lost = true
	b.stopPublishing()
}
