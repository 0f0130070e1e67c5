package pgtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// PgBouncer returns the URL of the same database through a PgBouncer of the
// test's own, in transaction mode. Before version 1.21 that breaks named
// prepared statements, which pgx uses unless told otherwise.
func PgBouncer(t testing.TB, databaseURL string) string {
	t.Helper()
	database, err := pgconn.ParseConfig(databaseURL)
	require.NoError(t, err)

	pooledURL, err := source.Recipe[string]{
		Product:     pgBouncerProduct,
		URLVariable: "EVTOUTBOX_TEST_PGBOUNCER_URL",
		FromURL: func(poolerURL string) (string, string, error) {
			pooledURL, _, err := postgresFromURL(testkit.WithPath(t, poolerURL, database.Database))
			return pooledURL, "of unknown version", err // it tells only its administrators
		},
		FromBinaries: func(binDir string) (string, string, error) {
			return startPgBouncer(t, filepath.Join(binDir, "pgbouncer"), database)
		},
	}.Obtain()
	pgBouncerProduct.Need(t, err)
	return pooledURL
}

var pgBouncerProduct = source.Product{
	Name:           "PgBouncer",
	VariablePrefix: "EVTOUTBOX_TEST_PGBOUNCER",
	Program:        "pgbouncer",
	UsualDirs:      func() []string { return []string{"/usr/sbin"} },
}

// Taking servers in turn exposes code that relies on the state of a session,
// which the default, the last server used, would often hide.
const pgBouncerConfig = `[databases]
* = host=%s port=%d

[pgbouncer]
listen_addr = %s
listen_port = %d
unix_socket_dir =
auth_type = plain
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
server_tls_sslmode = prefer
max_client_conn = 300
`

func startPgBouncer(t testing.TB, program string, database *pgconn.Config) (pooledURL, version string, err error) {
	if version, err = pgBouncerProduct.InstalledVersion(program); err != nil {
		return "", "", err
	}
	dir, err := testkit.ScratchDir("pgbouncer")
	if err != nil {
		return "", "", err
	}
	port, err := testkit.FreePort()
	if err != nil {
		return "", "", err
	}
	// PgBouncer refuses an empty password, and a server that wants none ignores this.
	password := cmp.Or(database.Password, "unused")
	config, users := filepath.Join(dir, "pgbouncer.ini"), filepath.Join(dir, "users.txt")
	cmd := exec.Command(program, config)
	cmd.Dir = dir
	if err := errors.Join(
		os.WriteFile(config, fmt.Appendf(nil, pgBouncerConfig, database.Host, database.Port, testkit.Loopback, port), 0o600),
		os.WriteFile(users, []byte(doubleQuote(database.User)+" "+doubleQuote(password)+"\n"), 0o600),
		testkit.DropRoot(cmd, dir, config, users),
	); err != nil {
		return "", "", err
	}

	pooledURL = (&url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(database.User, password),
		Host:     testkit.LoopbackAddr(port),
		Path:     "/" + database.Database,
		RawQuery: "sslmode=disable",
	}).String()
	pooler, err := testkit.StartDaemon(cmd, false, func(ctx context.Context) error {
		_, err := postgresVersion(ctx, pooledURL)
		if errors.As(err, new(*pgconn.PgError)) {
			return testkit.Final(err) // it is up, and says no
		}
		return err
	})
	if err != nil {
		return "", "", err
	}
	t.Cleanup(pooler.Stop)
	return pooledURL, version, nil
}

func doubleQuote(text string) string {
	return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
}
