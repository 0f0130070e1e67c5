package storekit

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Lookup implements [evtoutbox.Store].
func (p *plain[Tx]) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return read(ctx, p, "look up", func(s *session[Tx]) []evtoutbox.Record { return s.records(ids) })
}

// Purge implements [evtoutbox.Store].
func (p *plain[Tx]) Purge(ctx context.Context, limit int) (int, error) {
	if limit <= 0 {
		return 0, ctx.Err()
	}
	return change(ctx, p, "purge", func(s *session[Tx]) int {
		rows := s.query(Query{Kind: Expired, Limit: limit})
		s.write(s.db.Delete, rows)
		return len(rows)
	})
}

// List implements [evtoutbox.AdminStore].
func (p *plain[Tx]) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	return read(ctx, p, "list", func(s *session[Tx]) evtoutbox.Page {
		after, err := SeqAfter(req)
		s.fail(err)
		var records []evtoutbox.Record
		var seqs []int64
		for row := range s.pages(Query{Kind: Written, After: &Row{Seq: after}, Limit: max(req.Limit, 0) + 1, Filter: req.Filter}) {
			if record := row.Record(s.clock()); req.Filter.Matches(record) {
				if records, seqs = append(records, record), append(seqs, row.Seq); len(records) > req.Limit {
					break
				}
			}
		}
		return PageBySeq(records, seqs, req.Limit)
	})
}

// Summarize implements [evtoutbox.AdminStore]. It reads every row that the query's Filter leaves.
func (p *plain[Tx]) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	return read(ctx, p, "summarize", func(s *session[Tx]) []evtoutbox.Group {
		rows := s.pages(Query{Kind: Written, Limit: evtoutbox.MaxPerRequest, Filter: req.Filter})
		groups, err := Summarize(req, s.clock(), func(yield func(evtoutbox.Record) bool) {
			rows(func(row *Row) bool { return yield(row.Record(s.clock())) })
		})
		s.fail(err)
		return groups
	})
}

// Count implements [evtoutbox.Counter].
func (p *plain[Tx]) Count(ctx context.Context) (evtoutbox.Counts, error) { return CountAll(ctx, p) }

// Repair implements [evtoutbox.AdminStore].
func (p *plain[Tx]) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	ids, listed := indexRecords(records)
	return change(ctx, p, "repair", func(s *session[Tx]) (repaired []string) {
		var kept, gone []Row
		for _, row := range s.all(ByID, ids...) {
			if !s.lockAgainstCancel(&row) {
				continue
			}
			if changed, deleted := row.Repair(action, listed[row.ID], s.clock()); deleted {
				repaired, gone = append(repaired, row.ID), append(gone, row)
			} else if changed {
				repaired, kept = append(repaired, row.ID), append(kept, row)
			}
		}
		s.write(s.db.Update, kept)
		s.write(s.db.Delete, gone)
		return repaired
	})
}

func indexRecords(records []evtoutbox.Record) (ids []string, byID map[string]evtoutbox.Record) {
	ids, byID = make([]string, len(records)), make(map[string]evtoutbox.Record, len(records))
	for i, record := range records {
		ids[i], byID[record.ID] = record.ID, record
	}
	return ids, byID
}

// SetPaused implements [evtoutbox.AdminStore].
func (p *plain[Tx]) SetPaused(ctx context.Context, topic string, paused bool) error {
	return wrapUnlessLost("set paused", p.transact(ctx, func(s *session[Tx]) {
		s.do(s.db.Lock)
		s.do(func(ctx context.Context, tx Tx) error { return s.db.SetPaused(ctx, tx, topic, paused) })
	}))
}

// PausesPatterns implements [evtoutbox.PatternPauser].
func (p *plain[Tx]) PausesPatterns() bool { return true }

// PausedTopics implements [evtoutbox.AdminStore].
func (p *plain[Tx]) PausedTopics(ctx context.Context) ([]string, error) {
	return read(ctx, p, "read the paused topics", (*session[Tx]).pausedTopics)
}
