package evtoutbox

import (
	"context"
	"errors"
	"time"
)

// claimYield says how much a claim found, and so how soon another is worth making.
type claimYield int

const (
	emptyClaim claimYield = iota
	shortClaim
	fullClaim
)

// claimAll makes the planned claims. It starts publishing each batch, and hands
// it to launch, which must see that it is finished.
func (r *Relay) claimAll(life lifetime, plans []claimPlan, launch func(*flight)) (claimYield, error) {
	best := emptyClaim
	for _, plan := range plans {
		if life.claiming.Err() != nil || !r.room.enter() {
			break
		}
		f, err := r.claim(life, plan.request)
		if err != nil {
			r.room.leave()
			return best, err
		}
		yield := f.yield(plan.request)
		best = max(best, yield)
		if plan.turnOf != nil && yield != fullClaim {
			r.room.caughtUp(plan.turnOf)
		}
		f.whenFinished = r.room.leave
		f.start()
		if yield == emptyClaim {
			f.finish()
		} else {
			launch(f)
		}
	}
	return best, nil
}

// claim returns a flight that has not started.
func (r *Relay) claim(life lifetime, req ClaimRequest) (*flight, error) {
	req.Lease = r.config.Lease
	req.SuspectGap = r.config.SuspectGap
	req.SkipTopics = append(req.SkipTopics, r.breakers.skippedTopics(time.Now())...)

	// The lease is reckoned from before the request, so it runs out here first.
	leasedAt := time.Now()
	// A stop does not cut a claim short: it might commit with nobody to give it back.
	batch, err := callStore(life.settling, func(ctx context.Context) (Batch, error) { return r.store.Claim(ctx, req) })
	if errors.Is(err, ErrClientUnusable) {
		life.abort(err)
	}
	if err != nil {
		return nil, err
	}
	r.claims.note(leasedAt)
	return newFlight(r, life, batch, leasedAt), nil
}

func (f *flight) yield(req ClaimRequest) claimYield {
	bytes := 0
	for _, p := range f.unstarted {
		bytes += p.size
	}
	switch {
	case len(f.unstarted) == 0:
		return emptyClaim
	case len(f.unstarted) >= req.Limit || bytes >= req.MaxBytes/2:
		return fullClaim
	}
	return shortClaim
}

// keyShortage remembers how much the relay held when a claim last found nothing.
// A backlog whose keys are all in flight makes an empty claim as costly as a full
// one, so at that level the next claim waits briefly for a settle or a wake-up.
type keyShortage struct {
	held  int
	until time.Time
}

func (k *keyShortage) note(held int, yield claimYield, now time.Time) {
	switch {
	case yield == emptyClaim && held > 0:
		*k = keyShortage{held: held, until: now.Add(time.Second)}
	case yield != emptyClaim && held >= k.held:
		*k = keyShortage{}
	}
}

func (k *keyShortage) likely(held int, now time.Time) bool {
	return held >= k.held && now.Before(k.until)
}
