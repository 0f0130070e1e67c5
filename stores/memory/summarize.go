package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Summarize counts messages in groups, as [evtoutbox.AdminStore] describes. It
// never estimates.
func (s *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	now := time.Now()
	counts, sizes := map[string]*evtoutbox.Counts{}, map[string]int{}
	for _, e := range s.entries {
		if !req.Filter.Matches(s.record(e, now)) {
			continue
		}
		value := e.groupedBy(req.By)
		if counts[value] == nil {
			counts[value] = &evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
		}
		e.countIn(counts[value], now)
		sizes[value]++
	}

	values := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b))
	})
	var groups []evtoutbox.Group
	for _, value := range values[:max(0, min(req.Limit, len(values)))] {
		groups = append(groups, evtoutbox.Group{Value: value, Counts: *counts[value]})
	}
	return groups, nil
}

func (e *entry) groupedBy(field evtoutbox.Grouping) string {
	switch field {
	case evtoutbox.GroupByTopic:
		return e.Topic
	case evtoutbox.GroupByKey:
		return e.Key
	case evtoutbox.GroupByError:
		return e.lastError
	}
	return ""
}
