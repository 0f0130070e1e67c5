package cli

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	shownKeys   = 10
	shownErrors = 10

	// longestLine is how far the messages behind a blocked key are counted, unless
	// the survey is exact.
	longestLine = 100
)

type surveyRequest struct {
	filter         evtoutbox.Filter
	exact, details bool
}

// survey is what status reports.
type survey struct {
	total   evtoutbox.Counts
	topics  []evtoutbox.Group
	paused  []string
	errors  []evtoutbox.Group
	blocked []blockedKey

	// moreBlocked says that there may be other blocked keys than those listed.
	moreBlocked bool
}

// blockedKey is a key whose first message is abandoned or retrying.
type blockedKey struct {
	head evtoutbox.Record

	// waiting counts those behind it, and more says that it stopped short.
	waiting int
	more    bool
}

func takeSurvey(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) (s survey, _ error) {
	var (
		parts sync.WaitGroup
		errs  [4]error
	)
	parts.Go(func() { errs[0] = s.count(ctx, admin, req) })
	if req.details {
		parts.Go(func() { s.paused, errs[1] = admin.PausedTopics(ctx) })
		parts.Go(func() { errs[2] = s.findBlockedKeys(ctx, admin, req) })
		if filter, wanted := narrow(req.filter, evtoutbox.StatusAbandoned); wanted {
			parts.Go(func() {
				s.errors, errs[3] = admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: filter, By: evtoutbox.ByError, Limit: shownErrors})
			})
		}
	}
	parts.Wait()
	return s, cmp.Or(errs[:]...)
}

// narrow keeps the filter to some statuses, and reports whether it allows any.
func narrow(filter evtoutbox.Filter, wanted ...evtoutbox.Status) (evtoutbox.Filter, bool) {
	if len(filter.Statuses) > 0 {
		wanted = slices.DeleteFunc(wanted, func(s evtoutbox.Status) bool { return !slices.Contains(filter.Statuses, s) })
	}
	filter.Statuses = wanted
	return filter, len(wanted) > 0
}

// count adds up the topics where it can, which saves a pass over the store.
func (s *survey) count(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) (err error) {
	summary := evtoutbox.SummarizeRequest{Filter: req.filter, Estimate: !req.exact, Limit: largestPage}
	if req.details {
		byTopic := summary
		byTopic.By = evtoutbox.ByTopic
		if s.topics, err = admin.Summarize(ctx, byTopic); err != nil {
			return err
		}
	}
	groups := s.topics
	if !req.details || len(groups) == largestPage {
		groups, err = admin.Summarize(ctx, summary)
	}
	s.total.ByStatus = map[evtoutbox.Status]int{}
	for _, group := range groups {
		for status, n := range group.ByStatus {
			s.total.ByStatus[status] += n
		}
		s.total.OldestUndelivered = max(s.total.OldestUndelivered, group.OldestUndelivered)
		s.total.Estimated = s.total.Estimated || group.Estimated
	}
	return err
}

// findBlockedKeys lists the oldest, and those that need an operator first.
func (s *survey) findBlockedKeys(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) error {
	for _, status := range []evtoutbox.Status{evtoutbox.StatusAbandoned, evtoutbox.StatusRetrying} {
		filter, wanted := narrow(req.filter, status)
		if !wanted {
			continue
		}
		filter.InLine = true
		page, err := admin.List(ctx, evtoutbox.ListRequest{Filter: filter, Limit: shownKeys + 1})
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			if slices.ContainsFunc(s.blocked, func(b blockedKey) bool { return b.head.Key == r.Key }) {
				continue
			}
			if len(s.blocked) == shownKeys {
				s.moreBlocked = true
				return nil
			}
			key, err := measureLine(ctx, admin, r, req.exact)
			if err != nil {
				return err
			}
			s.blocked = append(s.blocked, key)
		}
		s.moreBlocked = s.moreBlocked || page.Next != ""
	}
	return nil
}

func measureLine(ctx context.Context, admin *evtoutbox.Admin, head evtoutbox.Record, exact bool) (blockedKey, error) {
	line := evtoutbox.Filter{Key: head.Key, InLine: true}
	page, err := admin.List(ctx, evtoutbox.ListRequest{Filter: line, Limit: 1 + longestLine})
	key := blockedKey{head: head, waiting: max(len(page.Records)-1, 0), more: page.Next != ""}
	if err != nil || !key.more || !exact {
		return key, err
	}
	groups, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: line})
	if len(groups) > 0 {
		key.waiting, key.more = sum(groups[0].Counts)-1, false
	}
	return key, err
}

func sum(counts evtoutbox.Counts) (total int) {
	for _, n := range counts.ByStatus {
		total += n
	}
	return total
}
