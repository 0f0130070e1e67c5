package mysql

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// claim is a row in the table of claims, and the messages that carry its token. It is their Handle.
type claim struct {
	table *table
	slot  int64
	token int64
	lease time.Duration
	began time.Time
	ids   []string

	lowestSeq int64

	bookmark bookmark

	// copies says that an ack gives the messages to these subscriptions.
	copies        bool
	subscriptions []evtoutbox.Subscription
}

func (c *claim) whereSQL() string {
	return fmt.Sprintf(" WHERE slot = %d AND token = %d", c.slot, c.token)
}

// fence locks the claim's row, and fails if it has been freed. Only another relay can hold that lock.
func (c *claim) fence(s *session) {
	if !s.scan("SELECT freed FROM "+s.claims+" FORCE INDEX (PRIMARY)"+c.whereSQL()+" AND freed = 0 FOR UPDATE", new(bool)) {
		s.fail(evtoutbox.ErrClaimLost)
	}
}

func (c *claim) owns(v version) bool { return v.claim == c.token }

func (c *claim) Extend(ctx context.Context) error {
	return c.table.use(ctx, "renew the lease", func(s *session) {
		s.transact(func() {
			c.fence(s)
			s.exec("UPDATE " + s.claims + " SET lease_until = " + fromNow(c.lease) + c.whereSQL())
		})
	})
}

func (c *claim) Settle(ctx context.Context, settlement storekit.Settlement) error {
	t, places, keys := c.table, make(map[string]int, len(settlement.Messages)), settlement.FreedKeys()
	for i, msg := range settlement.Messages {
		if places[msg.ID] = i; t.kind == storekit.KindInbox && settlement.Outcome != storekit.Published {
			keys = append(keys, msg.Key) // A handler may have marked it all the same.
		}
	}
	var queues []queueOf
	if settlement.Outcome == storekit.Published {
		queues = t.queuesFor(c.subscriptions, settlement.Messages)
	}
	ended := false
	_, err := inSteps(ctx, t, "store outcomes", each(settlement.Messages, storekit.MessageID), &keys, always, func(s *session, ids []string) (none []struct{}, rest []string) {
		c.fence(s)
		s.holdSubscriptions(queues)
		got, rest := s.lockInOrder(ids, c.owns)
		switch {
		case settlement.Outcome == storekit.Released:
			s.update(got, "claim = 0, started = started - 1")
		case settlement.Outcome == storekit.Failed:
			rows := s.fetch(noPayload, got, "")
			for i := range rows {
				rows[i].Settle(settlement, places[rows[i].ID], rows[i].now, 0)
			}
			s.save(rows)
		case t.retention > 0:
			s.copyTo(queues, got)
			s.update(got, t.publishSQL())
		default:
			s.copyTo(queues, got)
			s.remove(got)
		}
		if ended = settlement.EndsClaim && len(rest) == 0 && !c.ownsOthers(s, places); ended {
			s.exec("DELETE FROM " + s.claims + c.whereSQL())
		}
		if settlement.Outcome == storekit.Released { // The claim may have moved parked messages to the ready lane.
			s.lowerFloor(c.lowestSeq)
		}
		return nil, rest
	})
	for _, queue := range queues {
		expectCommit(t.db, queue.rows, true)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if ended && err == nil {
		t.freeSlots = append(t.freeSlots, c.slot)
	}
	if settlement.EndsClaim && t.latest == c || settlement.Outcome == storekit.Released {
		t.latest = nil
	}
	return err
}

// ownsOthers reports whether a failover has undone any of the claim's earlier outcomes. The claim's row must
// then stay, since only the end of its lease can free them.
func (c *claim) ownsOthers(s *session, settled map[string]int) bool {
	others := slices.DeleteFunc(slices.Clone(c.ids), func(id string) bool { _, is := settled[id]; return is })
	return len(forIDs(others, func(where string) []string {
		return column[string](s, fmt.Sprintf("SELECT id FROM %s WHERE %s AND claim = %d LIMIT 1", s.by("PRIMARY"), where, c.token))
	})) > 0
}

func (t *table) publishSQL() string {
	return "claim = 0, finished = finished + 1, published_at = " + nowSQL + ", expires_at = " + fromNow(t.retention)
}
