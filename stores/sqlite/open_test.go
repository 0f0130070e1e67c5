package sqlite_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestOpenTakesThePathLiterally(t *testing.T) {
	for _, name := range []string{"a b.db", "a?mode=memory", "a#b", "100%41.db", "file:a.db", "заказы&'.db"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			db := open(t, name)
			require.NoError(t, migrated(t, db, sqlite.Config{}).Check(t.Context()))
			require.FileExists(t, name)
			require.Equal(t, "wal", scalar[string](t, db, "PRAGMA journal_mode"))
			require.Equal(t, 2, scalar[int](t, db, "PRAGMA synchronous"))
			require.Equal(t, 10000, scalar[int](t, db, "PRAGMA busy_timeout"), "the store's writes put it back")
		})
	}
}

func TestOpenRefusesWhatIsNotADatabaseFile(t *testing.T) {
	dir := t.TempDir()
	notes := filepath.Join(dir, "notes.txt")
	require.NoError(t, os.WriteFile(notes, []byte(strings.Repeat("not a database\n", 100)), 0o600))
	for _, path := range []string{"", ":memory:", dir, notes, filepath.Join(dir, "missing", "app.db")} {
		_, err := sqlite.Open(path)
		require.ErrorIs(t, err, evtoutbox.ErrSetup, "%q", path)
	}
}

func TestResilientCheckRefusesUnsafeSettingsWithTheRemedy(t *testing.T) {
	const patient = "?_pragma=busy_timeout(1000)"
	for remedy, dsn := range map[string]string{
		"busy_timeout(10000)": newPath(t),
		"SetMaxOpenConns(1)":  ":memory:" + patient,
		"journal_mode WAL":    newPath(t) + patient + "&_pragma=journal_mode(OFF)",
		"locking_mode NORMAL": newPath(t) + patient + "&_pragma=locking_mode(EXCLUSIVE)",
		"nolock=1":            "file:" + newPath(t) + patient + "&nolock=1",
		"vfs=unix-none":       "file:" + newPath(t) + patient + "&vfs=unix-none",
		"UTF-8 database":      newPath(t) + patient + "&_pragma=encoding('UTF-16')",
	} {
		store, err := sqlite.New(openDSN(t, dsn), sqlite.Config{})
		require.NoError(t, err)
		for _, err := range []error{store.Check(t.Context()), store.Migrate(t.Context())} {
			require.ErrorIs(t, err, evtoutbox.ErrSetup)
			require.ErrorContains(t, err, remedy)
		}
	}
}

func TestResilientCheckRefusesAReadOnlyDatabase(t *testing.T) {
	_, _, path := newOutbox(t)
	for _, setting := range []string{"mode=ro", "_pragma=query_only(ON)"} {
		store, err := sqlite.New(openDSN(t, "file:"+path+"?_pragma=busy_timeout(1000)&"+setting), sqlite.Config{})
		require.NoError(t, err)
		err = store.Check(t.Context())
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, "for writing")

		_, err = store.List(t.Context(), evtoutbox.ListRequest{Limit: 1})
		require.NoError(t, err)
		_, err = store.Count(t.Context())
		require.NoError(t, err)
	}
}

func TestResilientCheckTriesWhatARelayDoes(t *testing.T) {
	t.Parallel()
	for change, cause := range map[string]string{
		"DROP TABLE outbox_claims": "outbox_claims",
		"DROP TABLE outbox_paused": "outbox_paused",
		"CREATE TRIGGER audit AFTER DELETE ON outbox BEGIN INSERT INTO history VALUES (OLD.id); END": "history",
	} {
		store, db, _ := newOutbox(t)
		execute(t, db, change)
		err := store.Check(t.Context())
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, cause)
	}
}

func TestAnInMemoryDatabaseOfOneConnectionWorks(t *testing.T) {
	db := openDSN(t, ":memory:")
	db.SetMaxOpenConns(1)
	store := migrated(t, db, sqlite.Config{})
	require.NoError(t, store.Check(t.Context()))
	require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "a", Topic: "t"}))
	require.Equal(t, []string{"a"}, idsIn(claim(t, store, evtoutbox.ClaimRequest{Limit: 1})))
}
