package memory

import (
	"context"
	"maps"
	"sort"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// List returns a page of messages, as [evtoutbox.AdminStore] describes.
func (s *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	after, err := storekit.SeqAfter(req)
	if err != nil {
		return evtoutbox.Page{}, err
	}
	return locked(ctx, s, func(now time.Time) evtoutbox.Page {
		var records []evtoutbox.Record
		var seqs []int64
		start := sort.Search(len(s.written), func(i int) bool { return s.written[i].Seq > after })
		for _, e := range s.written[start:] {
			if record := e.Record(now); !e.deleted && req.Filter.Matches(record) {
				record.Payload, record.Headers = nil, maps.Clone(record.Headers)
				if records, seqs = append(records, record), append(seqs, e.Seq); len(records) > req.Limit {
					break
				}
			}
		}
		return storekit.PageBySeq(records, seqs, req.Limit)
	})
}
