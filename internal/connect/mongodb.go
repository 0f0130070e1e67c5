package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func mongodbConfig(settings StoreSettings) mongodb.Config {
	return mongodb.Config{Collection: settings.Table, Retention: settings.Retention}
}

func mongodbMigrations(settings StoreSettings) ([]string, error) {
	return mongodb.Migrations(mongodbConfig(settings))
}

func (Connector) openMongoDB(addr address, settings StoreSettings, _ Access) (*Store, error) {
	if addr.path == "" {
		return nil, Misuse("--store names no database; write mongodb://HOST/DATABASE")
	}
	// What the URL says overrides these.
	defaults := options.Client().SetAppName(clientName).SetServerSelectionTimeout(connectTimeout).SetConnectTimeout(connectTimeout)
	client, err := mongo.Connect(defaults.ApplyURI(addr.raw))
	if _, isLookup := errors.AsType[*net.DNSError](err); isLookup {
		return nil, fmt.Errorf("find the servers of %s: %w", addr.server(), err)
	} else if err != nil {
		return nil, Misuse("--store is not a valid MongoDB URL: %v; check its options", err)
	}
	store := &Store{Name: addr.database(), MongoDB: client.Database(addr.path), Close: func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = client.Disconnect(ctx)
	}}
	outbox, err := mongodb.New(store.MongoDB, mongodbConfig(settings))
	if err != nil {
		store.Close()
		return nil, err
	}
	store.Outbox = mongoOutbox{Store: outbox, db: store.MongoDB, collection: cmp.Or(settings.Table, DefaultTable)}
	return store, nil
}

// mongoOutbox counts a missing collection as a mistake. MongoDB reads one as
// empty, so a misspelled name would look like a healthy outbox.
type mongoOutbox struct {
	*mongodb.Store

	db         *mongo.Database
	collection string
}

func (o mongoOutbox) Count(ctx context.Context) (evtoutbox.Counts, error) {
	counts, err := o.Store.Count(ctx)
	if err != nil || len(counts.ByStatus) > 0 {
		return counts, err
	}
	found, err := o.db.ListCollectionNames(ctx, bson.M{"name": o.collection}, options.ListCollections().SetAuthorizedCollections(true))
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: the database %q has no collection %q; check the names, and run `evtoutbox migrate`", evtoutbox.ErrSetup, o.db.Name(), o.collection)
	}
	return counts, err
}
