package mongodb

import (
	"context"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

const (
	unlimited time.Duration = math.MaxInt64
	// A step under quickStep makes the next larger, and one over slowStep smaller.
	quickStep = 50 * time.Millisecond
	slowStep  = 500 * time.Millisecond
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
		} else if took > slowStep {
			size = max(size/2, 2*crowd)
		}
	}
}

// cutShort gives work half of the time that the context has left, since a budget cannot
// stop a step that the server is slow over. Running out of that is no error.
func cutShort(ctx context.Context, work func(context.Context) (finished bool, err error)) (finished bool, err error) {
	deadline, limited := ctx.Deadline()
	if !limited {
		return work(ctx)
	}
	half, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	if finished, err = work(half); mongo.IsTimeout(err) && ctx.Err() == nil {
		return false, nil
	}
	return finished, err
}
