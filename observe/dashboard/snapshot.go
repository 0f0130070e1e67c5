package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

// These bound the work of one snapshot.
const (
	maxErrorGroups = 50
	maxExamples    = 3
	maxBlockedKeys = 10
	maxLineLength  = 100
)

// snapshot is one reading of the store, which all viewers share and none changes.
type snapshot struct {
	sample.Census

	Abandoned, Retrying []errorGroup
	Blocked             []blockedKey
	MoreBlocked         bool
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

// blockedKey is a key whose first message is abandoned or retrying.
type blockedKey struct {
	Head evtoutbox.Record

	// Waiting is the number behind the head. With More, there are more than that.
	Waiting int
	More    bool
}

func (d *Dashboard) takeSnapshot(ctx context.Context) (snap snapshot, err error) {
	if snap.Census, err = sample.TakeCensus(ctx, d.admin); err != nil {
		return snapshot{}, err
	}
	d.history.add(time.Now(), snap.Total)
	for _, part := range [...]struct {
		status evtoutbox.Status
		groups *[]errorGroup
	}{{evtoutbox.StatusAbandoned, &snap.Abandoned}, {evtoutbox.StatusRetrying, &snap.Retrying}} {
		if snap.Total.ByStatus[part.status] == 0 {
			continue
		}
		if *part.groups, err = d.groupByError(ctx, part.status); err != nil {
			return snapshot{}, err
		}
		if err := d.findBlockedKeys(ctx, part.status, &snap); err != nil {
			return snapshot{}, err
		}
	}
	return snap, nil
}

func (d *Dashboard) groupByError(ctx context.Context, status evtoutbox.Status) ([]errorGroup, error) {
	found, err := d.admin.Summarize(ctx, evtoutbox.SummarizeRequest{
		Filter: selection{Status: status}.filter(), By: evtoutbox.ByError, Limit: maxErrorGroups, Estimate: true,
	})
	if err != nil {
		return nil, err
	}
	groups := make([]errorGroup, len(found))
	for i, group := range found {
		groups[i] = errorGroup{
			Selection: selectError(status, group.Value), Error: group.Value,
			Count: group.ByStatus[status], Estimated: isEstimate(group.Counts, status),
		}
		if i >= maxExamples {
			continue
		}
		first, err := d.admin.List(ctx, evtoutbox.ListRequest{Filter: groups[i].Selection.filter(), Limit: 1})
		if err != nil {
			return nil, err
		}
		if len(first.Records) > 0 && first.Records[0].LastError == group.Value {
			groups[i].Oldest = &first.Records[0]
		}
	}
	return groups, nil
}

func (d *Dashboard) findBlockedKeys(ctx context.Context, status evtoutbox.Status, snap *snapshot) error {
	failed, err := d.admin.List(ctx, evtoutbox.ListRequest{
		Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{status}, InLine: true}, Limit: maxBlockedKeys + 1,
	})
	if err != nil {
		return err
	}
	for _, head := range failed.Records {
		if slices.ContainsFunc(snap.Blocked, func(b blockedKey) bool { return b.Head.Key == head.Key }) {
			continue
		}
		if len(snap.Blocked) == maxBlockedKeys {
			snap.MoreBlocked = true
			break
		}
		// A list, unlike a count, costs the same however long the line is.
		line, err := d.admin.List(ctx, evtoutbox.ListRequest{Filter: evtoutbox.Filter{Key: head.Key, InLine: true}, Limit: maxLineLength + 2})
		if err != nil {
			return err
		}
		if behind := len(line.Records) - 1; behind >= 0 && line.Records[0].ID == head.ID {
			snap.Blocked = append(snap.Blocked, blockedKey{Head: head, Waiting: min(behind, maxLineLength), More: behind > maxLineLength})
		}
	}
	return nil
}

// isEstimate says whether the number in a status is one. Abandoned messages are always
// counted.
func isEstimate(counts evtoutbox.Counts, status evtoutbox.Status) bool {
	return counts.Estimated && status != evtoutbox.StatusAbandoned
}

// IsPaused reports whether the topic is paused.
func (s snapshot) IsPaused(topic string) bool { return slices.Contains(s.Paused, topic) }

// Topic returns the counts of a topic, which are empty if it has no messages.
func (s snapshot) Topic(name string) evtoutbox.Counts {
	for _, topic := range s.Topics {
		if topic.Value == name {
			return topic.Counts
		}
	}
	return evtoutbox.Counts{}
}
