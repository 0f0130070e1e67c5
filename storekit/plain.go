package storekit

import (
	"cmp"
	"context"
	"errors"
	"iter"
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

func (p *plain[Tx]) join(ctx context.Context, tx Tx) *session[Tx] {
	return &session[Tx]{ctx: ctx, db: p.db, tx: tx, err: ctx.Err()}
}

// transact runs work in a transaction of its own.
func (p *plain[Tx]) transact(ctx context.Context, work func(*session[Tx])) error {
	return p.db.Transact(ctx, func(tx Tx) error {
		s := p.join(ctx, tx)
		work(s)
		return s.err
	})
}

// read returns the result of work, if its transaction commits.
func read[Tx, T any](ctx context.Context, p *plain[Tx], call string, work func(*session[Tx]) T) (none T, _ error) {
	var result T
	err := p.transact(ctx, func(s *session[Tx]) { result = work(s) })
	if err != nil {
		return none, wrapUnlessLost(call, err)
	}
	return result, nil
}

// change is like read, but takes the table's lock first.
func change[Tx, T any](ctx context.Context, p *plain[Tx], call string, work func(*session[Tx]) T) (T, error) {
	return read(ctx, p, call, func(s *session[Tx]) T {
		s.do(s.db.Lock)
		return work(s)
	})
}

func (s *session[Tx]) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *session[Tx]) do(operation func(context.Context, Tx) error) {
	if s.err == nil {
		s.err = operation(s.ctx, s.tx)
	}
}

// clock reads the database's time at its first call, which comes after any wait for the lock.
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
	for some := range slices.Chunk(distinct(values), evtoutbox.MaxPerRequest) {
		rows = append(rows, s.query(Query{Kind: kind, Values: some, Limit: math.MaxInt32})...)
	}
	return rows
}

// pages yields the rows of a query that is paged.
func (s *session[Tx]) pages(q Query) iter.Seq[*Row] {
	return func(yield func(*Row) bool) {
		for more := true; more; q.Limit = evtoutbox.MaxPerRequest {
			rows := s.query(q)
			for i := range rows {
				if q.After = &rows[i]; !yield(q.After) {
					return
				}
			}
			more = len(rows) >= q.Limit
		}
	}
}

func (s *session[Tx]) write(operation func(context.Context, Tx, []Row) error, rows []Row) {
	for some := range slices.Chunk(rows, evtoutbox.MaxPerRequest) {
		s.do(func(ctx context.Context, tx Tx) error { return operation(ctx, tx, some) })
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

// insertOrRead returns the records that were stored already. A row that was passed over
// and cannot be read, as when the table ignores case, must not count as written.
func (s *session[Tx]) insertOrRead(rows []Row) []evtoutbox.Record {
	ids := s.insert(rows)
	stored := s.records(ids)
	if len(stored) < len(ids) {
		s.fail(errors.New("the database has one of these IDs, but shows this transaction no message with exactly that ID; roll back and try again"))
	}
	return stored
}

func (s *session[Tx]) records(ids []string) (records []evtoutbox.Record) {
	for _, row := range s.all(ByID, ids...) {
		records = append(records, row.Record(s.clock()))
	}
	return InOrderOf(ids, records)
}

func (s *session[Tx]) pausedTopics() (topics []string) {
	if s.err == nil {
		topics, s.err = s.db.PausedTopics(s.ctx, s.tx)
	}
	return distinct(topics)
}

func byID(rows []Row) map[string]*Row {
	index := make(map[string]*Row, len(rows))
	for i := range rows {
		index[rows[i].ID] = &rows[i]
	}
	return index
}
