package connect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func mongodbConfig(settings StoreSettings) mongodb.Config {
	return mongodb.Config{Collection: settings.Table, Retention: settings.Retention, Enqueue: settings.enqueueConfig()}
}

func mongodbMigrations(settings StoreSettings) ([]string, error) {
	if settings.Inbox {
		return mongodb.InboxMigrations(mongodb.InboxConfig{Collection: settings.Table})
	}
	return mongodb.Migrations(mongodbConfig(settings))
}

func (Connector) openMongoDB(addr address, settings StoreSettings, _ Access) (*Store, error) {
	if addr.path == "" {
		return nil, Misuse("--store names no database; write mongodb://HOST/DATABASE")
	}
	// The driver lends an idle connection unchecked. Nothing but the store uses this
	// client, so it can afford to keep none for long.
	client, err := mongodb.Connect(addr.raw, options.Client().SetAppName(clientName).SetMaxConnIdleTime(2*time.Second))
	if errors.Is(err, evtoutbox.ErrSetup) {
		return nil, Misuse("--store: %v", err)
	} else if err != nil {
		return nil, fmt.Errorf("find the servers of %s: %w", addr.server(), err)
	}
	db := client.Database(addr.path, options.Database().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()))
	store := &Store{Name: addr.database(), MongoDB: db, Close: func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = client.Disconnect(ctx)
	}}
	outbox, err := mongodb.New(store.MongoDB, mongodbConfig(settings))
	if err != nil {
		store.Close()
		return nil, err
	}
	store.Outbox = outbox
	store.asInbox = func() (Outbox, error) {
		return mongodb.NewInbox(store.MongoDB, mongodb.InboxConfig{Collection: settings.Table})
	}
	store.readFormat = func(ctx context.Context) (storekit.Format, error) {
		return mongodbFormat(ctx, store.MongoDB, settings.Table)
	}
	store.transact = func(ctx context.Context, work func(context.Context, enqueueFunc) error) error {
		session, err := client.StartSession()
		if err != nil {
			return err
		}
		defer session.EndSession(ctx)
		// WithTransaction would spend two minutes on a server that is down.
		if err := client.Ping(ctx, readpref.Primary()); err != nil {
			return err
		}
		_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, work(ctx, within(outbox, session)) },
			options.Transaction().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()).
				SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: new(true)}))
		return err
	}
	return store, nil
}

func mongodbFormat(ctx context.Context, db *mongo.Database, collection string) (storekit.Format, error) {
	var format struct {
		Kind             string `bson:"kind"`
		Version          int    `bson:"version"`
		OldestCompatible int    `bson:"oldest_compatible"`
	}
	err := db.Collection(collection+".format").FindOne(ctx, bson.M{"_id": "format"}).Decode(&format)
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = nil
	}
	return storekit.Format(format), err
}
