package dashboard

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

// These bound the work of one snapshot.
const (
	maxErrorGroups = 50
	maxExamples    = 3
)

// snapshot is one reading of the store, which all viewers share and none changes.
type snapshot struct {
	sample.Census
	inspect.BlockedKeys

	Abandoned, Retrying []errorGroup
	Subscriptions       []evtoutbox.Subscription
}

// errorGroup is the messages in one status that have the same last error.
type errorGroup struct {
	Selection selection
	Error     string
	Count     int
	Estimated bool

	// Oldest is known only for the largest groups.
	Oldest *evtoutbox.Record
}

func (t *table) takeSnapshot(ctx context.Context) (snap snapshot, err error) {
	if snap.Census, err = sample.TakeCensus(ctx, t.admin); err != nil {
		return snapshot{}, err
	}
	if snap.Subscriptions, err = t.admin.Subscriptions(ctx); err != nil {
		return snapshot{}, err
	}
	t.history.add(time.Now(), snap.Total)
	for _, topic := range snap.Topics {
		t.activity.sawTopic(topic.Value)
	}
	for _, part := range [...]struct {
		status evtoutbox.Status
		groups *[]errorGroup
	}{{evtoutbox.StatusAbandoned, &snap.Abandoned}, {evtoutbox.StatusRetrying, &snap.Retrying}} {
		if snap.Total.ByStatus[part.status] == 0 {
			continue
		}
		if *part.groups, err = t.groupByError(ctx, part.status); err != nil {
			return snapshot{}, err
		}
		if err := snap.Find(ctx, t.admin, selection{Status: part.status}.filter()); err != nil {
			return snapshot{}, err
		}
	}
	return snap, nil
}

func (t *table) groupByError(ctx context.Context, status evtoutbox.Status) ([]errorGroup, error) {
	found, err := t.admin.Summarize(ctx, evtoutbox.SummarizeRequest{
		Filter: selection{Status: status}.filter(), By: evtoutbox.GroupByError, Limit: maxErrorGroups, Estimate: true,
	})
	if err != nil {
		return nil, err
	}
	groups := make([]errorGroup, len(found))
	for i, group := range found {
		groups[i] = errorGroup{
			Selection: selectError(status, group.Value), Error: group.Value,
			Count: group.ByStatus[status], Estimated: inspect.IsEstimate(group.Counts, status),
		}
		if i >= maxExamples {
			continue
		}
		filter := groups[i].Selection.filter()
		filter.ErrorEquals = group.Value
		first, err := t.admin.List(ctx, evtoutbox.ListRequest{Filter: filter, Limit: 1})
		if err != nil {
			return nil, err
		}
		if len(first.Records) > 0 {
			groups[i].Oldest = &first.Records[0]
		}
	}
	return groups, nil
}

// Topic returns the counts of a topic, which are empty if it has no messages.
func (s snapshot) Topic(name string) evtoutbox.Counts {
	for _, topic := range s.Topics {
		if topic.Value == name {
			return topic.Counts
		}
	}
	return evtoutbox.Counts{}
}
