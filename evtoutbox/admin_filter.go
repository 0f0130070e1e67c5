package evtoutbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

// ErrorDigest returns 24 hex digits that identify the text of an error, for a command line
// or URL in which the text would be too long. See [Filter.ErrorDigest].
func ErrorDigest(lastError string) string {
	sum := sha256.Sum256([]byte(lastError))
	return hex.EncodeToString(sum[:12])
}

var errorDigestForm = regexp.MustCompile(`^[0-9a-f]{24}$`)

func (f Filter) empty() bool {
	return len(f.IDs)+len(f.Statuses) == 0 && f.Since.IsZero() && f.Before.IsZero() && !f.InLine &&
		f.IDPrefix+f.Topic+f.TopicPattern+f.Key+f.ErrorContains+f.ErrorEquals+f.ErrorDigest == ""
}

func (f Filter) validate() error {
	known := []Status{StatusScheduled, StatusPending, StatusProcessing, StatusRetrying, StatusPublished, StatusAbandoned}
	for _, status := range f.Statuses {
		if !slices.Contains(known, status) {
			return fmt.Errorf("%w: there is no status %.64q; use one of %v", ErrInvalidRequest, status, known)
		}
	}
	switch {
	case !f.Since.IsZero() && !f.Before.IsZero() && !f.Since.Before(f.Before):
		return fmt.Errorf("%w: Since must be earlier than Before", ErrInvalidRequest)
	case len(f.TopicPattern) > maxTextBytes || textFault(f.TopicPattern) != "":
		return fmt.Errorf("%w: no message's topic can match the pattern %.255q", ErrInvalidRequest, f.TopicPattern)
	case f.ErrorDigest != "" && !errorDigestForm.MatchString(f.ErrorDigest):
		return fmt.Errorf("%w: %.64q is not the digest of an error, which has 24 hex digits", ErrInvalidRequest, f.ErrorDigest)
	}
	return nil
}

// forStore turns the filter's digest into the text that a store can search for. It reports
// false if the filter picks nothing.
func (a *Admin) forStore(ctx context.Context, f Filter) (_ Filter, found bool, err error) {
	digest := f.ErrorDigest
	if f.ErrorDigest = ""; digest == "" {
		return f, true, nil
	}
	text := &f.ErrorEquals
	if *text == "" {
		// Every page of a list or repair asks for the same one.
		if text = a.digested.Load(); text == nil || ErrorDigest(*text) != digest {
			text, err = a.findError(ctx, f, digest)
		}
	}
	if text == nil || ErrorDigest(*text) != digest {
		return f, false, err
	}
	a.digested.Store(new(*text))
	f.ErrorEquals = *text
	return f, true, nil
}

// findError returns the last error that has the digest, or nil.
func (a *Admin) findError(ctx context.Context, among Filter, digest string) (*string, error) {
	groups, err := a.admin.Summarize(ctx, SummarizeRequest{Filter: among, By: GroupByError, Limit: MaxPerRequest})
	if i := slices.IndexFunc(groups, func(g Group) bool { return ErrorDigest(g.Value) == digest }); i >= 0 {
		return &groups[i].Value, nil
	} else if err != nil || len(groups) < MaxPerRequest {
		return nil, err
	}
	page, err := a.listMatching(ctx, ListRequest{Filter: among, Limit: 1}, Filter{ErrorDigest: digest})
	if len(page.Records) == 0 {
		return nil, err
	}
	return &page.Records[0].LastError, nil
}

// listMatching applies the filter again to a store's page, because a store that ignores a
// newer field must not widen a repair. It skips pages with no match.
func (a *Admin) listMatching(ctx context.Context, req ListRequest, wanted Filter) (Page, error) {
	for limit := req.Limit; ; {
		page, err := a.admin.List(ctx, req)
		var places []int
		for i, r := range page.Records {
			if wanted.Matches(r) {
				places = append(places, i)
			}
		}
		switch {
		case err != nil:
			return Page{}, err
		case len(places) == 0 && page.Next != "":
			req.After, req.Limit = page.Next, MaxPerRequest
		case len(places) > limit && places[limit] < req.Limit: // Only the store can say where a shorter page ends.
			req.Limit = places[limit]
		default:
			for i, place := range places {
				page.Records[i] = page.Records[place]
			}
			page.Records = page.Records[:len(places)]
			return page, nil
		}
	}
}

// summarizeByListing counts by listing, for a store that ignores part of the filter. It
// measures ages by this machine's clock.
func (a *Admin) summarizeByListing(ctx context.Context, req SummarizeRequest, wanted Filter) ([]Group, error) {
	groups, sizes := map[string]Group{}, map[string]int{}
	for list, more := (ListRequest{Filter: req.Filter, Limit: MaxPerRequest}), true; more; {
		page, err := a.listMatching(ctx, list, wanted)
		if err != nil {
			return nil, err
		}
		for _, r := range page.Records {
			value := map[Grouping]string{GroupByTopic: r.Topic, GroupByKey: r.Key, GroupByError: r.LastError}[req.By]
			group, known := groups[value]
			if !known {
				group = Group{Value: value, Narrowed: true, Counts: Counts{ByStatus: map[Status]int{}}}
			}
			if r.Status == StatusPending || r.Status == StatusProcessing || r.Status == StatusRetrying {
				group.OldestUndelivered = max(group.OldestUndelivered, min(time.Since(r.CreatedAt), time.Since(r.DeliverAfter)))
			}
			group.ByStatus[r.Status]++
			groups[value], sizes[value] = group, sizes[value]+1
		}
		list.After, more = page.Next, page.Next != ""
	}
	sorted := slices.SortedFunc(maps.Values(groups), func(a, b Group) int {
		return cmp.Or(cmp.Compare(sizes[b.Value], sizes[a.Value]), cmp.Compare(a.Value, b.Value))
	})
	return sorted[:min(req.Limit, len(sorted))], nil
}
