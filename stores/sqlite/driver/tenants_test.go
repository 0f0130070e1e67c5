package driver_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/stores/sqlite/driver"
)

func request(tb testing.TB, path, table string, clients *driverkit.Clients) driverkit.StoreRequest {
	address, err := driverkit.ParseURL("sqlite:"+path, driverkit.FilePath)
	require.NoError(tb, err)
	return driverkit.StoreRequest{Request: driverkit.Request{URL: address}, Table: table, Clients: clients}
}

func migrated(tb testing.TB, req driverkit.StoreRequest) *driverkit.Store {
	require.NoError(tb, os.MkdirAll(filepath.Dir(req.URL.Path), 0o700))
	store, err := driver.Driver().OpenStore(req)
	require.NoError(tb, err)
	tb.Cleanup(store.Close)
	require.NoError(tb, store.Store.(driverkit.Migrator).Migrate(tb.Context()))
	return store
}

// searcher returns what lists the tenants as "name path table", and "missing" where that is so.
func searcher(t *testing.T, dir string, req driverkit.StoreRequest) func() []string {
	require.True(t, driver.Driver().HasPattern(req))
	finder, err := driver.Driver().NewFinder(req)
	require.NoError(t, err)
	return func() (found []string) {
		tenants, err := finder.Find(t.Context())
		require.NoError(t, err)
		for _, tenant := range tenants {
			address, err := driverkit.ParseURL(tenant.URL, driverkit.FilePath)
			require.NoError(t, err)
			path, err := filepath.Rel(dir, address.Path)
			require.NoError(t, err)
			line := fmt.Sprint(tenant.Name, " ", filepath.ToSlash(path), " ", tenant.Table)
			if tenant.Missing {
				line += " missing"
			}
			found = append(found, line)
		}
		return found
	}
}

func TestFindsFilesAsTheyComeAndGo(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "[data]?")
	in := func(name string) string { return filepath.Join(dir, name) }
	migrated(t, request(t, in("tenant_open"), "outbox", nil))
	migrated(t, request(t, in("tenant_closed"), "outbox", nil)).Close()
	migrated(t, request(t, in("other"), "outbox", nil))
	inbox := request(t, in("tenant_inbox"), "outbox", nil)
	inbox.Inbox = true
	migrated(t, inbox)
	for _, empty := range []string{"tenant_new", "tenant_x-journal", "tenant_x-wal", "tenant_x-shm", "tenant_x-wal.stale", "tenant_*"} {
		require.NoError(t, os.WriteFile(in(empty), nil, 0o600))
	}
	require.NoError(t, os.WriteFile(in("tenant_notes"), bytes.Repeat([]byte("text "), 200), 0o600))
	require.NoError(t, os.Mkdir(in("tenant_directory"), 0o700))

	var log strings.Builder
	req := request(t, in("tenant_*"), "outbox", nil)
	req.Log = slog.New(slog.NewTextHandler(&log, nil))
	find := searcher(t, dir, req)
	assert.Equal(t, []string{"tenant_closed tenant_closed outbox", "tenant_new tenant_new outbox missing", "tenant_open tenant_open outbox"}, find())
	untouched, err := os.Stat(in("tenant_new"))
	require.NoError(t, err)
	assert.Zero(t, untouched.Size())

	migrated(t, request(t, in("tenant_new"), "outbox", nil))
	require.NoError(t, os.Remove(in("tenant_closed")))
	assert.Equal(t, []string{"tenant_new tenant_new outbox", "tenant_open tenant_open outbox"}, find())
	assert.Equal(t, 1, strings.Count(log.String(), "\n"))
	assert.Contains(t, log.String(), "tenant_notes")
}

func TestFindsTablesAsTheyComeAndGo(t *testing.T) {
	dir := t.TempDir()
	a, b := filepath.Join(dir, "a", "app.db"), filepath.Join(dir, "b", "app.db")
	first := migrated(t, request(t, a, "t_1", nil))
	require.NoError(t, first.Store.(evtoutbox.SubscriptionStore).Subscribe(t.Context(), evtoutbox.Subscription{Name: "s", Topic: "*"}))
	migrated(t, request(t, a, "t_*", nil))
	migrated(t, request(t, b, "t_2", nil)).Close()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "readme"), nil, 0o600))

	inOne := searcher(t, dir, request(t, a, "t_*", nil))
	inAll := searcher(t, dir, request(t, filepath.Join(dir, "*", "app.db"), "t_*", nil))
	assert.Equal(t, []string{"t_1 a/app.db t_1"}, inOne())
	assert.Equal(t, []string{"a.t_1 a/app.db t_1", "b.t_2 b/app.db t_2"}, inAll())

	migrated(t, request(t, a, "t_3", nil))
	require.NoError(t, first.Drop(t.Context(), "t_1"))
	assert.Equal(t, []string{"t_3 a/app.db t_3"}, inOne())
	assert.Equal(t, []string{"a.t_3 a/app.db t_3", "b.t_2 b/app.db t_2"}, inAll())
}

func TestAMissingPlaceIsAnErrorAndIsNotMade(t *testing.T) {
	dir := t.TempDir()
	for path, table := range map[string]string{"gone/*.db": "outbox", "gone.db": "t_*"} {
		finder, err := driver.Driver().NewFinder(request(t, filepath.Join(dir, path), table, nil))
		require.NoError(t, err)
		_, err = finder.Find(t.Context())
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
	}
	made, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, made)
}

func check(ctx context.Context, store *driverkit.Store) error {
	return store.Store.(evtoutbox.Checker).Check(ctx)
}

func TestAFilesPoolLastsUntilItsLastStoreIsClosed(t *testing.T) {
	path, clients := filepath.Join(t.TempDir(), "app.db"), new(driverkit.Clients)
	a, b := migrated(t, request(t, path, "a", clients)), migrated(t, request(t, path, "b", clients))
	a.Close()
	require.NoError(t, check(t.Context(), a))
	b.Close()
	require.ErrorIs(t, check(t.Context(), a), evtoutbox.ErrClientUnusable)
}

func TestAReplacedFileIsOpenedAgainWhileOthersHoldTheOldOne(t *testing.T) {
	dir, clients := t.TempDir(), new(driverkit.Clients)
	path, backup := filepath.Join(dir, "app.db"), filepath.Join(dir, "backup.db")
	migrated(t, request(t, backup, "restored", nil)).Close()
	a, b := migrated(t, request(t, path, "a", clients)), migrated(t, request(t, path, "b", clients))
	require.NoError(t, os.Rename(backup, path))
	require.ErrorIs(t, check(t.Context(), a), evtoutbox.ErrClientUnusable)
	a.Close()

	a = migrated(t, request(t, path, "a", clients))
	require.ErrorIs(t, check(t.Context(), b), evtoutbox.ErrClientUnusable)
	b.Close()
	require.NoError(t, check(t.Context(), a))
	db, err := sqlite.Open(path)
	require.NoError(t, err)
	defer db.Close()
	outboxes, _, err := sqlite.FindTables(t.Context(), db, "*")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "restored"}, outboxes)
}
