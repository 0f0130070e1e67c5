package sqlite_test

import (
	"context"
	"database/sql"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// openContrary opens a database with every setting that is not refused turned the
// wrong way.
func openContrary(tb testing.TB) *sql.DB {
	settings := url.Values{
		"_txlock": {"deferred"}, "_time_format": {"sqlite"}, "_time_integer_format": {"unix"}, "_inttotime": {"1"},
		"_texttotime": {"1"}, "_timezone": {"Asia/Tokyo"}, "_dqs": {"0"}, "_defensive": {"1"},
		"_pragma": strings.Fields(`busy_timeout(10000) journal_mode(WAL) synchronous(OFF) read_uncommitted(ON)
			recursive_triggers(ON) case_sensitive_like(ON) reverse_unordered_selects(ON) foreign_keys(ON) trusted_schema(OFF)
			ignore_check_constraints(ON) count_changes(ON) automatic_index(OFF) full_column_names(ON) short_column_names(OFF)
			empty_result_callbacks(ON) legacy_alter_table(ON) cache_size(1) auto_vacuum(FULL) secure_delete(ON)`),
	}
	return openDSN(tb, "file:"+newPath(tb)+"?"+settings.Encode())
}

func TestConformanceWithContrarySettings(t *testing.T) {
	t.Parallel()
	repeatsAKit(t)
	conformance.RunStoreConformance(t, harnessOn(openContrary))
}

func TestInboxConformanceWithContrarySettings(t *testing.T) {
	t.Parallel()
	repeatsAKit(t)
	conformance.RunInboxConformance(t, inboxHarnessOn(openContrary))
}

func TestCompleteBesideTablesOfTheSameName(t *testing.T) {
	t.Parallel()
	store, db, path := newOutbox(t)
	_, _, otherPath := newOutbox(t)
	db.SetMaxOpenConns(1)
	execute(t, db, "ATTACH ? AS other", otherPath)
	for _, table := range []string{"outbox", "outbox_claims", "outbox_paused", "outbox_format"} {
		execute(t, db, "CREATE TEMP TABLE "+table+" AS SELECT * FROM main."+table)
	}
	require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "a", Topic: "t"}))
	require.Equal(t, 1, scalar[int](t, open(t, path), "SELECT count(*) FROM outbox"))
	require.NoError(t, store.Check(t.Context()))
	batch := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
	require.Equal(t, []string{"a"}, idsIn(batch))
	require.Equal(t, 1, scalar[int](t, db, "SELECT count(*) FROM main.outbox_claims"))

	// A commit to two files is not atomic, so an attached outbox is no substitute.
	bare := open(t, newPath(t))
	bare.SetMaxOpenConns(1)
	execute(t, bare, "ATTACH ? AS other", otherPath)
	unmigrated, err := sqlite.New(bare, sqlite.Config{})
	require.NoError(t, err)
	require.ErrorIs(t, commit(t.Context(), bare, unmigrated, evtoutbox.Message{Topic: "t"}), evtoutbox.ErrSetup)
	execute(t, bare, "CREATE TEMP TABLE outbox_format (kind, version, oldest_compatible)")
	require.ErrorContains(t, unmigrated.Migrate(t.Context()), "temporary table")
}

func TestAtomicOnASharedCacheThatReadsUncommittedRows(t *testing.T) {
	t.Parallel()
	db := openDSN(t, "file:"+newPath(t)+"?cache=shared&_pragma=busy_timeout(10000)&_pragma=read_uncommitted(ON)")
	store := migrated(t, db, sqlite.Config{})
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()
	_, err = store.Enqueue(t.Context(), tx, evtoutbox.Message{ID: "a", Topic: "t"})
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), shortWait)
	defer cancel()
	records, _ := store.Lookup(ctx, "a")
	require.Empty(t, records)
	ctx, cancel = context.WithTimeout(t.Context(), shortWait)
	defer cancel()
	require.ErrorIs(t, store.SetPaused(ctx, "t", true), context.DeadlineExceeded, "a wait for the lock ends with its context")

	require.NoError(t, tx.Commit())
	require.Equal(t, []string{"a"}, idsIn(claim(t, store, evtoutbox.ClaimRequest{Limit: 1})))
	require.Equal(t, 1, scalar[int](t, db, "PRAGMA read_uncommitted"))
}

func TestReceivedNeverWithoutAJournal(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"OFF", "MEMORY"} {
		db := openBare(t)
		inbox := newInbox(t, db)
		execute(t, db, "PRAGMA journal_mode = "+mode)
		_, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "a", Topic: "t"})
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, "journal_mode WAL")
	}
}

func TestWarningsNameWhatIsLeftToTheOwner(t *testing.T) {
	t.Parallel()
	warnings := func(store evtoutbox.Store) string {
		warner, ok := evtoutbox.As[evtoutbox.Warner](store)
		require.True(t, ok)
		return strings.Join(warner.Warnings(t.Context()), "\n")
	}
	store, db, _ := newOutbox(t)
	assert.Empty(t, warnings(store))
	execute(t, db, "DROP TRIGGER outbox_guard")
	assert.Contains(t, warnings(store), "outbox_guard")
	assert.Contains(t, warnings(migrated(t, openBare(t), sqlite.Config{})), "synchronous=OFF")
	assert.Contains(t, warnings(migrated(t, openInMemory(t), sqlite.Config{})), "in memory")
}

// startRelay runs a relay until the test ends, and gives what Run returned.
func startRelay(t *testing.T, store evtoutbox.Store, transport evtoutbox.Transport) (stopped func() error) {
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Logger: quiet, PollInterval: shortWait})
	require.NoError(t, err)
	ctx, stop := context.WithTimeout(t.Context(), patience)
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = relay.Run(ctx)
	}()
	t.Cleanup(func() {
		stop()
		<-done
	})
	return func() error {
		<-done
		return err
	}
}

func TestResilientRunFailsOnceTheDatabaseIsClosed(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	stopped := startRelay(t, store, discard)
	fill(t, db, 1, "t", "NULL")
	awaitEmpty(t, db)
	require.NoError(t, db.Close())
	err := stopped()
	require.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
	require.ErrorContains(t, err, "stop the relay before")
}
