package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

const shortWait = 50 * time.Millisecond

var (
	quiet   = slog.New(slog.DiscardHandler)
	discard = evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return nil })
)

func TestMain(m *testing.M) {
	if path := os.Getenv(workerFileVariable); path != "" {
		if err := work(path, os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testkit.Main(m)
}

// newOutbox returns an empty outbox and the path of its file.
func newOutbox(tb testing.TB) (*sqlite.Store, *sql.DB, string) {
	tb.Helper()
	path := newPath(tb)
	db := open(tb, path)
	return migrated(tb, db, sqlite.Config{}), db, path
}

func execute(tb testing.TB, db *sql.DB, query string, args ...any) {
	tb.Helper()
	_, err := db.ExecContext(tb.Context(), query, args...)
	require.NoError(tb, err)
}

func scalar[T any](tb testing.TB, db *sql.DB, query string) (value T) {
	tb.Helper()
	require.NoError(tb, db.QueryRowContext(tb.Context(), query).Scan(&value))
	return value
}

// fill inserts count messages. The key is an SQL expression of n.
func fill(tb testing.TB, db *sql.DB, count int, topic, key string) {
	tb.Helper()
	execute(tb, db, `WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?)
		INSERT INTO outbox (topic, ordering_key, payload) SELECT ?, `+key+`, zeroblob(256) FROM series`, count, topic)
}

func inTransaction(ctx context.Context, db *sql.DB, work func(context.Context, *sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

func commit(ctx context.Context, db *sql.DB, store *sqlite.Store, msgs ...evtoutbox.Message) error {
	return inTransaction(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
		_, err := store.Enqueue(ctx, tx, msgs...)
		return err
	})
}

func awaitEmpty(t *testing.T, db *sql.DB) {
	t.Helper()
	require.Eventually(t, func() bool { return scalar[int](t, db, "SELECT count(*) FROM outbox") == 0 }, patience, time.Millisecond)
}

// shell returns a command that feeds the input to the sqlite3 shell.
func shell(t *testing.T, path, input string) *exec.Cmd {
	program, err := exec.LookPath("sqlite3")
	if err != nil {
		t.Skip("the sqlite3 shell is not installed")
	}
	cmd := exec.CommandContext(t.Context(), program, "-bail", path)
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

func shellOutput(t *testing.T, path, input string) string {
	t.Helper()
	output, err := shell(t, path, input).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func claim(tb testing.TB, store evtoutbox.Store, req evtoutbox.ClaimRequest) evtoutbox.Batch {
	tb.Helper()
	batch, err := store.Claim(tb.Context(), req)
	require.NoError(tb, err)
	return batch
}

func idsIn(batch evtoutbox.Batch) (ids []string) {
	for _, msg := range batch.Messages() {
		ids = append(ids, msg.ID)
	}
	return ids
}
