package demo

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
)

// shop is the service of the story, on one kind of database.
type shop interface {
	// ping fails if the database cannot be reached.
	ping(ctx context.Context) error

	// create makes the table of orders, and drop removes it and the outbox.
	create(ctx context.Context) error
	drop(ctx context.Context) error

	// place saves the order and enqueues the message in one transaction, which it
	// commits or rolls back as the order's fate says.
	place(ctx context.Context, o order, msg evtoutbox.Message) error

	orderIDs(ctx context.Context) ([]string, error)
}

// ordersSuffix makes the name of the table of orders from the outbox's.
const ordersSuffix = "_orders"

// openStore leaves a SQLite file as it was found, which may be absent.
func openStore(undo *undoList, connector connect.Connector, settings connect.StoreSettings) (*connect.Store, error) {
	store, err := connector.OpenStore(settings, connect.AsFound)
	if errors.Is(err, fs.ErrNotExist) {
		store, err = connector.OpenStore(settings, connect.Create)
	}
	if err != nil {
		return nil, err
	}
	if store.CreatedFile != "" {
		undo.add(func(context.Context) error { return os.Remove(store.CreatedFile) })
	}
	undo.addClose(store.Close)
	return store, nil
}

func openShop(ctx context.Context, undo *undoList, store *connect.Store, name string) (s shop, err error) {
	switch {
	case store.Postgres != nil:
		s, err = newPostgresShop(store.Postgres, name)
	case store.MongoDB != nil:
		s, err = newMongoShop(store.MongoDB, name)
	default:
		s, err = newSQLiteShop(store.SQLite, name)
	}
	if err != nil {
		return nil, err
	}
	if err := s.ping(ctx); err != nil {
		return nil, err
	}
	undo.add(s.drop)
	if err := chore(ctx, store.Outbox.Migrate); err != nil {
		return nil, err
	}
	if err := store.Outbox.Check(ctx); err != nil {
		return nil, err
	}
	return s, chore(ctx, s.create)
}
