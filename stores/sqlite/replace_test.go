//go:build unix

package sqlite_test

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// newBackup returns a closed file whose outbox holds 50 messages on the topic "restored".
func newBackup(t *testing.T) string {
	_, db, path := newOutbox(t)
	execute(t, db, "CREATE TABLE orders (id INTEGER)")
	fill(t, db, 50, "restored", "'k'")
	require.NoError(t, db.Close())
	return path
}

func copyFile(t *testing.T, from, to string) {
	content, err := os.ReadFile(from)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(to, content, 0o600))
}

func requireRestored(t *testing.T, path string) {
	t.Helper()
	db := open(t, path)
	require.Equal(t, "ok", scalar[string](t, db, "PRAGMA integrity_check"))
	require.Equal(t, 50, scalar[int](t, db, "SELECT count(*) FROM outbox WHERE topic = 'restored'"))
	require.Len(t, claim(t, migrated(t, db, sqlite.Config{}), evtoutbox.ClaimRequest{Limit: 100}).Messages(), 50)
}

var restores = map[string]func(t *testing.T, backup, path string){
	"renamed over": func(t *testing.T, backup, path string) { require.NoError(t, os.Rename(backup, path)) },
	"moved aside": func(t *testing.T, backup, path string) {
		require.NoError(t, os.Rename(path, path+".old"))
		copyFile(t, backup, path)
	},
	"deleted with its log": func(t *testing.T, backup, path string) {
		files, err := filepath.Glob(path + "*")
		require.NoError(t, err)
		for _, file := range files {
			require.NoError(t, os.Remove(file))
		}
		copyFile(t, backup, path)
	},
	"overwritten": copyFile,
}

var handles = map[string]func(testing.TB, string) *sql.DB{
	"Open": open,
	"own handle": func(tb testing.TB, path string) *sql.DB {
		return openDSN(tb, path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	},
}

func onEachRestore(t *testing.T, test func(t *testing.T, db *sql.DB, path string, restore func())) {
	for how, restore := range restores {
		for handle, openDB := range handles {
			t.Run(how+"/"+handle, func(t *testing.T) {
				t.Parallel()
				backup, path := newBackup(t), newPath(t)
				test(t, openDB(t, path), path, func() { restore(t, backup, path) })
			})
		}
	}
}

func TestResilientRunFailsWhenTheFileIsReplacedAndLeavesTheNewOneWhole(t *testing.T) {
	t.Parallel()
	onEachRestore(t, func(t *testing.T, db *sql.DB, path string, restore func()) {
		store := migrated(t, db, sqlite.Config{})
		fill(t, db, 20, "t", "NULL")
		stopped := startRelay(t, store, discard)
		awaitEmpty(t, db)

		restore()
		err := stopped()
		require.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
		require.ErrorContains(t, err, "open the database again")
		require.ErrorIs(t, store.Check(t.Context()), evtoutbox.ErrClientUnusable)
		require.NoError(t, db.Close())
		requireRestored(t, path)
	})
}

func TestAtomicNothingIsAcceptedIntoAReplacedFile(t *testing.T) {
	t.Parallel()
	onEachRestore(t, func(t *testing.T, db *sql.DB, path string, restore func()) {
		ctx, msg := t.Context(), evtoutbox.Message{ID: "late", Topic: "t"}
		store, inbox := migrated(t, db, sqlite.Config{}), newInbox(t, db, "a")
		claimed := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1}).Messages()[0]
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer tx.Rollback()

		restore()
		_, enqueueErr := store.Enqueue(ctx, tx, msg)
		_, seenErr := inbox.MarkSeen(ctx, tx, "b")
		require.NoError(t, tx.Rollback())
		_, receiveErr := inbox.Receive(ctx, msg)
		for _, err := range []error{enqueueErr, seenErr, receiveErr, inbox.Handler(writeEffect).Publish(ctx, claimed)} {
			assert.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
		}
		require.NoError(t, db.Close())
		requireRestored(t, path)
	})
}

