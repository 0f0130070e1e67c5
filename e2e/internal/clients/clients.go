// Package clients opens an outbox for tests that also need the client beneath it.
package clients

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// Store is an outbox and its client.
type Store struct {
	Outbox interface {
		evtoutbox.Store
		evtoutbox.Counter
		driverkit.Migrator
	}

	// One of these is set.
	Postgres *pgxpool.Pool
	MongoDB  *mongo.Database
	MySQL    *sql.DB
	SQLite   *sql.DB
}

// Open makes the client with its adapter's Connect, as the binary does.
func Open(url string) (_ *Store, err error) {
	var s Store
	switch scheme, path, _ := strings.Cut(url, ":"); scheme {
	case "postgres":
		if s.Postgres, err = postgres.Connect(url); err == nil {
			s.Outbox, err = postgres.New(s.Postgres, postgres.Config{})
		}
	case "mongodb":
		if s.MongoDB, err = openMongoDB(url); err == nil {
			s.Outbox, err = mongodb.New(s.MongoDB, mongodb.Config{})
		}
	case "mysql":
		if s.MySQL, err = mysql.Connect(url); err == nil {
			s.Outbox, err = mysql.New(s.MySQL, mysql.Config{})
		}
	default:
		if s.SQLite, err = sqlite.Open(path); err == nil {
			s.Outbox, err = sqlite.New(s.SQLite, sqlite.Config{})
		}
	}
	return &s, err
}

func openMongoDB(url string) (*mongo.Database, error) {
	parsed, err := connstring.Parse(url)
	if err != nil {
		return nil, err
	}
	// The driver lends an idle connection unchecked, so none is kept for long.
	client, err := mongodb.Connect(url, options.Client().SetMaxConnIdleTime(2*time.Second))
	if err != nil {
		return nil, err
	}
	return client.Database(parsed.Database), nil
}

// Close waits only a moment for a server that is gone.
func (s *Store) Close() {
	ctx, done := context.WithTimeout(context.Background(), time.Second)
	defer done()
	switch {
	case s.Postgres != nil:
		go func() {
			defer done()
			s.Postgres.Close()
		}()
		<-ctx.Done()
	case s.MongoDB != nil:
		_ = s.MongoDB.Client().Disconnect(ctx)
	case s.MySQL != nil:
		_ = s.MySQL.Close()
	default:
		_ = s.SQLite.Close()
	}
}

// Enqueue commits the messages in one transaction.
func (s *Store) Enqueue(ctx context.Context, msgs []evtoutbox.Message) (receipts []evtoutbox.Receipt, err error) {
	switch outbox := s.Outbox.(type) {
	case *postgres.Store:
		err = pgx.BeginFunc(ctx, s.Postgres, func(tx pgx.Tx) (err error) {
			receipts, err = outbox.Enqueue(ctx, tx, msgs...)
			return err
		})
	case *mongodb.Store:
		err = s.MongoDB.Client().UseSession(ctx, func(ctx context.Context) error {
			session := mongo.SessionFromContext(ctx)
			_, err := session.WithTransaction(ctx, func(ctx context.Context) (_ any, err error) {
				receipts, err = outbox.Enqueue(ctx, session, msgs...)
				return nil, err
			})
			return err
		})
	case *mysql.Store:
		err = transact(ctx, s.MySQL, func(tx *sql.Tx) (err error) {
			receipts, err = outbox.Enqueue(ctx, tx, msgs...)
			return err
		})
	case *sqlite.Store:
		err = transact(ctx, s.SQLite, func(tx *sql.Tx) (err error) {
			receipts, err = outbox.Enqueue(ctx, tx, msgs...)
			return err
		})
	}
	return receipts, err
}
