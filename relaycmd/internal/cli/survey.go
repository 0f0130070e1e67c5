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
	filter       evtoutbox.Filter
	subscription string

	// diagnose asks for the causes, relays and paused topics, and details for all else beyond the counts.
	exact, filtered, diagnose, details bool

	// explainEmpty asks for a hint if the filter's topic is what picks nothing.
	explainEmpty bool
}

// survey is what status reports of one outbox.
type survey struct {
	// total covers all the tables, which are worst first.
	total  evtoutbox.Counts
	tables []tableSurvey

	// named says that some of the tables are queues.
	named bool

	diagnosis inspect.Diagnosis

	command commandLine
}

// tableSurvey is the outbox's own messages, or the copies for one subscription.
type tableSurvey struct {
	evtoutbox.Subscription
	inspect.BlockedKeys

	total   evtoutbox.Counts
	topics  []evtoutbox.Group
	paused  []string
	errors  []evtoutbox.Group
	retries []retryGroup
}

// retryGroup is the retrying messages that have one last error.
type retryGroup struct {
	evtoutbox.Group

	// oldest is nil if it is not known.
	oldest *evtoutbox.Record
}

// takeSurvey reads the outbox first, so that a message which is copied meanwhile is not missed.
func (a *app) takeSurvey(ctx context.Context, open session, req surveyRequest) (s survey, _ error) {
	tables, err := open.tables(ctx, req.subscription)
	if err != nil {
		return s, err
	}
	known := inspect.Options{Inbox: open.isInbox()}
	for _, table := range tables {
		found, err := surveyTable(ctx, table.Admin, req)
		if err != nil {
			return s, inTable(table, err)
		}
		found.Subscription = table.Subscription
		inspect.Add(&s.total, found.total)
		s.tables = append(s.tables, found)
		if !req.filtered && req.subscription == "" {
			known.Tallies = append(known.Tallies, inspect.Tally{Table: table, Topics: found.topics, Paused: found.paused})
		}
	}
	if req.explainEmpty && sum(s.total) == 0 {
		if err := a.explainNoMatch(ctx, tables, req.filter); err != nil {
			return s, err
		}
	}
	if req.diagnose {
		known.Subscription = req.subscription
		if s.diagnosis, err = inspect.Diagnose(ctx, open.admin, known); err != nil {
			return s, err
		}
		a.maskDiagnosis(&s.diagnosis)
	}
	slices.SortStableFunc(s.tables, func(a, b tableSurvey) int { return worstFirst(a.total, b.total) })
	s.named, s.command = hasQueue(tables), open.command.with("--subscription", req.subscription)
	return s, nil
}

func (s session) isInbox() bool {
	_, ok := evtoutbox.As[evtoutbox.Inbox](s.Outbox)
	return ok
}

// worstFirst puts first what needs an operator, and then what has waited longest.
func worstFirst(a, b evtoutbox.Counts) int {
	return cmp.Or(
		cmp.Compare(b.ByStatus[evtoutbox.StatusAbandoned], a.ByStatus[evtoutbox.StatusAbandoned]),
		cmp.Compare(b.OldestUndelivered, a.OldestUndelivered))
}

// paused returns the topics that are paused in any table.
func (s survey) paused() []string {
	all := []string{}
	for _, table := range s.tables {
		all = union(all, table.paused)
	}
	return all
}

// topics adds up each topic over the tables, the largest first.
func (s survey) topics() []evtoutbox.Group {
	all, places := []evtoutbox.Group{}, map[string]int{}
	for _, table := range s.tables {
		for _, topic := range table.topics {
			if _, known := places[topic.Value]; !known {
				places[topic.Value], all = len(all), append(all, evtoutbox.Group{Value: topic.Value})
			}
			inspect.Add(&all[places[topic.Value]].Counts, topic.Counts)
		}
	}
	slices.SortStableFunc(all, func(a, b evtoutbox.Group) int { return cmp.Compare(sum(b.Counts), sum(a.Counts)) })
	return all
}

func surveyTable(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) (s tableSurvey, _ error) {
	var (
		parts sync.WaitGroup
		errs  [4]error
	)
	parts.Go(func() {
		if errs[0] = s.count(ctx, admin, req); errs[0] == nil && req.details && s.total.ByStatus[evtoutbox.StatusRetrying] > 0 {
			errs[0] = s.groupRetries(ctx, admin, req)
		}
	})
	if req.diagnose {
		parts.Go(func() { s.paused, errs[1] = admin.PausedTopics(ctx) })
	}
	if req.details {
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
func (s *tableSurvey) count(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) (err error) {
	summary := evtoutbox.SummarizeRequest{Filter: req.filter, Estimate: !req.exact, Limit: largestPage}
	if req.diagnose {
		byTopic := summary
		byTopic.By = evtoutbox.GroupByTopic
		if s.topics, err = admin.Summarize(ctx, byTopic); err != nil {
			return err
		}
	}
	groups := s.topics
	if !req.diagnose || len(groups) == largestPage {
		groups, err = admin.Summarize(ctx, summary)
	}
	for _, group := range groups {
		inspect.Add(&s.total, group.Counts)
	}
	return err
}

// groupRetries says why messages wait. Blocked keys alone would leave out those with no key.
func (s *tableSurvey) groupRetries(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) error {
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
func (s *tableSurvey) findBlockedKeys(ctx context.Context, admin *evtoutbox.Admin, req surveyRequest) error {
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
