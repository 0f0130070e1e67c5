//go:build unix

package sqlite_test

import (
	"context"
	"database/sql"
	"os"
	"testing"
	"time"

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

func remove(t *testing.T, paths ...string) {
	for _, path := range paths {
		require.NoError(t, os.Remove(path))
	}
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
		remove(t, path+"-wal", path+"-shm", path)
		copyFile(t, backup, path)
	},
}

var handles = map[string]func(testing.TB, string) *sql.DB{
	"Open": open,
	"own handle": func(tb testing.TB, path string) *sql.DB {
		// Only Open can keep a connection that is made during the restore from the old log.
		db := openDSN(tb, path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
		db.SetMaxOpenConns(1)
		return db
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

func TestResilientNothingIsWrittenOnceTheLogNoLongerFitsTheFile(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(t *testing.T, backup, path string){
		"overwritten": copyFile,
		"overwritten without its log": func(t *testing.T, backup, path string) {
			remove(t, path+"-wal", path+"-shm")
			copyFile(t, backup, path)
		},
		"log deleted": func(t *testing.T, _, path string) { remove(t, path+"-wal") },
	} {
		for handle, openDB := range handles {
			t.Run(name+"/"+handle, func(t *testing.T) {
				t.Parallel()
				backup, path := newBackup(t), newPath(t)
				db := openDB(t, path)
				store := migrated(t, db, sqlite.Config{})
				execute(t, db, "PRAGMA wal_checkpoint")
				fill(t, db, 1, "t", "NULL")
				require.NoError(t, store.Check(t.Context()))
				tx, err := db.BeginTx(t.Context(), nil)
				require.NoError(t, err)
				defer tx.Rollback()

				damage(t, backup, path)
				_, enqueueErr := store.Enqueue(t.Context(), tx, evtoutbox.Message{Topic: "t"})
				require.NoError(t, tx.Rollback())
				_, claimErr := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
				for _, err := range []error{claimErr, store.Check(t.Context()), enqueueErr} {
					require.ErrorIs(t, err, evtoutbox.ErrSetup)
					require.ErrorContains(t, err, "stop every program")
					require.NotErrorIs(t, err, evtoutbox.ErrClientUnusable, "a new pool would hide the damage")
				}

				require.NoError(t, os.Rename(backup, path))
				require.ErrorIs(t, store.Check(t.Context()), evtoutbox.ErrClientUnusable)
				require.NoError(t, db.Close())
				requireRestored(t, path)
			})
		}
	}
}

func TestResilientAfterAnOverwriteBesideAnEmptyLog(t *testing.T) {
	t.Parallel()
	backup := newBackup(t)
	_, db, path := newOutbox(t)
	require.NoError(t, db.Close())
	db = open(t, path)
	store := migrated(t, db, sqlite.Config{})
	require.Empty(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 1}).Messages())

	copyFile(t, backup, path)
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Second))) // File times are coarse.
	require.ErrorIs(t, store.Check(t.Context()), evtoutbox.ErrClientUnusable)
	require.NoError(t, db.Close())
	requireRestored(t, path)
}

func TestCompleteAfterAnOverwriteThatLeavesTheFilesStartAlone(t *testing.T) {
	t.Parallel()
	path, backup := newPath(t), newPath(t)
	db := open(t, path)
	execute(t, db, "CREATE TABLE ballast AS SELECT zeroblob(1 << 20)")
	migrated(t, db, sqlite.Config{})
	require.NoError(t, db.Close())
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
	for name, idle := range map[string]int{"kept connections": 2, "passing connections": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, db, path := newOutbox(t)
			stopped, other := make(chan error, 1), open(t, path)
			db.SetMaxIdleConns(idle)
			other.SetMaxIdleConns(idle)
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			go func() {
				var err error
				for err == nil && ctx.Err() == nil {
					_, err = store.Lookup(t.Context(), "a")
				}
				stopped <- err
			}()
			for range 5 {
				for _, upkeep := range []string{
					"PRAGMA wal_checkpoint(PASSIVE)", "PRAGMA wal_checkpoint(TRUNCATE)", "PRAGMA wal_checkpoint(RESTART)",
					"DELETE FROM outbox; VACUUM", "ANALYZE",
				} {
					fill(t, other, 30, "t", "n")
					execute(t, other, upkeep)
				}
				require.NoError(t, os.Chtimes(path, time.Now(), time.Now()))
			}
			stop()
			require.NoError(t, <-stopped)
			require.NoError(t, store.Check(t.Context()))
			require.Equal(t, 30, scalar[int](t, db, "SELECT count(*) FROM outbox"))
		})
	}
}
