package compat

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

type sqliteDB struct {
	t    *testing.T
	path string
	db   *sql.DB
}

func newSQLite(t *testing.T) database {
	path := filepath.Join(t.TempDir(), "app.db")
	db, err := sqlite.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return sqliteDB{t, path, db}
}

func (db sqliteDB) transact(work func(*sql.Tx) error) error {
	tx, err := db.db.BeginTx(db.t.Context(), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (db sqliteDB) open(kind string, retention time.Duration) box {
	ctx := db.t.Context()
	if kind == outbox {
		s, err := sqlite.New(db.db, sqlite.Config{Retention: retention})
		require.NoError(db.t, err)
		return box{store: s, put: func(msg evtoutbox.Message) error {
			return db.transact(func(tx *sql.Tx) error {
				_, err := s.Enqueue(ctx, tx, msg)
				return err
			})
		}}
	}
	in, err := sqlite.NewInbox(db.db, sqlite.InboxConfig{Retention: retention})
	require.NoError(db.t, err)
	return box{store: in, put: receiveInto(db.t, in), handler: handlerOf(in.Handler), markSeen: func(id string) (seen bool, err error) {
		err = db.transact(func(tx *sql.Tx) error {
			seen, err = in.MarkSeen(ctx, tx, id)
			return err
		})
		return seen, err
	}}
}

func (db sqliteDB) insert(msg evtoutbox.Message) error {
	_, err := db.db.ExecContext(db.t.Context(), "INSERT INTO outbox (id, topic, ordering_key, payload, deliver_after) VALUES (?, ?, ?, ?, ?)",
		msg.ID, msg.Topic, msg.Key, string(msg.Payload), sql.NullInt64{Int64: msg.DeliverAfter.UnixMilli(), Valid: !msg.DeliverAfter.IsZero()})
	return err
}

func (db sqliteDB) texts(query string, args ...any) (texts []string) {
	rows, err := db.db.QueryContext(db.t.Context(), query, args...)
	require.NoError(db.t, err)
	defer rows.Close()
	for rows.Next() {
		var text string
		require.NoError(db.t, rows.Scan(&text))
		texts = append(texts, text)
	}
	require.NoError(db.t, rows.Err())
	return texts
}

// dump makes the triggers last, so that they change no row.
func (db sqliteDB) dump(string) string {
	const definitionsSQL = "SELECT sql || ';' FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite%' AND (type = 'trigger') = ? ORDER BY rowid"
	lines := db.texts(definitionsSQL, false)
	for _, table := range db.texts("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name LIKE 'sqlite%', name") {
		columns := db.texts("SELECT name FROM pragma_table_info(?)", table)
		rows := db.texts(fmt.Sprintf("SELECT '(' || quote(%s) || ')' FROM %s", strings.Join(columns, ") || ', ' || quote("), table))
		if table == "sqlite_sequence" {
			lines = append(lines, "DELETE FROM sqlite_sequence;")
		}
		if len(rows) > 0 {
			lines = append(lines, fmt.Sprintf("INSERT INTO %s (%s) VALUES\n%s;", table, strings.Join(columns, ", "), strings.Join(rows, ",\n")))
		}
	}
	return strings.Join(append(lines, db.texts(definitionsSQL, true)...), "\n") + "\n"
}

func (db sqliteDB) load(text string) {
	_, err := db.db.ExecContext(db.t.Context(), text)
	require.NoError(db.t, err)
}

func (db sqliteDB) schema() []string {
	return db.texts("SELECT coalesce(sql, name) FROM sqlite_master ORDER BY name")
}

func (db sqliteDB) states(kind string) []string {
	return db.texts("SELECT DISTINCT state FROM " + kind)
}
