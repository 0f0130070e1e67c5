//go:build unix

package chaos

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/e2e/internal/clients"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// The library's relay has clients as the drivers make them, with no option set. The
// binary's are made by each adapter's Connect.

func plainStore(address string, retention time.Duration) (_ *clients.Store, err error) {
	var store clients.Store
	switch scheme, path, _ := strings.Cut(address, ":"); scheme {
	case "postgres":
		if store.Postgres, err = pgxpool.New(context.Background(), address); err == nil {
			store.Outbox, err = postgres.New(store.Postgres, postgres.Config{Retention: retention})
		}
	case "mongodb":
		if store.MongoDB, err = plainMongoDB(address); err == nil {
			store.Outbox, err = mongodb.New(store.MongoDB, mongodb.Config{Retention: retention})
		}
	case "mysql":
		if store.MySQL, err = plainMySQL(address); err == nil {
			store.MySQL.SetMaxOpenConns(poolSize)
			store.Outbox, err = mysql.New(store.MySQL, mysql.Config{Retention: retention})
		}
	default:
		if store.SQLite, err = sqlite.Open(path); err == nil {
			store.SQLite.SetMaxOpenConns(poolSize)
			store.Outbox, err = sqlite.New(store.SQLite, sqlite.Config{Retention: retention})
		}
	}
	return &store, err
}

func plainMySQL(address string) (*sql.DB, error) {
	if strings.Contains(address, ",") { // The driver alone takes only one host.
		return mysql.Connect(address)
	}
	return sql.Open("mysql", mysqltest.DSN(address))
}

func plainMongoDB(address string) (*mongo.Database, error) {
	parsed, err := connstring.Parse(address)
	if err != nil {
		return nil, err
	}
	client, err := mongo.Connect(options.Client().ApplyURI(address))
	if err != nil {
		return nil, err
	}
	return client.Database(parsed.Database), nil
}

// plainTransport waits for the broker, as a supervisor that restarts the service would.
func plainTransport(address, awsEndpoint string) (evtoutbox.Transport, error) {
	if awsEndpoint != "" {
		return awsTransport(address, awsEndpoint)
	}
	if strings.HasPrefix(address, "amqp:") {
		return rabbitTransport(address)
	}
	if strings.HasPrefix(address, "redis:") {
		return redisTransport(address)
	}
	if hosts, ok := strings.CutPrefix(address, "kafka://"); ok {
		return kafkaTransport(hosts)
	}
	var conn *nats.Conn
	err := await("the broker takes a connection", func(context.Context) (err error) {
		conn, err = nats.Connect(address)
		return err
	})
	if err != nil {
		return nil, err
	}
	return natsjs.New(conn, natsjs.Config{})
}
