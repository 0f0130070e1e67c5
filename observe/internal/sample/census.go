package sample

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

// maxGroups is the most groups that an Admin returns.
const maxGroups = 1000

// Census is what an outbox holds. Large numbers may be estimates.
type Census struct {
	Total evtoutbox.Counts

	// Topics has the largest topics, and Rest sums up any others.
	Topics []evtoutbox.Group
	Rest   evtoutbox.Counts

	// HeldKeys counts the keys that an abandoned message holds.
	HeldKeys int
	Paused   []string
}

// TakeCensus reads a census. With nothing abandoned, that is one summary and the
// list of paused topics.
func TakeCensus(ctx context.Context, admin *evtoutbox.Admin) (census Census, err error) {
	census.Topics, err = admin.Summarize(ctx, evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic, Limit: maxGroups, Estimate: true})
	if err != nil {
		return Census{}, err
	}
	for _, topic := range census.Topics {
		inspect.Add(&census.Total, topic.Counts)
	}
	if len(census.Topics) == maxGroups {
		whole, err := count(ctx, admin, evtoutbox.SummarizeRequest{Estimate: true})
		if err != nil {
			return Census{}, err
		}
		census.Rest = remainder(whole, census.Total)
		inspect.Add(&census.Total, census.Rest)
	}
	if census.Total.ByStatus[evtoutbox.StatusAbandoned] > 0 {
		if census.HeldKeys, err = countHeldKeys(ctx, admin); err != nil {
			return Census{}, err
		}
	}
	census.Paused, err = admin.PausedTopics(ctx)
	return census, err
}

func remainder(whole, part evtoutbox.Counts) evtoutbox.Counts {
	rest := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}, Estimated: whole.Estimated}
	for status, n := range whole.ByStatus {
		rest.ByStatus[status] = max(n-part.ByStatus[status], 0)
	}
	if inspect.Backlog(rest) > 0 {
		rest.OldestUndelivered = whole.OldestUndelivered // An upper bound.
	}
	return rest
}

func countHeldKeys(ctx context.Context, admin *evtoutbox.Admin) (int, error) {
	holders := evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusAbandoned}, InLine: true}
	counts, err := count(ctx, admin, evtoutbox.SummarizeRequest{Filter: holders})
	n := counts.ByStatus[evtoutbox.StatusAbandoned]
	if err != nil || n <= 1 || n > maxGroups {
		// Two holders seldom share a key, and among so many they cannot be told apart.
		return n, err
	}
	keys, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: holders, By: evtoutbox.GroupByKey, Limit: maxGroups})
	return len(keys), err
}

// count returns the one group of a summary that is not grouped.
func count(ctx context.Context, admin *evtoutbox.Admin, req evtoutbox.SummarizeRequest) (evtoutbox.Counts, error) {
	groups, err := admin.Summarize(ctx, req)
	if err != nil || len(groups) == 0 {
		return evtoutbox.Counts{}, err
	}
	return groups[0].Counts, nil
}
