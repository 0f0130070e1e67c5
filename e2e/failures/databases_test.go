//go:build unix

package failures

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	driver "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// database is one kind of database, and how to reach an outbox in it.
type database struct {
	name string
	// create returns the address of an empty database.
	create func(testing.TB) string
	open   func(t *testing.T, address string, with settings) *outbox
}

var (
	onPostgres = database{"postgres", pgtest.Database, openPostgres}
	onMongoDB  = database{"mongodb", mongotest.Database, openMongoDB}
	onSQLite   = database{"sqlite", func(tb testing.TB) string { return filepath.Join(tb.TempDir(), "app.db") }, openSQLite}
)

type settings struct {
	table     string
	retention time.Duration
	// zone is the time zone of the sessions, where a database has one.
	zone string
	// metered keeps to one connection, since that is what [outbox.work] counts.
	metered bool
}

// outbox is a migrated outbox, through a client of its own.
type outbox struct {
	t     *testing.T
	store evtoutbox.Store

	// transact enqueues the messages, and commits once beforeCommit has returned.
	transact func(beforeCommit func(), msgs ...evtoutbox.Message) error
	// fill inserts messages on one key, as a producer in any language would.
	fill func(count int, key string)
	// fillExpired inserts published messages whose retention ran out long ago.
	fillExpired func(count int)
	// size is the number of stored messages.
	size func() int
	// snapshot begins a transaction that keeps seeing the present state.
	snapshot func() (end func())
	// work is how much the database reads during an action, in its own unit.
	work func(action func()) int
	// exec runs SQL. It is nil for MongoDB.
	exec func(statement string, args ...any)
}

func openPostgres(t *testing.T, address string, with settings) *outbox {
	t.Helper()
	ctx := t.Context()
	cfg, err := pgxpool.ParseConfig(address)
	require.NoError(t, err)
	if cfg.MaxConns = 8; with.metered {
		cfg.MaxConns = 1
	}
	if with.zone != "" {
		cfg.ConnConfig.RuntimeParams["timezone"] = with.zone
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	store, err := postgres.New(pool, postgres.Config{Table: with.table, Retention: with.retention})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(ctx))

	exec := func(statement string, args ...any) {
		_, err := pool.Exec(ctx, statement, args...)
		require.NoError(t, err)
	}
	number := func(query string) (n int) {
		require.NoError(t, pool.QueryRow(ctx, query).Scan(&n))
		return n
	}
	pages := func() int {
		exec("SELECT pg_stat_force_next_flush()")
		return number("SELECT sum(heap_blks_read + heap_blks_hit + coalesce(idx_blks_read + idx_blks_hit, 0)) FROM pg_statio_user_tables")
	}
	return &outbox{
		t: t, store: store, exec: exec,
		transact: func(beforeCommit func(), msgs ...evtoutbox.Message) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				defer beforeCommit()
				_, err := store.Enqueue(ctx, tx, msgs...)
				return err
			})
		},
		fill: func(count int, key string) {
			exec("INSERT INTO outbox (topic, ordering_key, payload) SELECT $1, $2, '' FROM generate_series(1, $3)", topic, key, count)
		},
		fillExpired: func(count int) {
			exec(`INSERT INTO outbox (topic, payload, state, published_at, expires_at)
				SELECT $1, '', 'published', $2, $2 FROM generate_series(1, $3)`, topic, longAgo, count)
		},
		size: func() int { return number("SELECT count(*) FROM outbox") },
		snapshot: func() func() {
			conn, err := pgx.Connect(ctx, address)
			require.NoError(t, err)
			end := func() { _ = conn.Close(context.Background()) }
			t.Cleanup(end)
			_, err = conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_class")
			require.NoError(t, err)
			return end
		},
		work: func(action func()) int {
			before := pages()
			action()
			return pages() - before
		},
	}
}

func connectMongoDB(t *testing.T, address string) *mongo.Database {
	t.Helper()
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	client, err := mongo.Connect(options.Client().ApplyURI(address).SetServerMonitoringMode(options.ServerMonitoringModePoll))
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client.Database(strings.TrimPrefix(parsed.Path, "/"))
}

