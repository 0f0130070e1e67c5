package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// ClaimToCopy implements [evtoutbox.SubscriptionStore].
func (st *Store) ClaimToCopy(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	c := &claim{copies: true}
	batch, err := st.claim(ctx, req, c)
	return batch, slices.Clone(c.subscriptions), err
}

// queueOf is a subscription's queue, and the IDs that an ack has for it.
type queueOf struct {
	names

	subscription string
	wants        map[string]bool
}

func (n names) queuesFor(subscriptions []evtoutbox.Subscription, msgs []evtoutbox.ClaimedMessage) (queues []queueOf) {
	for _, sub := range subscriptions {
		wants := map[string]bool{}
		for _, msg := range msgs {
			if sub.Matches(msg.Topic) {
				wants[msg.ID] = true
			}
		}
		if queue, _ := n.queue(sub.Name); len(wants) > 0 {
			queues = append(queues, queueOf{queue, sub.Name, wants})
		}
	}
	return queues
}

// holdSubscriptions locks the subscriptions against removal. It may wait, so call it before locking any message.
func (s *session) holdSubscriptions(queues []queueOf) {
	for _, queue := range queues {
		if !s.scan("SELECT value FROM "+s.subscriptionRow(queue.subscription)+" LOCK IN SHARE MODE", new(string)) {
			s.fail(fmt.Errorf("the subscription %q has been removed since the claim", queue.subscription))
		}
	}
}

// copyTo gives locked messages to the queues that want them, in order.
func (s *session) copyTo(queues []queueOf, ids []string) {
	for _, queue := range queues {
		for some := range slices.Chunk(slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !queue.wants[id] }), listSize/2) {
			id, taken := "id", column[string](s, "SELECT id FROM "+queue.by("PRIMARY")+" WHERE id IN ("+list(some)+")")
			renamed := slices.DeleteFunc(slices.Clone(some), func(id string) bool { return !slices.Contains(taken, id) && !evtoutbox.IsCopyID(id) })
			if len(renamed) > 0 {
				id = "CASE id" + strings.Join(each(renamed, func(id string) string {
					return " WHEN " + literal(id) + " THEN " + literal(evtoutbox.NewCopyID(id))
				}), "") + " ELSE id END"
			}
			rest := strings.TrimPrefix(messageColumns, "id") + ", created_at, replays"
			s.exec(fmt.Sprintf("INSERT INTO %s (id%s) SELECT %s%[2]s FROM %[4]s WHERE id IN (%[5]s) ORDER BY FIELD(id, %[5]s)", queue.rows, rest, id, s.by("PRIMARY"), list(some)))
		}
	}
}
