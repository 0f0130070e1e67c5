package spec

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type migratable interface {
	evtoutbox.Store
	Migrate(context.Context) error
}

// database runs the specification's own statements, as another language would.
type database struct {
	outbox migratable
	inbox  interface {
		migratable
		evtoutbox.Inbox
	}
	insert  func()
	enqueue func(...evtoutbox.Message)
	// cancel calls thenCommit while its transaction is open.
	cancel func(id string, thenCommit func() bool) evtoutbox.CancelOutcome
	// markSeen marks the IDs in one transaction, and says which were new.
	markSeen func(commit bool, ids ...string) (isNew []bool)
}

const payload = `{"id":42}`

func codeBlocks(t *testing.T, heading string) []string {
	t.Helper()
	return captures("(?s)```\\w+\n(.*?)```", section(t, heading))
}

func onEachDatabase(t *testing.T, test func(*testing.T, database)) {
	t.Helper()
	for name, open := range map[string]func(*testing.T) database{"postgres": openPostgres, "mysql": openMySQL, "sqlite": openSQLite, "mongodb": openMongoDB} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func TestFaithfulInsertOfTheProducerContract(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db database) {
		require.NoError(t, db.outbox.Migrate(t.Context()))
		db.insert()
		batch, err := db.outbox.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 10})
		require.NoError(t, err)
		msgs := batch.Messages()
		require.Len(t, msgs, 1)
		require.NoError(t, errors.Join(msgs[0].Invalid, msgs[0].Validate()))
		assert.Equal(t, []string{"orders.placed", "order-42", payload}, []string{msgs[0].Topic, msgs[0].Key, string(msgs[0].Payload)})
	})
}

func TestSeenByOneStatement(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db database) {
		ctx := t.Context()
		require.NoError(t, db.inbox.Migrate(ctx))
		_, err := db.inbox.Receive(ctx, evtoutbox.Message{ID: "queued", Topic: "orders"})
		require.NoError(t, err)

		assert.Equal(t, []bool{true}, db.markSeen(false, "a"))
		assert.Equal(t, []bool{true}, db.markSeen(true, "a"), "a rollback forgets the ID")
		assert.Equal(t, []bool{false, false, true}, db.markSeen(true, "a", "queued", "b"), "a copy leaves the transaction usable")

		records, err := db.inbox.Lookup(ctx, "b", "queued")
		require.NoError(t, err)
		require.Len(t, records, 2)
		assert.Equal(t, evtoutbox.SeenTopic, records[0].Topic)
		assert.Equal(t, evtoutbox.StatusPublished, records[0].Status)
		assert.Equal(t, 7*24*time.Hour, records[0].ExpiresAt.Sub(records[0].PublishedAt).Round(time.Hour*24))
		assert.WithinDuration(t, time.Now(), records[0].PublishedAt, time.Hour)
		assert.Equal(t, evtoutbox.StatusPending, records[1].Status, "a stored message is left as it is")

		arrivals, err := db.inbox.Receive(ctx, evtoutbox.Message{ID: "a", Topic: "orders"})
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.ArrivalProcessed, arrivals[0].State)
		batch, err := db.inbox.Claim(ctx, evtoutbox.ClaimRequest{Limit: 10})
		require.NoError(t, err)
		assert.Len(t, batch.Messages(), 1, "no handler gets an ID that was only seen")
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openPostgres(t *testing.T) database {
	t.Helper()
	pool := must(pgxpool.New(context.Background(), pgtest.Database(t)))
	t.Cleanup(pool.Close)
	outbox := must(postgres.New(pool, postgres.Config{}))
	db := sqlDatabase(t, stdlib.OpenDBFromPool(pool), sqlDialect{
		insert:   codeBlocks(t, "## Producer contract")[0],
		markSeen: codeBlocks(t, "### seen")[0],
		enqueue:  func(tx *sql.Tx, msgs []evtoutbox.Message) { must(outbox.EnqueueSQL(t.Context(), tx, msgs...)) },
		cancel: func(tx *sql.Tx, id string) (outcome evtoutbox.CancelOutcome) {
			require.NoError(t, tx.QueryRowContext(t.Context(), codeBlocks(t, "### cancelled")[0], id).Scan(&outcome))
			return outcome
		},
	})
	db.outbox, db.inbox = outbox, must(postgres.NewInbox(pool, postgres.InboxConfig{}))
	return db
}

func openSQLite(t *testing.T) database {
	t.Helper()
	file := must(sqlite.Open(filepath.Join(t.TempDir(), "shop.db")))
	outbox := must(sqlite.New(file, sqlite.Config{}))
	db := sqlDatabase(t, file, sqlDialect{
		insert:   codeBlocks(t, "## Producer contract")[1],
		markSeen: codeBlocks(t, "### seen")[1],
		enqueue:  func(tx *sql.Tx, msgs []evtoutbox.Message) { must(outbox.Enqueue(t.Context(), tx, msgs...)) },
		cancel:   cancelByDelete(t, codeBlocks(t, "### cancelled")[1]),
	})
	db.outbox, db.inbox = outbox, must(sqlite.NewInbox(file, sqlite.InboxConfig{}))
	return db
}

