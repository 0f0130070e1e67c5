package migrations

import (
	"context"
	"database/sql"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	mysqldriver "github.com/evtoutbox/outbox/stores/mysql/driver"
	postgresdriver "github.com/evtoutbox/outbox/stores/postgres/driver"
	sqlitedriver "github.com/evtoutbox/outbox/stores/sqlite/driver"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const patience = 2 * time.Minute

// command is the binary. Leading arguments of the form EVTOUTBOX_NAME=VALUE are variables.
func command(t *testing.T, args ...string) *exec.Cmd {
	program := testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	first := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "EVTOUTBOX_") })
	cmd := exec.CommandContext(ctx, program, args[first:]...)
	cmd.Env = append(os.Environ(), args[:first]...)
	return cmd
}

// run returns all that the binary prints.
func run(t *testing.T, code int, args ...string) string {
	t.Helper()
	cmd := command(t, args...)
	output, _ := cmd.CombinedOutput()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%q\n%s", args, output)
	return string(output)
}

func write(t *testing.T, path, text string) string {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func parse(t *testing.T, text string) *url.URL {
	parsed, err := url.Parse(text)
	require.NoError(t, err)
	return parsed
}

// database is an empty one, as each client names it.
type database struct {
	t      *testing.T
	driver driverkit.Driver

	url, dsn, jdbc string
}

func (db database) kind() string { return db.driver.Schemes[0] }

var databases = map[string]func(*testing.T) database{
	"postgres": func(t *testing.T) database {
		url := pgtest.Database(t)
		return database{t, postgresdriver.Driver(), url, url, jdbcURL(t, "postgresql", url)}
	},
	"mysql":   func(t *testing.T) database { return newMySQL(t, mysqltest.MySQL, "mysql") },
	"mariadb": func(t *testing.T) database { return newMySQL(t, mysqltest.MariaDB, "mariadb") },
	"sqlite": func(t *testing.T) database {
		path := filepath.Join(t.TempDir(), "app.db")
		return database{t, sqlitedriver.Driver(), "sqlite:" + path, path, "jdbc:sqlite:" + path}
	},
}

func newMySQL(t *testing.T, flavor *mysqltest.Flavor, scheme string) database {
	url := flavor.Database(t)
	return database{t, mysqldriver.Driver(), url, mysqltest.DSN(url), jdbcURL(t, scheme, url)}
}

func jdbcURL(t *testing.T, scheme, address string) string {
	parsed := parse(t, address)
	password, _ := parsed.User.Password()
	return "jdbc:" + scheme + "://" + parsed.Host + parsed.Path + "?user=" + parsed.User.Username() + "&password=" + password
}

// texts runs any statement, and returns the last column of its rows.
func (db database) texts(query string) (texts []string) {
	db.t.Helper()
	pool, err := sql.Open(strings.Replace(db.kind(), "postgres", "pgx", 1), db.dsn)
	require.NoError(db.t, err)
	defer pool.Close()
	if !strings.HasPrefix(query, "SELECT") && !strings.HasPrefix(query, "SHOW") {
		_, err := pool.ExecContext(db.t.Context(), query)
		require.NoError(db.t, err)
		return nil
	}
	rows, err := pool.QueryContext(db.t.Context(), query)
	require.NoError(db.t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(db.t, err)
	for rows.Next() {
		var text string
		require.NoError(db.t, rows.Scan(slices.Repeat([]any{&text}, len(columns))...))
		texts = append(texts, text)
	}
	require.NoError(db.t, rows.Err())
	return texts
}
