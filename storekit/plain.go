package storekit

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// plain is the store that an outbox and an inbox on a [Database] share.
type plain[Tx any] struct {
	db        Database[Tx]
	retention time.Duration
}

// session is one transaction. After an error its methods do nothing, and it rolls back.
type session[Tx any] struct {
	ctx context.Context
	db  Database[Tx]
	tx  Tx
	now time.Time
	err error
}

// read runs work in a transaction of its own.
func (p *plain[Tx]) read(ctx context.Context, work func(*session[Tx])) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return p.db.Transact(ctx, func(tx Tx) error {
		s := p.join(ctx, tx)
		work(s)
		return s.err
	})
}

// change is read under the table's lock.
func (p *plain[Tx]) change(ctx context.Context, work func(*session[Tx])) error {
	return p.read(ctx, func(s *session[Tx]) {
		if s.lock(); s.err == nil {
			work(s)
		}
	})
}

func (p *plain[Tx]) join(ctx context.Context, tx Tx) *session[Tx] {
	return &session[Tx]{ctx: ctx, db: p.db, tx: tx, err: ctx.Err()}
}

func (s *session[Tx]) lock() {
	if s.err == nil {
		s.err = s.db.Lock(s.ctx, s.tx)
	}
}

// clock is read once, and so after any wait for the lock.
func (s *session[Tx]) clock() time.Time {
	if s.err == nil && s.now.IsZero() {
		s.now, s.err = s.db.Now(s.ctx, s.tx)
	}
	return s.now
}

func (s *session[Tx]) query(q Query) (rows []Row) {
	if q.Now = s.clock(); s.err == nil {
		rows, s.err = s.db.Select(s.ctx, s.tx, q)
	}
	return rows
}

func (s *session[Tx]) all(kind QueryKind, values ...string) (rows []Row) {
	for some := range slices.Chunk(storableSet(values), evtoutbox.MaxPerRequest) {
		rows = append(rows, s.query(Query{Kind: kind, Values: some, Limit: math.MaxInt32})...)
	}
	return rows
}

// pages yields the rows of a query that is paged.
func (s *session[Tx]) pages(q Query) func(func(*Row) bool) {
	return func(yield func(*Row) bool) {
		for {
			rows := s.query(q)
			for i := range rows {
				if q.After = &rows[i]; !yield(q.After) {
					return
				}
			}
			if len(rows) < q.Limit {
				return
			}
			q.Limit = evtoutbox.MaxPerRequest
		}
	}
}

func (s *session[Tx]) write(operation func(context.Context, Tx, []Row) error, rows []Row) {
	for some := range slices.Chunk(rows, evtoutbox.MaxPerRequest) {
		if s.err == nil {
			s.err = operation(s.ctx, s.tx, some)
		}
	}
}

// insert returns the IDs that were stored already.
func (s *session[Tx]) insert(rows []Row) (stored []string) {
	s.write(func(ctx context.Context, tx Tx, some []Row) error {
		ids, err := s.db.Insert(ctx, tx, some)
		stored = append(stored, ids...)
		return err
	}, rows)
	return stored
}

func (s *session[Tx]) records(ids []string) (records []evtoutbox.Record) {
	for _, row := range s.all(ByID, ids...) {
		records = append(records, row.Record(s.clock()))
	}
	return records
}

func (s *session[Tx]) pausedTopics() (topics []string) {
	if s.err == nil {
		topics, s.err = s.db.PausedTopics(s.ctx, s.tx)
	}
	return topics
}

func byID(rows []Row) map[string]*Row {
	index := make(map[string]*Row, len(rows))
	for i := range rows {
		index[rows[i].ID] = &rows[i]
	}
	return index
}
