package storekit

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Storable reports whether every database can hold the text. Leave other text out of a query: it
// matches no row, and could make the query fail.
func Storable(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

func distinct(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

// Lookup implements a store's Lookup, given a function that finds up to [evtoutbox.MaxPerRequest]
// distinct IDs in any order. It leaves out IDs that no message can have, such as one with a NUL.
func Lookup(ctx context.Context, ids []string, find func(ids []string) ([]evtoutbox.Record, error)) ([]evtoutbox.Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var found []evtoutbox.Record
	storable := slices.DeleteFunc(distinct(ids), func(id string) bool { return !Storable(id) })
	for some := range slices.Chunk(storable, evtoutbox.MaxPerRequest) {
		records, err := find(some)
		if err != nil {
			return nil, fmt.Errorf("look up: %w", err)
		}
		found = append(found, records...)
	}
	return InOrderOf(ids, found), nil
}

// InOrderOf arranges records as Lookup returns them: one for each distinct ID, in the
// order of the IDs.
func InOrderOf(ids []string, found []evtoutbox.Record) []evtoutbox.Record {
	places := make(map[string]int, len(found))
	for i := range found {
		places[found[i].ID] = i
	}
	records := make([]evtoutbox.Record, 0, len(found))
	for _, id := range ids {
		if i, ok := places[id]; ok {
			records = append(records, found[i])
			delete(places, id)
		}
	}
	return records
}

// SeqAfter reads the position in a [evtoutbox.ListRequest], for a store that
// numbers its messages from one.
func SeqAfter(req evtoutbox.ListRequest) (int64, error) {
	if req.After == "" {
		return 0, nil
	}
	seq, err := strconv.ParseInt(req.After, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: After is %.64q; pass the Next of the page before", evtoutbox.ErrInvalidRequest, req.After)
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

var groupings = map[evtoutbox.Grouping]func(evtoutbox.Record) string{
	"":                     func(evtoutbox.Record) string { return "" },
	evtoutbox.GroupByTopic: func(r evtoutbox.Record) string { return r.Topic },
	evtoutbox.GroupByKey:   func(r evtoutbox.Record) string { return r.Key },
	evtoutbox.GroupByError: func(r evtoutbox.Record) string { return r.LastError },
}

// Summarize implements a store's Summarize, given every record that the filter may pick.
func Summarize(req evtoutbox.SummarizeRequest, now time.Time, records iter.Seq[evtoutbox.Record]) ([]evtoutbox.Group, error) {
	valueOf := groupings[req.By]
	if valueOf == nil {
		return nil, fmt.Errorf("%w: messages cannot be grouped by %.64q", evtoutbox.ErrInvalidRequest, req.By)
	}
	groups, sizes := map[string]evtoutbox.Group{}, map[string]int{}
	for r := range records {
		if !req.Filter.Matches(r) {
			continue
		}
		group := groups[valueOf(r)]
		if group.ByStatus == nil {
			group.Value, group.ByStatus = valueOf(r), map[evtoutbox.Status]int{}
		}
		group.ByStatus[r.Status]++
		if r.Status == evtoutbox.StatusPending || r.Status == evtoutbox.StatusProcessing || r.Status == evtoutbox.StatusRetrying {
			group.OldestUndelivered = max(group.OldestUndelivered, min(now.Sub(r.CreatedAt), now.Sub(r.DeliverAfter)))
		}
		groups[group.Value] = group
		sizes[group.Value]++
	}
	sorted := slices.SortedFunc(maps.Values(groups), func(a, b evtoutbox.Group) int {
		return cmp.Or(cmp.Compare(sizes[b.Value], sizes[a.Value]), cmp.Compare(a.Value, b.Value))
	})
	return Narrowed(req, sorted[:max(0, min(req.Limit, len(sorted)))]), nil
}

// Narrowed sets [evtoutbox.Group.Narrowed], for a store whose own query applies the whole filter.
func Narrowed(req evtoutbox.SummarizeRequest, groups []evtoutbox.Group) []evtoutbox.Group {
	for i := range groups {
		groups[i].Narrowed = req.Filter.TopicPattern != "" || req.Filter.ErrorEquals != ""
	}
	return groups
}

// CountAll implements a store's Count by calling its Summarize for exact numbers.
func CountAll(ctx context.Context, store evtoutbox.AdminStore) (evtoutbox.Counts, error) {
	groups, err := store.Summarize(ctx, evtoutbox.SummarizeRequest{Limit: 1})
	if len(groups) == 0 {
		return evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}, err
	}
	return groups[0].Counts, nil
}
