package compat

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

type mysqlDB struct {
	t  *testing.T
	db *sql.DB
}

func newMySQL(t *testing.T) database {
	db, err := sql.Open("mysql", mysqltest.DSN(mysqltest.MySQL.Database(t))+"?multiStatements=true")
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return mysqlDB{t, db}
}

func (db mysqlDB) transact(work func(*sql.Tx) error) error {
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

func (db mysqlDB) open(kind string, retention time.Duration) box {
	ctx := db.t.Context()
	if kind == outbox {
		s, err := mysql.New(db.db, mysql.Config{Retention: retention})
		require.NoError(db.t, err)
		return box{store: s, put: func(msg evtoutbox.Message) error {
			return db.transact(func(tx *sql.Tx) error {
				_, err := s.Enqueue(ctx, tx, msg)
				return err
			})
		}}
	}
	in, err := mysql.NewInbox(db.db, mysql.InboxConfig{Retention: retention})
	require.NoError(db.t, err)
	return box{store: in, put: receiveInto(db.t, in), handler: handlerOf(in.Handler), markSeen: func(id string) (seen bool, err error) {
		err = db.transact(func(tx *sql.Tx) error {
			seen, err = in.MarkSeen(ctx, tx, id)
			return err
		})
		return seen, err
	}}
}

func (db mysqlDB) insert(msg evtoutbox.Message) error {
	_, err := db.db.ExecContext(db.t.Context(), "INSERT INTO outbox (id, topic, ordering_key, payload, deliver_after) VALUES (?, ?, ?, ?, ?)",
		msg.ID, msg.Topic, msg.Key, string(msg.Payload), sql.NullTime{Time: msg.DeliverAfter, Valid: !msg.DeliverAfter.IsZero()})
	return err
}

func (db mysqlDB) texts(query string, args ...any) (texts []string) {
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

// dump takes the tables from the migration's script, since what a server shows is in its own dialect.
func (db mysqlDB) dump(kind string) string {
	scripts, err := mysql.Migrations(mysql.Config{})
	if kind == inbox {
		scripts, err = mysql.InboxMigrations(mysql.InboxConfig{})
	}
	require.NoError(db.t, err)
	for _, sub := range storedSubscriptions(db.t, db, kind) {
		script, err := mysql.SubscriptionScript(mysql.Config{}, sub)
		require.NoError(db.t, err)
		scripts = append(scripts, script)
	}
	for _, table := range db.texts("SHOW TABLES") {
		var values []string
		columns := db.texts("SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position", table)
		for _, column := range columns {
			values = append(values, fmt.Sprintf("IF(HEX(CONCAT(%[1]s)) REGEXP '^(..)*[0189A-F].', CONCAT('0x', HEX(%[1]s)), QUOTE(%[1]s))", column))
		}
		if rows := db.texts(fmt.Sprintf("SELECT CONCAT('(', CONCAT_WS(', ', %s), ')') FROM %s", strings.Join(values, ", "), table)); len(rows) > 0 {
			scripts = append(scripts, fmt.Sprintf("REPLACE INTO %s (%s) VALUES\n%s;\n", table, strings.Join(columns, ", "), strings.Join(rows, ",\n")))
		}
	}
	return strings.Join(scripts, "\n")
}

func (db mysqlDB) load(text string) {
	_, err := db.db.ExecContext(db.t.Context(), text)
	require.NoError(db.t, err)
}

var nextNumber = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

func (db mysqlDB) schema() (definitions []string) {
	for _, table := range db.texts("SHOW TABLES") {
		var definition string
		require.NoError(db.t, db.db.QueryRowContext(db.t.Context(), "SHOW CREATE TABLE "+table).Scan(new(string), &definition))
		definitions = append(definitions, nextNumber.ReplaceAllString(definition, ""))
	}
	return definitions
}

func (db mysqlDB) states(kind string) []string {
	return db.texts("SELECT DISTINCT ELT(lane + 1, 'waiting', 'ready', 'doubted', 'shelved', 'parked', 'abandoned', 'published') FROM " + kind)
}
