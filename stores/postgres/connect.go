package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// connectTimeout is how long a dial that the network has swallowed keeps its place in the pool.
const connectTimeout = 3 * time.Second

// Connect returns a pool for the URL, which is the caller's to close. The server
// need not be up. Unless the URL says otherwise, the pool gives up a dial after
// three seconds, takes the writable one of several hosts, and uses no prepared
// statements through a pooler. Each new connection reads the certificates and the
// password file anew. Errors wrap [evtoutbox.ErrSetup], and quote no secret.
func Connect(url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("%w: not a valid PostgreSQL URL: %s", evtoutbox.ErrSetup, parseFault(err))
	}
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "evtoutbox")
	// These tune Prisma's own pool. pgx would pass them on to a server that refuses them.
	for _, name := range []string{"pgbouncer", "connection_limit", "pool_timeout"} {
		delete(conn.RuntimeParams, name)
	}
	if mayReachAStandby(conn) && !strings.Contains(url, "target_session_attrs") {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	secrets, probe := secretFiles{url: url}, poolerProbe{}
	config.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) error {
		secrets.reread(conn)
		if strings.Contains(url, "default_query_exec_mode") {
			return nil
		}
		return probe.chooseMode(ctx, conn)
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// secretFiles follows the authorities and the password file, which pgx reads only
// when it parses the URL. While one cannot be used, the last good ones stay.
type secretFiles struct {
	url      string
	lastGood atomic.Pointer[pgconn.Config]
}

func (s *secretFiles) reread(conn *pgx.ConnConfig) {
	if fresh, err := pgconn.ParseConfig(s.url); err == nil {
		s.lastGood.Store(fresh)
	}
	if good := s.lastGood.Load(); good != nil {
		// pgx keeps the client's certificate beside TLSConfig, in a field that is not exported.
		whole := *good.Copy()
		whole.ConnectTimeout, whole.RuntimeParams, whole.ValidateConnect = conn.ConnectTimeout, conn.RuntimeParams, conn.ValidateConnect
		conn.Config = whole
	}
}

// parseFault leaves out the copy of the URL, in which pgx masks only some secrets.
func parseFault(err error) string {
	text := err.Error()
	end := strings.LastIndex(text, "`: ")
	if end < 0 {
		return "pgx cannot read it"
	}
	fault := text[end+len("`: "):]
	if strings.Contains(fault, "sslmode is invalid") { // Such as node-postgres's no-verify.
		fault += "; give disable, allow, prefer, require, verify-ca or verify-full"
	}
	return fault
}

// mayReachAStandby reports whether pgx would take the first of several hosts for
// good, though a failover has made it a standby.
func mayReachAStandby(config *pgx.ConnConfig) bool {
	for _, other := range config.Fallbacks {
		if other.Host != config.Host || other.Port != config.Port {
			return config.ValidateConnect == nil
		}
	}
	return false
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
