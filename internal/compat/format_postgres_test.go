package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

type postgresDB struct {
	t    *testing.T
	pool *pgxpool.Pool
}

func newPostgres(t *testing.T) database { return postgresDB{t, postgresPool(t)} }

func postgresPool(t *testing.T) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(pgtest.Database(t))
	require.NoError(t, err)
	cfg.ConnConfig.RuntimeParams["timezone"], cfg.MaxConns = "UTC", 10
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func (db postgresDB) open(kind string, retention time.Duration) box {
	ctx := db.t.Context()
	if kind == outbox {
		s, err := postgres.New(db.pool, postgres.Config{Retention: retention})
		require.NoError(db.t, err)
		return box{store: s, put: func(msg evtoutbox.Message) error {
			return pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
				_, err := s.Enqueue(ctx, tx, msg)
				return err
			})
		}}
	}
	in, err := postgres.NewInbox(db.pool, postgres.InboxConfig{Retention: retention})
	require.NoError(db.t, err)
	return box{store: in, put: receiveInto(db.t, in), handler: handlerOf(in.Handler), markSeen: func(id string) (seen bool, err error) {
		err = pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
			seen, err = in.MarkSeen(ctx, tx, id)
			return err
		})
		return seen, err
	}}
}

func (db postgresDB) insert(msg evtoutbox.Message) error {
	_, err := db.pool.Exec(db.t.Context(), "INSERT INTO outbox (id, topic, ordering_key, payload, deliver_after) VALUES ($1, $2, $3, $4, $5)",
		msg.ID, msg.Topic, msg.Key, msg.Payload, zeronull.Timestamptz(msg.DeliverAfter))
	return err
}

func (db postgresDB) texts(query string, args ...any) []string {
	rows, _ := db.pool.Query(db.t.Context(), query, args...)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(db.t, err)
	return texts
}

func (db postgresDB) dump(kind string) string {
	scripts, err := postgres.Migrations(postgres.Config{})
	if kind == inbox {
		scripts, err = postgres.InboxMigrations(postgres.InboxConfig{})
	}
	require.NoError(db.t, err)
	for _, sub := range storedSubscriptions(db.t, db, kind) {
		script, err := postgres.SubscriptionScript(postgres.Config{}, sub)
		require.NoError(db.t, err)
		scripts = append(scripts, script)
	}
	const switchSQL = "SELECT format('ALTER TABLE %s %s TRIGGER %I;', tgrelid::regclass, $1::text, tgname) FROM pg_trigger WHERE tgenabled = 'A' ORDER BY 1"
	lines := slices.Concat(scripts, []string{"-- The rows, which no trigger may see.", "SET LOCAL session_replication_role = replica;"}, db.texts(switchSQL, "DISABLE"))
	for _, table := range db.texts("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public' ORDER BY 1") {
		columns := db.texts(`SELECT quote_ident(attname) FROM pg_attribute
			WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum`, table)
		// Rows go in by ID, so that only their own columns can say in what order they were written.
		rows := db.texts(fmt.Sprintf("SELECT '(' || concat_ws(', ', quote_nullable(%s)) || ')' FROM %s ORDER BY 1", strings.Join(columns, "), quote_nullable("), table))
		lines = append(lines, "DELETE FROM "+table+";")
		if len(rows) > 0 {
			lines = append(lines, fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES\n%s;", table, strings.Join(columns, ", "), strings.Join(rows, ",\n")))
		}
	}
	lines = append(lines, db.texts(switchSQL, "ENABLE ALWAYS")...)
	lines = append(lines, db.texts("SELECT format('SELECT setval(%L, %s);', quote_ident(sequencename), last_value) FROM pg_sequences WHERE last_value IS NOT NULL ORDER BY 1")...)
	return strings.Join(lines, "\n") + "\n"
}

func (db postgresDB) load(text string) {
	_, err := db.pool.Exec(db.t.Context(), text)
	require.NoError(db.t, err)
}

const postgresSchemaSQL = `
SELECT concat_ws(' ', relname, relkind, relpersistence, relreplident, reloptions) FROM pg_class WHERE relnamespace = 'public'::regnamespace
UNION ALL
SELECT concat_ws(' ', attrelid::regclass, attnum, attname, format_type(atttypid, atttypmod), attcollation::regcollation,
                 attnotnull, attidentity, attgenerated, attstorage, pg_get_expr(adbin, adrelid))
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attnum > 0 AND attrelid IN (SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r')
UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
UNION ALL SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
UNION ALL SELECT concat_ws(' ', pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE NOT tgisinternal
UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace
UNION ALL SELECT concat_ws(' ', sequencename, data_type, increment_by, cache_size, cycle) FROM pg_sequences
ORDER BY 1`

func (db postgresDB) schema() []string { return db.texts(postgresSchemaSQL) }

func (db postgresDB) states(kind string) []string {
	return db.texts("SELECT DISTINCT state FROM " + kind)
}
