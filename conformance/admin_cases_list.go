package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func listCases() []storeCase {
	return []storeCase{
		{name: "listed/in_the_order_written", run: func(s *scenario) {
			s.wantOrder("List of an empty store finds", recordIDs(s.list(filter{}, ampleLimit)))
			var ids []string
			for i, d := range note("m").times(12) {
				ids = append(ids, s.commit(d.priority(i%3).topic(fmt.Sprint("topic-", 3-i%4)))...)
			}
			s.claimOne(ids[1], forever).fail(retryLater)
			s.claimOne(ids[0], forever).ack()
			for _, limit := range []int{1, 4, 5, 12, 13} {
				s.wantOrder("the pages hold", recordIDs(s.list(filter{}, limit)), ids...)
			}
		}},
		{name: "listed/a_full_page", run: func(s *scenario) {
			ids := s.commit(note("m").times(fullPage + 1)...)
			s.wantEqual("the length of the first page", len(s.page(evtoutbox.ListRequest{Limit: fullPage}).Records), fullPage)
			s.wantOrder("the pages hold", recordIDs(s.list(filter{IDs: ids}, fullPage)), ids...)
		}},
		{name: "listed/as_lookup_but_for_the_payload", run: func(s *scenario) {
			want := s.commitAssortment()
			got := s.list(filter{}, ampleLimit)
			s.wantOrder("List finds", recordIDs(got), recordIDs(want)...)
			for i, record := range got {
				s.wantEqual(fmt.Sprintf("the length of the listed payload of %q", record.ID), len(record.Payload), 0)
				if !sameButForPayload(record, want[i]) {
					s.failExpecting(fmt.Sprintf("List returns the same record as Lookup, without the payload: %+v", want[i]), "%+v", record)
				}
			}
		}},
		{name: "listed/each_filter", run: func(s *scenario) {
			s.wantListsAsMatches(s.commitAssortment(), assortedFilters())
		}},
		{name: "listed/ID_prefix", run: listedByIDPrefix},
		{name: "listed/time_bounds", run: timeBounds},
		{name: "listed/text_stays_text", run: func(s *scenario) {
			s.wantListsAsMatches(s.commitTrickyTexts(), trickyFilters())
		}},
		{name: "listed/text_that_no_message_can_have", run: func(s *scenario) {
			s.commit(note("a").key("a").topic("a"))
			s.claimOne("a", forever).fail(failureWith(holdKey, "a"))
			for _, text := range []string{"a\x00", "a\xff"} {
				for _, f := range []filter{{IDs: []string{text}}, {IDs: []string{"b"}, IDPrefix: text}, {Topic: text}, {Key: text}, {ErrorContains: text}} {
					s.did("List{%s}", describeFilter(f))
					page, err := s.admin().List(s.ctx, evtoutbox.ListRequest{Filter: f, Limit: ampleLimit})
					if len(page.Records) > 0 || err != nil && !errors.Is(err, evtoutbox.ErrInvalidRequest) {
						s.failExpecting("an empty page, or ErrInvalidRequest", "%s and the error: %v", brief(recordIDs(page.Records)), err)
					}
				}
			}
		}},
		{name: "listed/paging_while_messages_change", run: pagingWhileMessagesChange},
		{name: "listed/bad_position", run: func(s *scenario) {
			s.commit(note("a"), note("b"))
			for _, after := range []string{"not a position", "1 OR 1=1", `{"$gt": ""}`, "\x00"} {
				s.did("List{After: %q}", after)
				s.wantError("List", errorOf(s.admin().List(s.ctx, evtoutbox.ListRequest{After: after, Limit: 1})), evtoutbox.ErrInvalidRequest)
			}
		}},
		{name: "graceful/administration_with_an_ended_context", run: func(s *scenario) {
			ids := s.commit(note("a"))
			ctx, cancel := context.WithCancel(s.ctx)
			cancel()
			s.did("make each call with a context that has ended")
			s.wantUnchanged(ids, func() {
				s.wantError("List", errorOf(s.admin().List(ctx, evtoutbox.ListRequest{Limit: 1})), context.Canceled)
				s.wantError("Summarize", errorOf(s.admin().Summarize(ctx, evtoutbox.SummarizeRequest{Limit: 1})), context.Canceled)
				s.wantError("Repair", errorOf(s.admin().Repair(ctx, evtoutbox.ActionDiscard, s.listed("a")...)), context.Canceled)
				s.wantError("SetPaused", s.admin().SetPaused(ctx, usualTopic, true), context.Canceled)
				s.wantError("PausedTopics", errorOf(s.admin().PausedTopics(ctx)), context.Canceled)
			})
			s.wantPaused()
		}},
	}
}

