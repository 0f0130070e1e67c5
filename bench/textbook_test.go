package bench

import (
	"context"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	textbookBatch = 500
	// peerPoll is how long every other contender rests when it finds nothing.
	peerPoll = 20 * time.Millisecond
)

// textbook is the loop that a team would write by hand, on a bare table. It keeps
// no order and no counters.
type textbook struct {
	insert  func(t testing.TB, size backlog)
	enqueue func(ctx context.Context, msg evtoutbox.Message, committing func()) error
	count   func(t testing.TB) int
	// step takes a batch, publishes it, deletes it, and returns its size.
	step func(ctx context.Context, publish func([]plainMessage) error) (int, error)
}

func (q *textbook) fill(t testing.TB, size backlog) { q.insert(t, size) }

func (q *textbook) produce(ctx context.Context, msg evtoutbox.Message, committing func()) error {
	return q.enqueue(ctx, msg, committing)
}

func (q *textbook) deliver(ctx context.Context, to *stream, w watcher) error {
	for ctx.Err() == nil {
		n, err := q.step(ctx, func(msgs []plainMessage) error { return to.publish(ctx, w, msgs...) })
		if err != nil {
			return err
		}
		if w.finish(n); n == 0 {
			time.Sleep(peerPoll)
		}
	}
	return nil
}
