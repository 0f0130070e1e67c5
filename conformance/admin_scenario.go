package conformance

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type filter = evtoutbox.Filter

// fullPage is the largest Limit that a store is ever given.
const fullPage = evtoutbox.MaxPerRequest

// adminCases keep what is published, so that an inbox can run them too.
func adminCases() []storeCase {
	cases := slices.Concat(repairCases(), listCases(), summaryCases(), pauseCases(), adminPatternCases())
	for i, c := range cases {
		if c.options.Retention == 0 {
			cases[i].options = keepPublished
		}
		cases[i].run = func(s *scenario) {
			s.admin() // Before a set-up that may be long.
			c.run(s)
		}
	}
	return cases
}

func (s *scenario) admin() evtoutbox.AdminStore {
	return abilityOf[evtoutbox.AdminStore](s)
}

func (s *scenario) page(req evtoutbox.ListRequest) evtoutbox.Page {
	page, err := s.admin().List(s.ctx, req)
	s.did("List{%s, After: %q, Limit: %d} → %s", describeFilter(req.Filter), req.After, req.Limit, brief(recordIDs(page.Records)))
	s.wantNoError("List", err)
	if len(page.Records) > req.Limit {
		s.failExpecting(fmt.Sprintf("a page of %d at most", req.Limit), "a page of %d", len(page.Records))
	}
	if page.Next != "" && (len(page.Records) == 0 || page.Next == req.After) {
		s.failExpecting("a page that has a Next has records, and moves on", "%d records and the Next %q", len(page.Records), page.Next)
	}
	return page
}

// list returns every page of a list.
func (s *scenario) list(f filter, limit int) []evtoutbox.Record {
	var records []evtoutbox.Record
	for req := (evtoutbox.ListRequest{Filter: f, Limit: limit}); ; {
		page := s.page(req)
		if req.After != "" && len(page.Records) == 0 {
			s.failExpecting("Next is empty when no page follows", "the Next %q, which leads to an empty page", req.After)
		}
		if records = append(records, page.Records...); page.Next == "" {
			return records
		}
		req.After = page.Next
	}
}

func (s *scenario) repair(action evtoutbox.Action, records ...evtoutbox.Record) []string {
	var changed []string
	err := s.retried("Repair", func() error {
		ids, err := s.admin().Repair(s.ctx, action, records...)
		changed = append(changed, ids...)
		return err
	})
	s.did("Repair(%s, %s) → %s", action, brief(recordIDs(records)), brief(changed))
	s.wantNoError("Repair", err)
	return changed
}

// wantRepaired applies the action to these messages as they are now, and
// requires that it changes them all.
func (s *scenario) wantRepaired(action evtoutbox.Action, ids ...string) {
	s.wantSet("Repair changes", s.repair(action, s.listed(ids...)...), ids...)
}

// listed returns all that Repair may read of these messages.
func (s *scenario) listed(ids ...string) []evtoutbox.Record {
	records := s.lookup(ids...)
	for i, r := range records {
		records[i] = listedAs(r.ID, r.Status)
	}
	return records
}

func listedAs(id string, status evtoutbox.Status) evtoutbox.Record {
	return evtoutbox.Record{Message: evtoutbox.Message{ID: id}, Status: status}
}

func (s *scenario) setPaused(topic string, paused bool) {
	s.did("SetPaused(%q, %t)", topic, paused)
	s.wantNoError("SetPaused", s.retried("SetPaused", func() error { return s.admin().SetPaused(s.ctx, topic, paused) }))
}

func (s *scenario) wantPaused(topics ...string) {
	got, err := s.admin().PausedTopics(s.ctx)
	s.wantNoError("PausedTopics", err)
	s.wantOrder("PausedTopics returns", got, topics...)
}

func failureWith(failure evtoutbox.Failure, text string) evtoutbox.Failure {
	failure.Error = text
	return failure
}

func recordIDs(records []evtoutbox.Record) []string {
	var ids []string
	for _, record := range records {
		ids = append(ids, record.ID)
	}
	return ids
}

func matching(records []evtoutbox.Record, f filter) []evtoutbox.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r evtoutbox.Record) bool { return !f.Matches(r) })
}

// sameButForPayload compares records whatever their time zones, and takes an
// empty map for none.
func sameButForPayload(a, b evtoutbox.Record) bool {
	plain := func(r evtoutbox.Record) evtoutbox.Record {
		r.Payload, r.Headers = nil, nil
		for _, at := range []*time.Time{&r.DeliverAfter, &r.CreatedAt, &r.RetryAt, &r.PublishedAt, &r.ExpiresAt} {
			*at = at.Round(0).UTC()
		}
		return r
	}
	return maps.Equal(a.Headers, b.Headers) && reflect.DeepEqual(plain(a), plain(b))
}

func describeFilter(f filter) string {
	var fields []string
	field := func(set bool, format string, value any) {
		if set {
			fields = append(fields, fmt.Sprintf(format, value))
		}
	}
	field(len(f.IDs) > 0, "IDs: %s", brief(f.IDs))
	field(f.IDPrefix != "", "IDPrefix: %q", f.IDPrefix)
	field(len(f.Statuses) > 0, "Statuses: %v", f.Statuses)
	field(f.Topic != "", "Topic: %q", f.Topic)
	field(f.TopicPattern != "", "TopicPattern: %q", f.TopicPattern)
	field(f.Key != "", "Key: %q", f.Key)
	field(!f.Since.IsZero(), "Since: %s", f.Since.Format(time.RFC3339Nano))
	field(!f.Before.IsZero(), "Before: %s", f.Before.Format(time.RFC3339Nano))
	field(f.ErrorContains != "", "ErrorContains: %q", f.ErrorContains)
	field(f.ErrorEquals != "", "ErrorEquals: %q", f.ErrorEquals)
	field(f.InLine, "InLine: %t", true)
	return fmt.Sprint("Filter: ", fields)
}
