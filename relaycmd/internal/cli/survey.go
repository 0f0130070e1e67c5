package cli

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

const shownErrors, shownRetryErrors = 10, 5

type surveyRequest struct {
	filter         evtoutbox.Filter
	exact, details bool
}

// survey is what status reports.
type survey struct {
	total  evtoutbox.Counts
	topics []evtoutbox.Group
	paused []string
	errors []evtoutbox.Group

	retries []retryGroup

	inspect.BlockedKeys
}

// retryGroup is the retrying messages that have one last error.
type retryGroup struct {
	evtoutbox.Group

	// oldest is nil if it is not known.
	oldest *evtoutbox.Record
}

func takeSurvey(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) (s survey, _ error) {
	var (
		parts sync.WaitGroup
		errs  [4]error
	)
	parts.Go(func() {
		if errs[0] = s.count(ctx, admin, req); errs[0] == nil && req.details && s.total.ByStatus[evtoutbox.StatusRetrying] > 0 {
			errs[0] = s.groupRetries(ctx, admin, req)
		}
	})
	if req.details {
		parts.Go(func() { s.paused, errs[1] = admin.PausedTopics(ctx) })
		parts.Go(func() { errs[2] = s.findBlockedKeys(ctx, admin, req) })
		if filter, wanted := narrow(req.filter, evtoutbox.StatusAbandoned); wanted {
			parts.Go(func() {
				s.errors, errs[3] = admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: filter, By: evtoutbox.GroupByError, Limit: shownErrors})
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
		byTopic.By = evtoutbox.GroupByTopic
		if s.topics, err = admin.Summarize(ctx, byTopic); err != nil {
			return err
		}
	}
	groups := s.topics
	if !req.details || len(groups) == largestPage {
		groups, err = admin.Summarize(ctx, summary)
	}
	for _, group := range groups {
		inspect.Add(&s.total, group.Counts)
	}
	return err
}

// groupRetries says why messages wait. Blocked keys alone would leave out those with no key.
func (s *survey) groupRetries(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) error {
	filter, _ := narrow(req.filter, evtoutbox.StatusRetrying)
	groups, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: filter, By: evtoutbox.GroupByError, Limit: shownRetryErrors, Estimate: !req.exact})
	if err != nil {
		return err
	}
	for _, group := range groups {
		filter.ErrorContains = group.Value
		page, err := admin.List(ctx, evtoutbox.ListRequest{Filter: filter, Limit: 1})
		if err != nil {
			return err
		}
		retries := retryGroup{Group: group}
		if len(page.Records) > 0 && page.Records[0].LastError == group.Value {
			retries.oldest = &page.Records[0]
		}
		s.retries = append(s.retries, retries)
	}
	return nil
}

// findBlockedKeys lists the oldest, and those that need an operator first.
func (s *survey) findBlockedKeys(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) error {
	for _, status := range []evtoutbox.Status{evtoutbox.StatusAbandoned, evtoutbox.StatusRetrying} {
		if filter, wanted := narrow(req.filter, status); wanted {
			if err := s.Find(ctx, admin, filter); err != nil {
				return err
			}
		}
	}
	for i, key := range s.Blocked {
		if !req.exact || !key.More {
			continue
		}
		line, err := admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: evtoutbox.Filter{Key: key.Head.Key, InLine: true}})
		if err != nil {
			return err
		}
		if len(line) > 0 {
			s.Blocked[i].Waiting, s.Blocked[i].More = sum(line[0].Counts)-1, false
		}
	}
	return nil
}

func sum(counts evtoutbox.Counts) (total int) {
	for _, n := range counts.ByStatus {
		total += n
	}
	return total
}
