package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// SQLTx is a database/sql transaction, such as a *sql.Tx or a *sqlx.Tx. Commit
// and Rollback are never called. They are here so that a *sql.DB does not fit.
//
// With GORM, take it as below. Outside a transaction it is then nil, which gets
// [evtoutbox.ErrNoTransaction] in place of a panic.
//
//	sqlTx, _ := tx.Statement.ConnPool.(sqlite.SQLTx)
type SQLTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// Producer enqueues and cancels messages. It holds no connection, and is safe for concurrent
// use.
type Producer struct {
	names  *names
	config evtoutbox.EnqueueConfig
	guard  *txGuard
}

// NewProducer returns a producer for a process that only enqueues. Of the
// config it reads Table and Enqueue.
func NewProducer(cfg Config) (*Producer, error) {
	if err := cfg.Enqueue.Validate(); err != nil {
		return nil, err
	}
	names, err := newNames(storekit.KindOutbox, cfg.Table)
	if err != nil {
		return nil, err
	}
	return &Producer{names: names, config: cfg.Enqueue, guard: &txGuard{}}, nil
}

const (
	// A deferred transaction waits for the write lock only if it has not read
	// yet, so this takes the lock before the search for duplicates.
	takeLockSQL = "UPDATE {format} SET kind = kind WHERE 0"

	findStoredSQL = "SELECT id, topic, coalesce(ordering_key, '') FROM " + byIDsSQL

	insertSQL    = "INSERT INTO {outbox} (id, topic, ordering_key, payload, headers, priority, deliver_after) VALUES "
	insertRowSQL = "(?, ?, nullif(?, ''), ?, ?, ?, ?)"

	rowsPerInsert = 32

	// A commit that changes nothing flushes nothing, though the message that it found
	// stored may not be on the disk yet. An insert of the stored ID ?1 adds no row, but
	// uses up a seq, which is a change.
	confirmSQL = "INSERT INTO {outbox} (id, topic, payload) VALUES (?1, 'outbox.copy', x'') ON CONFLICT (id) DO NOTHING"
)

var errNoTransaction = fmt.Errorf("%w: call this between Begin and Commit", evtoutbox.ErrNoTransaction)

// Enqueue adds messages to a transaction, as [evtoutbox.Enqueuer] describes. To
// depend on that interface, name it as Enqueuer[SQLTx], which takes a *sql.Tx too.
func (p *Producer) Enqueue(ctx context.Context, tx SQLTx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	if isNil(tx) {
		return nil, errNoTransaction
	}
	msgs, err := p.config.Prepare(ctx, msgs)
	if err != nil || len(msgs) == 0 {
		return nil, err
	}
	db := p.lock(ctx, tx)
	stored := db.findStored(msgs)
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, stored)
	if db.err == nil && err != nil {
		return nil, err
	}
	if len(fresh) == 0 {
		db.exec(confirmSQL, msgs[0].ID)
	}
	for chunk := range slices.Chunk(fresh, rowsPerInsert) {
		db.insert(chunk...)
	}
	if db.err != nil {
		return nil, during("enqueue", p.names.explain(db.err))
	}
	return receipts, nil
}

// lock returns a session in the caller's transaction, which then holds the write lock. SQLite
// refuses that to one whose reads are out of date, so what the session reads is current.
func (p *Producer) lock(ctx context.Context, tx SQLTx) *session {
	db := p.names.join(ctx, tx)
	p.guard.check(db)
	if db.exec(takeLockSQL); isLocked(db.err) {
		db.err = fmt.Errorf("%w; retry the transaction, and open the database with sqlite.Open so that it waits for its turn", db.err)
	}
	return db
}

func (db *session) findStored(msgs []evtoutbox.Message) (stored []evtoutbox.Message) {
	ids := make([]string, len(msgs))
	for i, msg := range msgs {
		ids[i] = msg.ID
	}
	var msg evtoutbox.Message
	for range db.rows(findStoredSQL, []any{jsonList(ids)}, &msg.ID, &msg.Topic, &msg.Key) {
		stored = append(stored, msg)
	}
	return stored
}

func (db *session) insert(msgs ...evtoutbox.Message) {
	var args []any
	for _, m := range msgs {
		args = append(args, m.ID, m.Topic, m.Key, m.Payload, storekit.EncodeHeaders(m.Headers), m.Priority, nullableTime(m.DeliverAfter))
	}
	db.exec(insertSQL+insertRowSQL+strings.Repeat(", "+insertRowSQL, len(msgs)-1), args...)
}

func isNil(tx SQLTx) bool {
	std, isStd := tx.(*sql.Tx)
	return tx == nil || isStd && std == nil
}

// txGuard checks the transactions that callers bring.
type txGuard struct {
	table *table // Nil in a producer that has no database.
	paths sqlitefile.Paths
}

// check refuses a transaction that is over, or whose commit nobody would ever read.
func (g *txGuard) check(db *session) {
	if db.err = checkOpen(db.ctx, db.on); db.err == nil && g.table != nil && g.table.watch() != nil {
		db.err = g.table.checkFile()
	} else {
		db.fail(g.paths.Check(db.path()))
	}
}

// checkOpen guards against a transaction that SQLite has rolled back by itself,
// as it does when a write is interrupted or the disk is full. database/sql does
// not notice, and an insert would then commit alone. In SQL, the only sign of an
// open transaction is that BEGIN is refused.
func checkOpen(ctx context.Context, tx executor) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	switch _, err := tx.ExecContext(ctx, "BEGIN"); {
	case err == nil:
		_, err = tx.ExecContext(ctx, "ROLLBACK")
		return errors.Join(fmt.Errorf("%w: SQLite rolled it back after an earlier error; begin again", evtoutbox.ErrNoTransaction), err)
	case errors.Is(err, sql.ErrTxDone):
		return errNoTransaction
	case strings.Contains(err.Error(), "within a transaction"):
		return nil
	default:
		return err
	}
}
