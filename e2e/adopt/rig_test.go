//go:build unix

package adopt

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/debeziumtest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/mysql"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	binary   = "github.com/evtoutbox/outbox/cmd/evtoutbox"
	patience = 3 * time.Minute
)

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// A rig is a database with an outbox named evtoutbox.
type rig struct {
	t          *testing.T
	url        string
	db         *sql.DB
	store      evtoutbox.Store
	isPostgres bool
}

func onEachDatabase(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		test(t, newRig(t, pgtest.Database(t)))
	})
	onEachMySQL(t, test)
}

func onEachMySQL(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, flavor := range mysqltest.Flavors() {
		t.Run(flavor.Name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, flavor.Database(t)))
		})
	}
}

func newRig(t *testing.T, databaseURL string) *rig {
	r := openRig(t, databaseURL)
	r.must("migrate")
	return r
}

// openRig leaves the outbox to be made.
func openRig(t *testing.T, databaseURL string) *rig {
	r := &rig{t: t, url: databaseURL, db: debeziumtest.Open(t, databaseURL), isPostgres: strings.HasPrefix(databaseURL, "postgres")}
	if r.isPostgres {
		pool, err := postgres.Connect(databaseURL)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		r.store, err = postgres.New(pool, postgres.Config{Table: "evtoutbox"})
		require.NoError(t, err)
	} else {
		pool, err := mysql.Connect(databaseURL)
		require.NoError(t, err)
		t.Cleanup(func() { pool.Close() })
		r.store, err = mysql.New(pool, mysql.Config{Table: "evtoutbox"})
		require.NoError(t, err)
	}
	return r
}

// pick chooses between PostgreSQL's way and MySQL's.
func (r *rig) pick(onPostgres, onMySQL string) string {
	if r.isPostgres {
		return onPostgres
	}
	return onMySQL
}

