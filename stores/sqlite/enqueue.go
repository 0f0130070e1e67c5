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

// Producer enqueues messages. It holds no connection, and is safe for concurrent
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
	names, err := newNames(storekit.KindOutbox, cfg)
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
	if err := p.guard.check(ctx, tx); err != nil {
		return nil, fmt.Errorf("enqueue: %w", err)
	}
	stored, err := p.findStored(ctx, tx, msgs)
	if err != nil {
		return nil, fmt.Errorf("enqueue: %w", p.names.explain(err))
	}
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, stored)
	if err != nil {
		return nil, err
	}
	if len(fresh) == 0 {
		if _, err := tx.ExecContext(ctx, p.names.sql(confirmSQL), stored[0].ID); err != nil {
			return nil, fmt.Errorf("enqueue: %w", p.names.explain(err))
		}
	}
	for chunk := range slices.Chunk(fresh, rowsPerInsert) {
		if err := p.insert(ctx, tx, chunk); err != nil {
			return nil, fmt.Errorf("enqueue: %w", p.names.explain(err))
		}
	}
	return receipts, nil
}

func isNil(tx SQLTx) bool {
	std, isStd := tx.(*sql.Tx)
	return tx == nil || isStd && std == nil
}

// checkOpen guards against a transaction that SQLite has rolled back by itself,
// as it does when a write is interrupted or the disk is full. database/sql does
// not notice, and an insert would then commit alone. In SQL, the only sign of an
// open transaction is that BEGIN is refused.
func checkOpen(ctx context.Context, tx SQLTx) error {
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

func (p *Producer) findStored(ctx context.Context, tx SQLTx, msgs []evtoutbox.Message) ([]evtoutbox.Message, error) {
	if _, err := tx.ExecContext(ctx, p.names.sql(takeLockSQL)); isLocked(err) {
		return nil, fmt.Errorf("%w; retry the transaction, and open the database with sqlite.Open so that it waits for its turn", err)
	} else if err != nil {
		return nil, err
	}
	ids := make([]string, len(msgs))
	for i, msg := range msgs {
		ids[i] = msg.ID
	}
	rows, err := tx.QueryContext(ctx, p.names.sql(findStoredSQL), jsonList(ids))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var stored []evtoutbox.Message
	for rows.Next() {
		var msg evtoutbox.Message
		if err := rows.Scan(&msg.ID, &msg.Topic, &msg.Key); err != nil {
			return nil, err
		}
		stored = append(stored, msg)
	}
	return stored, rows.Err()
}

func (p *Producer) insert(ctx context.Context, tx SQLTx, msgs []evtoutbox.Message) error {
	var args []any
	for _, m := range msgs {
		args = append(args, producerValues(m)...)
	}
	_, err := tx.ExecContext(ctx, p.names.sql(insertSQL+insertRowSQL+strings.Repeat(", "+insertRowSQL, len(msgs)-1)), args...)
	return err
}

// producerValues are the arguments of insertRowSQL.
func producerValues(m evtoutbox.Message) []any {
	deliverAfter := sql.NullInt64{Int64: m.DeliverAfter.UnixMilli(), Valid: !m.DeliverAfter.IsZero()}
	return []any{m.ID, m.Topic, m.Key, m.Payload, storekit.EncodeHeaders(m.Headers), m.Priority, deliverAfter}
}
