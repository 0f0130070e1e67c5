package connect

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func postgresConfig(settings StoreSettings) postgres.Config {
	return postgres.Config{Schema: settings.Schema, Table: settings.Table, Retention: settings.Retention, NoNotify: settings.NoNotify, Enqueue: settings.enqueueConfig()}
}

func postgresInboxConfig(settings StoreSettings) postgres.InboxConfig {
	return postgres.InboxConfig{Schema: settings.Schema, Table: settings.Table, NoNotify: settings.NoNotify}
}

func postgresMigrations(settings StoreSettings) ([]string, error) {
	if settings.Inbox {
		return postgres.InboxMigrations(postgresInboxConfig(settings))
	}
	return postgres.Migrations(postgresConfig(settings))
}

func (c Connector) openPostgres(addr address, settings StoreSettings, _ Access) (_ *Store, err error) {
	config := postgresConfig(settings)
	store := &Store{Name: addr.database()}
	if store.Postgres, err = newPool(addr); err != nil {
		return nil, err
	}
	store.Close = func() {
		closeSoon(store.Postgres.Close)
		if config.ListenPool != nil {
			closeSoon(config.ListenPool.Close)
		}
	}
	if settings.WakeURL.IsSet() {
		if addr, err = c.address("--wake-url", settings.WakeURL, []string{"postgres", "postgresql"}, "postgres://HOST/DATABASE"); err == nil {
			config.ListenPool, err = newPool(addr)
		}
	}
	var outbox *postgres.Store
	if err == nil {
		outbox, err = postgres.New(store.Postgres, config)
	}
	if err != nil {
		store.Close()
		return nil, err
	}
	store.Outbox = outbox
	store.asInbox = func() (Outbox, error) { return postgres.NewInbox(store.Postgres, postgresInboxConfig(settings)) }
	store.readFormat = func(ctx context.Context) (storekit.Format, error) {
		return postgresFormat(ctx, store.Postgres, settings)
	}
	store.transact = func(ctx context.Context, work func(context.Context, enqueueFunc) error) error {
		return pgx.BeginTxFunc(ctx, store.Postgres, pgx.TxOptions{BeginQuery: beginEnqueueSQL}, func(tx pgx.Tx) error { return work(ctx, within(outbox, tx)) })
	}
	return store, nil
}

// The command says "enqueued" when this commits, whatever the server's defaults are.
const beginEnqueueSQL = `BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'`

func postgresFormat(ctx context.Context, pool *pgxpool.Pool, settings StoreSettings) (format storekit.Format, err error) {
	name := pgx.Identifier{settings.Table + "_format"}
	if settings.Schema != "" {
		name = append(pgx.Identifier{settings.Schema}, name...)
	}
	var exists bool
	if err = pool.QueryRow(ctx, "SELECT to_regclass($1::text) IS NOT NULL", name.Sanitize()).Scan(&exists); exists {
		err = pool.QueryRow(ctx, readFormatSQL+name.Sanitize()).Scan(&format.Kind, &format.Version, &format.OldestCompatible)
	}
	return format, err
}

func newPool(addr address) (*pgxpool.Pool, error) {
	pool, err := postgres.Connect(addr.raw)
	if err != nil {
		return nil, Misuse("%s: %v", addr.flag, err)
	}
	return pool, nil
}
