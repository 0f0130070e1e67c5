package memory

import (
	"context"
	"fmt"
	"maps"
	"sort"
	"strconv"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// List returns a page of messages, as [evtoutbox.AdminStore] describes.
func (s *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	var position int64
	if req.After != "" {
		var err error
		if position, err = strconv.ParseInt(req.After, 10, 64); err != nil || position < 0 {
			return evtoutbox.Page{}, fmt.Errorf("%w: After is %.64q; pass the Next of the page before", evtoutbox.ErrInvalidRequest, req.After)
		}
	}
	if err := s.lock(ctx); err != nil {
		return evtoutbox.Page{}, err
	}
	defer s.mu.Unlock()

	now := time.Now()
	var page evtoutbox.Page
	start := sort.Search(len(s.written), func(i int) bool { return s.written[i].seq > position })
	for _, e := range s.written[start:] {
		record := s.record(e, now)
		if e.deleted || !req.Filter.Matches(record) {
			continue
		}
		if len(page.Records) >= req.Limit {
			page.Next = strconv.FormatInt(position, 10)
			break
		}
		record.Payload, record.Headers = nil, maps.Clone(record.Headers)
		page.Records, position = append(page.Records, record), e.seq
	}
	return page, nil
}
