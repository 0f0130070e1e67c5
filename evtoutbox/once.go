package evtoutbox

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// Outcomes counts the outcomes that one round stored.
type Outcomes struct {
	Published int
	Failed    int // These will be retried.
	Abandoned int

	// Copied counts the messages that were given to their subscriptions. The other
	// fields count each copy.
	Copied int
}

func (s *Outcomes) add(m *trackedMessage) {
	switch m.status() {
	case StatusPublished:
		s.Published++
	case StatusRetrying:
		s.Failed++
	case StatusAbandoned:
		s.Abandoned++
	default:
	}
}

// PublishOnce does one round of what [Relay.Run] does, for a cron job or a test. It frees
// expired claims, delivers one batch, tries one suspect alone, and purges some expired
// messages. With subscriptions, it copies one batch and then delivers one batch of each. To
// deliver all that is ready, call it until the outcomes are all zero.
//
// A failed publish is an outcome, not an error. An error comes from the store or the
// context, and the counts are valid even then. When the context ends, PublishOnce stops as
// gracefully as Run.
func (r *Relay) PublishOnce(ctx context.Context) (Outcomes, error) {
	var mu sync.Mutex
	var sum Outcomes
	err := r.inTurn(func(e *engine) error {
		did, err := e.publishOnce(ctx)
		if e.copier != nil {
			did.Copied, did.Published = did.Published, 0
		}
		mu.Lock()
		defer mu.Unlock()
		sum = Outcomes{sum.Published + did.Published, sum.Failed + did.Failed, sum.Abandoned + did.Abandoned, sum.Copied + did.Copied}
		return err
	})
	return sum, err
}

func (r *engine) publishOnce(ctx context.Context) (Outcomes, error) {
	life, end := newLifetime(ctx, r.config.ShutdownTimeout, settleGrace)
	defer end()
	if err := r.checkStore(ctx); err != nil {
		return Outcomes{}, err
	}
	r.idlePause.end()
	if err := tellStore(ctx, r.recoverStuck); err != nil {
		return Outcomes{}, err
	}

	var sum Outcomes
	b, err := r.round(life, schedule.Round, nil, sum.add)
	if b != nil && b.plan.TooManySuspects {
		_, err = r.round(life, schedule.Round, nil, sum.add) // This one is sized for suspects.
	}
	if err == nil {
		if b, err = r.round(life, schedule.Peek, nil, nil); b != nil && b.size > 0 {
			_, err = r.round(life, schedule.Alone, nil, sum.add)
		}
	}
	if err = cmp.Or(err, ctx.Err()); err == nil {
		_, err = r.purge(ctx)
	}
	if err != nil {
		return sum, fmt.Errorf("publish once: %w", err)
	}
	return sum, nil
}

// round makes one claim and settles it, in the caller's goroutine. It returns a nil batch after an
// error, or if the scheduler allows no claim now.
func (r *engine) round(life lifetime, kind schedule.Kind, ids []string, onSettled func(*trackedMessage)) (b *activeBatch, _ error) {
	if life.claiming.Err() == nil {
		r.tell(func(now time.Time) {
			if plan := r.scheduler.Begin(kind, now); plan != nil {
				b = r.newBatch(life, plan)
			}
		})
	}
	if b == nil {
		return nil, nil
	}
	b.onSettled = onSettled
	if err := b.claim(ids); err != nil {
		return nil, err
	}
	if b.finish(); b.err != nil {
		return nil, b.err
	}
	return b, nil
}