// run returns both streams, and the exit code. Later flags override the rig's.
func (r *rig) run(command string, args ...string) (stdout, stderr string, code int) {
	var out, log bytes.Buffer
	cmd := exec.Command(testkit.BuildBinary(r.t, binary), append([]string{command, "--store", r.url, "--table", "evtoutbox"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &log
	_ = cmd.Run() // The code tells.
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

func (r *rig) must(command string, args ...string) string {
	r.t.Helper()
	stdout, stderr, code := r.run(command, args...)
	require.Zero(r.t, code, stderr)
	return stdout
}

func (r *rig) adopt(args ...string) string {
	r.t.Helper()
	return r.must("adopt", append(args, "--writers-lock-first")...)
}

// connectorFile is for the table outbox.
func (r *rig) connectorFile(more ...string) string {
	const converter = "org.apache.kafka.connect.storage.StringConverter"
	config := map[string]string{
		"connector.class":    "io.debezium.connector." + r.pick("postgresql.PostgresConnector", "mysql.MySqlConnector"),
		"table.include.list": r.pick("public", r.database()) + ".outbox", "topic.prefix": "shop", "key.converter": converter, "value.converter": converter,
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
	}
	for i := 0; i < len(more); i += 2 {
		config[more[i]] = more[i+1]
	}
	return debeziumtest.File(r.t, config)
}

func (r *rig) database() string {
	parsed, err := url.Parse(r.url)
	require.NoError(r.t, err)
	return parsed.Path[1:]
}

// newUser makes a login with no privileges, and returns its name and URL.
func (r *rig) newUser() (name, userURL string) {
	name = testkit.UniqueName()
	r.exec(r.pick("CREATE USER "+name+" PASSWORD 'password'", "CREATE USER "+name+" IDENTIFIED BY 'password'"))
	r.t.Cleanup(func() {
		_, err := r.db.Exec(r.pick("DROP OWNED BY "+name+" CASCADE; ", "") + "DROP USER " + name)
		assert.NoError(r.t, err)
	})
	parsed, err := url.Parse(r.url)
	require.NoError(r.t, err)
	parsed.User = url.UserPassword(name, "password")
	return name, parsed.String()
}

var placeholder = regexp.MustCompile(`\$\d`)

// sql takes PostgreSQL's placeholders, in order.
func (r *rig) sql(statement string) string {
	return r.pick(statement, placeholder.ReplaceAllString(statement, "?"))
}

func (r *rig) exec(statement string, args ...any) {
	r.t.Helper()
	_, err := r.db.ExecContext(r.t.Context(), r.sql(statement), args...)
	require.NoError(r.t, err)
}

func (r *rig) texts(query string) (found []string) {
	r.t.Helper()
	rows, err := r.db.QueryContext(r.t.Context(), query)
	require.NoError(r.t, err)
	defer rows.Close()
	for rows.Next() {
		found = append(found, "")
		require.NoError(r.t, rows.Scan(&found[len(found)-1]))
	}
	require.NoError(r.t, rows.Err())
	return found
}

// begin returns a transaction that has run the statement.
func (r *rig) begin(statement string) *sql.Tx {
	r.t.Helper()
	tx, err := r.db.BeginTx(r.t.Context(), nil)
	require.NoError(r.t, err)
	_, err = tx.ExecContext(r.t.Context(), statement)
	require.NoError(r.t, err)
	return tx
}

func (r *rig) awaitALockWait() {
	r.t.Helper()
	await(r.t, "a session waits for a lock", func() bool {
		return len(r.texts(r.pick("SELECT '' FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND wait_event <> 'advisory'",
			"SELECT '' FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE '%metadata lock%' AND info LIKE 'LOCK%'"))) > 0
	})
}

// installed names the triggers and routines in the database.
func (r *rig) installed() []string {
	return r.texts(r.pick("SELECT tgname FROM pg_trigger UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1",
		"SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() UNION ALL SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE() ORDER BY 1"))
}

// drain returns what a relay sends.
func (r *rig) drain() []evtoutbox.Message {
	var broker outboxtest.Transport
	relay, err := evtoutbox.NewRelay(r.store, &broker, evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(r.t, err)
	outboxtest.Drain(r.t, relay)
	return broker.Published()
}

// stored returns what is in the outbox, in order.
func (r *rig) stored() (records []evtoutbox.Record) {
	for _, id := range r.texts("SELECT id FROM evtoutbox ORDER BY seq") {
		found, err := r.store.Lookup(r.t.Context(), id)
		require.NoError(r.t, err)
		records = append(records, found...)
	}
	return records
}

func payloadsByKey(msgs []evtoutbox.Message) map[string][]string {
	byKey := map[string][]string{}
	for _, msg := range msgs {
		byKey[msg.Key] = append(byKey[msg.Key], string(msg.Payload))
	}
	return byKey
}

// writers each number the events of one key, and roll back every fifth try.
type writers struct {
	t         *testing.T
	group     errgroup.Group
	committed [3]atomic.Int64
	stopped   atomic.Bool
}

func (r *rig) startWriters(write func(ctx context.Context, tx *sql.Tx, key, payload string) error) *writers {
	w, ctx := &writers{t: r.t}, r.t.Context()
	for i := range w.committed {
		w.group.Go(func() error {
			defer w.stopped.Store(true)
			for try := 1; !w.stopped.Load(); try++ {
				tx, err := r.db.BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				if err = write(ctx, tx, fmt.Sprint("key-", i), fmt.Sprint(w.committed[i].Load())); err != nil || try%5 == 0 {
					err = errors.Join(err, tx.Rollback())
				} else if err = tx.Commit(); err == nil {
					w.committed[i].Add(1)
				}
				if err != nil {
					return err
				}
				time.Sleep(20 * time.Millisecond) // It bounds the backlog.
			}
			return nil
		})
	}
	return w
}

func (w *writers) goOn() {
	w.t.Helper()
	for i := range w.committed {
		enough := w.committed[i].Load() + 5
		await(w.t, "the writers have gone on", func() bool { return w.committed[i].Load() >= enough || w.stopped.Load() })
	}
}

// stop returns the payloads of each key.
func (w *writers) stop() map[string][]string {
	w.t.Helper()
	w.stopped.Store(true)
	require.NoError(w.t, w.group.Wait())
	written := map[string][]string{}
	for i := range w.committed {
		for n := range w.committed[i].Load() {
			key := fmt.Sprint("key-", i)
			written[key] = append(written[key], fmt.Sprint(n))
		}
	}
	return written
}