func TestAtomicProducerRefusesAReplacedFileUntilItIsOpenedAgain(t *testing.T) {
	t.Parallel()
	backup := newBackup(t)
	_, db, path := newOutbox(t)
	enqueue := func(db *sql.DB, producer *sqlite.Producer) error {
		return inTransaction(t.Context(), db, func(ctx context.Context, tx *sql.Tx) error {
			_, err := producer.Enqueue(ctx, tx, evtoutbox.Message{Topic: "t"})
			return err
		})
	}
	producer, err := sqlite.NewProducer(sqlite.Config{})
	require.NoError(t, err)
	require.NoError(t, enqueue(db, producer))

	require.NoError(t, os.Rename(backup, path))
	require.ErrorIs(t, enqueue(db, producer), evtoutbox.ErrClientUnusable)
	require.NoError(t, db.Close())
	requireRestored(t, path)
	require.NoError(t, enqueue(open(t, path), producer))
}

func TestResilientWhileTheFileIsMissingOrHalfCopied(t *testing.T) {
	t.Parallel()
	backup := newBackup(t)
	store, db, path := newOutbox(t)
	fill(t, db, 1, "t", "NULL")
	requireWaiting := func() {
		t.Helper()
		_, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.NotErrorIs(t, err, evtoutbox.ErrClientUnusable, "to open it again would make an empty database")
	}

	require.NoError(t, os.Rename(path, path+".old"))
	requireWaiting()
	require.NoFileExists(t, path)
	require.NoError(t, os.Rename(path+".old", path))
	require.Len(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 1}).Messages(), 1, "it was put back")

	content, err := os.ReadFile(backup)
	require.NoError(t, err)
	require.NoError(t, os.Remove(path))
	for _, size := range []int{0, 50, len(content) / 2} {
		require.NoError(t, os.WriteFile(path, content[:size], 0o600))
		requireWaiting()
	}
	copyFile(t, backup, path)
	require.ErrorIs(t, store.Check(t.Context()), evtoutbox.ErrClientUnusable)
	requireRestored(t, path)
}

func TestResilientNeverTakesALogThatTheNewFileIsUsing(t *testing.T) {
	t.Parallel()
	backup := newBackup(t)
	store, db, path := newOutbox(t)
	execute(t, db, "PRAGMA wal_checkpoint(TRUNCATE)")
	require.NoError(t, store.Check(t.Context()))
	require.NoError(t, os.Rename(backup, path))
	early := open(t, path)
	execute(t, early, "INSERT INTO orders VALUES (1)")

	require.ErrorContains(t, store.Check(t.Context()), "has opened the new file")
	require.NoError(t, db.Close())
	require.NoFileExists(t, path+"-wal.stale")
	require.NoError(t, early.Close())
	require.Equal(t, 1, scalar[int](t, open(t, path), "SELECT count(*) FROM orders"))
	requireRestored(t, path)
}

func TestCompleteAfterAnOverwriteThatLeavesTheHeaderAlone(t *testing.T) {
	t.Parallel()
	_, db, path := newOutbox(t)
	require.NoError(t, db.Close())
	backup := newPath(t)
	copyFile(t, path, backup)
	db = open(t, backup)
	execute(t, db, "INSERT INTO outbox (id, topic, payload) VALUES ('restored', 't', '')")
	require.NoError(t, db.Close())

	store := migrated(t, open(t, path), sqlite.Config{})
	require.Empty(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 1}).Messages())
	copyFile(t, backup, path)
	require.Equal(t, []string{"restored"}, idsIn(claim(t, store, evtoutbox.ClaimRequest{Limit: 1})))
}

func TestResilientUpkeepOfTheFileIsNoReplacement(t *testing.T) {
	t.Parallel()
	store, db, path := newOutbox(t)
	stopped, other := make(chan error), open(t, path)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		var err error
		for err == nil {
			_, err = store.Lookup(ctx, "a")
		}
		stopped <- err
	}()
	for range 10 {
		for _, upkeep := range []string{
			"PRAGMA wal_checkpoint(PASSIVE)", "PRAGMA wal_checkpoint(TRUNCATE)", "PRAGMA wal_checkpoint(RESTART)",
			"DELETE FROM outbox; VACUUM", "ANALYZE",
		} {
			fill(t, other, 30, "t", "n")
			execute(t, other, upkeep)
		}
	}
	stop()
	require.ErrorIs(t, <-stopped, context.Canceled)
	require.NoError(t, store.Check(t.Context()))
	require.Equal(t, 30, scalar[int](t, db, "SELECT count(*) FROM outbox"))
}
