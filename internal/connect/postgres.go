package connect

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/internal/storekit"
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
		return pgx.BeginFunc(ctx, store.Postgres, func(tx pgx.Tx) error { return work(ctx, within(outbox, tx)) })
	}
	return store, nil
}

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
	config, err := pgxpool.ParseConfig(addr.raw)
	if err != nil {
		// The cause follows a copy of the URL, in which pgx masks only some secrets.
		text := err.Error()
		cause := "pgx cannot read it"
		if end := strings.LastIndex(text, "`: "); end >= 0 {
			cause = text[end+len("`: "):]
		}
		if strings.Contains(cause, "sslmode is invalid") { // Such as node-postgres's no-verify.
			cause += "; give disable, allow, prefer, require, verify-ca or verify-full"
		}
		return nil, Misuse("%s is not a valid PostgreSQL URL: %s", addr.flag, cause)
	}
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, dialTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], clientName)
	if len(addr.hosts) > 1 && conn.ValidateConnect == nil && !addr.query.Has("target_session_attrs") {
		// Otherwise the first host is taken for good, though a failover has made it a standby.
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	if !addr.query.Has("default_query_exec_mode") {
		config.BeforeConnect = new(poolerProbe).chooseMode
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// poolerProbe finds out, before a pool's first connection, whether it goes through
// a pooler. In transaction mode one may lose named prepared statements.
type poolerProbe struct {
	pooled atomic.Pointer[bool]
}

func (p *poolerProbe) chooseMode(ctx context.Context, config *pgx.ConnConfig) error {
	if p.pooled.Load() == nil {
		pooled, err := isPooled(ctx, config.Config.Copy())
		if err != nil {
			return err
		}
		p.pooled.Store(&pooled)
	}
	if *p.pooled.Load() {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	return nil
}

// isPooled goes by the process ID that a client is given, which a pooler makes up.
func isPooled(ctx context.Context, config *pgconn.Config) (bool, error) {
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	defer conn.Close(ctx)
	result := conn.ExecParams(ctx, "SELECT pg_backend_pid()", nil, nil, nil, nil).Read()
	if result.Err != nil {
		return false, result.Err
	}
	return len(result.Rows) != 1 || string(result.Rows[0][0]) != strconv.FormatUint(uint64(conn.PID()), 10), nil
}
