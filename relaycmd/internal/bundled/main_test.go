package bundled_test

import (
	"bytes"
	"context"
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/relaycmd/internal/cli"
)

const patience = time.Minute

// TestMain lets the test binary stand in for the program, which saves a link.
func TestMain(m *testing.M) {
	if os.Getenv(asProgramVariable) != "" {
		os.Exit(cli.Main(drivers...))
	}
	testkit.Main(m)
}

const asProgramVariable = "CLI_TEST_AS_PROGRAM"

// output collects what a command writes, and can be read meanwhile.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// command is one run of the command line, inside the test binary.
type command struct {
	t              *testing.T
	stdout, stderr output
	cancel         func()
	ended          chan struct{}
	code           int
}

// start runs a command in the background. Leading arguments of the form
// NAME=VALUE are variables, as in a shell.
func start(t *testing.T, args ...string) *command {
	return startIn(t, cli.Process{Stdin: strings.NewReader("")}, args...)
}

// piped runs a command to its end, with the input on its standard input.
func piped(t *testing.T, input string, code int, args ...string) *command {
	t.Helper()
	return startIn(t, cli.Process{Stdin: strings.NewReader(input)}, args...).exits(code)
}

var assignment = regexp.MustCompile(`^[A-Z_][A-Z\d_]*=`)

func startIn(t *testing.T, process cli.Process, args ...string) *command {
	variables := map[string]string{}
	for len(args) > 0 && assignment.MatchString(args[0]) {
		name, value, _ := strings.Cut(args[0], "=")
		variables[name], process.Environ, args = value, append(process.Environ, args[0]), args[1:]
	}
	ctx, cancel := context.WithCancel(t.Context())
	c := &command{t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		process.Args, process.Getenv = args, func(name string) string { return variables[name] }
		if process.Drivers == nil {
			process.Drivers = drivers
		}
		process.Stdout, process.Stderr = &c.stdout, &c.stderr
		c.code = cli.Run(ctx, process)
	}()
	t.Cleanup(func() { <-c.ended })
	return c
}

// run runs a command to its end, which must have the exit code.
func run(t *testing.T, code int, args ...string) *command {
	t.Helper()
	return start(t, args...).exits(code)
}

func (c *command) String() string {
	return "stdout:\n" + c.stdout.String() + "\nstderr:\n" + c.stderr.String()
}

func (c *command) exits(code int) *command {
	c.t.Helper()
	select {
	case <-c.ended:
	case <-time.After(patience):
		c.t.Fatalf("the command did not end\n%s", c)
	}
	require.Equal(c.t, code, c.code, "%s", c)
	return c
}

func (c *command) stop() *command {
	c.t.Helper()
	c.cancel()
	return c.exits(0)
}

// until waits, while the command runs, for the condition.
func (c *command) until(condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); {
		select {
		case <-c.ended:
			require.True(c.t, condition(), "the command ended\n%s", c)
		case <-time.After(10 * time.Millisecond):
			require.True(c.t, time.Now().Before(deadline), "the wait timed out\n%s", c)
		}
	}
}

func (c *command) prints(text string) {
	c.t.Helper()
	c.until(func() bool { return strings.Contains(c.String(), text) })
}

// drains waits until the relay has emptied the store, and stops it.
func (c *command) drains(store string) *command {
	c.t.Helper()
	c.until(func() bool {
		counts := status(c.t, store)
		return counts["pending"]+counts["processing"]+counts["retrying"] == 0
	})
	require.Zero(c.t, status(c.t, store)["abandoned"], "%s", c)
	return c.stop()
}

func status(t *testing.T, store string) (counts map[string]float64) {
	t.Helper()
	counts = map[string]float64{}
	for name, value := range decode[map[string]any](t, run(t, 0, "status", "--json", "--store", store).stdout.String()) {
		if number, ok := value.(float64); ok {
			counts[name] = number
		}
	}
	return counts
}

func sqliteURL(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "app.db") }

// outboxWith returns a SQLite outbox that holds one message, on the topic "orders".
func outboxWith(t *testing.T, payload string) string {
	t.Helper()
	store := sqliteURL(t)
	run(t, 0, "migrate", "--store", store)
	insert(t, store, []byte(payload))
	return store
}

// eachStore runs the test on an empty database of each kind.
func eachStore(t *testing.T, test func(t *testing.T, store string)) {
	for name, newStore := range map[string]func(testing.TB) string{
		"sqlite": sqliteURL, "postgres": pgtest.Database, "mongodb": mongotest.Database,
		"pgbouncer": func(t testing.TB) string { return pgtest.PgBouncer(t, pgtest.Database(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newStore(t))
		})
	}
}

// insert enqueues by the producer contract, on the topic "orders" and the key "k".
func insert(t *testing.T, store string, payload []byte) {
	t.Helper()
	const insertSQL = "INSERT INTO outbox (topic, ordering_key, payload) VALUES ('orders', 'k', $1)"
	var err error
	switch {
	case strings.HasPrefix(store, "sqlite:"):
		_, err = openSQLite(t, store).ExecContext(t.Context(), insertSQL, payload)
	case strings.HasPrefix(store, "mongodb"):
		_, err = openMongo(t, store).Collection("outbox").InsertOne(t.Context(), bson.M{
			"topic": "orders", "ordering_key": "k", "payload": payload, "priority": 0, "status": "pending", "seq": bson.Timestamp{},
		})
	default:
		_, err = openPostgres(t, store).Exec(t.Context(), insertSQL, pgx.QueryExecModeExec, payload)
	}
	require.NoError(t, err)
}

func openSQLite(t *testing.T, store string) *sql.DB {
	db, err := sql.Open("sqlite", strings.TrimPrefix(store, "sqlite:")+"?_pragma=busy_timeout(60000)")
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func openMongo(t *testing.T, store string) *mongo.Database {
	client, err := mongo.Connect(options.Client().ApplyURI(store))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client.Database(strings.TrimPrefix(parse(t, store).Path, "/"))
}

func openPostgres(t *testing.T, store string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), store)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func parse(t *testing.T, text string) *url.URL {
	parsed, err := url.Parse(text)
	require.NoError(t, err)
	return parsed
}

// behindProxy returns the URL of the same server through a proxy that is cut.
func behindProxy(t *testing.T, server string) (string, *testkit.Proxy) {
	parsed := parse(t, server)
	proxy := testkit.NewProxy(t, parsed.Host)
	proxy.Cut()
	parsed.Host = proxy.Addr()
	return parsed.String(), proxy
}

func withLogin(t *testing.T, server, user, password string) string {
	parsed := parse(t, server)
	parsed.User = url.UserPassword(user, password)
	return parsed.String()
}

func fileOf(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
