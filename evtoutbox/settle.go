package evtoutbox

import (
	"context"
	"errors"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// settlement is the part of a flight that only its settling goroutine touches.
type settlement struct {
	// cutOffAt is when the flight's publishes were first seen to be cancelled.
	cutOffAt time.Time
	lost     bool

	settles, renewals patience
	// err is why the flight gave up on the store.
	err error
}

const (
	// linger is how long an outcome waits for others to share its round trip.
	linger = 10 * time.Millisecond
	// patrolInterval is how often a flight sees to its lease and its slow runs.
	patrolInterval = 250 * time.Millisecond
	// impatientTries is how often PublishOnce and Deliver try to store an outcome.
	impatientTries = 3
)

// finish stores the outcomes as they come and keeps the lease alive, until every
// message is settled.
func (f *flight) finish() {
	if f.size > 0 {
		f.settleAll()
	}
	f.close()
}

// close ends the flight. On one that never started, it gives everything back.
func (f *flight) close() {
	// After an outcome that could not be stored, Close would pass a tried message
	// off as untried. The lease is left to run out.
	if f.err == nil {
		f.relay.report.trouble(f.life.settling, "could not close a claim", tellStore(f.life.settling, f.batch.Close))
	}
	f.stopPublishing()
	f.relay.room.remember(-f.size)
	if f.whenFinished != nil {
		f.whenFinished()
	}
}

func (f *flight) settleAll() {
	patrols := time.NewTicker(min(patrolInterval, f.relay.config.Lease/6))
	defer patrols.Stop()
	stopping := f.life.claiming.Done()
	var lingering <-chan time.Time
	for {
		due := false
		select {
		case <-f.changed:
		case <-lingering:
			due = true
		case <-patrols.C:
			f.renew()
			f.patrol()
		case <-stopping:
			stopping = nil
			f.patrol()
		}

		f.mu.Lock()
		outcomes, last := f.outcomes, len(f.runs) == 0
		if due || last {
			f.outcomes, lingering = nil, nil
		}
		f.mu.Unlock()

		switch {
		case last:
			f.settle(outcomes)
			return
		case due:
			f.settle(outcomes)
		case len(outcomes) > 0 && lingering == nil:
			lingering = time.After(linger)
		}
	}
}

// settle stores outcomes, frees their room and reports them.
func (f *flight) settle(outcomes []*parcel) {
	var (
		acks     = make([]ClaimedMessage, 0, len(outcomes))
		failures []Failure
		releases []ClaimedMessage
	)
	for _, p := range outcomes {
		switch p.fate {
		case toAck:
			acks = append(acks, p.ClaimedMessage)
		case toFail:
			failures = append(failures, *p.failure)
		case toRelease:
			releases = append(releases, p.ClaimedMessage)
		}
	}
	stored := [...]bool{
		toAck:     len(acks) > 0 && f.persist(func(ctx context.Context) error { return f.batch.Ack(ctx, acks...) }),
		toFail:    len(failures) > 0 && f.persist(func(ctx context.Context) error { return f.batch.Fail(ctx, failures...) }),
		toRelease: len(releases) > 0 && f.persist(func(ctx context.Context) error { return f.batch.Release(ctx, releases...) }),
	}
	for _, p := range outcomes {
		p.stored = stored[p.fate]
		if p.stored && p.fate == toFail && p.failure.Abandon == "" {
			f.relay.bell.ringAfter(p.failure.Delay)
		}
		if f.onSettled != nil {
			f.onSettled(p)
		}
	}
	f.relay.room.vacate(outcomes)
	f.relay.bell.ring()
	f.relay.report.outcomes(f.life.settling, outcomes, f.lost)
}

// persist repeats one settle until it is stored, and reports whether it was.
func (f *flight) persist(settle func(context.Context) error) bool {
	for failures := 0; !f.lost && f.err == nil; failures++ {
		err := f.relay.hurry(f.life.settling, &f.settles, settle)
		switch {
		case err == nil:
			return true
		case errors.Is(err, ErrClaimLost) && failures > 0 && time.Since(f.leasedAt) < f.relay.config.Lease:
			// Nobody can have freed the claim, so an earlier try was stored and only its
			// reply was lost.
			return true
		case errors.Is(err, ErrClaimLost):
			f.lose()
			return false
		}
		f.relay.report.trouble(context.WithoutCancel(f.life.settling), "could not store outcomes", err)
		if !f.life.patient && failures+1 >= impatientTries || !sleep.For(f.life.settling, retryPause(failures)) {
			f.err = err
			f.stopPublishing()
			return false
		}
		// If the claim is gone, the next try will say so.
		_ = f.extendIfDue()
		f.patrol()
	}
	return false
}

func (f *flight) renew() {
	if f.lost || f.err != nil {
		return
	}
	if err := f.extendIfDue(); errors.Is(err, ErrClaimLost) {
		f.lose()
	} else {
		f.relay.report.trouble(f.life.settling, "could not renew a lease", err)
	}
}

func (f *flight) extendIfDue() error {
	now := time.Now()
	if now.Sub(f.leasedAt) < f.relay.config.Lease/3 {
		return nil
	}
	if err := f.relay.hurry(f.life.settling, &f.renewals, f.batch.Extend); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.leasedAt = now
	return nil
}

func (f *flight) lose() {
	f.lost = true
	f.stopPublishing()
}
