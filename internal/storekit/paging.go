package storekit

import (
	"fmt"
	"strconv"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// SeqAfter reads the position in a [evtoutbox.ListRequest], for a store that
// numbers its messages from one.
func SeqAfter(req evtoutbox.ListRequest) (int64, error) {
	if req.After == "" {
		return 0, nil
	}
	seq, err := strconv.ParseInt(req.After, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: %.64q does not come from a page of this list", evtoutbox.ErrInvalidRequest, req.After)
	}
	return seq, nil
}

// PageBySeq makes a page from a query that asked for one record more than the limit.
func PageBySeq(records []evtoutbox.Record, seqs []int64, limit int) evtoutbox.Page {
	if limit <= 0 || len(records) <= limit {
		return evtoutbox.Page{Records: records}
	}
	return evtoutbox.Page{Records: records[:limit], Next: strconv.FormatInt(seqs[limit-1], 10)}
}
