package sqlite_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestRecordedOnceMigrateHasMadeTheTable(t *testing.T) {
	t.Parallel()
	db := openNew(t)
	scripts, err := sqlite.Migrations(sqlite.Config{})
	require.NoError(t, err)
	execute(t, db, scripts[0])
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(t, err)
	assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.Save(t, store, "a")))
	assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.ReadError(t, store)))
	execute(t, db, scripts[1])
	require.NoError(t, registrytest.Save(t, store, "a"))

	execute(t, db, "DROP TABLE outbox_relays")
	fill(t, db, 1, "t", "NULL")
	assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.DeliversUnrecorded(t, store)))
	require.NoError(t, store.Migrate(t.Context()))
	require.NoError(t, registrytest.Save(t, store, "a"))

	require.NoError(t, store.Subscribe(t.Context(), evtoutbox.Subscription{Name: "all", Topic: "*"}))
	assert.Equal(t, 1, scalar[int](t, db, "SELECT count(*) FROM sqlite_master WHERE name LIKE '%relays'"), "a queue has none")
	outboxes, inboxes, err := sqlite.FindTables(t.Context(), db, "out*")
	require.NoError(t, err)
	assert.Equal(t, []string{"outbox"}, append(outboxes, inboxes...))
}

func TestMigrateLeavesAnotherProgramsTableOfRelays(t *testing.T) {
	t.Parallel()
	db := openNew(t)
	execute(t, db, "CREATE TABLE outbox_relays (id TEXT PRIMARY KEY)")
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(t, err)
	err = store.Migrate(t.Context())
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	require.ErrorContains(t, err, `"outbox_relays" exists but was not made by evtoutbox`)
}

func TestRecordsKeepTheLogShortAndTheConnectionAsItWas(t *testing.T) {
	t.Parallel()
	store, db, path := newOutbox(t)
	db.SetMaxOpenConns(1)
	for i := range 300 {
		require.NoError(t, store.SaveRelay(t.Context(), "a", []byte{'0' + byte(i%10)}, 0))
	}
	log, err := os.Stat(path + "-wal")
	require.NoError(t, err)
	assert.Less(t, log.Size(), int64(110*4096))
	assert.Equal(t, []int{2, 1000}, []int{scalar[int](t, db, "PRAGMA synchronous"), scalar[int](t, db, "PRAGMA wal_autocheckpoint")})
}

func TestAFileThatNobodyMayWriteIsReadOnly(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the remedy is for a Unix shell")
	}
	t.Parallel()
	path := filepath.Join(t.TempDir(), "it's $mine.db")
	store := migrated(t, open(t, path), sqlite.Config{})
	viewer, err := sqlite.New(openDSN(t, "file:"+path+"?mode=ro"), sqlite.Config{})
	require.NoError(t, err)
	assert.Empty(t, registrytest.Read(t, viewer).ReadOnly)

	require.NoError(t, os.Chmod(path, 0o444))
	require.NoError(t, os.Chmod(path+"-shm", 0o444))
	output, err := exec.CommandContext(t.Context(), "sh", "-c", registrytest.Remedies(t, registrytest.Read(t, store).ReadOnly)[0]).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Empty(t, registrytest.Read(t, store).ReadOnly)
}
