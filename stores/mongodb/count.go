package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Count implements [evtoutbox.Counter]. It reads the whole collection.
func (s *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	return storekit.CountAll(ctx, s)
}

var groupValues = map[evtoutbox.Grouping]any{
	"":                     "",
	evtoutbox.GroupByTopic: "$topic",
	evtoutbox.GroupByKey:   "$ordering_key",
	evtoutbox.GroupByError: "$last_error",
}

// Summarize implements [evtoutbox.AdminStore]. With Estimate and over 100,000 messages, a status that
// has over 25,000 is estimated from 4,000 random messages, so its figures vary a little from call to call.
// Abandoned messages are all read, so the cost grows with their number.
func (s *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	if _, known := groupValues[req.By]; !known {
		return nil, fmt.Errorf("%w: cannot group by %.64q", evtoutbox.ErrInvalidRequest, req.By)
	}
	return call(ctx, s, "count messages", func(ctx context.Context) ([]evtoutbox.Group, error) {
		groups, err := s.summarize(ctx, req, true)
		if hasCode(err, codeNoPlan) { // The server has notablescan on.
			groups, err = s.summarize(ctx, req, false)
		}
		return storekit.Narrowed(req, groups), err
	})
}

func (s *table) summarize(ctx context.Context, req evtoutbox.SummarizeRequest, mayScan bool) ([]evtoutbox.Group, error) {
	sel, err := s.selectBy(ctx, req.Filter)
	if err != nil {
		return nil, err
	}
	sources, err := s.planSources(ctx, sel, req.Estimate, mayScan)
	if err != nil {
		return nil, err
	}
	pipeline := []bson.D{match(doc("_id", noID))}
	for _, from := range sources {
		pipeline = append(pipeline, unionWith(s.messages, from.tally(groupValues[req.By], sel.createdField())...))
	}
	pipeline = append(pipeline,
		group("$_id", doc("count", doc("$sum", "$count")), doc("since", doc("$min", "$since"))),
		set(doc("count", op("$max", op("$round", "$count"), 1))),
		group("$_id.value", doc("total", doc("$sum", "$count")), doc("statuses", doc("$push", "$$ROOT"))),
		sortBy(join(doc("total", -1), doc("_id", 1))), limit(max(req.Limit, 1)), set(doc("now", "$$NOW")),
	)
	estimated := slices.ContainsFunc(sources, func(from countSource) bool { return from.weight != 1 })
	found, err := s.messages.find(ctx, idIndex, pipeline...)
	return column(found, func(each bson.Raw) evtoutbox.Group { return decodeGroup(each, estimated) }), err
}

func decodeGroup(found bson.Raw, estimated bool) evtoutbox.Group {
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}, Estimated: estimated}
	for _, tally := range documents(found.Lookup("statuses")) {
		status, since := evtoutbox.Status(text(tally.Lookup("_id", "status"))), date(tally.Lookup("since"))
		counts.ByStatus[status] = count(tally.Lookup("count"))
		if isUndelivered(status) && !since.IsZero() {
			counts.OldestUndelivered = max(counts.OldestUndelivered, date(found.Lookup("now")).Sub(since))
		}
	}
	return evtoutbox.Group{Value: text(found.Lookup("_id")), Counts: counts}
}

func isUndelivered(status evtoutbox.Status) bool {
	return status == evtoutbox.StatusPending || status == evtoutbox.StatusProcessing || status == evtoutbox.StatusRetrying
}

// countSource is a pipeline of messages, each of which stands for weight of them.
type countSource struct {
	pipeline []bson.D
	status   evtoutbox.Status // As in a part.
	weight   float64
}

func (from countSource) tally(value any, createdField string) []bson.D {
	status := literal(from.status)
	if from.status == "" {
		status = publicStatus()
	}
	if from.status != "" && !isUndelivered(from.status) {
		// These need no age, and grouping by a bare field is much quicker.
		id := join(doc("value", op("$ifNull", "$_id", "")), doc("status", status))
		return append(from.pipeline, group(value, doc("count", doc("$sum", from.weight))), doc("$replaceWith", join(doc("_id", id), doc("count", "$count"))))
	}
	createdAt := doc("$convert", join(doc("input", "$"+createdField), doc("to", "date"), doc("onError", nil)))
	return append(from.pipeline, group(
		join(doc("value", op("$ifNull", value, "")), doc("status", status)),
		doc("count", doc("$sum", from.weight)), doc("since", doc("$min", op("$max", createdAt, "$deliver_after"))),
	))
}

// sampling is the sizes that steer an estimate.
type sampling struct {
	// exactUpTo is the size of collection up to which the contract allows no estimate.
	exactUpTo int64
	// size is the sample's. It is under a twentieth of that, or the server would sort them all.
	size int64
	// smallPart is the size of part that is counted even in a large collection, so
	// that a few stuck messages show beside a million retained.
	smallPart int64
	// front is how many of a large part's oldest are read beside the sample.
	front int64
}

var defaultSampling = sampling{exactUpTo: 100_000, size: 4000, smallPart: 25_000, front: 1000}

func (s *table) planSources(ctx context.Context, sel selection, estimate, mayScan bool) (sources []countSource, err error) {
	var total int64
	if estimate && !sel.isNarrow() {
		if total, err = s.messages.EstimatedDocumentCount(ctx); err != nil {
			return nil, err
		}
	}
	parts, isLarge := sel.parts(), total > s.sampling.exactUpTo
	if sel.isNarrow() || mayScan && !isLarge && len(sel.Statuses) == 0 {
		parts = []part{sel.whole()} // One scan is quicker, and meets each message once.
	}
	var large []bson.D
	for _, p := range append(sel.inFlight(), parts...) {
		var size int64
		if isLarge && p.status != evtoutbox.StatusAbandoned && p.status != evtoutbox.StatusProcessing {
			covering := listedIndex.Name
			if p.index == lineIndex.Name {
				covering = p.index
			}
			if size, err = s.messages.CountDocuments(ctx, p.condition, options.Count().SetHint(covering).SetLimit(s.sampling.smallPart+1)); err != nil {
				return nil, err
			}
		}
		if size <= s.sampling.smallPart {
			sources = append(sources, countSource{[]bson.D{sel.within(p)}, p.status, 1})
			continue
		}
		large = append(large, p.condition)
		if isUndelivered(p.status) { // A sample would miss the one message that has been stuck for a day.
			sources = append(sources, countSource{[]bson.D{match(p.condition), sortBy(p.order), limit(int(s.sampling.front)), sel.within(p)}, p.status, 0})
		}
	}
	if len(large) > 0 {
		sample := []bson.D{doc("$sample", doc("size", s.sampling.size)), sel.where(doc("$or", large), sel.whole().condition)}
		sources = append(sources, countSource{sample, "", float64(total) / float64(s.sampling.size)})
	}
	return sources, nil
}
