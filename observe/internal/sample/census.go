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

	// HeldKeys counts the keys that an abandoned message holds. Past 1,000, it is the number of
	// abandoned messages, which is an upper bound.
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
		if census.HeldKeys, err = countHeldKeys(ctx, admin, census.Total); err != nil {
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

// countHeldKeys lists, since a list stops at its limit and a count would read every abandoned message.
func countHeldKeys(ctx context.Context, admin *evtoutbox.Admin, total evtoutbox.Counts) (int, error) {
	holders := evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusAbandoned}, InLine: true}
	page, err := admin.List(ctx, evtoutbox.ListRequest{Filter: holders, Limit: maxGroups})
	if err != nil || page.Next != "" {
		return total.ByStatus[evtoutbox.StatusAbandoned], err
	}
	keys := map[string]bool{}
	for _, holder := range page.Records {
		keys[holder.Key] = true
	}
	return len(keys), nil
}

// count returns the one group of a summary that is not grouped.
func count(ctx context.Context, admin *evtoutbox.Admin, req evtoutbox.SummarizeRequest) (evtoutbox.Counts, error) {
	groups, err := admin.Summarize(ctx, req)
	if err != nil || len(groups) == 0 {
		return evtoutbox.Counts{}, err
	}
	return groups[0].Counts, nil
}
