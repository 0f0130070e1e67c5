// Package mysqltest gives tests MySQL and MariaDB. TestMain must call [testkit.Main].
package mysqltest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/ory/dockertest/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/source"
)

// A Flavor is MySQL or MariaDB.
type Flavor struct {
	source.Product

	// initialize returns the command that makes the directory "data".
	initialize func(binDir string, settings []string) *exec.Cmd
	settings   []string
	shared     func() (string, error)
}

// The two servers.
var (
	MySQL = newFlavor(source.Product{
		Name: "MySQL", VariablePrefix: "EVTOUTBOX_TEST_MYSQL", DefaultVersion: "8.4",
		Program: "mysqld", Impostor: "mariadbd", CondaName: "mysql-server", DockerImage: "mysql",
	}, func(binDir string, settings []string) *exec.Cmd {
		return exec.Command(filepath.Join(binDir, "mysqld"), append(settings, "--initialize-insecure", "--innodb-redo-log-capacity=16M", "--innodb-doublewrite=OFF", quick[0])...)
	}, "--mysqlx=OFF", "--performance-schema=OFF")

	MariaDB = newFlavor(source.Product{
		Name: "MariaDB", VariablePrefix: "EVTOUTBOX_TEST_MARIADB", DefaultVersion: "10.11", Program: "mariadbd", DockerImage: "mariadb",
	}, func(binDir string, settings []string) *exec.Cmd {
		return exec.Command(filepath.Join(binDir, "..", "bin", "mariadb-install-db"), append(settings, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	})
)

// Flavors returns both, or under -short only MySQL.
func Flavors() []*Flavor {
	if testing.Short() {
		return []*Flavor{MySQL}
	}
	return []*Flavor{MySQL, MariaDB}
}

func newFlavor(product source.Product, initialize func(string, []string) *exec.Cmd, settings ...string) *Flavor {
	product.UsualDirs = func() []string { return []string{"/usr/sbin", "/usr/local/mysql/bin"} }
	f := &Flavor{Product: product, initialize: initialize, settings: append(settings, "--max-connections=500", "--skip-name-resolve")}
	f.shared = sync.OnceValues(source.Recipe[string]{
		Product: product, URLVariable: product.VariablePrefix + "_URL", FromURL: fromURL, FromDocker: f.fromDocker,
		FromBinaries: func(binDir string) (string, string, error) {
			_, adminURL, version, err := f.start(binDir, quick)
			return adminURL, version, err
		},
	}.Obtain)
	return f
}

// quick spares the shared server its flushes, of which each CREATE TABLE has many.
var quick = []string{"--innodb-flush-method=nosync", "--skip-log-bin"}

// Database returns the mysql:// URL of a new, empty database, which is dropped when the test
// ends. The user is a superuser with a password. All tests of one binary share the server.
func (f *Flavor) Database(t testing.TB) string {
	t.Helper()
	adminURL, err := f.shared()
	f.Need(t, err)
	name := testkit.UniqueName()
	require.NoError(t, execute(adminURL, "CREATE DATABASE "+name))
	t.Cleanup(func() { assert.NoError(t, execute(adminURL, "DROP DATABASE IF EXISTS "+name)) })
	return testkit.WithPath(t, adminURL, name)
}

// Private is [Flavor.Database] on a server of the test's own, which is started with these options.
// Its durability is at the defaults, as a benchmark needs.
func (f *Flavor) Private(t testing.TB, options ...string) string {
	t.Helper()
	daemon, adminURL, _, err := f.start(f.BinDir(t), options)
	require.NoError(t, err)
	t.Cleanup(daemon.Stop)
	name := testkit.UniqueName()
	require.NoError(t, execute(adminURL, "CREATE DATABASE "+name))
	return testkit.WithPath(t, adminURL, name)
}

func (f *Flavor) start(binDir string, options []string) (_ *testkit.Daemon, adminURL, version string, _ error) {
	port, portErr := testkit.FreePort()
	dir, err := testkit.ScratchDir("mysql")
	if err := errors.Join(portErr, err); err != nil {
		return nil, "", "", err
	}
	password := rand.Text()
	firstStart, err := f.makeData(binDir, dir, password)
	if err != nil {
		return nil, "", "", err
	}
	cmd, adminURL := f.command(binDir, dir, port, append(slices.Clone(options), firstStart)), rootURL(port, password)
	daemon, err := testkit.StartDaemon(cmd, false, func(ctx context.Context) (err error) {
		version, err = versionAt(ctx, adminURL)
		return err
	})
	return daemon, adminURL, version, err
}

// makeData returns the option by which the server's first start makes the login.
func (f *Flavor) makeData(binDir, dir, password string) (firstStart string, _ error) {
	initialize := f.initialize(binDir, f.settingsIn(dir))
	initialize.Dir = dir
	initFile := filepath.Join(dir, "init.sql")
	logins := fmt.Sprintf(`SET sql_log_bin = 0;
DROP USER IF EXISTS root@'127.0.0.1', root@'::1';
CREATE USER IF NOT EXISTS root@'%%' IDENTIFIED BY '%s';
GRANT ALL ON *.* TO root@'%%' WITH GRANT OPTION;
`, password)
	return "--init-file=" + initFile, errors.Join(testkit.RunToEnd(initialize, testkit.StartTimeout), os.WriteFile(initFile, []byte(logins), 0o600))
}

func (f *Flavor) settingsIn(dir string) []string {
	settings := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	if os.Geteuid() == 0 {
		settings = append(settings, "--user=root")
	}
	return append(settings, f.settings...)
}

func (f *Flavor) command(binDir, dir string, port int, options []string) *exec.Cmd {
	// The socket's path is taken from the data directory, since a whole one could be too long.
	address := []string{"--bind-address=" + testkit.Loopback, "--port=" + strconv.Itoa(port), "--socket=socket"}
	cmd := exec.Command(filepath.Join(binDir, f.Program), slices.Concat(f.settingsIn(dir), address, options)...)
	cmd.Dir = dir
	return cmd
}

func fromURL(adminURL string) (_, version string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	version, err = versionAt(ctx, adminURL)
	return adminURL, version, err
}

func (f *Flavor) fromDocker(image source.Image) (adminURL, version string, err error) {
	port, err := testkit.FreePort()
	if err != nil {
		return "", "", err
	}
	password := rand.Text()
	if _, err := image.Run(dockertest.RunOptions{Env: []string{"MYSQL_ROOT_PASSWORD=" + password}, Cmd: f.settings}, map[int]int{3306: port}); err != nil {
		return "", "", err
	}
	adminURL = rootURL(port, password)
	err = testkit.Retry(testkit.StartTimeout, nil, func(ctx context.Context) (err error) {
		version, err = versionAt(ctx, adminURL)
		return err
	})
	return adminURL, version, err
}

func rootURL(port int, password string) string {
	return "mysql://root:" + password + "@" + testkit.LoopbackAddr(port) + "/"
}

// DSN returns the driver's own form of a URL from this package, for sql.Open("mysql", …).
func DSN(databaseURL string) string {
	parsed, err := url.Parse(databaseURL)
	if err != nil {
		return "not a URL"
	}
	cfg := mysql.NewConfig()
	cfg.Net, cfg.Addr, cfg.User, cfg.DBName = "tcp", parsed.Host, parsed.User.Username(), strings.TrimPrefix(parsed.Path, "/")
	cfg.Passwd, _ = parsed.User.Password()
	return cfg.FormatDSN()
}

func versionAt(ctx context.Context, adminURL string) (version string, err error) {
	db, err := sql.Open("mysql", DSN(adminURL))
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version)
	return source.FirstVersion(version), err
}

// execute connects anew each time, so that nothing of ours shows among a test's connections or goroutines.
func execute(adminURL, statement string) error {
	db, err := sql.Open("mysql", DSN(adminURL))
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.CommandTimeout)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}
