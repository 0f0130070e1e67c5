package sqlite

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var listColumns = strings.Replace(messageColumns, "CAST(payload AS BLOB)", "NULL", 1) + "," + stateColumns

// List implements [evtoutbox.AdminStore].
func (s *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	after, err := storekit.SeqAfter(req)
	if err != nil {
		return evtoutbox.Page{}, err
	}
	position := "seq > ?"
	if req.After == "" {
		position, after = "seq >= ?", math.MinInt64 // Format 1 let an insert choose any seq.
	}
	condition, args := where(req.Filter)
	template := "SELECT " + listColumns + " FROM {outbox} AS message WHERE " + condition + " AND " + position + " ORDER BY seq LIMIT ?"
	var page evtoutbox.Page
	err = s.read(ctx, func(db *session) error {
		records, seqs, err := queryRecords(db, template, append(args, after, req.Limit+1)...)
		page = storekit.PageBySeq(records, seqs, req.Limit)
		return err
	})
	if err != nil {
		return evtoutbox.Page{}, fmt.Errorf("list messages: %w", err)
	}
	for i := range page.Records {
		page.Records[i].Payload = nil
	}
	return page, nil
}
