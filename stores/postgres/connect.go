package postgres

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres/internal/connstring"
)

// connectTimeout is how long a dial that gets no answer keeps its place in the pool.
const connectTimeout = 3 * time.Second

// Connect returns a pool for the URL, which is the caller's to close. The server
// need not be up. Unless the URL says otherwise, the pool gives up a dial after
// three seconds, takes the writable one of several hosts, and uses no prepared
// statements through a pooler. Each new connection reads the certificates and the
// password file anew. Errors wrap [evtoutbox.ErrSetup], and quote no secret.
//
// The URL may also be in libpq's key=value form, or be JDBC's or an ORM's. A schema
// that it names becomes the search path.
func Connect(url string) (*pgxpool.Pool, error) {
	config, err := poolConfig(url, func(context.Context, *pgx.ConnConfig) (func(), error) { return func() {}, nil })
	if err != nil {
		return nil, err
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// poolConfig makes each new connection call admit, which may wait, and then call done just before it
// dials.
func poolConfig(url string, admit func(context.Context, *pgx.ConnConfig) (done func(), _ error)) (*pgxpool.Config, error) {
	translated, schema, err := connstring.Translate(url)
	if err != nil {
		return nil, err
	}
	if url = cmp.Or(translated, url); schema != "" {
		url = connstring.WithSchema(url, schema)
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, evtoutbox.BadSetting("URL", "is not a valid PostgreSQL URL: %s", parseFault(err))
	}
	conn := config.ConnConfig
	if err := applyLibpq(&conn.Config); err != nil {
		return nil, err
	}
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	if mayReachAStandby(conn) && !strings.Contains(url, "target_session_attrs") {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	dialer := &dialer{url: url}
	config.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) error {
		dialer.rereadSecrets(conn)
		done, err := admit(ctx, conn)
		if err != nil {
			return err
		}
		defer done()
		return dialer.chooseMode(ctx, conn)
	}
	return config, nil
}

// dialer is what a pool has learnt from its earlier connections.
type dialer struct {
	url      string
	lastGood atomic.Pointer[pgconn.Config]
	// probed says that pooled is known.
	probed, pooled atomic.Bool
}

// rereadSecrets reads the certificates and the password file again, since pgx reads them only when it
// parses the URL. While a file cannot be used, the last good values stay.
func (d *dialer) rereadSecrets(conn *pgx.ConnConfig) {
	if fresh, err := pgconn.ParseConfig(d.url); err == nil && applyLibpq(fresh) == nil {
		d.lastGood.Store(fresh)
	}
	if good := d.lastGood.Load(); good != nil {
		// pgx keeps the client's certificate beside TLSConfig, in a field that is not exported.
		whole := *good.Copy()
		whole.ConnectTimeout, whole.RuntimeParams, whole.ValidateConnect = conn.ConnectTimeout, conn.RuntimeParams, conn.ValidateConnect
		conn.Config = whole
	}
}

// chooseMode turns named prepared statements off behind a pooler, which may lose them. It detects a
// pooler by the process ID given at login, which differs from the backend's.
func (d *dialer) chooseMode(ctx context.Context, config *pgx.ConnConfig) error {
	if !d.probed.Load() && !strings.Contains(d.url, "default_query_exec_mode") {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
		defer cancel()
		defer conn.Close(ctx)
		var backend uint32
		if err := conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&backend); err != nil {
			return err
		}
		d.pooled.Store(backend != conn.PgConn().PID())
		d.probed.Store(true)
	}
	if d.pooled.Load() {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	return nil
}

// parseFault returns the text of pgx's error without the URL, in which pgx masks only some secrets.
func parseFault(err error) string {
	text := err.Error()
	end := strings.LastIndex(text, "`: ")
	if end < 0 {
		return "pgx cannot read it"
	}
	fault := text[end+len("`: "):]
	if strings.Contains(fault, "sslmode is invalid") { // It came from a variable or a service file.
		fault += "; give disable, allow, prefer, require, verify-ca or verify-full"
	}
	return fault
}

// mayReachAStandby reports whether pgx would keep choosing the first of several hosts after a failover
// has made it a standby.
func mayReachAStandby(config *pgx.ConnConfig) bool {
	return config.ValidateConnect == nil && slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
}
