package mongodb

import (
	"context"
	"math"
	"time"
)

const (
	unlimited time.Duration = math.MaxInt64
	// quickStep is the duration under which the next step is made larger.
	quickStep = 50 * time.Millisecond
)

// budget is the time for work that grows with a backlog, and can be left unfinished.
type budget struct {
	began  time.Time
	length time.Duration
}

// newBudget takes at most a third of the time that the context has left.
func newBudget(ctx context.Context, most time.Duration) budget {
	if deadline, limited := ctx.Deadline(); limited {
		most = min(most, time.Until(deadline)/3)
	}
	return budget{time.Now(), most}
}

func (b budget) used() time.Duration { return time.Since(b.began) }
func (b budget) left() time.Duration { return b.length - b.used() }

// inSteps calls step until it has no more to do, or another would not fit the budget.
// It always takes the first. Steps start small and grow while they are quick, so that
// none is long on a slow server.
func (b budget) inSteps(size, most int, step func(size int) (more bool, err error)) (finished bool, err error) {
	for {
		began := time.Now()
		if more, err := step(size); err != nil || !more {
			return err == nil, err
		}
		took := time.Since(began)
		if took > b.left() {
			return false, nil
		}
		if took < quickStep {
			size = min(2*size, most)
		}
	}
}
