package storekit

import (
	"context"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// outcomeOf returns what a transaction worked out, unless it failed.
func outcomeOf[T any](call string, result *T, err error) (none T, _ error) {
	if err != nil {
		return none, wrapUnlessLost(call, err)
	}
	return *result, nil
}

// Lookup implements [evtoutbox.Store].
func (p *plain[Tx]) Lookup(ctx context.Context, ids ...string) (found []evtoutbox.Record, _ error) {
	return outcomeOf("look up", &found, p.read(ctx, func(s *session[Tx]) { found = InOrderOf(ids, s.records(ids)) }))
}

// Purge implements [evtoutbox.Store].
func (p *plain[Tx]) Purge(ctx context.Context, limit int) (purged int, _ error) {
	return outcomeOf("purge", &purged, p.change(ctx, func(s *session[Tx]) {
		if limit > 0 {
			rows := s.query(Query{Kind: Expired, Limit: limit})
			s.write(p.db.Delete, rows)
			purged = len(rows)
		}
	}))
}

// List implements [evtoutbox.AdminStore].
func (p *plain[Tx]) List(ctx context.Context, req evtoutbox.ListRequest) (page evtoutbox.Page, _ error) {
	after, err := SeqAfter(req)
	if err != nil {
		return page, err
	}
	return outcomeOf("list", &page, p.read(ctx, func(s *session[Tx]) {
		var records []evtoutbox.Record
		var seqs []int64
		for row := range s.pages(Query{Kind: Written, After: &Row{Seq: after}, Limit: max(req.Limit, 0) + 1, Filter: req.Filter}) {
			if record := row.Record(s.clock()); req.Filter.Matches(record) {
				if records, seqs = append(records, record), append(seqs, row.Seq); len(records) > req.Limit {
					break
				}
			}
		}
		page = PageBySeq(records, seqs, req.Limit)
	}))
}

// Summarize implements [evtoutbox.AdminStore]. It reads every row that the query's Filter leaves.
func (p *plain[Tx]) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) (groups []evtoutbox.Group, _ error) {
	return outcomeOf("summarize", &groups, p.read(ctx, func(s *session[Tx]) {
		var err error
		groups, err = Summarize(req, s.clock(), func(yield func(evtoutbox.Record) bool) {
			s.pages(Query{Kind: Written, Limit: evtoutbox.MaxPerRequest, Filter: req.Filter})(func(row *Row) bool { return yield(row.Record(s.clock())) })
		})
		if err != nil {
			s.err = err
		}
	}))
}

// Count implements [evtoutbox.Counter].
func (p *plain[Tx]) Count(ctx context.Context) (evtoutbox.Counts, error) { return CountAll(ctx, p) }

// Repair implements [evtoutbox.AdminStore].
func (p *plain[Tx]) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) (ids []string, _ error) {
	listed := make([]string, len(records))
	for i, record := range records {
		listed[i] = record.ID
	}
	return outcomeOf("repair", &ids, p.change(ctx, func(s *session[Tx]) {
		var kept, gone []Row
		rows := byID(s.all(ByID, listed...))
		for _, record := range records {
			row := rows[record.ID]
			if row == nil {
				continue
			}
			switch changed, deleted := row.Repair(action, record, s.clock()); {
			case deleted:
				gone = append(gone, *row)
			case changed:
				kept = append(kept, *row)
			default:
				continue
			}
			ids = append(ids, row.ID)
			delete(rows, row.ID)
		}
		s.write(p.db.Update, kept)
		s.write(p.db.Delete, gone)
	}))
}

// SetPaused implements [evtoutbox.AdminStore].
func (p *plain[Tx]) SetPaused(ctx context.Context, topic string, paused bool) error {
	return wrapUnlessLost("set paused", p.change(ctx, func(s *session[Tx]) { s.err = p.db.SetPaused(ctx, s.tx, topic, paused) }))
}

// PausedTopics implements [evtoutbox.AdminStore].
func (p *plain[Tx]) PausedTopics(ctx context.Context) (topics []string, _ error) {
	return outcomeOf("read the paused topics", &topics, p.read(ctx, func(s *session[Tx]) { topics = slices.Sorted(slices.Values(s.pausedTopics())) }))
}