func openMongoDB(t *testing.T, address string, with settings) *outbox {
	t.Helper()
	ctx, db := t.Context(), connectMongoDB(t, address)
	store, err := mongodb.New(db, mongodb.Config{Collection: with.table, Retention: with.retention})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(ctx))

	insert := func(count int, fields bson.M) {
		fields["topic"], fields["payload"], fields["priority"], fields["seq"] = topic, "", 0, bson.Timestamp{}
		for documents := range slices.Chunk(slices.Repeat([]bson.M{fields}, count), 10_000) {
			_, err := db.Collection("outbox").InsertMany(ctx, documents)
			require.NoError(t, err)
		}
	}
	return &outbox{
		t: t, store: store,
		transact: func(beforeCommit func(), msgs ...evtoutbox.Message) error {
			return db.Client().UseSession(ctx, func(ctx context.Context) error {
				session := mongo.SessionFromContext(ctx)
				_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
					defer beforeCommit()
					return store.Enqueue(ctx, session, msgs...)
				})
				return err
			})
		},
		fill: func(count int, key string) { insert(count, bson.M{"status": "pending", "ordering_key": key}) },
		fillExpired: func(count int) {
			insert(count, bson.M{"status": "published", "outcome": "published", "published_at": longAgo, "expires_at": longAgo})
		},
		size: func() int {
			count, err := db.Collection("outbox").EstimatedDocumentCount(ctx)
			require.NoError(t, err)
			return int(count)
		},
		snapshot: func() func() {
			session, err := db.Client().StartSession()
			require.NoError(t, err)
			end := func() { session.EndSession(context.Background()) }
			t.Cleanup(end)
			require.NoError(t, session.StartTransaction(options.Transaction().SetReadConcern(readconcern.Snapshot())))
			_, err = db.Collection("unrelated").CountDocuments(mongo.NewSessionContext(ctx, session), bson.M{})
			require.NoError(t, err)
			return end
		},
		work: func(action func()) int { return examined(t, db, action) },
	}
}

// examined is the number of index keys and documents that the profiler saw read.
func examined(t *testing.T, db *mongo.Database, action func()) (total int) {
	t.Helper()
	ctx, log := t.Context(), db.Collection("system.profile")
	require.NoError(t, log.Drop(ctx))
	require.NoError(t, db.RunCommand(ctx, bson.M{"profile": 2}).Err())
	action()
	require.NoError(t, db.RunCommand(ctx, bson.M{"profile": 0}).Err())
	cursor, err := log.Find(ctx, bson.M{})
	require.NoError(t, err)
	var entries []struct{ KeysExamined, DocsExamined int }
	require.NoError(t, cursor.All(ctx, &entries))
	for _, entry := range entries {
		total += entry.KeysExamined + entry.DocsExamined
	}
	return total
}

func openSQLite(t *testing.T, path string, with settings) *outbox {
	t.Helper()
	ctx := t.Context()
	connect := func() *sql.DB {
		db, err := sqlite.Open(path)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	db := connect()
	if with.metered {
		db.SetMaxOpenConns(1)
	}
	store, err := sqlite.New(db, sqlite.Config{Table: with.table, Retention: with.retention})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(ctx))

	exec := func(statement string, args ...any) {
		_, err := db.ExecContext(ctx, statement, args...)
		require.NoError(t, err)
	}
	insert := func(count int, columns, values string, value any) {
		exec(fmt.Sprintf(`WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?1)
			INSERT INTO outbox (topic, payload, %s) SELECT ?2, '', %s FROM series`, columns, values), count, topic, value)
	}
	return &outbox{
		t: t, store: store, exec: exec,
		transact: func(beforeCommit func(), msgs ...evtoutbox.Message) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if _, err := store.Enqueue(ctx, tx, msgs...); err != nil {
				return err
			}
			beforeCommit()
			return tx.Commit()
		},
		fill: func(count int, key string) { insert(count, "ordering_key", "?3", key) },
		fillExpired: func(count int) {
			insert(count, "seq, state, published_at, expires_at", "n + (SELECT coalesce(max(seq), 0) FROM outbox), 'published', ?3, ?3", longAgo.UnixMilli())
		},
		size: func() (n int) {
			require.NoError(t, db.QueryRowContext(ctx, "SELECT count(*) FROM outbox").Scan(&n))
			return n
		},
		snapshot: func() func() {
			tx, err := connect().BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
			require.NoError(t, err)
			require.NoError(t, tx.QueryRowContext(ctx, "SELECT count(*) FROM sqlite_master").Scan(new(int)))
			return func() { require.NoError(t, tx.Rollback()) }
		},
		work: func(action func()) int {
			before := pagesRead(t, db)
			action()
			return pagesRead(t, db) - before
		},
	}
}

// pagesRead counts the hits and misses of the page cache of a database's one connection.
func pagesRead(t *testing.T, db *sql.DB) (pages int) {
	t.Helper()
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.Raw(func(raw any) error {
		for _, counter := range []driver.DBStatusOp{driver.DBStatusCacheHit, driver.DBStatusCacheMiss} {
			count, _, err := raw.(driver.DBStatus).Status(counter, false)
			if pages += count; err != nil {
				return err
			}
		}
		return nil
	}))
	return pages
}
