// Package driver adds MySQL and MariaDB to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strconv"
	"strings"

	client "github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/mysql/internal/adopt"
	"github.com/evtoutbox/outbox/stores/mysql/internal/connstring"
)

// Driver opens mysql:// and mariadb:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "MySQL", Schemes: []string{"mysql", "mariadb", "mysql2"}, Form: "mysql://HOST/DATABASE",
		Flags:     []driverkit.Flag{{Name: "schema", Field: "Database", NoDemo: true, Usage: "the `NAME` of the table's database (default: the URL's)"}},
		OpenStore: open, Migrations: migrations, HasPattern: hasPattern, NewFinder: newFinder, Files: files, Classify: classify,
		Parameters: []string{
			"password", "socket", "ssl-mode", "ssl_mode", "sslmode", "ssl-ca", "ssl_ca", "sslca", "ssl-cert", "ssl_cert", "sslcert", "ssl-key", "ssl_key", "sslkey",
			"sql_mode", // A real variable, though only a letter away from ssl_mode.
		},
		Translate: func(text string) (string, map[string]string, error) { return connstring.Translate(text), nil, nil },
		// A connection takes one statement at a time, and no name or literal in a script spans lines.
		Statements: func(script string) []string { return strings.SplitAfter(script, ";\n\n") },
		SubscriptionScript: func(req driverkit.StoreRequest, sub evtoutbox.Subscription) (string, error) {
			return mysql.SubscriptionScript(outboxConfig(req), sub)
		},
	}
}

func outboxConfig(req driverkit.StoreRequest) mysql.Config {
	return mysql.Config{Database: req.Flags["schema"], Table: req.Table, Retention: req.Retention, Enqueue: req.Enqueue}
}

func inboxConfig(req driverkit.StoreRequest) mysql.InboxConfig {
	return mysql.InboxConfig{Database: req.Flags["schema"], Table: req.Table}
}

func migrations(req driverkit.StoreRequest) ([]string, error) {
	if req.Inbox {
		return mysql.InboxMigrations(inboxConfig(req))
	}
	return mysql.Migrations(outboxConfig(req))
}

func connect(req driverkit.StoreRequest, url string) (*sql.DB, func(), error) {
	req.Hide(req.URL.Query["password"]...)
	return driverkit.Share(req.Clients, url, func() (*sql.DB, func(), error) {
		db, err := mysql.Connect(url)
		return db, func() { _ = db.Close() }, err
	})
}

func open(req driverkit.StoreRequest) (_ *driverkit.Store, err error) {
	if req.URL.Path == "" && req.Flags["schema"] == "" {
		return nil, evtoutbox.BadSetting("URL", "names no database; write mysql://HOST/DATABASE")
	}
	pool, release, err := connect(req, req.URL.Raw)
	if err != nil {
		return nil, err
	}
	store := &driverkit.Store{Close: release}
	if req.Inbox {
		store.Store, err = mysql.NewInbox(pool, inboxConfig(req))
	} else {
		db := database{DB: pool, schema: req.Flags["schema"], table: req.Table}
		db.outbox, err = mysql.New(pool, outboxConfig(req))
		store.Store, store.Transact, store.Drop, store.Orders, store.Conform = db.outbox, driverkit.Transactions(db.transact, db.outbox), db.drop, db, db.conform()
		store.Adopter = adopt.New(pool, db.schema, db.table)
	}
	if err != nil {
		release()
	}
	return store, err
}

// database is an outbox with its pool.
type database struct {
	*sql.DB

	outbox        *mysql.Store
	schema, table string
}

func (db database) transact(ctx context.Context, work func(mysql.SQLTx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "COMMIT") // The driver's own Commit takes no context.
	return err
}

var fileParameter = regexp.MustCompile(`(?i)^(ssl[-_]?(ca|rootcert|cert|key)|serverSslCert)$`)

func files(url driverkit.URL) map[string]string {
	found := map[string]string{}
	for name := range url.Query {
		if fileParameter.MatchString(name) {
			found[url.Query.Get(name)] = name
		}
	}
	return found
}

func classify(err error) driverkit.Cause {
	if reply, ok := errors.AsType[*client.MySQLError](err); ok {
		readOnly := reply.Number == 1290 || reply.Number == 1792 || reply.Number == 1836
		return driverkit.Cause{Code: strconv.Itoa(int(reply.Number)), ReadOnly: readOnly}
	}
	if errors.Is(err, client.ErrInvalidConn) {
		return driverkit.Cause{Text: "the connection was lost"}
	}
	return driverkit.Cause{}
}
