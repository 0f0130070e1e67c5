//go:build unix

package conform

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func binary(t *testing.T) string {
	t.Helper()
	return testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

func textbook(t *testing.T) string {
	t.Helper()
	return testkit.BuildBinary(t, "./testdata/textbook")
}

// subtests run all at once, since they mostly wait. t.Parallel would allow one for each core.
type subtests struct {
	sync.WaitGroup

	t *testing.T
}

func sideBySide(t *testing.T) *subtests { return &subtests{t: t} }

func (s *subtests) run(name string, test func(*testing.T)) {
	s.Go(func() { s.t.Run(name, test) })
}

// database is an empty one.
type database struct {
	url string
	// names lists all that has been made in it.
	names func() []string
}

func postgresDatabase(t *testing.T) database {
	t.Helper()
	url := pgtest.Database(t)
	return database{url: url, names: func() []string {
		return query(t, url, `SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace
			UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
			UNION ALL SELECT typname FROM pg_type WHERE typnamespace = 'public'::regnamespace AND typtype = 'd' ORDER BY 1`)
	}}
}

func query(t *testing.T, url, sql string) []string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), sql)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return texts
}

func mysqlDatabase(t *testing.T) database {
	t.Helper()
	url := mysqltest.MySQL.Database(t)
	db, err := sql.Open("mysql", mysqltest.DSN(url))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return database{url: url, names: func() []string {
		var names string
		require.NoError(t, db.QueryRowContext(t.Context(),
			"SELECT COALESCE(GROUP_CONCAT(table_name SEPARATOR ' '), '') FROM information_schema.tables WHERE table_schema = DATABASE()").Scan(&names))
		return strings.Fields(names)
	}}
}

func mongoDatabase(t *testing.T) database {
	t.Helper()
	url := mongotest.Database(t)
	parsed, err := connstring.Parse(url)
	require.NoError(t, err)
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return database{url: url, names: func() []string {
		names, err := client.Database(parsed.Database).ListCollectionNames(t.Context(), bson.M{})
		require.NoError(t, err)
		return names
	}}
}

func sqliteDatabase(t *testing.T) database {
	t.Helper()
	dir := t.TempDir()
	return database{url: "sqlite:" + filepath.Join(dir, "shop.db"), names: func() []string {
		names, err := filepath.Glob(filepath.Join(dir, "*"))
		require.NoError(t, err)
		return names
	}}
}

// outcome is what one run of the binary left.
type outcome struct {
	code           int
	stdout, stderr string
}

func run(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	return start(t, cmd)()
}

func start(t *testing.T, cmd *exec.Cmd) (wait func() outcome) {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process := testkit.Start(t, cmd)
	return func() (result outcome) {
		err := process.Wait()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			result.code = exit.ExitCode()
		} else {
			require.NoError(t, err)
		}
		result.stdout, result.stderr = stdout.String(), stderr.String()
		t.Logf("exit %d\n%s%s", result.code, result.stdout, result.stderr)
		return result
	}
}

func conform(t *testing.T, url string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(binary(t), append([]string{"conform", "--store", url}, args...)...)
}

// verdicts reads the output of --json: the rules under each verdict, and each rule's detail.
func (o outcome) verdicts(t *testing.T) (rules map[string][]string, details map[string]string) {
	t.Helper()
	var report struct {
		Rules []struct{ Rule, Verdict, Detail string }
	}
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &report))
	rules, details = map[string][]string{}, map[string]string{}
	for _, r := range report.Rules {
		rules[r.Verdict], details[r.Rule] = append(rules[r.Verdict], r.Rule), r.Detail
	}
	return rules, details
}