func openMySQL(t *testing.T) database {
	t.Helper()
	pool := must(mysql.Connect(mysqltest.MySQL.Database(t)))
	outbox, cancelling := must(mysql.New(pool, mysql.Config{})), codeBlocks(t, "### cancelled")[5:]
	db := sqlDatabase(t, pool, sqlDialect{
		insert:   codeBlocks(t, "## Producer contract")[1],
		markSeen: codeBlocks(t, "### seen")[3],
		enqueue:  func(tx *sql.Tx, msgs []evtoutbox.Message) { must(outbox.Enqueue(t.Context(), tx, msgs...)) },
		cancel: func(tx *sql.Tx, id string) evtoutbox.CancelOutcome {
			var cancellable bool
			err := tx.QueryRowContext(t.Context(), cancelling[0], id).Scan(&cancellable)
			if errors.Is(err, sql.ErrNoRows) {
				return evtoutbox.CancelNotFound
			}
			if require.NoError(t, err); !cancellable {
				return evtoutbox.CancelTooLate
			}
			return cancelByDelete(t, cancelling[1])(tx, id)
		},
	})
	db.outbox, db.inbox = outbox, must(mysql.NewInbox(pool, mysql.InboxConfig{}))
	return db
}

// sqlDialect is what differs between SQL databases.
type sqlDialect struct {
	insert   string
	markSeen string
	enqueue  func(*sql.Tx, []evtoutbox.Message)
	cancel   func(tx *sql.Tx, id string) evtoutbox.CancelOutcome
}

func cancelByDelete(t *testing.T, statement string) func(*sql.Tx, string) evtoutbox.CancelOutcome {
	return func(tx *sql.Tx, id string) evtoutbox.CancelOutcome {
		if must(must(tx.ExecContext(t.Context(), statement, id)).RowsAffected()) == 1 {
			return evtoutbox.Cancelled
		}
		var stored bool
		require.NoError(t, tx.QueryRowContext(t.Context(), "SELECT count(*) FROM outbox WHERE id = ?", id).Scan(&stored))
		if stored {
			return evtoutbox.CancelTooLate
		}
		return evtoutbox.CancelNotFound
	}
}

func sqlDatabase(t *testing.T, db *sql.DB, dialect sqlDialect) database {
	t.Helper()
	t.Cleanup(func() { db.Close() })
	return database{
		insert: func() {
			_, err := db.ExecContext(t.Context(), dialect.insert, "orders.placed", "order-42", payload)
			require.NoError(t, err)
		},
		enqueue: func(msgs ...evtoutbox.Message) {
			tx := must(db.BeginTx(t.Context(), nil))
			dialect.enqueue(tx, msgs)
			require.NoError(t, tx.Commit())
		},
		cancel: func(id string, thenCommit func() bool) evtoutbox.CancelOutcome {
			tx := must(db.BeginTx(t.Context(), nil))
			defer tx.Rollback()
			outcome := dialect.cancel(tx, id)
			if thenCommit() {
				require.NoError(t, tx.Commit())
			}
			return outcome
		},
		markSeen: func(commit bool, ids ...string) (isNew []bool) {
			tx := must(db.BeginTx(t.Context(), nil))
			defer tx.Rollback()
			for _, id := range ids {
				result, err := tx.ExecContext(t.Context(), dialect.markSeen, id)
				require.NoError(t, err)
				isNew = append(isNew, must(result.RowsAffected()) == 1)
			}
			if commit {
				require.NoError(t, tx.Commit())
			}
			return isNew
		},
	}
}

func openMongoDB(t *testing.T) database {
	t.Helper()
	url := mongotest.Database(t)
	client := must(mongo.Connect(options.Client().ApplyURI(url)))
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	db := client.Database(must(connstring.Parse(url)).Database)
	parse := func(text string) (document bson.D) {
		require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &document))
		return document
	}
	transact := func(work func(context.Context)) {
		session := must(client.StartSession())
		defer session.EndSession(t.Context())
		_, err := session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
			work(ctx)
			return nil, nil
		})
		require.NoError(t, err)
	}
	outbox := must(mongodb.New(db, mongodb.Config{}))
	return database{
		outbox: outbox,
		inbox:  must(mongodb.NewInbox(db, mongodb.InboxConfig{})),
		insert: func() {
			transact(func(ctx context.Context) {
				_, err := db.Collection("outbox").InsertOne(ctx, parse(codeBlocks(t, "## Producer contract")[2]))
				require.NoError(t, err)
			})
		},
		enqueue: func(msgs ...evtoutbox.Message) {
			transact(func(ctx context.Context) { must(outbox.Enqueue(ctx, mongo.SessionFromContext(ctx), msgs...)) })
		},
		cancel: func(id string, thenCommit func() bool) (outcome evtoutbox.CancelOutcome) {
			transact(func(ctx context.Context) {
				if outcome = cancelInMongoDB(ctx, t, db, id); !thenCommit() {
					require.NoError(t, mongo.SessionFromContext(ctx).AbortTransaction(ctx))
				}
			})
			return outcome
		},
		markSeen: func(commit bool, ids ...string) (isNew []bool) {
			transact(func(ctx context.Context) {
				isNew = nil
				for _, id := range ids {
					var reply struct{ Upserted []bson.Raw }
					command := parse(strings.Replace(codeBlocks(t, "### seen")[2], "THE-ID", id, 1))
					require.NoError(t, db.RunCommand(ctx, command).Decode(&reply))
					isNew = append(isNew, len(reply.Upserted) == 1)
				}
				if !commit {
					require.NoError(t, mongo.SessionFromContext(ctx).AbortTransaction(ctx))
				}
			})
			return isNew
		},
	}
}
