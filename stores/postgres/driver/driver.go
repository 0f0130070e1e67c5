// Package driver adds PostgreSQL to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"context"
	"errors"
	"regexp"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/postgres/internal/adopt"
	"github.com/evtoutbox/outbox/stores/postgres/internal/connstring"
)

// Driver opens postgres:// and postgresql:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "PostgreSQL", Schemes: []string{"postgres", "postgresql"}, Form: "postgres://HOST/DATABASE", Syntax: driverkit.OptionalHost,
		Parameters: []string{
			"dbname", "password", "passfile", "options", "schema", "search_path", "application_name", "connect_timeout", "target_session_attrs",
			"sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "channel_binding", "pgbouncer", "pool_max_conns", "pool_min_conns", "default_query_exec_mode",
		},
		Flags: []driverkit.Flag{
			{Name: "schema", Field: "Schema", NoDemo: true, Usage: "the `NAME` of the table's schema (default: by search_path)"},
			{Name: "wake-url", Kind: driverkit.SecretURL, RelayOnly: true, Usage: "a direct `URL` for wake-ups, when --store is a pooler"},
		},
		OpenStore: open, Migrations: migrations, SubscriptionScript: subscriptionScript,
		HasPattern: hasPattern, NewFinder: newFinder, Files: files, Classify: classify,
		Translate: translate, Statements: func(script string) []string { return []string{script} },
	}
}

func translate(text string) (url string, flags map[string]string, err error) {
	url, schema, err := connstring.Translate(text)
	if schema != "" {
		flags = map[string]string{"schema": schema}
	}
	return url, flags, err
}

func outboxConfig(req driverkit.StoreRequest) postgres.Config {
	return postgres.Config{Schema: req.Flags["schema"], Table: req.Table, Retention: req.Retention, NoNotify: req.NoNotify, Enqueue: req.Enqueue}
}

func inboxConfig(req driverkit.StoreRequest) postgres.InboxConfig {
	return postgres.InboxConfig{Schema: req.Flags["schema"], Table: req.Table, NoNotify: req.NoNotify}
}

func migrations(req driverkit.StoreRequest) ([]string, error) {
	if req.Inbox {
		return postgres.InboxMigrations(inboxConfig(req))
	}
	return postgres.Migrations(outboxConfig(req))
}

func subscriptionScript(req driverkit.StoreRequest, sub evtoutbox.Subscription) (string, error) {
	return postgres.SubscriptionScript(outboxConfig(req), sub)
}

func open(req driverkit.StoreRequest) (*driverkit.Store, error) {
	db := &database{schema: req.Flags["schema"], table: req.Table}
	store, err := db.open(req)
	if err != nil {
		db.close()
		return nil, err
	}
	store.Close = db.close
	return store, nil
}

// database is the pools of one store.
type database struct {
	pool, listenPool *pgxpool.Pool
	releases         []func()
	schema, table    string
	lackedSchema     bool
}

func (db *database) open(req driverkit.StoreRequest) (_ *driverkit.Store, err error) {
	if db.pool, err = db.connect(req, "URL", req.URL.Raw); err != nil {
		return nil, err
	}
	if req.Inbox {
		inbox, err := postgres.NewInbox(db.pool, inboxConfig(req))
		return &driverkit.Store{Store: inbox}, err
	}
	if url := req.Flags["wake-url"]; url != "" {
		if db.listenPool, err = db.connect(req, "wake-url", url); err != nil {
			return nil, err
		}
	}
	config := outboxConfig(req)
	config.ListenPool = db.listenPool
	outbox, err := postgres.New(db.pool, config)
	return &driverkit.Store{
		Store: outbox, Transact: driverkit.Transactions(db.transact, outbox), Drop: db.drop, Orders: orders{db, outbox}, Conform: db.conform(),
		Adopter: adopt.New(db.pool, db.schema, db.table),
	}, err
}

// connect keeps the pool until the store is closed.
func (db *database) connect(req driverkit.StoreRequest, field, url string) (*pgxpool.Pool, error) {
	pool, release, err := connect(req, field, url)
	if err == nil {
		db.releases = append(db.releases, release)
	}
	return pool, err
}

// close closes the pools concurrently, so that an unresponsive server does not keep the other pool
// open.
func (db *database) close() {
	var closing sync.WaitGroup
	for _, release := range db.releases {
		closing.Go(release)
	}
	closing.Wait()
}

// The command says "enqueued" when this commits, whatever the server's defaults are.
const beginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'`

func (db *database) transact(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{BeginQuery: beginSQL}, work)
}

var sqlState = regexp.MustCompile(`^[0-9A-Z]{5}$`)

func classify(err error) driverkit.Cause {
	const readOnlyTransaction = "25006"
	if reply, ok := errors.AsType[*pgconn.PgError](err); ok {
		return driverkit.Cause{Code: sqlState.FindString(reply.Code), ReadOnly: reply.Code == readOnlyTransaction}
	}
	return driverkit.Cause{}
}
