// Package driver adds SQLite to a build of the evtoutbox binary. See relaycmd.Main.
//
// # Paths
//
//   - sqlite:app.db, sqlite://app.db, sqlite3:app.db, jdbc:sqlite:app.db and file:app.db name a
//     file in the working directory. So do SQLAlchemy's sqlite+pysqlite:///app.db and
//     sqlite+aiosqlite:///app.db.
//   - sqlite:///srv/app.db, sqlite:////srv/app.db and file:///srv/app.db name /srv/app.db.
//
// To SQLAlchemy and Django, sqlite:///app.db is relative, and Prisma may look for file:dev.db in
// the folder prisma. If only that other file exists, the command exits 2 and names both. Only
// file: decodes percent signs. After a question mark, settings that tune another client are
// ignored, and any other, such as mode=ro, is refused.
//
// For tenants, put a * in the path, the table's name or both. In a path, a * matches within one
// name, and never matches SQLite's -wal, -shm and -journal files. A file that cannot be read is
// logged and passed over. A table pattern ignores case, and matches only outboxes or inboxes.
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
