//go:build unix

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	patience = 3 * time.Minute
	poll     = 50 * time.Millisecond
)

// long is set by `make test-long`, for what CI has no time for.
var long = os.Getenv("EVTOUTBOX_TEST_LONG") != ""

func binary(t *testing.T) string {
	t.Helper()
	return testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

// stores returns the variables that a client's suite reads: the binary, and a new
// database of each kind, which has an outbox and an inbox.
func stores(t *testing.T) []string {
	t.Helper()
	return []string{
		"EVTOUTBOX_BIN=" + binary(t),
		"EVTOUTBOX_POSTGRES_URL=" + migrated(t, pgtest.Database(t)),
		"EVTOUTBOX_MYSQL_URL=" + migrated(t, mysqltest.MySQL.Database(t)),
		"EVTOUTBOX_MARIADB_URL=" + migrated(t, mysqltest.MariaDB.Database(t)),
		"EVTOUTBOX_MONGODB_URL=" + migrated(t, mongotest.Database(t)),
		"EVTOUTBOX_SQLITE_URL=" + migrated(t, "sqlite:"+filepath.Join(t.TempDir(), "app.db")),
	}
}

func migrated(t *testing.T, url string) string {
	t.Helper()
	run(t, "", nil, binary(t), "migrate", "--store", url)
	run(t, "", nil, binary(t), "migrate", "--store", url, "--inbox")
	return url
}

// run runs a command to its end in dir, with more variables, and returns what it printed.
func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "output")
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Env = append(cmd.Environ(), env...)
	failure := testkit.Start(t, cmd).Wait()
	output, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	require.NoError(t, failure, "%s\n%s", cmd, output)
	return string(output)
}

// need skips the test on a laptop that lacks one of the programs, and fails it in CI.
func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, name := range programs {
		if _, err := exec.LookPath(name); err != nil {
			testkit.Need(t, name, testkit.Unavailable("not on PATH"))
		}
	}
}

// inRepository returns the absolute path of a file or directory in the checkout.
func inRepository(t *testing.T, path string) string {
	t.Helper()
	absolute, err := filepath.Abs(filepath.Join("../..", path))
	require.NoError(t, err)
	return absolute
}