// commitAssortment stores messages that every field of a filter tells apart, and
// returns them in the order written.
func (s *scenario) commitAssortment() []evtoutbox.Record {
	rich := note("follower").key("held").topic(otherTopic).priority(7)
	rich.Headers = map[string]string{"Trace": "1"}
	ids := append(s.commitOneOfEachStatus(), s.commit(
		note("head").key("held"), rich, note("outside").key("held").after(longAgo), note("later").key("held").after(farAhead),
		note("sent").key("moving"), note("freed").key("moving").topic(otherTopic), note("second try").key("moving"), note("last").key("moving"),
		note("no text").key("Held").topic("Orders"), note("due again").topic("orders.placed").key("held too"),
	)...)
	s.claimOne("head", forever).fail(failureWith(holdKey, "Timeout: the broker said no"))
	s.claimOne("sent", forever).fail(failureWith(retryNow, "timeout"))
	s.claimOne("sent", forever).ack()
	s.claimOne("freed", forever).fail(failureWith(freeKey, "timeout"))
	s.claimOne("second try", forever).fail(failureWith(retryNow, "read timeout again"))
	s.claimOne("second try", forever)
	s.claimOne("no text", forever).fail(evtoutbox.Failure{Delay: forever})
	// A store that sets blocked messages aside has still to list them.
	s.claim(claimRequest{Limit: ampleLimit}).close()
	s.claimOne("due again", forever).fail(retryNow)
	return s.lookup(ids...)
}

var everyStatus = []evtoutbox.Status{
	evtoutbox.StatusPublished, evtoutbox.StatusAbandoned, evtoutbox.StatusRetrying,
	evtoutbox.StatusProcessing, evtoutbox.StatusPending, evtoutbox.StatusScheduled,
}

func assortedFilters() []filter {
	filters := []filter{
		{IDs: []string{}, Statuses: []evtoutbox.Status{}},
		{IDs: []string{"last", "unknown", "published", "last"}},
		{IDs: []string{"HEAD"}},
		{Topic: usualTopic}, {Topic: "Orders"}, {Topic: "order"},
		{Key: "held"}, {Key: "Held"}, {Key: "hel"},
		{ErrorContains: "timeout"}, {ErrorContains: "Timeout"}, {ErrorContains: "the broker said no"}, {ErrorContains: "never"},
		{InLine: true}, {InLine: true, Key: "held"}, {InLine: true, Key: "moving"},
		{Statuses: everyStatus},
		{Statuses: everyStatus[1:3], Topic: usualTopic},
		{Statuses: everyStatus[:2], InLine: true},
		{Statuses: everyStatus[2:], ErrorContains: "timeout"},
		{IDs: []string{"head", "follower", "last"}, Key: "held", Topic: usualTopic},
	}
	for i := range everyStatus {
		filters = append(filters, filter{Statuses: everyStatus[i : i+1]})
	}
	return filters
}

func (s *scenario) wantListsAsMatches(all []evtoutbox.Record, filters []filter) {
	for _, f := range filters {
		// Short pages, so that a filter has to outlast the first.
		s.wantOrder("List finds what Filter.Matches picks", recordIDs(s.list(f, 5)), recordIDs(matching(all, f))...)
	}
}

