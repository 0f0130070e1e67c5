package sqlite_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestResilientCheckOfTheFormat(t *testing.T) {
	for change, remedy := range map[string]string{
		"UPDATE outbox_format SET version = 7":                        "",
		"UPDATE outbox_format SET version = 7, oldest_compatible = 3": "upgrade evtoutbox",
		"UPDATE outbox_format SET kind = 'inbox'":                     "use another name",
		"DELETE FROM outbox_format":                                   "give it the one row",
		"DROP TABLE outbox_format":                                    "not made by evtoutbox",
		"DROP TABLE outbox":                                           "restore it",
	} {
		t.Run(change, func(t *testing.T) {
			store, db, _ := newOutbox(t)
			execute(t, db, change)
			for _, err := range []error{store.Check(t.Context()), store.Migrate(t.Context())} {
				if remedy == "" {
					require.NoError(t, err)
					continue
				}
				require.ErrorIs(t, err, evtoutbox.ErrSetup)
				require.ErrorContains(t, err, remedy)
			}
		})
	}
}

func TestResilientFormat1TakesMessagesButAsksForMigrateToDeliver(t *testing.T) {
	t.Parallel()
	ctx, msg := t.Context(), evtoutbox.Message{ID: "a", Topic: "t"}
	store, db := openFormat1(t)
	scripts, err := sqlite.InboxMigrations(sqlite.InboxConfig{})
	require.NoError(t, err)
	execute(t, db, scripts[0])
	inbox, err := sqlite.NewInbox(db, sqlite.InboxConfig{})
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, commit(ctx, db, store, msg))
		_, err = inbox.Receive(ctx, msg)
		require.NoError(t, err)
	}
	execute(t, db, "UPDATE outbox SET started = 1") // A gap is when cleared would be read.
	for _, table := range []interface {
		evtoutbox.AdminStore
		evtoutbox.Checker
		Migrate(context.Context) error
	}{store, inbox} {
		page, err := table.List(ctx, evtoutbox.ListRequest{Limit: 10})
		require.NoError(t, err)
		require.Len(t, page.Records, 1)
		require.ErrorContains(t, table.Check(ctx), "evtoutbox migrate")
		require.NoError(t, table.Migrate(ctx))
		require.NoError(t, table.Check(ctx))
	}
	require.Equal(t, "2 1", scalar[string](t, db, "SELECT version || ' ' || oldest_compatible FROM outbox_format"))
}

func TestFormatIsReportedWhateverItsKind(t *testing.T) {
	t.Parallel()
	_, db := openFormat1(t)
	execute(t, db, "CREATE TABLE orders (id INTEGER)")
	inbox := migratedInbox(t, db, sqlite.InboxConfig{})
	for table, want := range map[string]storekit.Format{
		"outbox": {Kind: storekit.KindOutbox, Version: 1, OldestCompatible: 1},
		"inbox":  {Kind: storekit.KindInbox, Version: inbox.LatestFormat(), OldestCompatible: 1},
		"orders": {}, "missing": {},
	} {
		store, err := sqlite.New(db, sqlite.Config{Table: table})
		require.NoError(t, err)
		format, err := store.Format(t.Context())
		require.NoError(t, err, table)
		require.Equal(t, want, format, table)
	}
}

func TestResilientWithoutMigrating(t *testing.T) {
	db := open(t, newPath(t))
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(t, err)
	_, claimErr := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
	for _, err := range []error{store.Check(t.Context()), claimErr, commit(t.Context(), db, store, evtoutbox.Message{Topic: "t"})} {
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, "evtoutbox migrate")
	}
}

func TestOutboxesInOneFileKeepApart(t *testing.T) {
	db := open(t, newPath(t))
	tables := []string{"Billing-EU", "order", "message", `a"b'?1 {claims};--`}
	for _, table := range tables {
		store := migrated(t, db, sqlite.Config{Table: table})
		require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: table, Topic: "t", Key: "k"}))
	}
	for _, table := range tables {
		store := migrated(t, db, sqlite.Config{Table: table})
		batch := claim(t, store, evtoutbox.ClaimRequest{Limit: 10})
		require.Equal(t, []string{table}, idsIn(batch))
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	db := open(t, newPath(t))
	for _, cfg := range []sqlite.Config{
		{Table: "a\x00b"}, {Table: "SQLite_outbox"}, {Table: "sqlite"}, {Retention: -1},
		{Enqueue: evtoutbox.EnqueueConfig{MaxMessageBytes: -1}},
	} {
		_, err := sqlite.New(db, cfg)
		require.ErrorIs(t, err, evtoutbox.ErrSetup, "%+v", cfg)
	}
	_, err := sqlite.New(nil, sqlite.Config{})
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
}
