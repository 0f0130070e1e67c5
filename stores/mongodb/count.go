package mongodb

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Count implements [evtoutbox.Counter]. It reads the whole collection.
func (s *Store) Count(ctx context.Context) (evtoutbox.Counts, error) {
	createdAt := doc("$convert", join(doc("input", "$seq"), doc("to", "date"), doc("onError", nil)))
	pipeline := []bson.D{
		doc("$group", join(
			doc("_id", publicStatus()),
			doc("count", doc("$sum", 1)),
			doc("oldest", doc("$min", op("$max", createdAt, "$deliver_after"))),
		)),
		set(doc("now", "$$NOW")),
	}
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
	err := s.messages.each(withoutSession(ctx), idIndex, pipeline, func(group bson.Raw) {
		status, oldest := evtoutbox.Status(text(group.Lookup("_id"))), date(group.Lookup("oldest"))
		counts.ByStatus[status] = count(group.Lookup("count"))
		undelivered := status == evtoutbox.StatusPending || status == evtoutbox.StatusProcessing || status == evtoutbox.StatusRetrying
		if undelivered && !oldest.IsZero() {
			counts.OldestUndelivered = max(counts.OldestUndelivered, date(group.Lookup("now")).Sub(oldest))
		}
	})
	if err != nil {
		return evtoutbox.Counts{}, fmt.Errorf("count messages: %w", s.explain(err))
	}
	return counts, nil
}
