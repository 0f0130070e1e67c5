// Package drivertest has a driver for tests, which links no client.
package drivertest

import (
	"context"
	"sync"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/stores/memory"
)

// Memory opens memory://NAME. Each outbox lasts as long as the driver does.
func Memory() driverkit.Driver {
	var outboxes sync.Map
	return driverkit.Driver{
		Name: "memory", Schemes: []string{"memory"}, Form: "memory://NAME",
		OpenStore: func(req driverkit.StoreRequest) (*driverkit.Store, error) {
			fresh, err := memory.New(memory.Config{Retention: req.Retention, Enqueue: req.Enqueue})
			if err != nil {
				return nil, err
			}
			first, _ := outboxes.LoadOrStore(req.URL.Raw+" "+req.Table, fresh)
			outbox, _ := first.(*memory.Store)
			transact := func(_ context.Context, work func(*memory.Tx) error) error {
				tx := outbox.Begin()
				if err := work(tx); err != nil {
					_ = tx.Rollback() // It is open.
					return err
				}
				return tx.Commit()
			}
			return &driverkit.Store{Store: outbox, Transact: driverkit.Transactions(transact, outbox)}, nil
		},
	}
}
