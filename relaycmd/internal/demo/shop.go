package demo

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// shop is the service of the story.
type shop struct{ driverkit.Orders }

var errDeclined = errors.New("card declined")

// place saves the order and enqueues the message in one transaction, which it
// commits or rolls back as the order's fate says.
func (s shop) place(ctx context.Context, o order, msg evtoutbox.Message) error {
	err := s.Place(ctx, o.id(), o.customer, func(enqueue driverkit.Enqueue) error {
		if _, err := enqueue(ctx, msg); err != nil || o.fate != rolledBack {
			return err
		}
		return errDeclined
	})
	if errors.Is(err, errDeclined) {
		return nil
	}
	return err
}

// notedOrders stand in for a table, and have each order whose transaction committed.
type notedOrders struct {
	store *connect.Store
	ids   []string
}

func (*notedOrders) Create(context.Context) error { return nil }

func (n *notedOrders) IDs(context.Context) ([]string, error) { return n.ids, nil }

func (n *notedOrders) Place(ctx context.Context, id, _ string, work func(driverkit.Enqueue) error) error {
	err := n.store.Transact(ctx, work)
	if err == nil {
		n.ids = append(n.ids, id)
	}
	return err
}

// openStore leaves a file as it was found, which may be absent.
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

func openShop(ctx context.Context, undo *undoList, store *connect.Store) (shop, error) {
	if store.CreatedFile == "" {
		// There is nothing to drop yet, so this shows that the demo could clear away.
		drop := func(ctx context.Context) error { return store.Drop(ctx, store.Table) }
		if err := drop(ctx); err != nil {
			return shop{}, err
		}
		undo.add(drop)
	}
	if err := uninterrupted(ctx, store.Migrate); err != nil {
		return shop{}, err
	}
	if err := store.Check(ctx); err != nil {
		return shop{}, err
	}
	s := shop{store.Opened.Orders}
	if s.Orders == nil {
		s.Orders = &notedOrders{store: store}
	}
	return s, uninterrupted(ctx, s.Create)
}
