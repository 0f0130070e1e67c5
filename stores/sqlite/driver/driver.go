// Package driver adds SQLite to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"context"
	"database/sql"
	"errors"
	"strconv"

	client "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// Driver opens sqlite:PATH.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "SQLite", Schemes: []string{"sqlite"}, Form: "sqlite:PATH", Syntax: driverkit.FilePath, OneWriter: true,
		OpenStore: open, Migrations: migrations, SubscriptionScript: subscriptionScript, Classify: classify,
		HasPattern: hasPattern, NewFinder: newFinder, Translate: translate,
		Statements: func(script string) []string { return []string{script} },
	}
}

func outboxConfig(req driverkit.StoreRequest) sqlite.Config {
	return sqlite.Config{Table: req.Table, Retention: req.Retention, Enqueue: req.Enqueue}
}

func migrations(req driverkit.StoreRequest) ([]string, error) {
	if req.Inbox {
		return sqlite.InboxMigrations(sqlite.InboxConfig{Table: req.Table})
	}
	return sqlite.Migrations(outboxConfig(req))
}

func subscriptionScript(req driverkit.StoreRequest, sub evtoutbox.Subscription) (string, error) {
	return sqlite.SubscriptionScript(outboxConfig(req), sub)
}

func open(req driverkit.StoreRequest) (*driverkit.Store, error) {
	file, release, err := share(req)
	if err != nil {
		return nil, err
	}
	store, err := database{file, req.Table}.open(req)
	if err != nil {
		release()
		return nil, err
	}
	store.Close = release
	return store, nil
}

// database is the file of one store.
type database struct {
	*sql.DB

	table string
}

func (db database) open(req driverkit.StoreRequest) (*driverkit.Store, error) {
	if req.Inbox {
		inbox, err := sqlite.NewInbox(db.DB, sqlite.InboxConfig{Table: req.Table})
		return &driverkit.Store{Store: inbox}, err
	}
	outbox, err := sqlite.New(db.DB, outboxConfig(req))
	enqueuer := evtoutbox.EnqueuerFunc[*sql.Tx](func(ctx context.Context, tx *sql.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
		return outbox.Enqueue(ctx, tx, msgs...)
	})
	return &driverkit.Store{
		Store: outbox, Transact: driverkit.Transactions(db.transact, enqueuer), Drop: db.drop, Orders: orders{db, enqueuer}, Conform: db.conform(),
	}, err
}

func (db database) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func classify(err error) driverkit.Cause {
	const readOnly, primaryCode = 8, 0xff
	if reply, ok := errors.AsType[*client.Error](err); ok {
		return driverkit.Cause{Code: strconv.Itoa(reply.Code()), ReadOnly: reply.Code()&primaryCode == readOnly}
	}
	return driverkit.Cause{}
}