func listedByIDPrefix(s *scenario) {
	if _, subscribes := evtoutbox.As[evtoutbox.SubscriptionStore](s.Store); !subscribes {
		s.eraser() // To a store with neither ability, the prefix is only a hint.
	}
	var drafts []draft
	filters := []filter{{IDPrefix: "a", Topic: otherTopic}, {IDPrefix: "a", IDs: []string{"abc", "e"}}}
	for i, id := range slices.Concat(trickyTexts, []string{"a", "ab", "a~", "a\U0010ffffz", "b"}) {
		drafts = append(drafts, note(id).topic([]string{usualTopic, otherTopic}[i%2]))
	}
	for _, prefix := range []string{"a", "A", "ab", "abcd", "abc ", "a%", "a_", "a.", "a*", "a?", "[a", "^", `a\`, `\`, "'", "$", "e", "日", "a\U0010ffff"} {
		filters = append(filters, filter{IDPrefix: prefix})
	}
	all := s.lookup(s.commit(drafts...)...)
	s.wantListsAsMatches(all, filters)
	groups, err := s.admin().Summarize(s.ctx, summaryRequest{Filter: filter{IDPrefix: "ab"}, Limit: 1})
	s.wantNoError("Summarize", err)
	s.wantEqual("the number of groups", len(groups), 1)
	s.wantEqual(`the number of pending messages whose IDs begin with "ab"`, groups[0].ByStatus[evtoutbox.StatusPending], 2)
}

func timeBounds(s *scenario) {
	s.commit(note("first"), note("overdue").after(longAgo))
	s.wait(moment + lostPrecision(s.record("first").CreatedAt))
	s.commit(note("second"), note("scheduled").after(farAhead))
	s.claimOne("first", forever).fail(retryLater)
	all := s.lookup("first", "overdue", "second", "scheduled")

	first, second := all[0].CreatedAt, all[2].CreatedAt
	filters := []filter{{Since: first, Before: second}, {Since: longAgo, Before: farAhead}}
	for _, at := range []time.Time{
		longAgo, first, second.Add(-time.Nanosecond), second, second.Add(time.Nanosecond), second.Add(time.Millisecond),
		second.In(time.FixedZone("", 5*60*60)), farAhead,
	} {
		filters = append(filters, filter{Since: at}, filter{Before: at})
	}
	s.wantListsAsMatches(all, filters)
}

// trickyTexts mean something to some query language.
var trickyTexts = []string{
	"abc", "ABC", "a%c", "a_c", "a.c", "a*", "a?c", "[a-c]", "^a", "(a", `a\c`, `\`, `\E`, "it's", `"; --`, "' OR '1'='1",
	"$1", "$topic", `{"$ne": ""}`, "{a,b}", "NULL", "é", "e", "日本",
}

// commitTrickyTexts stores one abandoned message for each, which has it in every field.
func (s *scenario) commitTrickyTexts() []evtoutbox.Record {
	var drafts []draft
	for _, text := range trickyTexts {
		drafts = append(drafts, note(text).topic(text).key(text))
	}
	s.commit(drafts...)
	for left := len(drafts); left > 0; {
		c := s.claimSome(claimRequest{Limit: ampleLimit})
		for _, id := range c.ids {
			c.fail(failureWith(holdKey, id), id)
		}
		c.close()
		left -= len(c.ids)
	}
	return s.lookup(trickyTexts...)
}

func trickyFilters() []filter {
	filters := []filter{{ErrorContains: "%"}, {ErrorContains: "_"}, {ErrorContains: "."}, {ErrorContains: "$"}}
	for _, text := range trickyTexts {
		filters = append(filters, filter{IDs: []string{text}}, filter{Topic: text}, filter{Key: text}, filter{ErrorContains: text})
	}
	return filters
}

// pagingWhileMessagesChange takes each page out of the list before it asks for
// the next, as a bulk repair does.
func pagingWhileMessagesChange(s *scenario) {
	ids := s.commit(note("m").times(15)...)
	req := evtoutbox.ListRequest{Filter: filter{Statuses: []evtoutbox.Status{evtoutbox.StatusPending}}, Limit: 3}
	turn := func(want ...string) {
		page := s.page(req)
		s.wantOrder("the page holds", recordIDs(page.Records), want...)
		req.After = page.Next
	}
	turn(ids[:3]...)
	s.wantRepaired(evtoutbox.ActionDiscard, ids[:4]...)
	turn(ids[4:7]...)
	for _, id := range ids[4:7] {
		s.claimOne(id, forever).fail(holdKey)
	}
	s.claimOne(ids[8], forever).release()
	turn(ids[7:10]...)

	// What comes back into the list behind the position is not repeated.
	s.wantRepaired(evtoutbox.ActionRetry, ids[4:7]...)
	s.claimOne(ids[9], forever).ack()
	s.wantRepaired(evtoutbox.ActionReplay, ids[9])
	turn(ids[10:13]...)

	// A store must not give the places of deleted messages to new ones.
	s.wantRepaired(evtoutbox.ActionDiscard, ids[10:]...)
	turn(s.commit(note("newcomer"))...)
	s.wantEqual("the last page's Next", req.After, "")
	s.wantOrder("a new list holds", recordIDs(s.list(filter{}, ampleLimit)), append(slices.Clone(ids[4:10]), "newcomer")...)
}
