package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// claim is the store's side of a batch, and its messages' Handle. It changes only the
// entries that carry its token, so a freed claim changes nothing.
type claim struct {
	store     *table
	token     string
	lease     time.Duration
	taken     []*entry
	expiresAt time.Time // The store's mutex guards it.

	// beforeAck, unless nil, is given what an Ack is about to publish, and may refuse.
	beforeAck func(entries []*entry, now time.Time) error
}

// owned returns nil unless the claim still owns the message.
func (c *claim) owned(id string) *entry {
	if e := c.store.entries[id]; e != nil && e.Owner == c.token {
		return e
	}
	return nil
}

func (c *claim) Settle(ctx context.Context, s storekit.Settlement) error {
	return c.whileOpen(ctx, func(now time.Time) error {
		if s.Outcome == storekit.Published && c.beforeAck != nil {
			var owned []*entry
			for _, msg := range s.Messages {
				if e := c.owned(msg.ID); e != nil {
					owned = append(owned, e)
				}
			}
			if err := c.beforeAck(owned, now); err != nil {
				return err
			}
		}
		for i, msg := range s.Messages {
			if e := c.owned(msg.ID); e != nil { // Otherwise a handler has settled it, or it was erased.
				c.store.settle(e, s, i, now)
			}
		}
		if s.EndsClaim {
			delete(c.store.claims, c)
		}
		return nil
	})
}

func (c *claim) Extend(ctx context.Context) error {
	return c.whileOpen(ctx, func(now time.Time) error {
		c.expiresAt = now.Add(c.lease)
		return nil
	})
}

func (c *claim) whileOpen(ctx context.Context, change func(now time.Time) error) error {
	if err := c.store.lock(ctx); err != nil {
		return err
	}
	defer c.store.mu.Unlock()
	if !c.store.claims[c] {
		return evtoutbox.ErrClaimLost
	}
	return change(time.Now())
}

func (s *table) settle(e *entry, settlement storekit.Settlement, i int, now time.Time) {
	if e.Settle(settlement, i, now, s.retention); settlement.Outcome == storekit.Published && s.retention == 0 {
		s.remove(e, now)
	} else {
		s.reindex(e, now)
	}
}
