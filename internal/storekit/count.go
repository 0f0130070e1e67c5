package storekit

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// CountAll is a store's Count: its exact summary, as one group.
func CountAll(ctx context.Context, store evtoutbox.AdminStore) (evtoutbox.Counts, error) {
	groups, err := store.Summarize(ctx, evtoutbox.SummarizeRequest{Limit: 1})
	if len(groups) == 0 {
		return evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}, err
	}
	return groups[0].Counts, nil
}
