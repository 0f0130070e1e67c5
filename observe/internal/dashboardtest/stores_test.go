package dashboardtest

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// database is a real store, and a way to commit messages to it.
type database struct {
	evtoutbox.Store

	commit func(context.Context, ...evtoutbox.Message) error
}

var databases = map[string]func(testing.TB) database{"postgres": openPostgres, "mongodb": openMongoDB, "sqlite": openSQLite}

func openPostgres(tb testing.TB) database {
	pool, err := pgxpool.New(tb.Context(), pgtest.Database(tb))
	require.NoError(tb, err)
	tb.Cleanup(pool.Close)
	store, err := postgres.New(pool, postgres.Config{})
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(tb.Context()))
	return database{store, func(ctx context.Context, msgs ...evtoutbox.Message) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := store.Enqueue(ctx, tx, msgs...)
			return err
		})
	}}
}

func openMongoDB(tb testing.TB) database {
	address, err := url.Parse(mongotest.Database(tb))
	require.NoError(tb, err)
	client, err := mongo.Connect(options.Client().ApplyURI(address.String()))
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, client.Disconnect(context.Background())) })
	store, err := mongodb.New(client.Database(strings.TrimPrefix(address.Path, "/")), mongodb.Config{})
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(tb.Context()))
	return database{store, func(ctx context.Context, msgs ...evtoutbox.Message) error {
		return client.UseSession(ctx, func(ctx context.Context) error {
			session := mongo.SessionFromContext(ctx)
			_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return store.Enqueue(ctx, session, msgs...) })
			return err
		})
	}}
}

func openSQLite(tb testing.TB) database {
	db, err := sqlite.Open(filepath.Join(tb.TempDir(), "outbox.db"))
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, db.Close()) })
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(tb.Context()))
	return database{store, func(ctx context.Context, msgs ...evtoutbox.Message) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if _, err := store.Enqueue(ctx, tx, msgs...); err != nil {
			return err
		}
		return tx.Commit()
	}}
}

func inMemory(tb testing.TB) database {
	store, err := memory.New(memory.Config{Retention: time.Hour})
	require.NoError(tb, err)
	return database{store, func(ctx context.Context, msgs ...evtoutbox.Message) error {
		tx := store.Begin()
		if _, err := store.Enqueue(ctx, tx, msgs...); err != nil {
			return err
		}
		return tx.Commit()
	}}
}

func (db database) site(tb testing.TB) *site {
	board, err := dashboard.New(db.Store, dashboard.Config{Actions: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(tb, err)
	return &site{Dashboard: board, t: tb}
}

// drain gives each message that is ready one attempt, which ends with the error.
func (db database) drain(tb testing.TB, outcome error) {
	outboxtest.Drain(tb, newRelay(tb, db.Store, evtoutbox.Hooks{}, func(context.Context, evtoutbox.ClaimedMessage) error { return outcome }))
}

func TestFindAndRetryOnEveryStore(t *testing.T) {
	const text = `100% "broken" _\ (.*) '$1'` // Patterns and quotes must stay text in a search.
	for name, open := range databases {
		t.Run(name, func(t *testing.T) {
			db := open(t)
			require.NoError(t, db.commit(t.Context(), keyed("head", "k"), keyed("follower", "k")))
			db.drain(t, evtoutbox.Permanent(errors.New(text)))
			s := db.site(t)

			// On a loaded machine, a reading can take longer than a page waits for it.
			s.await("topics", "k 1 abandoned orders "+text)
			assert.Contains(t, s.read("message?id=follower"), "First in line is head")
			failures := s.get("failures")
			assert.Contains(t, s.read(target(t, failures, "messages?error")), "head abandoned orders k")
			confirmation := s.get(target(t, failures, "confirm?action=retry&amp;error"))
			assert.Contains(t, s.follow(target(t, confirmation, "repair")), "Retried 1 message.")

			db.drain(t, nil)
			s.await("", "The store is empty")
		})
	}
}
