package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// batch is one claim. It can change only the entries in owned, and freeing it
// empties that map. That is the whole fence.
type batch struct {
	store    *table
	lease    time.Duration
	messages []evtoutbox.ClaimedMessage

	// The store's mutex guards these.
	expiresAt time.Time
	owned     map[string]*entry
	handled   map[string]bool // Marked by an inbox's handler, and not yet settled.
}

func (b *batch) Messages() []evtoutbox.ClaimedMessage {
	return b.messages
}

func (b *batch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.settle(ctx, len(msgs), func(i int, now time.Time) bool {
		e := b.owned[msgs[i].ID]
		if e == nil {
			return b.settleHandled(msgs[i].ID)
		}
		b.publish(e, now)
		return true
	})
}

func (b *batch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	return b.settle(ctx, len(failures), func(i int, now time.Time) bool {
		failure := failures[i]
		e := b.owned[failure.Message.ID]
		if e == nil {
			return b.settleHandled(failure.Message.ID)
		}
		e.attempts.Finished++
		if failure.ClearsSuspicion {
			e.cleared = e.attempts.Gap()
		}
		if failure.Counted {
			e.attempts.Failed++
		}
		e.hasFailed = true
		e.lastError = evtoutbox.CleanErrorText(failure.Error)
		e.dueAt = now.Add(failure.Delay)
		e.abandoned = failure.Abandon
		if failure.Abandon != "" && failure.FreesKey {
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
		b.settleHandled(msgs[i].ID)
		return true // What is no longer ours has already been given back.
	})
}

func (b *batch) Extend(ctx context.Context) error {
	if err := b.store.lock(ctx); err != nil {
		return err
	}
	defer b.store.mu.Unlock()
	if b.settled() {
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
	b.messages = append(b.messages, evtoutbox.ClaimedMessage{
		Message: clone(e.Message), CreatedAt: e.createdAt, Attempts: e.attempts, Cleared: e.cleared, Replays: e.replays, Handle: b,
	})
	b.store.reindex(e, now)
}

func (b *batch) publish(e *entry, now time.Time) {
	e.attempts.Finished++
	e.publishedAt = now
	b.store.leaveLine(e, now)
	if b.store.retention == 0 {
		b.store.remove(e, now)
	}
	b.disown(e, now)
}

// settleHandled reports whether a handler has marked the message under this
// claim. Its outcome is then stored already, whatever the relay has heard.
func (b *batch) settleHandled(id string) bool {
	if !b.handled[id] {
		return false
	}
	delete(b.handled, id)
	if b.settled() {
		delete(b.store.claims, b)
	}
	return true
}

func (b *batch) settled() bool {
	return len(b.owned) == 0 && len(b.handled) == 0
}

func (b *batch) release(e *entry, now time.Time) {
	e.attempts.Started--
	b.disown(e, now)
}

func (b *batch) disown(e *entry, now time.Time) {
	e.owner = nil
	delete(b.owned, e.ID)
	if b.settled() {
		delete(b.store.claims, b)
	}
	b.store.reindex(e, now)
}
