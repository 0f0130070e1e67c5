package inspect

import (
	"context"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Table is an outbox or inbox, or the queue of a subscription. Only a queue has a Name.
type Table struct {
	evtoutbox.Subscription

	Admin *evtoutbox.Admin
}

// Tables returns the outbox, and then the queue of each stored subscription.
func Tables(ctx context.Context, outbox *evtoutbox.Admin) ([]Table, error) {
	stored, err := outbox.Subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	tables := []Table{{Admin: outbox}}
	for _, sub := range stored {
		queue, err := outbox.Queue(sub.Name)
		if err != nil {
			return nil, err
		}
		tables = append(tables, Table{sub, queue})
	}
	return tables, nil
}

// MessageID returns the ID that the producer gave. In a subscription's queue, the stored one may have a suffix.
func MessageID(subscription, stored string) string {
	if subscription != "" && evtoutbox.IsCopyID(stored) {
		return stored[:len(stored)-evtoutbox.CopySuffixBytes]
	}
	return stored
}

// WithCopies adds to the filter's IDs those of the copies that are stored with a suffix.
func (t Table) WithCopies(ctx context.Context, filter evtoutbox.Filter) (evtoutbox.Filter, error) {
	if t.Name == "" {
		return filter, nil
	}
	given := filter.IDs
	filter.IDs = slices.Clone(given)
	for _, id := range given {
		req := evtoutbox.ListRequest{Filter: evtoutbox.Filter{IDPrefix: id + "~copy-"}, Limit: evtoutbox.MaxPerRequest}
		for more := true; more; {
			page, err := t.Admin.List(ctx, req)
			if err != nil {
				return filter, err
			}
			for _, r := range page.Records {
				if MessageID(t.Name, r.ID) == id {
					filter.IDs = append(filter.IDs, r.ID)
				}
			}
			req.After, more = page.Next, page.Next != ""
		}
	}
	return filter, nil
}
