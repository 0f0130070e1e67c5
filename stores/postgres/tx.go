package postgres

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// SQLTx is a database/sql transaction, such as a *sql.Tx or a *sqlx.Tx. Commit
// and Rollback are never called. They are here so that a *sql.DB does not fit.
//
// With GORM, take it as below. Outside a transaction it is then nil, which gets
// [evtoutbox.ErrNoTransaction] in place of a panic.
//
//	sqlTx, _ := tx.Statement.ConnPool.(postgres.SQLTx)
type SQLTx interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// queryFunc runs, in the caller's transaction, a statement that returns the ID,
// topic and key of messages.
type queryFunc func(sql string, args ...any) ([]evtoutbox.Message, error)

func queryPgx(ctx context.Context, tx pgx.Tx) queryFunc {
	return func(sql string, args ...any) ([]evtoutbox.Message, error) {
		if tx == nil {
			return nil, errNoTransaction
		}
		rows, err := tx.Query(ctx, sql, args...)
		if errors.Is(err, pgx.ErrTxClosed) {
			return nil, errNoTransaction
		} else if err != nil {
			return nil, err
		}
		return pgx.CollectRows(rows, scanIdentity)
	}
}

var errNoTransaction = fmt.Errorf("%w: call this between Begin and Commit", evtoutbox.ErrNoTransaction)

func scanIdentity(row pgx.CollectableRow) (evtoutbox.Message, error) { return readIdentity(row.Scan) }

// readIdentity reads identitySQL.
func readIdentity(scan func(...any) error) (msg evtoutbox.Message, err error) {
	if err := scan(&msg.ID, &msg.Topic, &msg.Key); err != nil {
		return msg, err
	}
	for _, field := range []*string{&msg.ID, &msg.Topic, &msg.Key} {
		text, err := hex.DecodeString(*field)
		if err != nil {
			return msg, err
		}
		*field = string(text)
	}
	return msg, nil
}

func querySQL(ctx context.Context, tx SQLTx) queryFunc {
	return func(query string, args ...any) ([]evtoutbox.Message, error) {
		if std, isStd := tx.(*sql.Tx); tx == nil || isStd && std == nil {
			return nil, errNoTransaction
		}
		if err := arraysToText(args); err != nil {
			return nil, err
		}
		rows, err := tx.QueryContext(ctx, query, args...)
		if errors.Is(err, sql.ErrTxDone) {
			return nil, errNoTransaction
		} else if err != nil {
			return nil, err
		}
		defer rows.Close()
		var found []evtoutbox.Message
		for rows.Next() {
			msg, err := readIdentity(rows.Scan)
			if err != nil {
				return nil, err
			}
			found = append(found, msg)
		}
		return found, rows.Err()
	}
}

// arraysToText replaces slices with array literals, which any driver can send.
func arraysToText(args []any) error {
	var types *pgtype.Map
	for i, arg := range args {
		var oid uint32
		switch arg.(type) {
		case []string:
			oid = pgtype.TextArrayOID
		case [][]byte:
			oid = pgtype.ByteaArrayOID
		case []int64:
			oid = pgtype.Int8ArrayOID
		default:
			continue
		}
		if types == nil {
			types = pgtype.NewMap()
		}
		literal, err := types.Encode(oid, pgtype.TextFormatCode, arg, nil)
		if err != nil {
			return err
		}
		args[i] = string(literal)
	}
	return nil
}
