package conformance

import (
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// pastAnyStatement is more placeholders than MySQL, PostgreSQL or SQLite allows in one.
	pastAnyStatement = 70_000

	// rowsPastAnyStatement is enough rows to pass that limit, at seven placeholders a row.
	rowsPastAnyStatement = pastAnyStatement / 7

	skippedPerRoute = 2048
)

func limitCases() []storeCase {
	return []storeCase{
		{name: "bounded/lookup_of_any_number", run: func(s *scenario) {
			ids, stored := s.commitAmongUnknown(pastAnyStatement)
			s.did("Lookup of %d IDs, the first of them twice", len(ids))
			s.wantOrder("Lookup finds", s.stored(append(ids, ids[0])...), stored...)
		}},
		{name: "bounded/filter_of_any_number", run: func(s *scenario) {
			admin := s.admin()
			ids, stored := s.commitAmongUnknown(pastAnyStatement)
			s.commit(note("not asked for"))
			s.wantOrder("List returns", recordIDs(s.list(filter{IDs: ids}, fullPage)), stored...)
			groups, err := admin.Summarize(s.ctx, summaryRequest{Filter: filter{IDs: ids}, Limit: 1})
			s.wantNoError("Summarize", err)
			s.wantEqual("the number of groups", len(groups), 1)
			s.wantEqual("the number of pending messages among those IDs", groups[0].ByStatus[evtoutbox.StatusPending], len(stored))
		}},
		{name: "bounded/enqueue_of_any_number", run: func(s *scenario) {
			ids := s.commit(note("m").key("k").times(rowsPastAnyStatement)...)
			s.wantOrder("Lookup finds", s.stored(ids[0], ids[len(ids)-1]), ids[0], ids[len(ids)-1])
		}},
		{name: "bounded/largest_claim", run: func(s *scenario) {
			ids, stored := s.commitAmongUnknown(evtoutbox.MaxPerRequest)
			topics := draftIDs(note("down").times(2 * skippedPerRoute))
			skipped := s.commit(note("first").topic(topics[0]), note("last").topic(topics[len(topics)-1]))
			copy(ids[1:], skipped)
			s.wantDrainSet(claimRequest{IDs: ids, SkipTopics: topics}, stored...)
			s.wantNothingReady(claimRequest{SkipTopics: topics})
			s.wantDrainSet(claimRequest{}, skipped...)
		}},
		{name: "bounded/largest_repair", run: func(s *scenario) {
			s.admin()
			ids := s.commit(note("m").times(evtoutbox.MaxPerRequest)...)
			s.wantRepaired(evtoutbox.ActionDiscard, ids...)
			s.wantOrder("Lookup finds", s.stored(ids...))
		}},
	}
}

// commitAmongUnknown returns that many IDs, of which a few are stored, the first and last among them.
func (s *scenario) commitAmongUnknown(n int) (ids, stored []string) {
	ids = make([]string, n)
	var drafts []draft
	for i := range ids {
		if ids[i] = fmt.Sprint(n - i); slices.Contains([]int{0, n / 2, n - 1}, i) {
			drafts = append(drafts, note(ids[i]))
		}
	}
	return ids, s.commit(drafts...)
}
