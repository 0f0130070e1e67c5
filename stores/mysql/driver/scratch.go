package driver

import (
	"context"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/mysql"
)

// This file is for demo and conform, which work in tables of their own.

func (db database) quoted(table string) string {
	quote := func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
	if db.schema == "" {
		return quote(table)
	}
	return quote(db.schema) + "." + quote(table)
}

func (db database) exec(ctx context.Context, statement string, args ...any) error {
	return db.transact(ctx, func(tx mysql.SQLTx) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}

func (db database) drop(ctx context.Context, prefix string) error {
	tables, err := texts(ctx, db.DB, 1, "SELECT table_name FROM information_schema.tables WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name LIKE ? ESCAPE '!'",
		db.schema, asLike(prefix+"*"))
	for i := 0; err == nil && i < len(tables); i++ {
		if strings.HasPrefix(tables[i][0], prefix) { // LIKE may ignore case.
			err = db.exec(ctx, "DROP TABLE IF EXISTS "+db.quoted(tables[i][0]))
		}
	}
	return err
}

func (db database) Create(ctx context.Context) error {
	return db.exec(ctx, "CREATE TABLE "+db.quoted(db.table+"_orders")+" (id VARBINARY(255) PRIMARY KEY, customer VARBINARY(255)) ENGINE = InnoDB")
}

func (db database) Place(ctx context.Context, id, customer string, work func(driverkit.Enqueue) error) error {
	return db.transact(ctx, func(tx mysql.SQLTx) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO "+db.quoted(db.table+"_orders")+" VALUES (?, ?)", id, customer); err != nil {
			return err
		}
		return work(driverkit.Within(tx, db.outbox))
	})
}

func (db database) IDs(ctx context.Context) (ids []string, _ error) {
	rows, err := texts(ctx, db.DB, 1, "SELECT id FROM "+db.quoted(db.table+"_orders"))
	for _, row := range rows {
		ids = append(ids, row[0])
	}
	return ids, err
}

const timeLayout = "2006-01-02 15:04:05.000000"

func (db database) conform() driverkit.Conform {
	return driverkit.Conform{
		Insert: driverkit.Transactions(db.transact, evtoutbox.EnqueuerFunc[mysql.SQLTx](db.insert)),
		Now: func(ctx context.Context) (time.Time, error) {
			var now string
			if err := db.QueryRowContext(ctx, "SELECT CONCAT(UTC_TIMESTAMP(6))").Scan(&now); err != nil {
				return time.Time{}, err
			}
			return time.Parse(timeLayout, now)
		},
		SetHeaders: func(ctx context.Context, id string, headers map[string]string) error {
			return db.exec(ctx, "UPDATE "+db.quoted(db.table)+" SET headers = ? WHERE id = ?", storekit.EncodeHeaders(headers), id)
		},
	}
}

// insert writes by the producer contract, without using the store.
func (db database) insert(ctx context.Context, tx mysql.SQLTx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	receipts := make([]evtoutbox.Receipt, len(msgs))
	for i, m := range msgs {
		columns, args := "(topic, payload) VALUES (?, ?)", []any{m.Topic, string(m.Payload)}
		if m.ID != "" {
			var deliverAfter any
			if !m.DeliverAfter.IsZero() {
				deliverAfter = m.DeliverAfter.UTC().Format(timeLayout)
			}
			columns = "(topic, payload, id, ordering_key, headers, priority, deliver_after) VALUES (?, ?, ?, ?, ?, ?, ?)"
			args = append(args, m.ID, m.Key, storekit.EncodeHeaders(m.Headers), m.Priority, deliverAfter)
		}
		_, err := tx.ExecContext(ctx, "INSERT INTO "+db.quoted(db.table)+" "+columns, args...)
		if receipts[i].ID = m.ID; err == nil && m.ID == "" {
			receipts[i].ID, err = db.madeID(ctx, tx)
		}
		if err != nil {
			return nil, err
		}
	}
	return receipts, nil
}

func (db database) madeID(ctx context.Context, tx mysql.SQLTx) (id string, _ error) {
	rows, err := tx.QueryContext(ctx, "SELECT id FROM "+db.quoted(db.table)+" WHERE seq = LAST_INSERT_ID()")
	if err != nil {
		return "", err
	}
	defer rows.Close()
	if rows.Next(); rows.Err() != nil {
		return "", rows.Err()
	}
	err = rows.Scan(&id)
	return id, err
}
