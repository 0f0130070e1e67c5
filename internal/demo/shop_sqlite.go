package demo

import (
	"context"
	"database/sql"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

type sqliteShop struct {
	db     *sql.DB
	outbox *sqlite.Producer
	name   string
}

func newSQLiteShop(db *sql.DB, name string) (shop, error) {
	outbox, err := sqlite.NewProducer(sqlite.Config{Table: name})
	return sqliteShop{db: db, outbox: outbox, name: name}, err
}

func (s sqliteShop) place(ctx context.Context, o order, msg evtoutbox.Message) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, "INSERT INTO "+s.name+ordersSuffix+" VALUES (?, ?)", o.id(), o.customer); err != nil {
		return err
	}
	if _, err := s.outbox.Enqueue(ctx, tx, msg); err != nil {
		return err
	}
	if o.fate == rolledBack {
		return tx.Rollback()
	}
	return tx.Commit()
}

func (s sqliteShop) ping(ctx context.Context) error {
	_, err := s.tables(ctx)
	return err
}

func (s sqliteShop) create(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, "CREATE TABLE "+s.name+ordersSuffix+" (id TEXT PRIMARY KEY, customer TEXT)")
	return err
}

func (s sqliteShop) drop(ctx context.Context) error {
	tables, err := s.tables(ctx)
	for i := 0; err == nil && i < len(tables); i++ {
		_, err = s.db.ExecContext(ctx, "DROP TABLE "+tables[i])
	}
	return err
}

func (s sqliteShop) tables(ctx context.Context) ([]string, error) {
	return s.texts(ctx, `SELECT printf('"%w"', name) FROM sqlite_master WHERE type = 'table' AND instr(name, ?) = 1`, s.name)
}

func (s sqliteShop) orderIDs(ctx context.Context) ([]string, error) {
	return s.texts(ctx, "SELECT id FROM "+s.name+ordersSuffix)
}

func (s sqliteShop) texts(ctx context.Context, query string, args ...any) (texts []string, err error) {
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var text string
		if err := rows.Scan(&text); err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, rows.Err()
}
