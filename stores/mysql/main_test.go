package mysql_test

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"strings"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func onEachFlavor(t *testing.T, test func(*testing.T, *mysqltest.Flavor)) {
	t.Parallel()
	for _, flavor := range mysqltest.Flavors() {
		t.Run(flavor.Name, func(t *testing.T) {
			t.Parallel()
			test(t, flavor)
		})
	}
}

// onEachServer gives the test an empty database on each of the shared servers.
func onEachServer(t *testing.T, test func(t *testing.T, url string)) {
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) { test(t, flavor.Database(t)) })
}

func connect(tb testing.TB, url string) *sql.DB {
	tb.Helper()
	db, err := mysql.Connect(url)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

func migrated(tb testing.TB, db *sql.DB, cfg mysql.Config) *mysql.Store {
	tb.Helper()
	store, err := mysql.New(db, cfg)
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(context.Background()))
	return store
}

func migratedInbox(tb testing.TB, db *sql.DB, cfg mysql.InboxConfig) *mysql.Inbox {
	tb.Helper()
	inbox, err := mysql.NewInbox(db, cfg)
	require.NoError(tb, err)
	require.NoError(tb, inbox.Migrate(context.Background()))
	return inbox
}

func transact(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func execute(tb testing.TB, db *sql.DB, statements ...string) {
	tb.Helper()
	for _, statement := range statements {
		_, err := db.ExecContext(context.Background(), statement)
		require.NoError(tb, err, statement)
	}
}

func errorNumber(err error) uint16 {
	if reply, ok := errors.AsType[*driver.MySQLError](err); ok {
		return reply.Number
	}
	return 0
}

// lostAConflict is a deadlock, or its like under MariaDB's snapshot isolation. Producers that
// wait for the same ID can have one among themselves.
func lostAConflict(err error) bool { return errorNumber(err) == 1213 || errorNumber(err) == 1020 }

func note(id string) evtoutbox.Message {
	return evtoutbox.Message{ID: id, Topic: "t", Payload: []byte(id)}
}

func commit(t *testing.T, db *sql.DB, store *mysql.Store, msgs ...evtoutbox.Message) {
	t.Helper()
	require.NoError(t, transact(t.Context(), db, func(tx *sql.Tx) error {
		_, err := store.Enqueue(t.Context(), tx, msgs...)
		return err
	}))
}

func begin(t *testing.T, db *sql.DB) *sql.Tx {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func claim(t *testing.T, store evtoutbox.Store, req evtoutbox.ClaimRequest) evtoutbox.Batch {
	t.Helper()
	req.Limit = cmp.Or(req.Limit, 100)
	batch, err := store.Claim(t.Context(), req)
	require.NoError(t, err)
	return batch
}

func idsOf(batch evtoutbox.Batch) (ids []string) {
	for _, msg := range batch.Messages() {
		ids = append(ids, msg.ID)
	}
	return ids
}

// deliver claims once, and acks.
func deliver(t *testing.T, store evtoutbox.Store, req evtoutbox.ClaimRequest) []string {
	t.Helper()
	batch := claim(t, store, req)
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	return idsOf(batch)
}

func lookup(t *testing.T, store evtoutbox.Store, ids ...string) []evtoutbox.Record {
	t.Helper()
	records, err := store.Lookup(t.Context(), ids...)
	require.NoError(t, err)
	return records
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), what)
	}
}

// with adds parameters to a URL.
func with(url, parameters string) string {
	if strings.Contains(url, "?") {
		return url + "&" + parameters
	}
	return url + "?" + parameters
}

func isolationLevel(flavor *mysqltest.Flavor, level string) string {
	if flavor == mysqltest.MariaDB {
		return "tx_isolation='" + level + "'"
	}
	return "transaction_isolation='" + level + "'"
}

// hook stands between database/sql and the driver, for statements with no arguments.
type hook func(statement string, run func() error) error

type hookedConnector struct {
	sqldriver.Connector

	hook hook
}

func (c hookedConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	return hookedConn{conn, c.hook}, err
}

type hookedConn struct {
	sqldriver.Conn

	hook hook
}

func (c hookedConn) ExecContext(ctx context.Context, statement string, args []sqldriver.NamedValue) (result sqldriver.Result, err error) {
	err = c.hook(statement, func() (err error) {
		result, err = c.Conn.(sqldriver.ExecerContext).ExecContext(ctx, statement, args)
		return err
	})
	return result, err
}

func (c hookedConn) QueryContext(ctx context.Context, statement string, args []sqldriver.NamedValue) (rows sqldriver.Rows, err error) {
	err = c.hook(statement, func() (err error) {
		rows, err = c.Conn.(sqldriver.QueryerContext).QueryContext(ctx, statement, args)
		return err
	})
	return rows, err
}

func connectHooked(t *testing.T, url string, hook hook) *sql.DB {
	cfg, err := driver.ParseDSN(mysqltest.DSN(url))
	require.NoError(t, err)
	cfg.Logger = &driver.NopLogger{}
	connector, err := driver.NewConnector(cfg)
	require.NoError(t, err)
	db := sql.OpenDB(hookedConnector{connector, hook})
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a server of its own, or waits for one's timeout")
	}
}
