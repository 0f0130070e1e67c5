// Package pgtest gives tests PostgreSQL and PgBouncer. TestMain must call [testkit.Main].
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/ory/dockertest/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// Database returns the URL of a new, empty database, which is dropped when the
// test ends. The user is a superuser with a password. All tests of one binary
// share the server.
func Database(t testing.TB) string {
	t.Helper()
	adminURL, err := sharedPostgres()
	postgresRecipe.Need(t, err)
	return DatabaseAt(t, adminURL)
}

// DatabaseAt is [Database] on the server that the URL names.
func DatabaseAt(t testing.TB, adminURL string) string {
	t.Helper()
	name := testkit.UniqueName()
	require.NoError(t, postgresExec(adminURL, "CREATE DATABASE "+name+" TEMPLATE template0"))
	t.Cleanup(func() {
		assert.NoError(t, postgresExec(adminURL, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"))
	})
	return testkit.WithPath(t, adminURL, name)
}

var sharedPostgres = sync.OnceValues(postgresRecipe.Obtain)

var postgresRecipe = source.Recipe[string]{
	Product: source.Product{
		Name:           "PostgreSQL",
		VariablePrefix: "EVTOUTBOX_TEST_POSTGRES",
		DefaultVersion: "18",
		Program:        "postgres",
		UsualDirs:      postgresDirs,
		CondaName:      "postgresql",
		DockerImage:    "postgres",
	},
	URLVariable:  "EVTOUTBOX_TEST_POSTGRES_URL",
	FromURL:      postgresFromURL,
	FromBinaries: postgresFromBinaries,
	FromDocker:   postgresFromDocker,
}

// Durability stays at its defaults, since benchmarks use this server too.
var postgresSettings = []string{"-c", "max_connections=300", "-c", "max_prepared_transactions=10"}

func postgresDirs() []string {
	var dirs []string
	if output, err := exec.Command("pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(output)))
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	slices.Reverse(debian) // newest first
	return append(dirs, debian...)
}

func postgresFromURL(adminURL string) (_, version string, err error) {
	if !strings.Contains(adminURL, "://") {
		return "", "", errors.New("want a URL such as postgres://user:password@host/postgres")
	}
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	version, err = postgresVersion(ctx, adminURL)
	return adminURL, version, err
}

func postgresFromBinaries(binDir string) (adminURL, version string, err error) {
	port, err := testkit.FreePort()
	if err != nil {
		return "", "", err
	}
	return startPostgres(binDir, port, rand.Text(), postgresSettings)
}

func startPostgres(binDir string, port int, password string, settings []string) (adminURL, version string, err error) {
	dir, err := testkit.ScratchDir("postgres")
	if err != nil {
		return "", "", err
	}
	if err := initPostgres(binDir, dir, password); err != nil {
		return "", "", err
	}
	cmd, err := postgresCommand(binDir, dir, port, settings)
	if err != nil {
		return "", "", err
	}
	adminURL = postgresURL(port, password)
	_, err = testkit.StartDaemon(cmd, true, func(ctx context.Context) (err error) {
		version, err = postgresVersion(ctx, adminURL)
		return err
	})
	return adminURL, version, err
}

func postgresCommand(binDir, dir string, port int, settings []string) (*exec.Cmd, error) {
	args := []string{"-D", "data", "-h", testkit.Loopback, "-p", strconv.Itoa(port), "-c", "unix_socket_directories="}
	cmd := exec.Command(filepath.Join(binDir, "postgres"), append(args, settings...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "LC_ALL=C") // on macOS it will not start without a locale
	return cmd, testkit.DropRoot(cmd)
}

func initPostgres(binDir, dir, password string) error {
	passwordFile := filepath.Join(dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	cmd := exec.Command(filepath.Join(binDir, "initdb"), "--pgdata=data", "--username=postgres",
		"--auth=scram-sha-256", "--pwfile="+passwordFile, "--encoding=UTF8", "--locale=C", "--no-sync")
	cmd.Dir = dir
	if err := testkit.DropRoot(cmd, dir, passwordFile); err != nil {
		return err
	}
	return testkit.RunToEnd(cmd, testkit.StartTimeout)
}

func postgresFromDocker(image source.Image) (adminURL, version string, err error) {
	port, err := testkit.FreePort()
	if err != nil {
		return "", "", err
	}
	password := rand.Text()
	options := dockertest.RunOptions{
		Env: []string{"POSTGRES_PASSWORD=" + password},
		Cmd: append([]string{"postgres"}, postgresSettings...),
	}
	if _, err := image.Run(options, map[int]int{5432: port}); err != nil {
		return "", "", err
	}
	adminURL = postgresURL(port, password)
	err = testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) (err error) {
		version, err = postgresVersion(ctx, adminURL)
		return err
	})
	return adminURL, version, err
}

func postgresURL(port int, password string) string {
	return "postgres://postgres:" + password + "@" + testkit.LoopbackAddr(port) + "/postgres?sslmode=disable"
}

func postgresVersion(ctx context.Context, databaseURL string) (string, error) {
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return "", err
	}
	return source.FirstVersion(conn.PgConn().ParameterStatus("server_version")), conn.Close(ctx)
}

// postgresExec connects anew each time, so that nothing of ours shows among a
// test's connections or goroutines.
func postgresExec(databaseURL, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}
