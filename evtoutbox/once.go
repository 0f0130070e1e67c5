package evtoutbox

import (
	"cmp"
	"context"
	"fmt"
)

// Outcomes counts what became of the messages in one round, as it was stored.
type Outcomes struct {
	Published int
	Failed    int // These will be retried.
	Abandoned int
}

func (s *Outcomes) add(p *parcel) {
	switch {
	case !p.stored || p.fate == toRelease:
	case p.fate == toAck:
		s.Published++
	case p.failure.Abandon == "":
		s.Failed++
	default:
		s.Abandoned++
	}
}

// PublishOnce does one round of what [Relay.Run] does without end, for a cron job
// or a test. It frees expired claims, delivers one batch, tries one suspect, and
// purges a step of what has expired. To deliver all that is ready, call it until
// the outcomes are all zero.
//
// A failed publish is an outcome, not an error. The error is the store's or the
// context's, and the counts are good even then. When the context ends,
// PublishOnce stops as gracefully as Run.
func (r *Relay) PublishOnce(ctx context.Context) (Outcomes, error) {
	life, end := newLifetime(ctx, r.config.ShutdownTimeout, settleGrace)
	defer end()
	if err := r.checkStore(ctx); err != nil {
		return Outcomes{}, err
	}
	if err := tellStore(ctx, r.recoverStuck); err != nil {
		return Outcomes{}, err
	}

	var (
		sum       Outcomes
		settleErr error
	)
	plans, _ := r.room.plan(true)
	_, err := r.claimAll(life, plans, func(f *flight) {
		f.onSettled = sum.add
		f.finish()
		settleErr = cmp.Or(settleErr, f.err)
	})
	if err = cmp.Or(err, settleErr, ctx.Err()); err != nil {
		return sum, fmt.Errorf("publish once: %w", err)
	}

	var suspect Outcomes
	yield, err := r.peekAtSuspects(life)
	if yield != emptyClaim {
		suspect, err = r.trySuspects(life, 0)
	}
	sum.Published += suspect.Published
	sum.Failed += suspect.Failed
	sum.Abandoned += suspect.Abandoned
	if err == nil {
		_, err = r.purge(ctx)
	}
	if err != nil {
		return sum, fmt.Errorf("publish once: %w", err)
	}
	return sum, nil
}
