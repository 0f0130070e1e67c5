package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// batch is one claim. It can change only the entries in owned, and freeing it
// empties that map. That is the whole fence.
type batch struct {
	store    *Store
	lease    time.Duration
	messages []evtoutbox.ClaimedMessage

	// The store's mutex guards these.
	expiresAt time.Time
	owned     map[string]*entry
}

func (b *batch) Messages() []evtoutbox.ClaimedMessage {
	return b.messages
}

func (b *batch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	s := b.store
	return b.settle(ctx, len(msgs), func(i int, now time.Time) bool {
		e := b.owned[msgs[i].ID]
		if e == nil {
			return false
		}
		e.attempts.Finished++
		e.publishedAt = now
		s.leaveLine(e, now)
		if s.config.Retention > 0 {
			s.retained = append(s.retained, e)
		} else {
			delete(s.entries, e.ID)
		}
		b.disown(e, now)
		return true
	})
}

func (b *batch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	return b.settle(ctx, len(failures), func(i int, now time.Time) bool {
		failure := failures[i]
		e := b.owned[failure.Message.ID]
		if e == nil {
			return false
		}
		e.attempts.Finished++
		if failure.Counted {
			e.attempts.Failed++
		}
		e.hasFailed = true
		e.lastError = evtoutbox.CleanErrorText(failure.Error)
		e.dueAt = now.Add(failure.Delay)
		e.abandoned = failure.Abandon
		if failure.Abandon != "" && failure.FreeKey {
			b.store.leaveLine(e, now)
		}
		b.disown(e, now)
		return true
	})
}

func (b *batch) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.settle(ctx, len(msgs), func(i int, now time.Time) bool {
		if e := b.owned[msgs[i].ID]; e != nil {
			b.release(e, now)
		}
		return true // What is no longer ours has already been given back.
	})
}

func (b *batch) Extend(ctx context.Context) error {
	if err := b.store.lock(ctx); err != nil {
		return err
	}
	defer b.store.mu.Unlock()
	if len(b.owned) == 0 {
		return evtoutbox.ErrClaimLost
	}
	b.expiresAt = time.Now().Add(b.lease)
	return nil
}

func (b *batch) Close(ctx context.Context) error {
	return b.Release(ctx, b.messages...)
}

// settle calls change for each of n messages, all in one atomic step. Change
// returns false for a message that the batch has lost.
func (b *batch) settle(ctx context.Context, n int, change func(i int, now time.Time) bool) error {
	if n == 0 {
		return nil
	}
	err := b.store.lock(ctx)
	if err != nil {
		return err
	}
	defer b.store.mu.Unlock()
	now := time.Now()
	for i := range n {
		if !change(i, now) {
			err = evtoutbox.ErrClaimLost
		}
	}
	return err
}

func (b *batch) take(e *entry, now time.Time) {
	e.owner = b
	e.attempts.Started++
	b.owned[e.ID] = e
	b.messages = append(b.messages, evtoutbox.ClaimedMessage{Message: clone(e.Message), CreatedAt: e.createdAt, Attempts: e.attempts})
	b.store.reindex(e, now)
}

func (b *batch) release(e *entry, now time.Time) {
	e.attempts.Started--
	b.disown(e, now)
}

func (b *batch) disown(e *entry, now time.Time) {
	e.owner = nil
	delete(b.owned, e.ID)
	if len(b.owned) == 0 {
		delete(b.store.claims, b)
	}
	b.store.reindex(e, now)
}
