package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Count implements [evtoutbox.Counter]. It reads the whole collection.
func (s *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
	ctx = withoutSession(ctx)
	held, err := s.readHoldings(ctx, nil)
	tickets := held.tickets()
	if err == nil {
		err = s.tally(ctx, &counts, areNotCurrent(tickets), publicStatus())
	}
	for some := range slices.Chunk(tickets, maxIDs) {
		if err == nil {
			err = s.tally(ctx, &counts, areCurrent(some), literal(evtoutbox.StatusProcessing))
		}
	}
	if err != nil {
		return evtoutbox.Counts{}, fmt.Errorf("count messages: %w", s.explain(err))
	}
	return counts, nil
}

// tally adds the messages that match to the counts.
func (s *table) tally(ctx context.Context, counts *evtoutbox.Counts, filter, status bson.D) error {
	createdAt := doc("$convert", join(doc("input", "$seq"), doc("to", "date"), doc("onError", nil)))
	pipeline := []bson.D{
		match(filter),
		doc("$group", join(
			doc("_id", status),
			doc("count", doc("$sum", 1)),
			doc("oldest", doc("$min", op("$max", createdAt, "$deliver_after"))),
		)),
		set(doc("now", "$$NOW")),
	}
	return s.messages.each(ctx, idIndex, pipeline, func(group bson.Raw) {
		status, oldest := evtoutbox.Status(text(group.Lookup("_id"))), date(group.Lookup("oldest"))
		counts.ByStatus[status] += count(group.Lookup("count"))
		undelivered := status == evtoutbox.StatusPending || status == evtoutbox.StatusProcessing || status == evtoutbox.StatusRetrying
		if undelivered && !oldest.IsZero() {
			counts.OldestUndelivered = max(counts.OldestUndelivered, date(group.Lookup("now")).Sub(oldest))
		}
	})
}
