// Package driver adds MongoDB to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// Driver opens mongodb:// and mongodb+srv:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "MongoDB", Schemes: []string{"mongodb", "mongodb+srv"}, Form: "mongodb://HOST/DATABASE",
		OpenStore: open, Migrations: migrations, Files: driverkit.FileParameters, Classify: classify,
		Flags:      []driverkit.Flag{{Name: "mongodb-api-version", Choices: []string{"1"}, Usage: "the `VERSION` of the Stable API to declare, for a server that requires one: 1"}},
		Parameters: parameters,
		HasPattern: hasPattern, NewFinder: newFinder,
		SubscriptionScript: func(req driverkit.StoreRequest, sub evtoutbox.Subscription) (string, error) {
			return mongodb.SubscriptionScript(outboxConfig(req), sub)
		},
	}
}

func outboxConfig(req driverkit.StoreRequest) mongodb.Config {
	return mongodb.Config{Collection: req.Table, Retention: req.Retention, Enqueue: req.Enqueue}
}

func migrations(req driverkit.StoreRequest) ([]string, error) {
	if req.Inbox {
		return mongodb.InboxMigrations(mongodb.InboxConfig{Collection: req.Table})
	}
	return mongodb.Migrations(outboxConfig(req))
}

func open(req driverkit.StoreRequest) (*driverkit.Store, error) {
	db, err := connect(req)
	if err != nil {
		return nil, err
	}
	store, err := db.open(req)
	if err != nil {
		db.close()
		return nil, err
	}
	store.Close = db.close
	return store, nil
}

// database is one store's use of a client.
type database struct {
	*mongo.Database

	collection string
	close      func()
}

func connect(req driverkit.StoreRequest) (database, error) {
	if req.URL.Path == "" {
		return database{}, evtoutbox.BadSetting("URL", "names no database; put your service's after the host and before any ?, as in %s://HOST/DATABASE", req.URL.Scheme)
	}
	address := clientURL(req.URL)
	version := req.Flags["mongodb-api-version"]
	client, release, err := driverkit.Share(req.Clients, version+address, func() (*mongo.Client, func(), error) {
		// The driver does not check an idle connection before using it. Only stores use this
		// client, so it can close idle connections early.
		settings := options.Client().SetAppName(driverkit.ClientName).SetMaxConnIdleTime(2 * time.Second)
		if version != "" {
			settings.SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion(version)))
		}
		client, err := mongodb.Connect(address, settings)
		return client, func() { disconnect(client) }, err
	})
	if err != nil {
		return database{}, fmt.Errorf("find the servers of %s: %w", req.URL.Server(), err)
	}
	return database{client.Database(req.URL.Path, options.Database().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local())), req.Table, release}, nil
}

func (db database) open(req driverkit.StoreRequest) (*driverkit.Store, error) {
	if req.Inbox {
		inbox, err := mongodb.NewInbox(db.Database, mongodb.InboxConfig{Collection: req.Table})
		return &driverkit.Store{Store: inbox}, err
	}
	outbox, err := mongodb.New(db.Database, outboxConfig(req))
	return &driverkit.Store{
		Store: outbox, Transact: driverkit.Transactions(db.transact, outbox), Drop: db.drop, Orders: orders{db, outbox}, Conform: db.conform(),
	}, err
}

func disconnect(client *mongo.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = client.Disconnect(ctx)
}

func (db database) transact(ctx context.Context, work func(*mongo.Session) error) error {
	session, err := db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	// WithTransaction would spend two minutes on a server that is down.
	if err := db.Client().Ping(ctx, readpref.Primary()); err != nil {
		return err
	}
	_, err = session.WithTransaction(ctx, func(context.Context) (any, error) { return nil, work(session) },
		options.Transaction().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()).
			SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: new(true)}))
	return err
}

func classify(err error) driverkit.Cause {
	const notWritablePrimary = 10107
	if reply, ok := errors.AsType[mongo.CommandError](err); ok && reply.Code != 0 {
		return driverkit.Cause{Code: strconv.Itoa(int(reply.Code)), ReadOnly: reply.Code == notWritablePrimary}
	}
	return driverkit.Cause{}
}
