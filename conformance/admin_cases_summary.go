package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type summaryRequest = evtoutbox.SummarizeRequest

var everyGrouping = []evtoutbox.Grouping{"", evtoutbox.GroupByTopic, evtoutbox.GroupByKey, evtoutbox.GroupByError}

func summaryCases() []storeCase {
	return []storeCase{
		{name: "summarized/each_grouping", run: func(s *scenario) {
			for _, by := range everyGrouping {
				s.wantGroups(nil, summaryRequest{By: by, Limit: ampleLimit})
			}
			all := s.commitAssortment()
			for _, by := range everyGrouping {
				s.wantGroups(all, summaryRequest{By: by, Limit: ampleLimit})
				s.wantGroups(all, summaryRequest{By: by, Limit: 2})
				s.wantGroups(all, summaryRequest{By: by, Limit: ampleLimit, Estimate: true})
			}
		}},
		{name: "summarized/each_filter", run: func(s *scenario) {
			all := s.commitAssortment()
			for i, f := range append(assortedFilters(), filter{Since: farAhead}, filter{Before: longAgo}) {
				s.wantGroups(all, summaryRequest{Filter: f, By: everyGrouping[i%len(everyGrouping)], Limit: ampleLimit})
			}
		}},
		{name: "summarized/text_stays_text", run: func(s *scenario) {
			all := s.commitTrickyTexts()
			for _, by := range everyGrouping {
				s.wantGroups(all, summaryRequest{By: by, Limit: ampleLimit})
			}
			for _, text := range trickyTexts {
				s.wantGroups(all, summaryRequest{Filter: filter{ErrorContains: text}, By: evtoutbox.GroupByTopic, Limit: ampleLimit})
			}
		}},
		{name: "summarized/oldest_undelivered", run: oldestInEachGroup},
	}
}

func (s *scenario) summarize(req summaryRequest) []evtoutbox.Group {
	s.did("Summarize{%s, By: %q, Limit: %d, Estimate: %t}", describeFilter(req.Filter), req.By, req.Limit, req.Estimate)
	groups, err := s.admin().Summarize(s.ctx, req)
	s.wantNoError("Summarize", err)
	return groups
}

// wantGroups requires the summary that these records give, but for the ages.
func (s *scenario) wantGroups(all []evtoutbox.Record, req summaryRequest) {
	counts, sizes := map[string]map[evtoutbox.Status]int{}, map[string]int{}
	for _, r := range matching(all, req.Filter) {
		value := map[evtoutbox.Grouping]string{evtoutbox.GroupByTopic: r.Topic, evtoutbox.GroupByKey: r.Key, evtoutbox.GroupByError: r.LastError}[req.By]
		if counts[value] == nil {
			counts[value] = map[evtoutbox.Status]int{}
		}
		counts[value][r.Status]++
		sizes[value]++
	}
	want := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b))
	})

	groups := s.summarize(req)
	var values []string
	for _, group := range groups {
		values = append(values, group.Value)
	}
	s.wantOrder("the groups, the largest first and equal ones in the order of their bytes, are", values, want[:min(len(want), req.Limit)]...)
	for _, group := range groups {
		maps.DeleteFunc(group.ByStatus, func(_ evtoutbox.Status, n int) bool { return n == 0 })
		s.wantEqual(fmt.Sprintf("ByStatus of the group %q", group.Value), group.ByStatus, counts[group.Value])
		s.wantEqual("Estimated, in a store this small,", group.Estimated, false)
		if req.Filter.TopicPattern != "" || req.Filter.ErrorEquals != "" {
			s.wantEqual("Narrowed", group.Narrowed, true)
		}
	}
}

func oldestInEachGroup(s *scenario) {
	s.commit(note("published").topic("idle"), note("abandoned").topic("idle").key("held"), note("scheduled").topic("idle").after(farAhead))
	s.claimOne("published", forever).ack()
	s.claimOne("abandoned", forever).fail(holdKey)

	// The oldest message of each topic was written between two times.
	written := map[string][2]time.Time{}
	for _, d := range []draft{note("retrying"), note("processing"), note("follower").key("held"), note("overdue").after(longAgo)} {
		s.wait(span / 4)
		from := time.Now()
		s.commit(d.topic(d.ID))
		to := time.Now()
		written[d.ID] = [2]time.Time{from.Add(-lostPrecision(s.record(d.ID).CreatedAt)), to}
	}
	s.claimOne("retrying", forever).fail(retryLater)
	s.claimOne("processing", forever)
	s.wait(span / 4)
	s.commit(note("younger").topic("retrying").priority(1))

	asked := time.Now()
	groups := s.summarize(summaryRequest{By: evtoutbox.GroupByTopic, Limit: ampleLimit})
	s.wantEqual("the number of groups", len(groups), len(written)+1)
	for _, group := range groups {
		var least, most time.Duration
		if between, waits := written[group.Value]; waits {
			least, most = asked.Sub(between[1])-clockSlack, time.Since(between[0])+clockSlack
		}
		if got := group.OldestUndelivered; got < least || got > most {
			s.failExpecting(fmt.Sprintf("OldestUndelivered of the topic %q is between %s and %s", group.Value, least, most), "%s", got)
		}
	}
}
