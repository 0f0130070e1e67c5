package receiverkit

import (
	"context"
	"slices"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Submit makes one attempt to commit a message, for a sender that waits for the answer and
// retries after an error. It does not need [Receiver.Run].
//
// Calls that arrive during one commit share the next, up to BatchSize. So a receiver uses
// one database connection, and no goroutine while it is idle. If ctx ends first, the
// message may still be stored, so do not reuse its payload or headers.
func (r *Receiver) Submit(ctx context.Context, msg evtoutbox.Message) error {
	own := &submission{msg, make(chan error, 1)}
	if wasIdle := r.submitted.add(own); wasIdle {
		go r.commitSubmitted()
	}
	select {
	case err := <-own.outcome:
		return err
	case <-ctx.Done():
		r.submitted.remove(own) // Bodies must not pile up behind a database that hangs.
		return ctx.Err()
	}
}

func (r *Receiver) commitSubmitted() {
	for {
		group := r.submitted.take(r.cfg.BatchSize)
		if len(group) == 0 {
			return
		}
		msgs := make([]evtoutbox.Message, len(group))
		for i, one := range group {
			msgs[i] = one.msg
		}
		// The commit is shared, so one caller's context must not cancel it.
		stored, err := r.inbox.write(context.Background(), msgs)
		if err != nil {
			r.cfg.Logger.Warn("cannot store in the inbox; the sender must try again", "messages", len(msgs)-stored, "error", err)
		}
		for _, one := range group[:stored] {
			one.outcome <- nil
		}
		for _, one := range group[stored:] {
			one.outcome <- err
		}
	}
}

type submission struct {
	msg     evtoutbox.Message
	outcome chan error
}

// A submitQueue is busy from an add until a take finds it empty.
type submitQueue struct {
	mu      sync.Mutex
	waiting []*submission
	busy    bool
}

func (q *submitQueue) add(s *submission) (wasIdle bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	wasIdle = !q.busy
	q.waiting, q.busy = append(q.waiting, s), true
	return wasIdle
}

func (q *submitQueue) remove(s *submission) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = slices.DeleteFunc(q.waiting, func(other *submission) bool { return other == s })
}

func (q *submitQueue) take(limit int) []*submission {
	q.mu.Lock()
	defer q.mu.Unlock()
	group := slices.Clone(q.waiting[:min(len(q.waiting), limit)])
	q.waiting, q.busy = slices.Delete(q.waiting, 0, len(group)), len(group) > 0
	return group
}
